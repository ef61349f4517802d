//! The environment variables that direct programs to the proxy, and make them trust it.

use paddock_messages::Variables;
use paddock_messages::layout::{PROXY_ADDRESS, TRUST_AUTHORITY, TRUST_BUNDLE};

const OWN_LOOPBACK: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// For programs that bring their own roots instead of reading the system's.
const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
];

pub fn set_trust_variables(variables: &mut Variables) {
    variables.extend(BUNDLE_VARIABLES.iter().map(|name| (name.to_string(), TRUST_BUNDLE.into())));
    variables.insert("NODE_EXTRA_CA_CERTS".into(), TRUST_AUTHORITY.into());
}

/// Overrides any proxy that the policy passes or sets, since that is unreachable from the sandbox.
pub fn set_proxy_variables(variables: &mut Variables, credentials: &str, has_loopback_services: bool) {
    let url = format!("http://{credentials}@{PROXY_ADDRESS}");
    // Only the proxy can tell a listed port on the host's loopback from one on the session's.
    let direct = if has_loopback_services { "" } else { OWN_LOOPBACK };
    for (name, value) in [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", direct)] {
        variables.extend([(name.into(), value.into()), (name.to_uppercase(), value.into())]);
    }
    variables.insert("NODE_USE_ENV_PROXY".into(), "1".into());

    // These also reach a JDK that a command has downloaded, whose net.properties the sandbox does not override.
    let (host, port) = (PROXY_ADDRESS.ip(), PROXY_ADDRESS.port());
    let java =
        format!("-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} -Dhttps.proxyPort={port}");
    // Since 3.9, Maven ignores the JVM's proxy by default. Maven 4 has renamed the switch.
    let maven = format!(
        "{java} -Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true"
    );
    for (name, options) in [("GRADLE_OPTS", java), ("MAVEN_OPTS", maven)] {
        variables.entry(name.into()).and_modify(|value| *value = format!("{value} {options}")).or_insert(options);
    }
}

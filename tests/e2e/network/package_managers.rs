//! Package managers fetch through the proxy, configured only by the sandbox's environment variables.

use std::io::{BufRead, BufReader};

use super::{read_network_records, start_server};
use crate::support::{RunCommand, TestEnvironment};

/// A script that publishes a package on the host, and one that fetches it in the sandbox. `$URL` is the server.
type FetchScripts = (&'static str, &'static str);

const GIT: FetchScripts = (
    "git init -q source; cd source; echo fetched 42 >file; git add file
         git -c user.name=n -c user.email=e commit -qm first; git update-server-info",
    "git clone $URL/source/.git clone; cat clone/file",
);

const CARGO: FetchScripts = (
    r#"mkdir -p tiny-1.0.0/src index/ti/ny; echo '// fetched 42' >tiny-1.0.0/src/lib.rs
           printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' >tiny-1.0.0/Cargo.toml; tar czf tiny.crate tiny-1.0.0
           printf '{"dl": "%s/{crate}.crate"}' $URL >index/config.json
           printf '{"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}' \
               $(sha256sum tiny.crate | cut -c-64) >index/ti/ny/tiny"#,
    r#"mkdir -p src; touch src/lib.rs; export CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/index/ CARGO_NET_RETRY=0
           printf '[package]\nname = "app"\n[dependencies]\ntiny = { version = "1", registry = "own" }' >Cargo.toml
           cargo fetch; cat ${CARGO_HOME:-~/.cargo}/registry/src/*/tiny-1.0.0/src/lib.rs"#,
);

const PIP: FetchScripts = (
    r#"mkdir -p simple/tiny tiny-1.0.dist-info; echo 'print("fetched 42")' >tiny.py; cd tiny-1.0.dist-info
           printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >METADATA; touch RECORD
           printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL; cd ..
           /usr/bin/python3 -m zipfile -c tiny-1.0-py3-none-any.whl tiny.py tiny-1.0.dist-info
           echo '<!DOCTYPE html><a href="/tiny-1.0-py3-none-any.whl">tiny</a>' >simple/tiny/index.html"#,
    "export PIP_CONFIG_FILE=/dev/null PATH=/usr/bin:/bin
         python3 -m pip install --retries 0 -i $URL/simple --target lib tiny; python3 lib/tiny.py",
);

const NPM: FetchScripts = (
    r#"mkdir package; echo 'console.log("fetched 42")' >package/index.js
           echo '{"name": "tiny", "version": "1.0.0"}' >package/package.json; tar czf tiny.tgz package
           printf '{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
               {"name": "tiny", "version": "1.0.0", "dist": {"tarball": "%s/tiny.tgz", "shasum": "%s"}}}}' \
               $URL $(sha1sum tiny.tgz | cut -c-40) >tiny"#,
    "echo {} >package.json; npm install --no-audit --fetch-retries 0 --registry $URL tiny
         node node_modules/tiny",
);

/// Serves the current directory with a self-signed certificate, and prints its port.
const TLS_SERVER: &str = r#"
import http.server, ssl, subprocess, sys
subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", "../key",
                "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-out", sys.argv[1]], check=True, capture_output=True)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1], "../key")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
"#;

fn assert_proxied_fetch(env: &TestEnvironment, url: &str, (publish, fetch): FetchScripts) {
    let address = url.split_once("//").unwrap().1;
    let mut on_host = env.build_command("bash", &["-ec", publish]);
    on_host.env("URL", url).current_dir(env.root.join("site")).run().assert_ok();

    let ca_variables = "{GIT_SSL_CAINFO,CARGO_HTTP_CAINFO,PIP_CERT,NODE_EXTRA_CA_CERTS}=$PWD/certificate";
    let line = format!("set -e; URL={url}; [[ $URL = http:* ]] || export {ca_variables}; {fetch}");
    let exec = |allowed: &str| {
        env.write_policy(&format!("extends = 'autonomous'\nnetwork.allow = ['{allowed}']"));
        // Toolchain discovery needs the real home directory.
        let toolchain_variables =
            std::env::vars().filter(|(name, _)| ["HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].contains(&&**name));
        env.build_paddock(&["exec", "-c", &line]).envs(toolchain_variables).run()
    };
    let sum_received_bytes =
        || read_network_records(env).iter().map(|record| record["received"].as_u64().unwrap()).sum::<u64>();
    let blocked = exec("127.0.0.1:1").assert_in_stderr(&format!("{address} was blocked"));
    assert!(blocked.exit_code != 0 && sum_received_bytes() == 0);
    exec(address).assert_ok().assert_in_stdout("fetched 42");
    assert!(sum_received_bytes() > 0);
}

fn assert_http_fetch(fetch: FetchScripts) {
    let env = TestEnvironment::new();
    assert_proxied_fetch(&env, &format!("http://{}", start_server(&env).get_address()), fetch);
}

fn assert_https_fetch(fetch: FetchScripts) {
    let env = TestEnvironment::new();
    env.write_file(env.root.join("site/page"), "");
    let mut server =
        env.build_command("/usr/bin/python3", &["-c", TLS_SERVER, env.resolve_path("certificate").to_str().unwrap()]);
    let (mut server, mut port) = (server.current_dir(env.root.join("site")).start(), String::new());
    BufReader::new(server.child.stdout.as_mut().unwrap()).read_line(&mut port).unwrap();
    assert_proxied_fetch(&env, &format!("https://127.0.0.1:{}", port.trim()), fetch);
}

#[test]
fn git_and_cargo_fetch_over_http() {
    [GIT, CARGO].into_iter().for_each(assert_http_fetch);
}

#[test]
#[ignore = "needs python3, pip and npm"]
fn pip_and_npm_fetch_over_http() {
    [PIP, NPM].into_iter().for_each(assert_http_fetch);
}

#[test]
#[ignore = "needs python3, pip, npm and openssl"]
fn git_cargo_pip_and_npm_fetch_over_https() {
    [GIT, CARGO, PIP, NPM].into_iter().for_each(assert_https_fetch);
}

/// Serves a package, writes each of `settings` on the host in turn, and expects its line to fetch from that mirror.
/// An entry has a path in the home directory, the content with `URL` for the mirror, and the line.
fn assert_mirrored_fetches(publish: &str, settings: &[(&str, &str, &str)]) {
    for (path, content, line) in settings {
        let env = TestEnvironment::new();
        let server = start_server(&env);
        let address = server.get_address();
        let mut on_host = env.build_command("bash", &["-ec", publish]);
        on_host.env("URL", format!("http://{address}")).current_dir(env.root.join("site")).run().assert_ok();
        env.write_file(env.home.join(path), content.replace("URL", &format!("http://user:canary@{address}")));
        env.write_policy(&format!("extends = 'autonomous'\n[network]\nallow = ['{address}']\nunlisted = 'deny'"));
        let default_rustup_home = std::env::home_dir().unwrap().join(".rustup");
        let toolchain = std::env::vars().filter(|(name, _)| ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].contains(&&**name));
        let mut command = env.build_paddock(&["exec", "-c", &format!("set -e; {line}")]);
        command
            .env("RUSTUP_HOME", default_rustup_home)
            .envs(toolchain)
            .run()
            .assert_ok()
            .assert_in_stdout("fetched 42");
        let requests = server.get_requests().concat().to_lowercase();
        assert!(!requests.is_empty() && !requests.contains("authorization"), "{path}: {requests}");
    }
}

#[test]
fn cargo_uses_the_hosts_mirror() {
    let config = "[source.crates-io]\nreplace-with = 'own'\n[source.own]\nregistry = 'sparse+URL/index/'";
    let line = r#"mkdir -p src ~/.cargo; touch src/lib.rs; echo 'net.retry = 0' >~/.cargo/config.toml
        printf '[package]\nname = "app"\n[dependencies]\ntiny = "1"' >Cargo.toml
        cargo fetch; cat ~/.cargo/registry/src/*/tiny-1.0.0/src/lib.rs"#;
    assert_mirrored_fetches(CARGO.0, &[(".cargo/config.toml", config, line)]);
}

#[test]
#[ignore = "needs python3, pip and uv"]
fn pip_and_uv_use_the_hosts_mirror() {
    let pip = "/usr/bin/python3 -m pip install --retries 0 --target lib tiny; cat lib/tiny.py";
    let uv = "uv pip install --python /usr/bin/python3 --target lib tiny; cat lib/tiny.py";
    let settings = [
        (".config/pip/pip.conf", "[global]\nindex-url = URL/simple", pip),
        (".config/uv/uv.toml", "[[index]]\nurl = 'URL/simple'\ndefault = true", uv),
    ];
    assert_mirrored_fetches(PIP.0, &settings);
}

#[test]
#[ignore = "needs npm, pnpm and yarn"]
fn npm_pnpm_and_yarn_use_the_hosts_mirror() {
    let [npm, pnpm, yarn] = ["echo fund=false >~/.npmrc; npm install --no-audit", "pnpm add", "yarn add"]
        .map(|command| format!("echo {{}} >package.json; {command} tiny; node node_modules/tiny"));
    let settings = [
        (".npmrc", "registry=URL/", &*npm),
        (".npmrc", "registry=URL/", &pnpm),
        (".config/pnpm/auth.ini", "registry=URL/", &pnpm),
        (".yarnrc", "registry \"URL/\"", &yarn),
    ];
    assert_mirrored_fetches(NPM.0, &settings);
}

#[test]
#[ignore = "needs go and mvn"]
fn go_and_maven_use_the_hosts_mirror() {
    let publish = r#"mkdir -p example.org/tiny/@v org/example/tiny/1; echo v1.42.0 >example.org/tiny/@v/list
        echo '{"Version": "v1.42.0"}' >example.org/tiny/@v/v1.42.0.info; echo 'module example.org/tiny' >example.org/tiny/@v/v1.42.0.mod
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>org.example</groupId><artifactId>tiny</artifactId>
            <version>1</version><packaging>pom</packaging><name>fetched 42</name></project>' >org/example/tiny/1/tiny-1.pom"#;
    let go = "go list -m example.org/tiny@latest | sed 's/.* v1./fetched /'";
    let maven = "echo '<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><parent>
        <groupId>org.example</groupId><artifactId>tiny</artifactId><version>1</version></parent></project>' >pom.xml
        mvn -B validate; cat ~/.m2/repository/org/example/tiny/1/tiny-1.pom";
    let mirror =
        "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>URL</url></mirror></mirrors></settings>";
    let settings = [(".config/go/env", "GOPROXY=URL\nGONOSUMDB=example.org", go), (".m2/settings.xml", mirror, maven)];
    assert_mirrored_fetches(publish, &settings);
}

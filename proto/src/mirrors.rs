//! The variables of `OpenSessionRequest.environment` that configure package mirrors. `*` matches any text.

/// The syntax of a mirror setting's value.
#[derive(Clone, Copy)]
pub enum ValueKind {
    Url,
    /// URLs separated by whitespace, each optionally after `NAME=`.
    UrlList,
    /// URLs, hosts and keywords separated by `,` or `|`.
    GoProxyList,
    /// A boolean, or names, hosts and patterns.
    Plain,
}

/// Commands get these variables without their credentials.
pub const VALUE_VARIABLES: &[(&str, ValueKind)] = &[
    ("NPM_CONFIG_REGISTRY", ValueKind::Url),
    ("npm_config_registry", ValueKind::Url),
    ("PNPM_CONFIG_REGISTRY", ValueKind::Url),
    ("pnpm_config_registry", ValueKind::Url),
    ("YARN_REGISTRY", ValueKind::Url),
    ("YARN_NPM_REGISTRY_SERVER", ValueKind::Url),
    ("COREPACK_NPM_REGISTRY", ValueKind::Url),
    ("PIP_INDEX_URL", ValueKind::Url),
    ("PIP_EXTRA_INDEX_URL", ValueKind::UrlList),
    ("PIP_TRUSTED_HOST", ValueKind::Plain),
    ("UV_DEFAULT_INDEX", ValueKind::UrlList),
    ("UV_INDEX", ValueKind::UrlList),
    ("UV_INDEX_URL", ValueKind::Url),
    ("UV_EXTRA_INDEX_URL", ValueKind::UrlList),
    ("UV_INSECURE_HOST", ValueKind::Plain),
    ("CARGO_REGISTRIES_*_INDEX", ValueKind::Url),
    ("CARGO_REGISTRY_DEFAULT", ValueKind::Plain),
    ("GOPROXY", ValueKind::GoProxyList),
    ("GOSUMDB", ValueKind::Plain),
    ("GOPRIVATE", ValueKind::Plain),
    ("GONOPROXY", ValueKind::Plain),
    ("GONOSUMDB", ValueKind::Plain),
];

/// These locate settings files on the host. Commands do not get them.
pub const PATH_VARIABLES: &[&str] =
    &["NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE", "UV_CONFIG_FILE", "CARGO_HOME", "GOENV"];

pub fn find_value_kind(variable: &str) -> Option<ValueKind> {
    VALUE_VARIABLES.iter().find(|(pattern, _)| matches_name(pattern, variable)).map(|(_, kind)| *kind)
}

/// Whether `name` matches `pattern`, which has at most one `*`.
pub fn matches_name(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((prefix, suffix)) => name.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix)),
        None => pattern == name,
    }
}

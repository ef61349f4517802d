//! Where each package manager keeps its mirrors, and under which keys.

use paddock_proto::mirrors::ValueKind::{self, GoProxyList, Plain, Url, UrlList};
use serde_json::{Map, Value};

use super::formats::Format;

pub struct Settings {
    /// The generated file, relative to a home directory.
    pub path: &'static str,
    /// The host's files, each starting with a variable's name. A later one overrides an earlier one.
    pub sources: &'static [&'static str],
    pub format: Format,
    /// The only keys that are copied. `/` separates the levels, and `*` matches any text in one level.
    pub keys: &'static [(&'static str, ValueKind)],
    /// Removes the entries that depend on a value that was not copied.
    pub remove_incomplete: fn(&mut Map<String, Value>),
}

pub const HOME_SETTINGS: &[Settings] = &[NPM, PNPM, PNPM_RC, PNPM_YAML, YARN_CLASSIC, YARN, PIP, UV, GO, MAVEN];

pub const NPM: Settings = Settings {
    path: ".npmrc",
    sources: &["npm_config_userconfig|NPM_CONFIG_USERCONFIG|HOME/.npmrc"],
    format: Format::KeyValue,
    keys: &[("registry", Url), ("@*:registry", Url)],
    remove_incomplete: |_| {},
};

const PNPM: Settings = Settings { path: ".config/pnpm/auth.ini", sources: &["XDG_CONFIG_HOME/pnpm/auth.ini"], ..NPM };

const PNPM_YAML: Settings = Settings {
    path: ".config/pnpm/config.yaml",
    sources: &["XDG_CONFIG_HOME/pnpm/config.yaml"],
    format: Format::Yaml,
    keys: &[("registry", Url), ("registries/*", Url)],
    ..NPM
};

/// pnpm 10 and earlier.
const PNPM_RC: Settings = Settings { path: ".config/pnpm/rc", sources: &["XDG_CONFIG_HOME/pnpm/rc"], ..NPM };

const YARN_CLASSIC: Settings = Settings { path: ".yarnrc", sources: &["HOME/.yarnrc"], format: Format::Yarnrc, ..NPM };

const YARN: Settings = Settings {
    path: ".yarnrc.yml",
    sources: &["HOME/.yarnrc.yml"],
    format: Format::Yaml,
    keys: &[("npmRegistryServer", Url), ("npmScopes/*/npmRegistryServer", Url), ("unsafeHttpWhitelist", Plain)],
    remove_incomplete: |_| {},
};

/// pip reads this path first, and `pip config set` writes another.
const PIP: Settings = Settings {
    path: ".pip/pip.conf",
    sources: &["HOME/.pip/pip.conf", "PIP_CONFIG_FILE|XDG_CONFIG_HOME/pip/pip.conf"],
    format: Format::Ini,
    keys: &[("*/index-url", Url), ("*/extra-index-url", UrlList), ("*/trusted-host", Plain)],
    remove_incomplete: |_| {},
};

const UV: Settings = Settings {
    path: ".config/uv/uv.toml",
    sources: &["UV_CONFIG_FILE|XDG_CONFIG_HOME/uv/uv.toml"],
    format: Format::Toml,
    keys: &[
        ("index-url", Url),
        ("extra-index-url", Url),
        ("index/url", Url),
        ("index/name", Plain),
        ("index/default", Plain),
        ("index/explicit", Plain),
        ("index/format", Plain),
        ("index-strategy", Plain),
        ("allow-insecure-host", Plain),
        ("pip/index-url", Url),
        ("pip/extra-index-url", Url),
    ],
    remove_incomplete: |table| remove_entries_without_url(table, "index"),
};

pub const CARGO: Settings = Settings {
    path: ".cargo/config.toml",
    sources: &["CARGO_HOME/config.toml|HOME/.cargo/config.toml", "CARGO_HOME/config|HOME/.cargo/config"],
    format: Format::Toml,
    keys: &[
        ("source/*/registry", Url),
        ("source/*/replace-with", Plain),
        ("registries/*/index", Url),
        ("registry/default", Plain),
    ],
    remove_incomplete: remove_dangling_replacements,
};

const GO: Settings = Settings {
    path: ".config/go/env",
    sources: &["GOENV|XDG_CONFIG_HOME/go/env"],
    format: Format::KeyValue,
    keys: &[
        ("GOPROXY", GoProxyList),
        ("GOSUMDB", Plain),
        ("GOPRIVATE", Plain),
        ("GONOPROXY", Plain),
        ("GONOSUMDB", Plain),
    ],
    remove_incomplete: |_| {},
};

const MAVEN: Settings = Settings {
    path: ".m2/settings.xml",
    sources: &["HOME/.m2/settings.xml"],
    format: Format::MavenSettings,
    keys: &[("mirror/id", Plain), ("mirror/url", Url), ("mirror/mirrorOf", Plain), ("mirror/blocked", Plain)],
    remove_incomplete: |table| remove_entries_without_url(table, "mirror"),
};

fn remove_entries_without_url(table: &mut Map<String, Value>, key: &str) {
    if let Some(Value::Array(entries)) = table.get_mut(key) {
        entries.retain(|entry| entry.get("url").is_some());
        if entries.is_empty() {
            table.remove(key);
        }
    }
}

/// Cargo fails if `replace-with` names a source that was not copied, such as a directory on the host.
fn remove_dangling_replacements(table: &mut Map<String, Value>) {
    let registries = table.get("registries").cloned().unwrap_or_default();
    let Some(Value::Object(sources)) = table.get_mut("source") else { return };
    let is_dangling = |source: &Value, sources: &Map<String, Value>| {
        let target = source.get("replace-with").and_then(Value::as_str);
        target.is_some_and(|name| name != "crates-io" && !sources.contains_key(name) && registries.get(name).is_none())
    };
    while let Some((name, _)) = sources.iter().find(|(_, source)| is_dangling(source, sources)) {
        sources.remove(&name.clone());
    }
    if sources.is_empty() {
        table.remove("source");
    }
}

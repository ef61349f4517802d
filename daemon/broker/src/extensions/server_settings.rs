//! The `mcpServers` format that MCP clients share.

use std::collections::{BTreeMap, BTreeSet};

use paddock_messages::Variables;
use paddock_policy::Access;
use paddock_proto::v1::ExtensionSource;
use serde::Deserialize;
use serde_json::Value;

use crate::error::Result;
use crate::extensions::source::{DeclaredAccess, quote_words, read_source_text};

/// The only variable that the daemon supplies instead of the client.
pub const WORKSPACE: &str = "workspaceFolder";

const MAX_ENTRY_BYTES: usize = 32 << 10;
const MAX_VALUE_BYTES: usize = 32 << 10;

/// Keys that other clients add are ignored.
#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<Value>,
    #[serde(default)]
    env: BTreeMap<String, Value>,
    cwd: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    access: Option<DeclaredAccess>,
    #[serde(default)]
    disabled: bool,
}

#[derive(Clone)]
pub struct ServerSettings {
    pub transport: Transport,
    /// A program's variables, or the headers of each request.
    pub values: Variables,
    pub access: Access,
    pub is_disabled: bool,
}

#[derive(Clone)]
pub enum Transport {
    Stdio { words: Vec<String>, directory: Option<String> },
    Http { url: String },
}

/// Returns each server's unparsed entry, by its name in the file.
pub fn parse_entries(source: &ExtensionSource) -> Result<serde_json::Map<String, Value>, String> {
    let text = read_source_text(source, "")?;
    if text.trim().is_empty() {
        return Ok(serde_json::Map::new());
    }
    let mut file: Value = serde_json::from_str(&text).map_err(|error| format!("it is not valid JSON: {error}"))?;
    match file.get_mut("mcpServers").map(Value::take) {
        Some(Value::Object(servers)) => Ok(servers),
        None if file.as_object().is_some_and(serde_json::Map::is_empty) => Ok(serde_json::Map::new()),
        _ => Err("it has no \"mcpServers\" object".into()),
    }
}

impl ServerSettings {
    pub fn parse(mut entry: Value) -> Result<Self, String> {
        if let Value::Object(keys) = &mut entry {
            keys.retain(|_, value| !value.is_null());
        }
        if entry.to_string().len() > MAX_ENTRY_BYTES {
            return Err(format!("its entry is larger than {} KiB", MAX_ENTRY_BYTES >> 10));
        }
        let entry = Entry::deserialize(entry).map_err(|error| format!("its entry is wrong: {error}"))?;
        let (transport, values) = match (entry.kind.as_deref(), entry.command, entry.url) {
            (None | Some("stdio"), Some(command), None) if !command.is_empty() => {
                let words = [Ok(command)].into_iter().chain(entry.args.into_iter().map(convert_to_string));
                (Transport::Stdio { words: words.collect::<Result<_, _>>()?, directory: entry.cwd }, entry.env)
            }
            (None | Some("http" | "streamable-http" | "streamableHttp"), None, Some(url)) => {
                (Transport::Http { url }, entry.headers)
            }
            (Some("sse"), ..) => return Err("the old SSE transport is not supported; use \"type\": \"http\"".into()),
            _ => return Err("it needs either a \"command\", or \"type\": \"http\" and a \"url\"".into()),
        };
        if let Some(name) = values.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(format!("{name:?} cannot be the name of a variable or a header"));
        }
        if let (Transport::Http { .. }, Some(DeclaredAccess::Read)) = (&transport, entry.access) {
            return Err("\"access\": \"read\" cannot be enforced on an HTTP server".into());
        }
        let values = values
            .into_iter()
            .map(|(name, value)| Ok((name, convert_to_string(value)?)))
            .collect::<Result<_, String>>()?;
        Ok(Self {
            transport,
            values,
            access: entry.access.unwrap_or(DeclaredAccess::Write).into(),
            is_disabled: entry.disabled,
        })
    }

    /// The command or the URL.
    pub fn format_summary(&self) -> String {
        match &self.transport {
            Transport::Stdio { words, .. } => quote_words(words),
            Transport::Http { url } => url.clone(),
        }
    }

    /// Whether the entry runs `paddock mcp`, which is meant for other agents that read the same file.
    pub fn is_paddock(&self) -> bool {
        matches!(&self.transport, Transport::Stdio { words, .. }
            if words[0].rsplit('/').next() == Some("paddock") && words.iter().any(|word| word == "mcp"))
    }

    /// Returns the names of the client variables that the entry references.
    pub fn list_variables(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        let _ = self.expand(|name, _| {
            names.insert(name.to_owned());
            Ok(String::new())
        });
        names.remove(WORKSPACE);
        names
    }

    /// Returns the settings with `${NAME}` and `${NAME:-DEFAULT}` expanded.
    pub fn expand_variables(&self, variables: &Variables) -> Result<Self, String> {
        self.expand(|name, default| match (variables.get(name), default) {
            (Some(value), _) if !value.is_empty() || default.is_none() => Ok(value.clone()),
            (_, Some(default)) => Ok(default.into()),
            _ => Err(format!("it needs the variable {name}, which is not set or is a model provider's key")),
        })
    }

    /// Expands `workspaceFolder`, and treats every other variable as unset.
    pub fn expand_defaults(&self, workspace: &str) -> Result<Self, String> {
        self.expand(|name, default| Ok(if name == WORKSPACE { workspace } else { default.unwrap_or_default() }.into()))
    }

    fn expand(&self, mut value_of: impl FnMut(&str, Option<&str>) -> Result<String, String>) -> Result<Self, String> {
        let mut expanded = self.clone();
        let texts: Vec<_> = match &mut expanded.transport {
            Transport::Stdio { words, directory } => words.iter_mut().chain(directory).collect(),
            Transport::Http { url } => vec![url],
        };
        let mut capacity = MAX_ENTRY_BYTES + MAX_VALUE_BYTES;
        for text in texts.into_iter().chain(expanded.values.values_mut()) {
            let (mut filled, mut rest) = (String::new(), text.as_str());
            while let Some((before, after)) = rest.split_once("${") {
                filled += before;
                let Some((name, default, tail)) = parse_reference(after) else {
                    (filled, rest) = (filled + "${", after);
                    continue;
                };
                let value = value_of(name, default)?;
                capacity = capacity.checked_sub(value.len()).ok_or("its variables are larger than 64 KiB")?;
                (filled, rest) = (filled + &value, tail);
            }
            *text = filled + rest;
        }
        Ok(expanded)
    }
}

/// Parses the text after a `${` into the variable's name, its default and the remaining text.
fn parse_reference(text: &str) -> Option<(&str, Option<&str>, &str)> {
    let (inner, rest) = text.split_once('}')?;
    let inner = inner.strip_prefix("env:").filter(|name| !name.starts_with('-')).unwrap_or(inner);
    let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_name.then_some((name, default, rest))
}

/// Accepts numbers and booleans, because ports and flags are often written without quotes.
fn convert_to_string(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) if !text.contains('\0') => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("each argument, variable and header must be text without a NUL character".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_are_expanded_once() {
        let entry = json!({"command": "${A}", "args": ["${B:-x}-${env:A}", "$A${*}${", 8080], "env": {"K": "${C:-}"}});
        let settings = ServerSettings::parse(entry).unwrap();
        assert_eq!(Vec::from_iter(settings.list_variables()), ["A", "B", "C"]);
        assert!(settings.expand_variables(&Variables::new()).err().unwrap().contains("variable A"));
        let filled =
            settings.expand_variables(&[("A".into(), "${B}".into()), ("B".into(), String::new())].into()).unwrap();
        let Transport::Stdio { words, .. } = filled.transport else { panic!() };
        assert_eq!(words, ["${B}", "x-${B}", "$A${*}${", "8080"]);
        assert_eq!(filled.values["K"], "");
    }
}

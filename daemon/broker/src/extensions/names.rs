//! Tool names that every model provider accepts: `[A-Za-z0-9_-]`, at most 64.

use paddock_proto::v1::ExtensionKind;

use crate::error::Result;

const MAX_TOOL: usize = 64;
const HASH: usize = 8;
/// Leaves space in a tool's name for `mcp__`, `__` and a hash.
const MAX_PROVIDER: usize = 48;

/// Returns a server's or plugin's name in the policy. It has no dot and no `__`, so tool names are unambiguous.
pub fn normalize_provider_name(written: &str) -> Result<String, String> {
    let legal: String =
        written.chars().take(MAX_PROVIDER).map(|c| if is_valid_character(c) { c } else { '-' }).collect();
    let name = legal.split('_').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
    if name.is_empty() { Err("its name is empty".into()) } else { Ok(name) }
}

pub fn format_plugin_tool(plugin: &str) -> String {
    format!("plugin__{plugin}")
}

/// Whether `tool` is in the namespace of the extension `name`.
pub fn provides_tool(kind: ExtensionKind, name: &str, tool: &str) -> bool {
    match kind {
        ExtensionKind::Server => tool.starts_with(&format_server_prefix(name)),
        ExtensionKind::Plugin => tool == format_plugin_tool(name),
        ExtensionKind::Skill | ExtensionKind::Unspecified => tool == super::skill::TOOL,
    }
}

fn format_server_prefix(server: &str) -> String {
    format!("mcp__{server}__")
}

/// A name that had to be altered ends in a hash of the original, so it does not depend on the server's other tools.
pub fn format_server_tool(server: &str, tool: &str) -> String {
    let plain = format_server_prefix(server) + tool;
    if plain.len() <= MAX_TOOL && plain.chars().all(is_valid_character) {
        return plain;
    }
    let start: String =
        plain.chars().take(MAX_TOOL - HASH - 1).map(|c| if is_valid_character(c) { c } else { '_' }).collect();
    format!("{start}_{:.HASH$}", blake3::hash(tool.as_bytes()).to_hex().as_str())
}

fn is_valid_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn tool_names_are_valid_and_distinct() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(9), HashMap::new());
        for _ in 0..5000 {
            let mut word = |max| -> String {
                (0..random.usize(1..max)).map(|_| random.choice(['a', '_', '_', '.', '語']).unwrap()).collect()
            };
            let (server, tool) = if seen.len() % 2 == 0 { (word(5), word(5)) } else { (word(80), word(80)) };
            let Ok(server) = normalize_provider_name(&server) else { continue };
            let name = format_server_tool(&server, &tool);
            assert!(
                name.len() <= 64
                    && name.chars().all(is_valid_character)
                    && name.starts_with(&format_server_prefix(&server))
            );
            assert_eq!(*seen.entry(name).or_insert((server.clone(), tool.clone())), (server, tool));
        }
    }
}

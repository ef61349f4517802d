//! `paddock extensions`: loads the skills, plugins and MCP servers, and prints their states.

use paddock_client::{Cancellation, escape, extensions::get_kind_name};
use paddock_proto::v1::{Extension, ExtensionKind, ExtensionState};
use serde_json::{Value, json};

use crate::{
    args::{Extensions, Options},
    error::Result,
    session::{build_open_request, open_session},
    terminal,
};

const MAX_DESCRIPTION_CHARS: usize = 100;

pub async fn main(_: Extensions, options: &Options) -> Result<u8> {
    let cancellation = Cancellation::listen(None)?;
    let session = open_session(options, build_open_request(options)?, &cancellation).await?;
    let loaded = session.load_extensions(None, &cancellation).await?;
    if options.json {
        terminal::print_json(&json!({"extensions": loaded.iter().map(to_json).collect::<Vec<_>>()}))?;
    } else {
        let kinds = [ExtensionKind::Skill, ExtensionKind::Plugin, ExtensionKind::Server];
        terminal::print(&(kinds.map(|kind| format_extensions(&loaded, kind)).join("\n\n") + "\n"))?;
    }
    Ok(loaded
        .iter()
        .any(|extension| matches!(extension.state(), ExtensionState::Failed | ExtensionState::NotApproved))
        .into())
}

/// Formats the extensions of `kind` as escaped text.
pub fn format_extensions(all: &[Extension], kind: ExtensionKind) -> String {
    let (title, locations) = match kind {
        ExtensionKind::Plugin => ("Plugins", "the workspace's .paddock/plugins/, or plugins/"),
        ExtensionKind::Server => ("MCP servers", "the workspace's .mcp.json, or mcp.json"),
        _ => ("Skills", "the workspace's .agents/skills/, or skills/"),
    };
    let mut lines = Vec::new();
    for extension in all.iter().filter(|extension| extension.kind() == kind) {
        lines.push(format!(
            "  {}: {} ({})",
            extension.name,
            get_state_name(extension).replace('_', " "),
            extension.source
        ));
        let tools = if kind == ExtensionKind::Skill { String::new() } else { extension.tools.join(", ") };
        let description = escape::truncate(&extension.description, MAX_DESCRIPTION_CHARS);
        let details = [&description, &tools, &extension.problem].into_iter().flat_map(|text| text.lines());
        lines.extend(details.map(|line| format!("    {line}")));
    }
    if lines.is_empty() {
        return format!("{title}: none. They go in {locations} in your settings directory.");
    }
    format!("{title}:\n{}", lines.iter().map(|line| escape::line(line)).collect::<Vec<_>>().join("\n"))
}

fn get_state_name(extension: &Extension) -> String {
    extension.state().as_str_name().trim_start_matches("EXTENSION_STATE_").to_lowercase()
}

fn to_json(extension: &Extension) -> Value {
    json!({
        "kind": get_kind_name(extension.kind()),
        "name": extension.name,
        "source": extension.source,
        "description": extension.description,
        "state": get_state_name(extension),
        "problem": extension.problem,
        "tools": extension.tools,
    })
}

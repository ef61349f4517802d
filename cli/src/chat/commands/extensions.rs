//! `/skills`, `/plugins`, `/mcp` and `/reload`.

use paddock_client::Cancellation;
use paddock_proto::v1::{ExtensionKind, ExtensionState};

use crate::{chat::state::Chat, commands::extensions::format_extensions, error::Result};

pub async fn list_skills(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    list_extensions(chat, ExtensionKind::Skill, cancellation).await
}

pub async fn list_plugins(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    list_extensions(chat, ExtensionKind::Plugin, cancellation).await
}

pub async fn list_servers(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    list_extensions(chat, ExtensionKind::Server, cancellation).await
}

pub async fn reload_extensions(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    let session = &chat.conversation.session;
    session.load_extensions_with_notices(cancellation).await?;
    let loaded = cancellation.run_until_cancelled(session.list_extensions()).await?;
    let [skills, plugins, servers] = [ExtensionKind::Skill, ExtensionKind::Plugin, ExtensionKind::Server].map(|kind| {
        loaded.iter().filter(|extension| (extension.kind(), extension.state()) == (kind, ExtensionState::Ready)).count()
    });
    chat.print_line(format!("Skills: {skills}. Plugins: {plugins}. MCP servers: {servers}."))
}

async fn list_extensions(chat: &Chat<'_>, kind: ExtensionKind, cancellation: &Cancellation) -> Result<()> {
    chat.print_line(format_extensions(
        &cancellation.run_until_cancelled(chat.conversation.session.list_extensions()).await?,
        kind,
    ))
}

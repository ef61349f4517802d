//! `/add-dir`, and the offer to add the repository that contains the workspace.

use std::{env, path::Path, time::Duration};

use paddock_client::{Cancellation, Session, escape};
use paddock_proto::v1::{AddedDirectory, PortMapping};

use super::state::Chat;
use crate::{
    error::Result,
    session::{build_open_request, open_session_without_ports, parse_added_directory},
    terminal::frontend::Terminal,
};

/// The daemon releases a session's ports shortly after its client has left.
const PORT_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_PORT_RETRIES: usize = 30;

pub fn offer_repository(chat: &Chat<'_>) -> Result<()> {
    let repository = escape::line(&chat.conversation.session.info.enclosing_repository);
    if repository.is_empty() || chat.options.json {
        return Ok(());
    }
    chat.print_line(format!(
        "git cannot see the repository that contains this workspace. To add it: /add-dir {repository}"
    ))
}

/// A sandbox's mounts are fixed, so this replaces the session. The old one stays if the new one is refused.
pub async fn add_directory(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let info = &chat.conversation.session.info;
    if argument.is_empty() {
        return match &info.added_directories[..] {
            [] => {
                chat.print_line("No directory is added. /add-dir DIR adds one, and /add-dir DIR:ro adds it read-only.")
            }
            directories => directories.iter().try_for_each(|it| chat.print_line(describe_directory(it))),
        };
    }
    let path = match (Path::new(argument).strip_prefix("~"), env::home_dir()) {
        (Ok(relative), Some(home)) => home.join(relative),
        _ => Path::new(&info.workspace).join(argument),
    };
    let mut added = parse_added_directory(&path)?;
    // The daemon lists directories without symlinks or `..`, and adding one again changes its access.
    if let Some(canonical) =
        Path::new(&added.path).canonicalize().ok().and_then(|it| it.into_os_string().into_string().ok())
    {
        added.path = canonical;
    }
    // The resolved paths are sent, because a command may have replaced a symlink since the session opened.
    let mut request = build_open_request(chat.options)?;
    request.workspace.clone_from(&info.workspace);
    let others = info.added_directories.iter().filter(|it| it.path != added.path);
    request.added_directories = others.cloned().chain([added.clone()]).collect();

    let ports = cancellation.run_until_cancelled(chat.conversation.session.list_ports()).await?.published;
    chat.conversation.session =
        open_session_without_ports(&Terminal::INTERACTIVE, chat.options, request, cancellation).await?;
    let text = format!(
        "Added {}. The sandbox has restarted: /tmp is empty, no background job runs, and approvals for the session have ended.",
        describe_directory(&added)
    );
    chat.conversation.append_notice(format!("[{text}]"))?;
    chat.print_line(text)?;
    let session = &chat.conversation.session;
    session.load_extensions_with_notices(cancellation).await?;
    for mapping in ports {
        cancellation.run_until_cancelled(republish_port(session, mapping)).await?;
    }
    Ok(())
}

async fn republish_port(session: &Session, mapping: PortMapping) -> paddock_client::Result<()> {
    for _ in 0..MAX_PORT_RETRIES {
        if session.publish_port(mapping).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(PORT_RETRY_DELAY).await;
    }
    session.publish_port(mapping).await.map(drop)
}

fn describe_directory(directory: &AddedDirectory) -> String {
    escape::line(&directory.path) + if directory.read_only { " (read-only)" } else { "" }
}

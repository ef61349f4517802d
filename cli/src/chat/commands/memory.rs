//! `/memory`. A change takes effect at the next goal, when the system prompt is rebuilt.

use paddock_agent::memory::Memory;
use paddock_client::Cancellation;
use serde_json::{Value, json};

use crate::{
    chat::state::Chat,
    error::{Error, Result},
};

pub async fn manage_memory(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let read = async || Memory::read(&chat.conversation.session, cancellation).await?.map_err(Error::Failed);
    match argument.split_once(char::is_whitespace).unwrap_or((argument, "")) {
        ("add", text) if !text.is_empty() => update_memory(chat, "remember", json!({"text": text}), cancellation).await,
        (action @ ("" | "clear"), "") => match read().await? {
            None => chat.print_line("The memory is empty. /memory add TEXT keeps a note in AGENTS.md."),
            Some(Memory { file, text }) if action.is_empty() => {
                chat.print_line(format!("{file}:\n{}", text.trim_end()))
            }
            Some(Memory { file, .. }) => {
                update_memory(chat, "write_file", json!({"path": file, "content": ""}), cancellation).await
            }
        },
        _ => Err(Error::Usage("expected /memory, /memory add TEXT or /memory clear".into())),
    }
}

async fn update_memory(chat: &Chat<'_>, tool: &str, arguments: Value, cancellation: &Cancellation) -> Result<()> {
    let result = chat.conversation.session.call_internal_tool(tool, arguments, cancellation).await?;
    match (result.is_error, result.diff.is_empty()) {
        (true, _) => Err(Error::Failed(result.text)),
        (false, true) => chat.print_line(result.text),
        (false, false) => chat.view.print_diff(&result.diff),
    }
}

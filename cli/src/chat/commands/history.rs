//! `/clear`, `/compact`, `/turns`, `/save`, `/load` and `/resume`.

use jiff::ZonedDateTime;
use paddock_client::Cancellation;

use super::arguments::parse_positive_integer;
use crate::{
    chat::state::Chat,
    error::{Error, Result},
    resume,
    terminal::view::format_count,
};

pub async fn clear_history(chat: &mut Chat<'_>, _: &str, _: &Cancellation) -> Result<()> {
    chat.conversation.replace_history(Vec::new());
    chat.print_line("Cleared. /resume brings an earlier conversation back.")
}

pub async fn compact_history(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    match chat
        .conversation
        .compact_history(chat.model.as_ref().ok_or(Error::MissingModel)?, &chat.view, cancellation)
        .await?
    {
        true => Ok(()),
        false => chat.print_line("A summary would be no shorter than the conversation."),
    }
}

pub async fn limit_turns(chat: &mut Chat<'_>, argument: &str, _: &Cancellation) -> Result<()> {
    let conversation = &mut chat.conversation;
    match argument {
        "" => {}
        "all" | "off" => conversation.max_turns = None,
        number => {
            let max_turns = *conversation.max_turns.insert(parse_positive_integer(number)?);
            conversation.keep_turns(max_turns)?;
        }
    }
    let turn_count = format_count(conversation.history.iter_turn_starts().count(), "turn");
    let limit =
        conversation.max_turns.map_or("all".into(), |max_turns| format!("the last {max_turns}, a new one included"));
    chat.print_line(format!("The conversation holds {turn_count}, and keeps {limit}."))
}

pub async fn save_conversation(chat: &mut Chat<'_>, name: &str, _: &Cancellation) -> Result<()> {
    let messages = &chat.conversation.history.messages;
    if messages.is_empty() {
        return Err(Error::Usage("there is nothing to save yet".into()));
    }
    let name = if name.is_empty() { ZonedDateTime::now().strftime("%Y-%m-%d-%H%M%S").to_string() } else { name.into() };
    chat.conversation.store.save_conversation(&name, messages)?;
    chat.print_line(format!("Saved as {name}."))
}

pub async fn load_conversation(chat: &mut Chat<'_>, name: &str, _: &Cancellation) -> Result<()> {
    let store = &chat.conversation.store;
    let stored =
        if name.is_empty() { store.list_saved().into_iter().next() } else { Some(store.find_conversation(name)?) };
    let stored =
        stored.ok_or_else(|| Error::Usage("nothing is saved here; /resume lists earlier conversations".into()))?;
    resume::load_conversation(&mut chat.conversation, &stored, &chat.view)
}

pub async fn resume_conversation(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    cancellation.run_until_cancelled(resume::select_conversation(&mut chat.conversation, &chat.view)).await
}

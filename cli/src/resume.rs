//! Prepares a conversation for its first goal, optionally from a stored one.

use jiff::{Timestamp, tz::TimeZone};
use paddock_agent::{
    check::Check,
    conversation::{Conversation, store::StoredConversation},
    history::Message,
};
use paddock_client::{Cancellation, escape};

use crate::{
    args::AgentOptions,
    error::{Error, Result},
    terminal::{
        menu,
        view::{Style, View, format_count},
    },
};

const MAX_LISTED_TRANSCRIPTS: usize = 20;
const MAX_GOAL_CHARS: usize = 60;

/// Applies `--resume`, `--continue` and `--verify`, and loads the extensions.
pub async fn prepare_conversation(
    conversation: &mut Conversation,
    options: &AgentOptions,
    view: &View,
    cancellation: &Cancellation,
) -> Result<()> {
    cancellation.run_until_cancelled(load_from_options(conversation, options, view)).await?;
    conversation.session.load_extensions_with_notices(cancellation).await?;
    if let Some(line) = &options.verify {
        conversation.check = Some(Check::authorize(line, &conversation.session, cancellation).await?);
    }
    Ok(())
}

async fn load_from_options(conversation: &mut Conversation, options: &AgentOptions, view: &View) -> Result<()> {
    match &options.resume {
        Some(Some(name)) => load_conversation(conversation, &conversation.store.find_conversation(name)?, view),
        Some(None) => select_conversation(conversation, view).await,
        None if options.continue_latest => {
            let latest = conversation.store.list_transcripts().into_iter().find(is_nonempty_or_corrupt);
            load_conversation(conversation, &latest.ok_or_else(build_no_conversation_error)?, view)
        }
        None => Ok(()),
    }
}

/// A corrupt transcript is selected so that its error is reported, instead of silently resuming an older one.
fn is_nonempty_or_corrupt(stored: &StoredConversation) -> bool {
    stored.read_messages().map_or(true, |messages| !messages.is_empty())
}

pub async fn select_conversation(conversation: &mut Conversation, view: &View) -> Result<()> {
    let all = conversation
        .store
        .list_saved()
        .into_iter()
        .chain(conversation.store.list_transcripts().into_iter().take(MAX_LISTED_TRANSCRIPTS));
    let label = |stored: &StoredConversation| {
        let time = Timestamp::try_from(stored.modified).ok()?.to_zoned_datetime(TimeZone::system());
        Some(format!(
            "{}  {}  {}",
            time.strftime("%b %d %H:%M"),
            stored.name,
            find_last_goal(&stored.read_messages().ok()?)?
        ))
    };
    let (labels, candidates): (Vec<_>, Vec<_>) = all.filter_map(|stored| Some((label(&stored)?, stored))).unzip();
    if candidates.is_empty() {
        return Err(build_no_conversation_error());
    }
    if !menu::is_interactive() {
        return Err(Error::Usage(format!("name the conversation to resume:\n  {}", labels.join("\n  "))));
    }
    load_conversation(conversation, &candidates[menu::select_item("Conversation:", &labels, 0).await?], view)
}

pub fn load_conversation(conversation: &mut Conversation, stored: &StoredConversation, view: &View) -> Result<()> {
    conversation.replace_history(stored.read_messages()?);
    let history = &conversation.history;
    let mut text =
        format!("Loaded {}, with {}.", stored.name, format_count(history.iter_turn_starts().count(), "turn"));
    if let Some(goal) = find_last_goal(&history.messages) {
        text += &format!(" It ends with: {goal}");
    }
    view.print_line(Some(Style::Dim), &text)
}

fn find_last_goal(messages: &[Message]) -> Option<String> {
    let goal = messages.iter().rfind(|message| matches!(message, Message::User { .. }));
    let (Message::User { text } | Message::Notice { text }) = goal.or(messages.first())? else { return None };
    Some(escape::line(&escape::truncate(text, MAX_GOAL_CHARS)))
}

fn build_no_conversation_error() -> Error {
    Error::Usage("this workspace has no conversation to resume".into())
}

//! `/stats` and `/log`, both from the run's log.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use paddock_agent::{
    conversation::log::{Call, Entry},
    model::{Request, Usage},
};
use paddock_client::{Cancellation, escape};

use super::arguments::parse_positive_integer;
use crate::{chat::state::Chat, error::Result, terminal::view::format_count};

const DEFAULT_LOG_ENTRIES: usize = 10;

#[derive(Default)]
struct CallTotals {
    calls: u64,
    failed: u64,
    millis: f64,
}

impl CallTotals {
    fn add_entry(&mut self, entry: &Entry, failed: bool) {
        self.calls += 1;
        self.failed += u64::from(failed);
        self.millis += entry.elapsed_ms;
    }

    fn format_totals(&self) -> String {
        let failed = if self.failed > 0 { format!(", {} failed", self.failed) } else { String::new() };
        format!("{} in {}{failed}", format_count(self.calls, "call"), format_duration(self.millis))
    }
}

pub async fn show_statistics(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    let conversation = &chat.conversation;
    let tools = cancellation.run_until_cancelled(conversation.session.list_tools()).await?;
    let (mut model, mut tokens, mut by_tool) =
        (CallTotals::default(), Usage::default(), BTreeMap::<_, CallTotals>::new());
    for entry in conversation.log.entries().iter() {
        match &entry.call {
            Call::ModelCall(usage) => {
                model.add_entry(entry, false);
                tokens = tokens.saturating_add(*usage);
            }
            Call::ToolCall { tool, is_error, .. } => {
                by_tool.entry(escape::line(tool)).or_default().add_entry(entry, *is_error)
            }
        }
    }
    let used = conversation.window.estimate_used_tokens(Request { history: &conversation.history, tools: &tools });
    let overall = [
        ("Model".into(), model.format_totals()),
        ("Tokens".into(), format_usage(tokens)),
        ("Context".into(), format!("about {used} of {} tokens", conversation.window.tokens)),
    ];
    chat.print_table(overall.into_iter().chain(by_tool.into_iter().map(|(tool, total)| (tool, total.format_totals()))))
}

pub async fn show_log(chat: &mut Chat<'_>, argument: &str, _: &Cancellation) -> Result<()> {
    let entry_count = if argument.is_empty() { DEFAULT_LOG_ENTRIES } else { parse_positive_integer(argument)? };
    let entries = chat.conversation.log.entries();
    if entries.is_empty() {
        return chat.print_line("Nothing has happened yet.");
    }
    for entry in &entries[entries.len().saturating_sub(entry_count)..] {
        let description = match &entry.call {
            Call::ModelCall(usage) => format!("model: {}", format_usage(*usage)),
            Call::ToolCall { call, is_error, .. } => format!("{call}{}", if *is_error { " (failed)" } else { "" }),
        };
        let time = entry.time.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S").to_string();
        let agent = entry.sub_agent.as_ref().map_or_default(|name| format!("[{name}] "));
        chat.print_line(format!(
            "  {time}  step {:<2} {:>7}  {agent}{description}",
            entry.step,
            format_duration(entry.elapsed_ms)
        ))?;
    }
    chat.print_line(format!("The log is {}", chat.conversation.log.path().display()))
}

fn format_usage(usage: Usage) -> String {
    let about = if usage.estimated { "about " } else { "" };
    let cached = if usage.cached_tokens > 0 { format!(" ({} cached)", usage.cached_tokens) } else { String::new() };
    format!("{about}{} prompt{cached} and {} completion tokens", usage.prompt_tokens, usage.completion_tokens)
}

fn format_duration(millis: f64) -> String {
    if millis < 1000.0 { format!("{millis:.0} ms") } else { format!("{:.1} s", millis / 1000.0) }
}

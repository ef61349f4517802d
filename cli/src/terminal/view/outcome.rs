//! Displays a run's outcome, including the files that remain changed.

use paddock_agent::outcome::{Outcome, Status};
use paddock_client::escape;

use super::{MAX_LINE_CHARS, Style, View};
use crate::error::Result;

const MAX_LISTED_REFUSALS: usize = 5;

pub fn format_count(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

impl View {
    pub(super) fn show_outcome(&self, outcome: &Outcome) -> Result<()> {
        self.finish_output()?;
        let status = match outcome.status {
            Status::Finished => "Finished",
            Status::StepBudget => "Stopped by the step budget (--max-steps)",
            Status::TokenBudget => "Stopped by the token budget (--max-tokens)",
            Status::TimeBudget => "Stopped by the time budget (--max-time)",
            Status::VerifyFailed => "The check still fails",
            Status::Interrupted => "Interrupted",
            Status::Error => "Stopped by an error",
        };
        let mut text = format!("\n{status}: {}", format_count(outcome.steps, "step"));
        if outcome.tokens > 0 {
            let about = if outcome.tokens_estimated { "about " } else { "" };
            text += &format!(", {about}{}", format_count(outcome.tokens, "token"));
        }
        if outcome.refused > 0 {
            text += &format!(", {} refused", format_count(outcome.refused, "call"));
        }
        if !outcome.changed_files.is_empty() {
            let names: Vec<_> = outcome.changed_files.iter().map(|name| escape::line(name)).collect();
            text += &format!("\nChanged: {}", escape::truncate(&names.join(", "), 2 * MAX_LINE_CHARS));
        }
        for refusal in outcome.refusals.iter().take(MAX_LISTED_REFUSALS) {
            text += &format!("\nRefused: {}", refusal.call);
        }
        self.print_line(Some(if outcome.status == Status::Finished { Style::Dim } else { Style::Yellow }), &text)
    }
}

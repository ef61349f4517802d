//! Displays a tool call: its heading, its streamed output, and its result or diff.

use paddock_agent::history::ToolCall;
use paddock_client::{ToolResult, escape};

use super::{MAX_LINE_CHARS, Style, View, live_output::LiveOutput};
use crate::{
    error::Result,
    terminal::{filter, print, print_notice},
};

const MAX_RESULT_LINES: usize = 6;
const MAX_DIFF_LINES: usize = 60;

impl View {
    /// The heading of a concurrent call is deferred until its result, to keep the output in order.
    pub(super) fn show_call_start(&self, call: &ToolCall, is_concurrent: bool) -> Result<()> {
        self.start_spinner(if is_concurrent { "Running" } else { &call.name });
        if !is_concurrent {
            self.print_heading("→", call)?;
            self.running_call.replace(Some((call.id.clone(), LiveOutput::default())));
        }
        Ok(())
    }

    fn print_heading(&self, arrow: &str, call: &ToolCall) -> Result<()> {
        self.print_line(Some(Style::Bold), &format!("{arrow} {}", call.format_summary()))
    }

    pub(super) fn show_output(&self, data: &[u8]) -> Result<()> {
        let mut running = self.running_call.borrow_mut();
        let Some((_, live)) = running.as_mut() else { return Ok(()) };
        live.push(data).iter().try_for_each(|line| self.print_output_line(line))?;
        if let (Some(spinner), Some(latest)) = (&*self.spinner.borrow(), live.get_latest_line()) {
            spinner.set_label(filter::sanitize_line(latest, false).lines().last().unwrap_or_default().trim());
        }
        Ok(())
    }

    fn print_output_line(&self, line: &[u8]) -> Result<()> {
        let margin = self.apply_style(Some(Style::Dim), "  │ ");
        let text = filter::sanitize_line(line, self.is_styled);
        print(&format!("{margin}{}\n", text.replace('\n', &format!("\n{margin}"))))
    }

    pub(super) fn show_call_end(&self, call: &ToolCall, result: &ToolResult) -> Result<()> {
        self.finish_output()?;
        match self.running_call.take().filter(|(id, _)| *id == call.id) {
            Some((_, live)) if !live.is_empty() => self.show_command_end(live, result),
            Some(_) => self.print_result("", result),
            None => {
                self.print_heading(if call.name == paddock_policy::SUB_AGENT_TOOL { "←" } else { "→" }, call)?;
                self.print_result("", result)
            }
        }
    }

    /// Omits `result.text`, which duplicates the streamed output.
    fn show_command_end(&self, live: LiveOutput, result: &ToolResult) -> Result<()> {
        let (skipped, tail) = live.finish();
        if skipped > 0 {
            self.print_line(Some(Style::Dim), &format!("  ┆ {}", super::format_count(skipped, "more line")))?;
        }
        tail.iter().try_for_each(|line| self.print_output_line(line))?;
        result.notes.iter().try_for_each(|note| self.print_line(Some(Style::Yellow), &format!("  {note}")))?;
        result.hint.iter().for_each(print_notice);
        match result.exit_code {
            Some(0) | None => Ok(()),
            Some(code) => self.print_line(Some(Style::Red), &format!("  exit code {code}")),
        }
    }

    pub(super) fn print_result(&self, margin: &str, result: &ToolResult) -> Result<()> {
        result.hint.iter().for_each(print_notice);
        if !result.diff.is_empty() {
            // Skip the diff header: the heading already names the file.
            let hunks = result.diff.find("\n@@").map_or(result.diff.as_str(), |index| &result.diff[index + 1..]);
            return self.print_excerpt(margin, hunks, MAX_DIFF_LINES, get_diff_style);
        }
        let style = match result.is_error {
            true if result.error.is_refusal() => Style::Yellow,
            true => Style::Red,
            false => Style::Dim,
        };
        self.print_excerpt(margin, &result.text, if margin.is_empty() { MAX_RESULT_LINES } else { 2 }, |_| style)
    }

    /// Prints all of a unified diff.
    pub fn print_diff(&self, diff: &str) -> Result<()> {
        diff.lines().try_for_each(|line| self.print_line(Some(get_diff_style(line)), line))
    }

    /// Prints the head and the tail of `text`, since a command's summary is usually last.
    fn print_excerpt(&self, margin: &str, text: &str, max_lines: usize, style: impl Fn(&str) -> Style) -> Result<()> {
        let count = text.lines().count();
        let hidden = if count > max_lines + 1 { max_lines / 2..count - max_lines / 2 } else { count..count };
        for (number, line) in text.lines().enumerate() {
            if !hidden.contains(&number) {
                let truncated = escape::truncate(line, MAX_LINE_CHARS);
                self.print_line(Some(style(line)), &format!("{margin}  │ {truncated}"))?;
            } else if number == hidden.start {
                self.print_line(Some(Style::Dim), &format!("{margin}  ┆ {} more lines", hidden.len()))?;
            }
        }
        Ok(())
    }
}

fn get_diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => Style::Green,
        Some('-') => Style::Red,
        Some('@') => Style::Cyan,
        _ => Style::Dim,
    }
}

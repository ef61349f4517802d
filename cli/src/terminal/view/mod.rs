//! Displays a run's events as text or as JSON Lines.

mod calls;
mod live_output;
mod outcome;

use std::{
    cell::{Cell, RefCell},
    env,
    io::{self, IsTerminal},
};

use paddock_agent::{
    event::{Event, Observer},
    history::Message,
};
use paddock_client::escape;
use terminal_size::{Width, terminal_size};

use self::live_output::LiveOutput;
use super::{
    markdown::MarkdownRenderer,
    print, print_json, print_notice,
    spinner::{self, Spinner},
};
use crate::error::{Error, Result};

pub use self::outcome::format_count;

const MAX_LINE_CHARS: usize = 400;

#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    Silent,
}

pub struct View {
    format: Format,
    /// Enables colours, Markdown rendering and the spinner.
    pub is_styled: bool,
    markdown: RefCell<Option<MarkdownRenderer>>,
    spinner: RefCell<Option<Spinner>>,
    /// The id and the output of the call whose heading was printed last.
    running_call: RefCell<Option<(String, LiveOutput)>>,
    follows_result: Cell<bool>,
}

impl View {
    pub fn new(format: Format) -> Self {
        let is_colour_disabled = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        let (markdown, spinner, running, after_result) = Default::default();
        let is_styled = format == Format::Text && io::stdout().is_terminal() && !is_colour_disabled;
        Self { format, is_styled, markdown, spinner, running_call: running, follows_result: after_result }
    }

    /// Prints `text`, escaped, and a newline. In JSON format, prints a note event.
    pub fn print_line(&self, style: Option<Style>, text: &str) -> Result<()> {
        match self.format {
            Format::Text => self.end_line().and_then(|()| print(&(self.apply_style(style, text) + "\n"))),
            Format::Json => print_json(&Event::Note { text }),
            Format::Silent => Ok(()),
        }
    }

    fn apply_style(&self, style: Option<Style>, text: &str) -> String {
        let text = escape::text(text);
        match style.filter(|_| self.is_styled) {
            Some(style) => format!("\x1b[{}m{text}\x1b[0m", style as u8),
            None => text,
        }
    }

    /// Stops the spinner and ends the current line.
    pub fn finish_output(&self) -> Result<()> {
        self.spinner.take();
        self.end_line()
    }

    fn end_line(&self) -> Result<()> {
        print(&self.markdown.take().map_or_default(MarkdownRenderer::finish))?;
        if spinner::is_mid_line() { print("\n") } else { Ok(()) }
    }

    fn start_spinner(&self, label: &str) {
        self.spinner.take();
        self.spinner.replace(self.is_styled.then(|| Spinner::start(label)));
    }

    fn show_event(&self, event: &Event) -> Result<()> {
        // A blank line separates the model's text from the preceding tool output.
        match event {
            Event::Text { .. } if self.follows_result.take() => self.print_line(None, "")?,
            Event::ToolResult { .. } => self.follows_result.set(true),
            Event::Outcome(_) => self.follows_result.set(false),
            _ => {}
        }
        match event {
            Event::ModelRequest => self.start_spinner("Thinking"),
            Event::Text { text } if self.is_styled => {
                let columns = || terminal_size().map(|(Width(columns), _)| columns.into());
                print(&self.markdown.borrow_mut().get_or_insert_with(|| MarkdownRenderer::new(columns())).push(text))?;
            }
            Event::Text { text } => print(&escape::text(text))?,
            Event::Retry { reason, wait_seconds } => {
                self.end_line()?;
                print_notice(format_args!("{reason}; trying again in {wait_seconds:.1} s"));
            }
            Event::Step { .. } => self.finish_output()?,
            Event::ToolCall { call, is_concurrent } => self.show_call_start(call, *is_concurrent)?,

            Event::ToolResult { call, result } => self.show_call_end(call, result)?,
            Event::Note { text } => self.print_line(Some(Style::Cyan), text)?,
            Event::SubAgent { agent, event } => self.show_sub_agent_event(agent, event)?,
            Event::Outcome(outcome) => self.show_outcome(outcome)?,
            Event::Start(_) | Event::Message(_) | Event::History { .. } => {}
        }
        Ok(())
    }

    /// Sub-agents may run concurrently, so their output is printed in whole lines prefixed with their name.
    fn show_sub_agent_event(&self, agent: &str, event: &Event) -> Result<()> {
        self.running_call.take();
        let margin = format!("  [{}] ", escape::line(agent));
        let print_lines = |style, text: &str| {
            let mut lines = text.lines().filter(|line| !line.trim().is_empty());
            lines.try_for_each(|line| {
                self.print_line(style, &(margin.clone() + &escape::truncate(line, MAX_LINE_CHARS)))
            })
        };
        match event {
            Event::Message(Message::User { text }) => print_lines(Some(Style::Cyan), text),
            Event::Message(Message::Assistant(assistant)) if !assistant.calls.is_empty() => {
                print_lines(None, &assistant.text)
            }
            Event::ToolCall { call, .. } => print_lines(Some(Style::Bold), &format!("→ {}", call.format_summary())),
            Event::ToolResult { result, .. } if result.is_error || !result.diff.is_empty() => {
                self.print_result(&margin, result)
            }
            Event::Note { text } => print_lines(Some(Style::Cyan), text),
            Event::Retry { .. } => self.show_event(event),
            _ => Ok(()),
        }
    }
}

fn into_output_error(error: Error) -> paddock_client::Error {
    paddock_client::Error::Output(if let Error::Output(error) = error { error } else { io::Error::other(error) })
}

impl Observer for View {
    fn on_event(&self, event: &Event) -> paddock_agent::Result<()> {
        let result = match (self.format, event.unwrap_sub_agent().1) {
            (Format::Text, _) => self.show_event(event),
            (Format::Silent, _) => Ok(()),
            (Format::Json, Event::ModelRequest | Event::Message(_) | Event::History { .. }) => Ok(()),
            (Format::Json, _) => print_json(event),
        };
        Ok(result.map_err(into_output_error)?)
    }

    fn on_output(&self, data: &[u8]) -> paddock_client::Result<()> {
        self.show_output(data).map_err(into_output_error)
    }

    fn streams_output(&self) -> bool {
        self.format == Format::Text
    }
}

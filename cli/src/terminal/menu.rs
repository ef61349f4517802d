//! Selection menus and text prompts.

use std::io::{self, IsTerminal};

use inquire::{InquireError, Password, PasswordDisplayMode, Select, Text};
use nix::sys::signal::Signal;
use paddock_client::{CancelReason, escape};
use tokio::task::spawn_blocking;

use crate::error::{Context, Error, Result};

const PAGE_SIZE: usize = 12;

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns the index of the selected item. Typing filters the list.
pub async fn select_item(question: &'static str, items: &[impl AsRef<str>], initial_index: usize) -> Result<usize> {
    let items = items.iter().map(|item| escape::line(item.as_ref())).collect();
    let menu =
        move || Select::new(question, items).with_starting_cursor(initial_index).with_page_size(PAGE_SIZE).raw_prompt();
    Ok(run_prompt(menu).await?.index)
}

pub async fn prompt_text(question: &'static str, default: Option<&str>) -> Result<String> {
    let default = default.map(escape::line);
    let line = run_prompt(move || Text { default: default.as_deref(), ..Text::new(question) }.prompt());
    Ok(line.await?.trim().into())
}

pub async fn prompt_secret(question: &'static str, help: &'static str) -> Result<String> {
    let masked = move || {
        let field = Password::new(question).without_confirmation().with_display_mode(PasswordDisplayMode::Masked);
        field
            .with_help_message(help)
            .with_formatter(&|typed| if typed.is_empty() { "" } else { "********" }.into())
            .prompt()
    };
    Ok(run_prompt(masked).await?.trim().into())
}

/// Runs on another thread, so that the connection to the daemon is still served.
async fn run_prompt<T: Send + 'static>(
    question: impl FnOnce() -> Result<T, InquireError> + Send + 'static,
) -> Result<T> {
    match spawn_blocking(question).await.context("cannot ask")? {
        Err(InquireError::OperationCanceled | InquireError::OperationInterrupted) => {
            Err(Error::Cancelled(CancelReason::Signal(Signal::SIGINT)))
        }
        answer => answer.context("cannot ask"),
    }
}

//! `/diff` and `/undo`. They take the options of `paddock diff` and `paddock undo`, and start with the current session.

use clap::{Args, Command, FromArgMatches};
use paddock_client::Cancellation;

use super::arguments::to_usage_error;
use crate::{
    chat::state::Chat,
    commands::{
        diff::{Diff, journal::Journal},
        undo::{self, Undo},
    },
    error::Result,
    terminal::view::Style,
};

const MAX_FILES_IN_NOTICE: usize = 50;

pub async fn show_diff(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let Some(args) = parse_arguments::<Diff>(chat, "/diff", argument)? else { return Ok(()) };
    let (session, view) = (&chat.conversation.session, &chat.view);
    let journal = Journal { session, options: chat.options, cancellation };
    let notes = cancellation.run_until_cancelled(args.print_changes(&journal, &session.info.session_id, view)).await?;
    notes.iter().try_for_each(|note| view.print_line(Some(Style::Dim), &format!("Note: {note}")))
}

pub async fn undo_changes(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let Some(args) = parse_arguments::<Undo>(chat, "/undo", argument)? else { return Ok(()) };
    let session = &chat.conversation.session;
    let journal = Journal { session, options: chat.options, cancellation };
    let report = args.undo_changes(&journal, &session.info.session_id).await?;
    if !args.dry_run && !report.files.is_empty() {
        let action = if args.redo { "took back their last undo" } else { "undid changes that you made" };
        let files = undo::format_files(&report.files, MAX_FILES_IN_NOTICE).join("\n");
        let remaining = report.conflicts.iter().chain(&report.lost).take(MAX_FILES_IN_NOTICE);
        let files = remaining.fold(files, |files, item| format!("{files}\nnot restored: {}", item.path));
        chat.conversation
            .append_notice(format!("[The user {action}. Read these files again before you rely on them:\n{files}]"))?;
    }
    undo::print_report(&report, args.dry_run, &chat.view)
}

/// Returns `None` if it printed the help.
fn parse_arguments<T: Args + FromArgMatches>(chat: &Chat<'_>, name: &'static str, argument: &str) -> Result<Option<T>> {
    let command = T::augment_args(Command::new(name).no_binary_name(true));
    match command.try_get_matches_from(argument.split_whitespace()).and_then(|matches| T::from_arg_matches(&matches)) {
        Ok(args) => Ok(Some(args)),
        Err(error) if error.use_stderr() => Err(to_usage_error(error)),
        Err(help) => chat.print_line(help.to_string().trim_end()).map(|()| None),
    }
}

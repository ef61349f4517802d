//! `paddock diff`, and the code that it shares with `/diff`.

pub mod journal;
pub mod report;

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use clap::{Args, builder::NonEmptyStringValueParser, value_parser};
use paddock_client::Cancellation;
use paddock_proto::v1::{ChangeReport, Selection, Span};

use self::journal::Journal;
use crate::{
    args::Options,
    error::{Error, Result},
    session::{build_open_request, open_session},
    terminal::{
        self,
        view::{Format, View},
    },
};

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    pub source: ChangeSource,
    /// Only this step: one reply of the model
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Only this call, as --log numbers them
    #[arg(long, value_name = "N", conflicts_with_all = ["step", "turn"])]
    call: Option<u64>,
    /// Only the changed files, with their numbers of lines
    #[arg(long)]
    stat: bool,
    /// Only the calls that changed something, in all sessions, with their times, goals and paths
    #[arg(long, conflicts_with = "stat")]
    log: bool,
}

// Selects the session and the turn.
#[derive(Args)]
pub struct ChangeSource {
    /// A session's id, or its start [default: the latest session that changed this workspace]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub session: Option<String>,
    /// Only this turn: one goal of a chat. With a step, the turn that it is in [default: the last]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub turn: Option<u32>,
}

impl ChangeSource {
    /// `default_session` applies unless `--session` is given. Empty selects the latest session.
    pub fn build_selection(&self, default_session: &str, span: Span, number: u64) -> Selection {
        let session_id = self.session.as_deref().unwrap_or(default_session).into();
        Selection { session_id, span: span.into(), turn: self.turn.unwrap_or(0), number, ..Selection::default() }
    }

    pub fn is_default(&self) -> bool {
        self.session.is_none() && self.turn.is_none()
    }

    /// Fails if `--session` names a session without journalled changes.
    pub fn validate_report(&self, report: ChangeReport) -> Result<ChangeReport> {
        match self.session.as_ref().filter(|_| report.session_id.is_empty() && report.lost.is_empty()) {
            Some(id) => Err(Error::Failed(format!("no changes by session {id} are journalled in this workspace"))),
            None => Ok(report),
        }
    }
}

impl Diff {
    /// Shows the latest session if `default_session` is empty or has changed nothing.
    async fn fetch_changes(
        &self,
        journal: &Journal<'_>,
        default_session: &str,
        mut patch: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<ChangeReport> {
        let (span, number) = match (self.call, self.step) {
            (Some(call), _) => (Span::Call, call),
            (_, Some(step)) => (Span::Step, step),
            _ => (if self.source.turn.is_some() { Span::Turn } else { Span::Unspecified }, 0),
        };
        let is_default = span == Span::Unspecified && self.source.is_default();
        let mut fetch = async |session_id| {
            let selection = self.source.build_selection(session_id, span, number);
            let selection = Selection { all_sessions: self.log && is_default, ..selection };
            journal.fetch_diff(selection, (!self.stat && !self.log).then_some(&mut patch)).await
        };
        match fetch(default_session).await? {
            report if report.session_id.is_empty() && is_default && !default_session.is_empty() => fetch("").await,
            report => self.source.validate_report(report),
        }
    }

    /// Prints the changes to `view`, and returns the accompanying notes.
    pub async fn print_changes(
        &self,
        journal: &Journal<'_>,
        default_session: &str,
        view: &View,
    ) -> Result<Vec<String>> {
        let mut pending = Vec::new();
        let print_complete_lines = |chunk: &[u8]| {
            pending.extend_from_slice(chunk);
            let end = chunk
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |index| pending.len() - chunk.len() + index + 1);
            view.print_diff(&String::from_utf8_lossy(pending.drain(..end).as_slice()))
        };
        let report = self.fetch_changes(journal, default_session, print_complete_lines).await?;
        let lines = match (self.stat, self.log) {
            (true, _) => report::format_stat(&report),
            (_, true) => report::format_log(&report),
            _ => Vec::new(),
        };
        lines.iter().try_for_each(|line| view.print_line(None, line))?;
        Ok(collect_notes(report))
    }
}

pub async fn main(args: Diff, options: &Options) -> Result<u8> {
    let cancellation = Cancellation::listen(None)?;
    let session = open_session(options, build_open_request(options)?, &cancellation).await?;
    let journal = Journal { session: &session, options, cancellation: &cancellation };
    let notes = if options.json {
        let mut patch = Vec::new();
        let collect = |chunk: &[u8]| {
            patch.extend_from_slice(chunk);
            Ok(())
        };
        let mut json =
            report::to_json(&cancellation.run_until_cancelled(args.fetch_changes(&journal, "", collect)).await?);
        json["patch"] = String::from_utf8_lossy_owned(patch).into();
        return terminal::print_json(&json).map(|()| 0);
    } else if args.stat || args.log || io::stdout().is_terminal() {
        cancellation.run_until_cancelled(args.print_changes(&journal, "", &View::new(Format::Text))).await?
    } else {
        // Unescaped, so that the patch applies.
        let write_raw = |chunk: &[u8]| terminal::write_all(io::stdout().as_fd(), chunk).map_err(Error::Output);
        collect_notes(cancellation.run_until_cancelled(args.fetch_changes(&journal, "", write_raw)).await?)
    };
    notes.iter().for_each(terminal::print_notice);
    Ok(0)
}

fn collect_notes(report: ChangeReport) -> Vec<String> {
    let has_no_changes = report.files.is_empty() && report.lost.is_empty();
    let summary = match report.session_id.is_empty() {
        true => (has_no_changes && report.calls.is_empty()).then(|| "no changes are journalled".into()),
        false => (has_no_changes && report.calls.iter().all(|call| call.undone))
            .then(|| format!("no changes to show from {}", report::format_selection(&report))),
    };
    let lost = report.lost.iter().map(|lost| format!("changed, and cannot be undone: {}: {}", lost.path, lost.reason));
    summary.into_iter().chain(lost).chain(report.notes).collect()
}

//! `paddock undo`, and the code that it shares with `/undo` and `run --undo-on-failure`.

use clap::Args;
use paddock_agent::outcome::Outcome;
use paddock_client::{CancelReason, Cancellation, Session};
use paddock_proto::v1::{ChangeKind, ChangeReport, Conflict, FileChange, Selection, Span, UndoRequest};

use super::diff::{ChangeSource, journal::Journal, report};
use crate::{
    args::Options,
    error::Result,
    exit_code,
    session::{build_open_request, open_session},
    terminal::{
        self,
        view::{Format, Style, View, format_count},
    },
};

const MAX_LISTED_FILES: usize = 200;

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    source: ChangeSource,
    /// Everything after this step. 0 is the start of the turn
    #[arg(long, value_name = "N", group = "span")]
    to_step: Option<u64>,
    /// Only this call, as `diff --log` numbers them
    #[arg(long, value_name = "N", group = "span", conflicts_with = "turn")]
    call: Option<u64>,
    /// The whole session
    #[arg(long, group = "span", conflicts_with = "turn")]
    all: bool,
    /// The last undo
    #[arg(long, group = "span", conflicts_with = "turn")]
    pub redo: bool,
    /// Only say what would be done
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Also what changed between calls while a job ran, which may be your own work
    #[arg(long)]
    unattributed: bool,
    /// Count it as undone even if some paths cannot be restored, so that the next undo takes the turn before
    #[arg(long)]
    skip: bool,
}

impl Undo {
    /// `default_session` comes first unless `--session` is given. Empty selects the latest session.
    pub async fn undo_changes(&self, journal: &Journal<'_>, default_session: &str) -> Result<ChangeReport> {
        let (span, number) = match (self.to_step, self.call) {
            (Some(step), _) => (Span::AfterStep, step),
            (_, Some(call)) => (Span::Call, call),
            _ if self.all => (Span::Unspecified, 0),
            _ if self.redo => (Span::LastUndo, 0),
            _ => (Span::Turn, 0),
        };
        let all_sessions = matches!(span, Span::Turn | Span::LastUndo) && self.source.is_default();
        let selection = Some(Selection { all_sessions, ..self.source.build_selection(default_session, span, number) });
        let &Self { dry_run, unattributed, skip, .. } = self;
        let report =
            journal.undo_changes(UndoRequest { selection, dry_run, unattributed, skip, ..Default::default() }).await?;
        if report.interrupted { Ok(report) } else { self.source.validate_report(report) }
    }
}

pub async fn main(args: Undo, options: &Options) -> Result<u8> {
    let cancellation = Cancellation::listen_with_hangup(None)?;
    let session = open_session(options, build_open_request(options)?, &cancellation).await?;
    let report = args.undo_changes(&Journal { session: &session, options, cancellation: &cancellation }, "").await?;
    if options.json {
        let mut json = report::to_json(&report);
        json["dry_run"] = args.dry_run.into();
        json["interrupted"] = report.interrupted.into();
        terminal::print_json(&json)?;
    } else {
        print_report(&report, args.dry_run, &View::new(Format::Text))?;
    }
    Ok(match cancellation.get_reason() {
        Some(CancelReason::Signal(signal)) if report.interrupted => exit_code::from_signal(signal),
        _ => (!report::is_complete(&report)).into(),
    })
}

/// Undoes the whole session. The run has ended, so an error is only printed.
pub async fn undo_failed_run(session: &Session, options: &Options, view: &View, outcome: &mut Outcome) {
    let session_id = &session.info.session_id;
    let selection = Some(Selection { session_id: session_id.clone(), ..Selection::default() });
    // A new token: the signal that ended the run must not cancel the undo, but a second signal does.
    let undone = async {
        let journal = Journal { session, options, cancellation: &Cancellation::listen(None)? };
        journal.undo_changes(UndoRequest { selection, ..Default::default() }).await
    };
    let is_finished = match undone.await {
        Ok(report) => {
            outcome.not_undone = report.conflicts.iter().chain(&report.lost).map(|it| it.path.clone()).collect();
            let paths = report.files.iter().flat_map(|file| [&file.path, &file.old_path]);
            outcome.undone = paths.filter(|path| !path.is_empty()).cloned().collect();
            for path in outcome.undone.iter().filter(|path| !outcome.not_undone.contains(*path)) {
                outcome.changed_files.remove(path);
            }
            // Printing the outcome, which follows, reports the same error.
            let _ = view.finish_output().and_then(|()| print_report(&report, false, view));
            !report.interrupted
        }
        Err(error) => {
            terminal::print_notice(format_args!("the run's changes were not undone: {error}"));
            false
        }
    };
    if !is_finished {
        outcome.not_undone.insert(".".into());
        terminal::print_notice(format_args!("to finish the undo, run `paddock undo --all --session {session_id}`"));
    }
}

pub fn print_report(report: &ChangeReport, dry_run: bool, view: &View) -> Result<()> {
    let (subject, is_complete) = (report::format_selection(report), report::is_complete(report));
    let heading = match (report.files.is_empty(), dry_run) {
        _ if report.interrupted => "The undo was stopped before it finished. Run it again to continue.".into(),
        _ if report.session_id.is_empty() && is_complete => "Nothing to undo.".into(),
        _ if report.session_id.is_empty() => "Nothing can be undone.".into(),
        (true, _) if is_complete => format!("Nothing to undo in {subject}."),
        (true, _) => format!("Nothing more can be undone in {subject}."),
        (false, true) => format!("Would undo {subject}:"),
        (false, false) if is_complete => format!("Undid {subject}:"),
        (false, false) => format!("Undid part of {subject}:"),
    };
    view.print_line(None, &heading)?;
    format_files(&report.files, MAX_LISTED_FILES)
        .iter()
        .try_for_each(|line| view.print_line(None, &format!("  {line}")))?;
    for (label, items) in [("Conflict, left alone", &report.conflicts), ("Cannot be restored", &report.lost)] {
        for Conflict { path, reason } in items {
            view.print_line(Some(Style::Yellow), &format!("{label}: {path}: {reason}"))?;
        }
    }
    report.notes.iter().try_for_each(|note| view.print_line(Some(Style::Dim), &format!("Note: {note}")))
}

/// Formats one line for each of the first `max_files` files.
pub fn format_files(files: &[FileChange], max_files: usize) -> Vec<String> {
    let line = |file: &FileChange| {
        let verb = match file.kind() {
            ChangeKind::Deleted => "removed",
            ChangeKind::Renamed => "renamed",
            _ => "restored",
        };
        format!("{verb:8} {}", report::format_path(file))
    };
    let more = (files.len() > max_files).then(|| format!("and {}", format_count(files.len() - max_files, "other")));
    files.iter().take(max_files).map(line).chain(more).collect()
}

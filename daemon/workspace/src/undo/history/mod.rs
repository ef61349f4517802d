//! Shows and reverts the changes in the log.

mod binary;
mod file_diffs;
mod inspect;
mod notes;
mod patch;
mod plan;
mod restore;
mod revert;
mod select;
mod simulation;

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use paddock_messages::undo::{AddedDirectoryState, UndoOptions};
use paddock_policy::PathKind;
use paddock_proto::v1::{ChangeReport, Selection, Span};

use super::chains::list_losses;
use super::context::JournalContext;
use super::git_state::describe_changes;
use super::recovery::Recovery;
use super::state::{Excluded, ExclusionReason, State};
use super::store::{Kind, Store, UndoneChanges};
use select::{Journal, build_selection_error};
use simulation::Simulation;

/// How long an undo waits for a running call, whose recorder may be about to log it or to die.
const RUNNING_CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct History<'h> {
    context: JournalContext<'h>,
    store: Store,
    recovery: Recovery,
    simulation: Simulation,
    /// Asked before each path is restored.
    pub is_cancelled: &'h dyn Fn() -> bool,
    /// Precedes each path in a patch.
    pub path_prefix: &'h Path,
}

impl<'h> History<'h> {
    pub fn open(context: JournalContext<'h>) -> io::Result<Self> {
        let (recovery, simulation) = Default::default();
        Ok(Self {
            store: context.open_store()?,
            context,
            recovery,
            simulation,
            is_cancelled: &|| false,
            path_prefix: Path::new(""),
        })
    }

    /// Writes a patch for `git apply`. Fails with `InvalidInput` if `selection` is ambiguous or matches nothing.
    pub fn diff(&mut self, selection: &Selection, patch: &mut dyn Write) -> io::Result<ChangeReport> {
        self.recover_calls()?;
        let journal = self.load_journal()?;
        // One step or call is shown even after it has been undone.
        let includes_undone = matches!(selection.span(), Span::Step | Span::Call);
        let selected = journal.select_changes(selection, includes_undone, true)?;
        let mut report = notes::build_report(&journal, selected.as_ref(), &self.recovery.running_calls);
        let Some(selected) = selected else { return Ok(report) };
        let (objects, git_changes) = (&self.store.objects, selected.git_changes.iter().map(|(_, change)| *change));
        let git_losses =
            git_changes.clone().filter_map(|it| Some((it.get_path(), it.get_irreversible_reason(objects)?.into())));
        let file_losses = list_losses(&selected.changes, objects).into_iter();
        let file_losses = file_losses.map(|(path, reason)| (path.into(), reason.describe().into()));
        notes::set_lost_paths(&mut report, git_losses.chain(file_losses));
        if !(selection.all_sessions && selection.span() == Span::Unspecified) {
            report.notes.extend(describe_changes(git_changes));
            self.write_patch(&selected.changes, patch, &mut report)?;
        }
        Ok(report)
    }

    /// Reverts `selection`. An interrupted undo can be run again, and then skips the paths that are already restored.
    pub fn undo(&mut self, selection: &Selection, options: UndoOptions) -> io::Result<ChangeReport> {
        let (_undo_lock, start_time) = (self.store.lock_for_undo()?, Instant::now());
        self.recover_calls()?;
        // A running call is the workspace's last turn, which must not be skipped.
        while let Some(call) = self.recovery.running_calls.first().filter(|_| selection.session_id.is_empty()) {
            if start_time.elapsed() > RUNNING_CALL_TIMEOUT || (self.is_cancelled)() {
                let (number, summary, session) = (call.number, &call.summary, &call.session);
                return Err(build_selection_error(format!(
                    "call {number} ({summary}) of session {session} is still running; stop it, or name another session"
                )));
            }
            std::thread::sleep(Duration::from_millis(20));
            self.recover_calls()?;
        }
        let journal = self.load_journal()?;
        let selected = journal.select_changes(selection, false, options.unattributed)?;
        let mut report = notes::build_report(&journal, selected.as_ref(), &self.recovery.running_calls);
        // The client restores the added directories first, and then repeats the request.
        let is_ready = report.added_directories.is_empty() || options.added_directories != AddedDirectoryState::Pending;
        if let Some(selected) = selected.filter(|_| is_ready) {
            let kind = if selection.span() == Span::LastUndo { Kind::Redo } else { Kind::Undo };
            self.revert_changes(&journal, &selected, kind, options, &mut report)?;
        }
        Ok(report)
    }

    fn recover_calls(&mut self) -> io::Result<()> {
        // Releases the locks of an earlier recovery that could not be logged.
        self.recovery = Recovery::default();
        self.store.lock_and_refresh()?;
        self.recovery = Recovery::run(&self.context, &self.store, false)?;
        // On a full disk, the entries are logged after the undo has freed some space.
        let _ = self.recovery.commit(&mut self.store);
        Ok(())
    }

    fn load_journal(&mut self) -> io::Result<Journal> {
        let mut entries = self.store.get_log().read_from(0)?;
        entries.extend(self.recovery.entries.iter().cloned());
        // Refreshed after the log is read, so that the objects of every entry are indexed.
        self.store.lock_and_refresh()?;
        let undone = UndoneChanges::new(&entries);
        let expired_count = entries.iter().take_while(|entry| entry.get_age() > self.context.settings.max_age).count();
        if entries[..expired_count].iter().any(|entry| entry.kind != Kind::Marker) {
            let markers = undone.build_eviction_markers(&entries[..expired_count]);
            entries.splice(..expired_count, markers);
        }
        for change in entries.iter_mut().flat_map(|entry| &mut entry.changes) {
            // The policy may hide a path that was visible when the entry was logged.
            if change.before.get_hash().or(change.after.get_hash()).is_some() && self.is_hidden(&change.path) {
                (change.before, change.after) =
                    (State::Excluded(Excluded::new(ExclusionReason::Hidden, false)), State::Absent);
            }
        }
        Ok(Journal::new(entries, undone))
    }

    fn is_hidden(&self, path: &Path) -> bool {
        let kind = |(depth, path)| self.context.rules.classify(path, depth > 0).map(|found| found.kind);
        path.ancestors().enumerate().filter_map(kind).any(|kind| kind >= PathKind::Secret)
    }
}

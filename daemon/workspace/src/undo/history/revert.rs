//! Reverts the selected changes in phases, the latest first. Each directory rename is a phase of its own, because it
//! changes what the paths before it refer to. Each phase is logged before the next one starts.

use std::io;
use std::path::{Path, PathBuf};

use paddock_messages::undo::{AddedDirectoryState, Call, UndoOptions};
use paddock_proto::v1::{ChangeKind, ChangeReport, Conflict, FileChange};

use super::History;
use super::notes::{build_file_change, list_effective_paths, set_lost_paths};
use super::plan::{Omissions, Plan};
use super::select::{Journal, SelectedChanges};
use crate::files::error::describe_io_error;
use crate::files::text::format_path;
use crate::undo::chains::{IdentifiedChange, group_by_path, list_losses, split_at_renames};
use crate::undo::format_path_list;
use crate::undo::git_state::restore_changes;
use crate::undo::state::{Change, ExclusionReason, Rename};
use crate::undo::store::{Entry, Kind, generate_random_id};

/// The state of one undo.
struct Reversal<'r> {
    journal: &'r Journal,
    is_dry_run: bool,
    report: &'r mut ChangeReport,
    omissions: Omissions,
    /// What has been done and is not logged yet.
    entry: Entry,
    /// Both paths of each directory that could not be renamed back.
    blocked_directories: Vec<&'r Path>,
    unsaved_paths: Vec<PathBuf>,
}

impl History<'_> {
    pub(super) fn revert_changes(
        &mut self,
        journal: &Journal,
        selected: &SelectedChanges,
        kind: Kind,
        options: UndoOptions,
        report: &mut ChangeReport,
    ) -> io::Result<()> {
        // A resumed undo continues the interrupted one, so that one redo reverts both.
        let is_resumed =
            |last: &&Entry| last.is_partial && last.kind == kind && last.call.session == selected.session_id;
        let number = journal.entries.last().filter(is_resumed).map_or_else(generate_random_id, |last| last.call.number);
        let entry =
            Entry::new(kind, Call { session: selected.session_id.into(), number, ..Call::default() }, Vec::new());
        let has_lost_content = list_losses(&selected.changes, &self.store.objects)
            .iter()
            .any(|(_, reason)| matches!(reason, ExclusionReason::TooLarge | ExclusionReason::NoCapacity));
        let mut reversal = Reversal {
            journal,
            is_dry_run: options.dry_run,
            report,
            omissions: Omissions { has_lost_content, ..Omissions::default() },
            entry,
            blocked_directories: Vec::new(),
            unsaved_paths: Vec::new(),
        };
        // Registering writes to the store, whose disk may be full. Other sessions then see a change without an author.
        let _registration = (!options.dry_run).then(|| self.store.register_writer());
        for phase in split_at_renames(&selected.changes).rev() {
            // After an error, the entry stays and grows, and is logged with the next phase.
            let _ = self.log_progress(&mut reversal, true);
            match phase {
                _ if (self.is_cancelled)() => reversal.report.interrupted = true,
                [(id, change)] if let Some(rename) = &change.rename => {
                    self.revert_rename(&mut reversal, (*id, change), rename)
                }
                changes => self.revert_paths(&mut reversal, changes),
            }
            if reversal.report.interrupted {
                break;
            }
        }
        let mut git_losses = Vec::new();
        if !reversal.report.interrupted {
            git_losses = self.revert_git_state(&mut reversal, selected);
            for entry in selected.unattributed_entries.iter().filter(|entry| entry.kind == Kind::AfterInterruption) {
                let reason = "changed after the call was cut off, perhaps by you; --unattributed undoes it too";
                let paths = list_effective_paths(journal, entry).into_iter();
                reversal.omissions.conflicts.extend(paths.map(|path| (path, reason.into())));
            }
            if options.added_directories == AddedDirectoryState::Restored {
                reversal.entry.call.added_directories = selected.list_added_directories();
                reversal.entry.restored_directory_ids = selected.added_directories.iter().map(|(id, _)| *id).collect();
            }
            if options.skip && kind == Kind::Undo {
                reversal.entry.skipped_ids = selected.entries.iter().map(|entry| entry.id).collect();
            }
        }
        let is_partial = reversal.report.interrupted;
        if let Err(error) = self.log_progress(&mut reversal, is_partial) {
            let error = describe_io_error(&error);
            reversal
                .report
                .notes
                .push(format!("this undo could not be journalled ({error}), so the next one repeats it"));
        }
        reversal.finish_report(git_losses, kind == Kind::Undo && !options.skip);
        Ok(())
    }

    fn revert_paths(&mut self, reversal: &mut Reversal, changes: &[IdentifiedChange]) {
        let mut chains = group_by_path(changes);
        for (path, _) in chains.extract_if(.., |path, _| reversal.is_blocked(path)).collect::<Vec<_>>() {
            reversal.omissions.conflicts.entry(path.into()).or_insert_with(|| BLOCKED_REASON.into());
        }
        let mut plan = Plan::build(self, reversal.journal, &chains, &mut reversal.omissions);
        // Content that the store cannot take is overwritten nonetheless, because it is what the selected calls wrote.
        let _ = self.store.flush_objects();
        if reversal.is_dry_run {
            let states = plan.steps.iter().map(|(path, step)| (path.into(), step.get_target().clone()));
            self.simulation.set_states(states.collect());
        } else if !self.execute_plan(&mut plan) {
            reversal.report.interrupted = true;
            plan.dismissed_changes.clear();
        }
        let unsaved = plan.steps.iter().filter(|(_, step)| step.destroys_unsaved_file(&self.store.objects));
        reversal.unsaved_paths.extend(unsaved.map(|(path, _)| path.into()));
        reversal.report.files.extend(plan.list_files());
        reversal.entry.changes.append(&mut plan.list_changes());
    }

    fn revert_rename<'r>(
        &mut self,
        reversal: &mut Reversal<'r>,
        (id, change): IdentifiedChange<'r>,
        rename: &'r Rename,
    ) {
        let (path, old_path) = (change.path.as_path(), rename.from.as_path());
        let result = match self.check_rename(reversal, path, old_path) {
            Ok(true) if reversal.is_dry_run => {
                self.simulation.rename_directory(path, old_path);
                Ok(())
            }
            Ok(true) => self.rename_entry(path, old_path).map_err(|error| describe_io_error(&error)),
            result => result.map(drop),
        };
        if let Err(reason) = result {
            let reason = format!("cannot be renamed back to {}: {reason}", format_path(old_path));
            reversal.omissions.conflicts.insert(path.into(), reason);
            return reversal.blocked_directories.extend([path, old_path]);
        }
        reversal
            .report
            .files
            .push(FileChange { old_path: format_path(path), ..build_file_change(old_path, ChangeKind::Renamed) });
        let rename = Some(Box::new(Rename { from: path.into(), listing: rename.listing }));
        reversal.entry.changes.push(Change { path: old_path.into(), rename, reverts: vec![id], ..change.clone() });
    }

    /// Returns `false` if an interrupted undo has renamed the directory already.
    fn check_rename(&self, reversal: &Reversal, path: &Path, old_path: &Path) -> Result<bool, String> {
        if reversal.is_blocked(path) || reversal.is_blocked(old_path) {
            return Err(BLOCKED_REASON.into());
        }
        if self.read_identity(path).is_none() && self.is_directory(old_path) {
            return Ok(false);
        }
        for (is_obstructed, reason) in [
            (!self.is_directory(path), "it is gone"),
            (reversal.omissions.has_conflict_below(path), "it holds a conflict"),
            (self.read_identity(old_path).is_some(), "that path exists"),
            (!old_path.parent().is_some_and(|parent| self.is_directory(parent)), "its directory is gone"),
        ] {
            if is_obstructed {
                return Err(reason.into());
            }
        }
        let workspace = self.context.workspace;
        workspace.check_writable(path, true).map_err(|error| error.text)?;
        // A dry run has not recreated a directory that a later call deleted.
        if let Some(real_path) =
            self.simulation.locate_directory(path).filter(|it| workspace.read_directory(it).is_ok())
        {
            workspace.check_moved_entries(&real_path, old_path).map_err(|error| error.text)?;
        }
        Ok(true)
    }

    /// Returns what cannot be restored.
    fn revert_git_state(&mut self, reversal: &mut Reversal, selected: &SelectedChanges) -> Vec<(PathBuf, String)> {
        if selected.git_changes.is_empty() {
            return Vec::new();
        }
        let all_changes = reversal.journal.entries.iter().flat_map(|entry| &entry.git_changes);
        let housekeeping: Vec<_> = all_changes.filter(|change| change.is_housekeeping()).collect();
        let outcome = restore_changes(
            &self.context,
            &self.store.objects,
            &selected.git_changes,
            &housekeeping,
            reversal.is_dry_run,
        );
        reversal.report.files.extend(outcome.restored.iter().map(|path| build_file_change(path, ChangeKind::Modified)));
        reversal.omissions.conflicts.extend(outcome.conflicts);
        reversal.entry.git_changes = outcome.changes;
        outcome.lost
    }

    fn log_progress(&mut self, reversal: &mut Reversal, is_partial: bool) -> io::Result<()> {
        if reversal.is_dry_run || reversal.entry.is_empty() {
            return Ok(());
        }
        self.recovery.commit(&mut self.store)?;
        reversal.entry.is_partial = is_partial;
        self.store.get_log().append(std::slice::from_ref(&reversal.entry))?;
        reversal.entry = Entry::new(reversal.entry.kind, reversal.entry.call.clone(), Vec::new());
        Ok(())
    }
}

const BLOCKED_REASON: &str = "a later rename of its directory could not be undone";

impl Reversal<'_> {
    fn is_blocked(&self, path: &Path) -> bool {
        self.blocked_directories.iter().any(|directory| path.starts_with(directory))
    }

    fn finish_report(self, git_losses: Vec<(PathBuf, String)>, can_skip: bool) {
        let (report, Omissions { conflicts, losses, has_lost_content, mut kept_directories }) =
            (self.report, self.omissions);
        let mut losses = Vec::from_iter(losses);
        losses.sort_by_key(|(_, reason)| *reason == ExclusionReason::Regenerable);
        let file_losses = losses.into_iter().map(|(path, reason)| (path, reason.describe().into()));
        set_lost_paths(report, git_losses.into_iter().chain(file_losses));
        if !kept_directories.is_empty() {
            kept_directories.sort_unstable();
            report
                .notes
                .push(format!("directories kept for the other files in them: {}", format_path_list(kept_directories)));
        }
        if !self.unsaved_paths.is_empty() {
            let paths = format_path_list(self.unsaved_paths);
            report
                .notes
                .push(format!("the store has no space for what this replaces, so --redo cannot restore it: {paths}"));
        }
        if can_skip && !report.interrupted && (has_lost_content || !conflicts.is_empty()) {
            report
                .notes
                .push("these changes do not count as undone; --skip lets the next undo go on to earlier ones".into());
        }
        report.conflicts =
            conflicts.into_iter().map(|(path, reason)| Conflict { path: format_path(&path), reason }).collect();
    }
}

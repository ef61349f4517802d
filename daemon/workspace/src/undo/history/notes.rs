//! Builds the parts of a `ChangeReport` that a diff and an undo share.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use paddock_messages::undo::Call;
use paddock_proto::v1::{ChangeKind, ChangeReport, Conflict, FileChange, JournalledCall};

use super::select::{Journal, SelectedChanges};
use crate::files::text::{format_count, format_path};
use crate::undo::format_path_list;
use crate::undo::store::{Entry, Kind};

const MAX_LISTED_PATHS: usize = 1000;
/// Bounds the paths of all calls together, which can span weeks of sessions.
const MAX_LISTED_PATHS_IN_ALL_CALLS: usize = 20_000;

pub fn build_report(journal: &Journal, selected: Option<&SelectedChanges>, running_calls: &[Call]) -> ChangeReport {
    let describe_running = |call: &Call| {
        format!("call {} ({}) is still running; its changes are not journalled yet", call.number, call.summary)
    };
    let mut notes: Vec<_> = running_calls.iter().map(describe_running).collect();
    let Some(selected) = selected else {
        let earlier = journal.find_latest_session();
        notes.extend(earlier.map(|id| format!("an earlier session changed this workspace: --session {id}")));
        return ChangeReport { notes, ..ChangeReport::default() };
    };
    notes.extend(build_notes(journal, selected));
    let (session_id, span) = (selected.session_id.into(), selected.description.clone());
    let added_directories = selected.list_added_directories();
    ChangeReport {
        session_id,
        span,
        added_directories,
        calls: list_calls(journal, selected),
        notes,
        ..ChangeReport::default()
    }
}

pub fn build_file_change(path: &Path, kind: ChangeKind) -> FileChange {
    FileChange { path: format_path(path), kind: kind.into(), ..FileChange::default() }
}

/// Sets `report.lost`. The first reason for a path stands.
pub fn set_lost_paths(report: &mut ChangeReport, losses: impl Iterator<Item = (PathBuf, String)>) {
    let mut seen_paths = HashSet::new();
    let mut losses = losses.filter(|(path, _)| seen_paths.insert(path.clone()));
    let listed = losses.by_ref().take(MAX_LISTED_PATHS);
    report.lost = listed.map(|(path, reason)| Conflict { path: format_path(&path), reason }).collect();
    if let count @ 1.. = losses.count() {
        report.notes.push(format!("{} cannot be restored either", format_count(count as u64, "other path")));
    }
}

/// The paths of the changes of `entry` that are in effect.
pub fn list_effective_paths(journal: &Journal, entry: &Entry) -> Vec<PathBuf> {
    let git_paths = journal.undone.filter_git_changes(entry).map(|change| change.get_path());
    journal.undone.filter_changes(entry).map(|(_, change)| change.path.clone()).chain(git_paths).collect()
}

fn list_calls(journal: &Journal, selected: &SelectedChanges) -> Vec<JournalledCall> {
    let mut remaining_path_count = MAX_LISTED_PATHS_IN_ALL_CALLS;
    let describe = |entry: &&Entry| {
        let git_paths =
            entry.git_changes.iter().filter(|it| !it.is_housekeeping()).map(|it| format_path(&it.get_path()));
        let (ignored, source): (Vec<_>, Vec<_>) = entry.changes.iter().partition(|change| change.is_ignored);
        let paths = source
            .iter()
            .chain(&ignored)
            .map(|change| format_path(&change.path))
            .chain(git_paths)
            .chain(entry.call.added_directories.iter().cloned());
        let paths: Vec<_> = paths.take(remaining_path_count.clamp(1, MAX_LISTED_PATHS)).collect();
        remaining_path_count = remaining_path_count.saturating_sub(paths.len());
        let Call { session, number, turn, step, agent, tool, summary, goal, .. } = entry.call.clone();
        let call = JournalledCall {
            session_id: session,
            turn,
            step,
            goal,
            time_unix_ms: entry.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            unattributed: matches!(entry.kind, Kind::Overlapped | Kind::BetweenCalls | Kind::AfterInterruption),
            undone: !journal.undone.is_in_effect(entry),
            paths,
            ..JournalledCall::default()
        };
        if entry.kind == Kind::BetweenCalls { call } else { JournalledCall { number, agent, tool, summary, ..call } }
    };
    let entries = selected.entries.iter().rev().filter(|entry| !entry.is_undo() && entry.kind != Kind::Marker);
    let mut calls: Vec<_> = entries.map(describe).filter(|call| !call.paths.is_empty()).collect();
    calls.reverse();
    calls
}

fn build_notes(journal: &Journal, selected: &SelectedChanges) -> Vec<String> {
    let mut notes: Vec<_> = selected.entries.iter().flat_map(|entry| entry.notes.iter().cloned()).collect();
    let mut seen_notes = HashSet::new();
    notes.retain(|note| seen_notes.insert(note.clone()));
    let effective_entries = || selected.entries.iter().filter(|entry| journal.undone.is_in_effect(entry));
    for Entry { call, .. } in effective_entries().filter(|entry| entry.kind == Kind::Interrupted) {
        notes.push(format!(
            "call {} ({}) was cut off; its changes are the difference between the workspace and its checkpoint",
            call.number, call.summary
        ));
    }
    let is_skipped = |entry: &Entry| selected.unattributed_entries.iter().any(|skipped| skipped.id == entry.id);
    let unattributed =
        effective_entries().filter(|it| matches!(it.kind, Kind::Overlapped | Kind::BetweenCalls) && !is_skipped(it));
    let changes = unattributed.flat_map(|entry| journal.undone.filter_changes(entry));
    let paths: BTreeSet<_> = changes.filter(|(_, change)| !change.is_ignored).map(|(_, change)| &change.path).collect();
    if !paths.is_empty() {
        notes
            .push(format!("unattributed, because a job or another session ran meanwhile: {}", format_path_list(paths)));
    }
    let skipped = selected.unattributed_entries.iter().filter(|entry| entry.kind == Kind::BetweenCalls);
    let paths: BTreeSet<_> = skipped.flat_map(|entry| list_effective_paths(journal, entry)).collect();
    if !paths.is_empty() {
        notes.push(format!(
            "unattributed and left alone, as a person may have changed them while a job ran: {} \
             (--unattributed undoes them too)",
            format_path_list(paths)
        ));
    }
    let is_other_pending =
        |entry: &&Entry| entry.call.session != selected.session_id && journal.is_pending(entry, false);
    if selected.changes.is_empty()
        && selected.git_changes.is_empty()
        && selected.added_directories.is_empty()
        && let Some(other) = journal.entries.iter().rfind(is_other_pending)
    {
        notes.push(format!("an earlier session also changed this workspace: --session {}", other.call.session));
    }
    notes
}

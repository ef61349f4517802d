//! Resolves a `Selection` to the logged changes that it refers to.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use paddock_proto::v1::{Selection, Span};

use crate::undo::chains::IdentifiedChange;
use crate::undo::git_state::GitChange;
use crate::undo::store::{Entry, Kind, UndoneChanges};

/// The workspace's whole log.
pub struct Journal {
    pub entries: Vec<Entry>,
    pub undone: UndoneChanges,
    /// The entries that `undo --skip` has passed over since the last redo.
    skipped_ids: HashSet<u64>,
    last_change_indexes: OnceCell<HashMap<PathBuf, usize>>,
}

#[derive(Default)]
pub struct SelectedChanges<'s> {
    pub session_id: &'s str,
    pub description: String,
    pub entries: Vec<&'s Entry>,
    /// Oldest first.
    pub changes: Vec<IdentifiedChange<'s>>,
    pub git_changes: Vec<(u64, &'s GitChange)>,
    /// Each with the ID of the entry whose call changed it.
    pub added_directories: Vec<(u64, &'s String)>,
    /// The entries whose author is unknown, if unattributed changes were not requested.
    pub unattributed_entries: Vec<&'s Entry>,
}

impl SelectedChanges<'_> {
    pub fn list_added_directories(&self) -> Vec<String> {
        let directories: BTreeSet<_> = self.added_directories.iter().map(|(_, directory)| *directory).collect();
        directories.into_iter().cloned().collect()
    }
}

impl Journal {
    pub fn new(entries: Vec<Entry>, undone: UndoneChanges) -> Self {
        let since_last_redo = entries.iter().rev().take_while(|entry| entry.kind != Kind::Redo);
        let skipped_ids = since_last_redo.flat_map(|entry| &entry.skipped_ids).copied().collect();
        Self { entries, undone, skipped_ids, last_change_indexes: OnceCell::new() }
    }

    /// Whether an undo without a turn number stops at `entry`.
    pub fn is_pending(&self, entry: &Entry, includes_unattributed: bool) -> bool {
        let is_selectable = !entry.is_undo() && (entry.kind != Kind::BetweenCalls || includes_unattributed);
        is_selectable && !self.skipped_ids.contains(&entry.id) && self.undone.is_in_effect(entry)
    }

    /// The last call that changed `path` and has not been undone.
    pub fn find_last_change(&self, path: &Path) -> Option<&Entry> {
        let build_index = || {
            let calls = self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_undo());
            calls
                .flat_map(|(index, entry)| {
                    self.undone.filter_changes(entry).map(move |(_, it)| (it.path.clone(), index))
                })
                .collect()
        };
        self.last_change_indexes.get_or_init(build_index).get(path).map(|index| &self.entries[*index])
    }

    /// The session of the last change or undo.
    pub fn find_latest_session(&self) -> Option<&str> {
        let has_changes = |entry: &&Entry| {
            !entry.changes.is_empty()
                || !entry.call.added_directories.is_empty()
                || entry.git_changes.iter().any(|it| !it.is_housekeeping())
        };
        self.entries.iter().rfind(has_changes).map(|entry| entry.call.session.as_str())
    }

    /// Returns `None` if no such session has changed the workspace.
    pub fn select_changes(
        &self,
        selection: &Selection,
        includes_undone: bool,
        includes_unattributed: bool,
    ) -> io::Result<Option<SelectedChanges<'_>>> {
        let Some(session_id) = self.resolve_session(selection, includes_unattributed)? else { return Ok(None) };
        let (description, entries) = self.resolve_span(session_id, selection, includes_unattributed)?;
        let mut selected = SelectedChanges { session_id, description, entries, ..SelectedChanges::default() };
        for entry in &selected.entries {
            let directories = if includes_undone {
                &entry.call.added_directories
            } else {
                self.undone.filter_added_directories(entry)
            };
            selected.added_directories.extend(directories.iter().map(|directory| (entry.id, directory)));
            if matches!(entry.kind, Kind::BetweenCalls | Kind::AfterInterruption) && !includes_unattributed {
                selected.unattributed_entries.push(entry);
            } else if includes_undone {
                selected.changes.extend(entry.list_changes());
                selected.git_changes.extend(entry.git_changes.iter().map(|change| (entry.id, change)));
            } else {
                selected.changes.extend(self.undone.filter_changes(entry));
                selected.git_changes.extend(self.undone.filter_git_changes(entry).map(|change| (entry.id, change)));
            }
        }
        if is_relative(selection) && selection.span() == Span::Turn && !includes_unattributed {
            // A later turn may have nothing but the changes of a job.
            let last_id = selected.entries.last().map(|entry| entry.id);
            let later = self.entries.iter().rev().take_while(|entry| Some(entry.id) != last_id);
            selected.unattributed_entries.extend(later.filter(|entry| entry.kind == Kind::BetweenCalls));
        }
        Ok(Some(selected))
    }

    fn resolve_session(&self, selection: &Selection, includes_unattributed: bool) -> io::Result<Option<&str>> {
        let is_named = !selection.session_id.is_empty();
        let named = if is_named { self.find_session_by_prefix(&selection.session_id)? } else { None };
        if is_named && !selection.all_sessions {
            return Ok(named);
        }
        let is_candidate = |entry: &&Entry| match selection.span() {
            Span::LastUndo => entry.kind == Kind::Undo && self.undone.is_in_effect(entry),
            _ => self.is_pending(entry, includes_unattributed),
        };
        let candidates = self.entries.iter().rev().filter(is_candidate).map(|entry| entry.call.session.as_str());
        let mut candidates = candidates.filter(|_| is_relative(selection));
        let last_pending = candidates.clone().find(|id| Some(*id) == named).or_else(|| candidates.next());
        Ok(last_pending.or(named).or_else(|| self.find_latest_session()))
    }

    fn resolve_span(
        &self,
        session_id: &str,
        selection: &Selection,
        includes_unattributed: bool,
    ) -> io::Result<(String, Vec<&Entry>)> {
        let list_session = || self.entries.iter().filter(|entry| entry.call.session == session_id);
        let list_calls = || list_session().filter(|entry| !entry.is_undo());
        let last_pending = list_calls().rfind(|entry| self.is_pending(entry, includes_unattributed));
        let last = last_pending.or_else(|| list_calls().next_back()).map(|entry| &entry.call);
        let turn = if selection.turn > 0 { selection.turn } else { last.map_or(0, |call| call.turn) };
        let number = selection.number;
        let turn_suffix =
            if list_calls().any(|entry| entry.call.turn > 1) { format!(" of turn {turn}") } else { String::new() };
        let filter_calls =
            |predicate: &dyn Fn(&Entry) -> bool| list_calls().filter(|it| predicate(it)).collect::<Vec<_>>();
        // A marker has the position of the last call that it replaces.
        let is_at =
            |entry: &Entry, position: Ordering| position.is_eq() || (entry.kind == Kind::Marker && position.is_gt());
        let (description, entries) = match selection.span() {
            Span::Unspecified if selection.all_sessions => {
                return Ok((String::new(), self.entries.iter().filter(|entry| !entry.is_undo()).collect()));
            }
            Span::Unspecified => return Ok((String::new(), filter_calls(&|_| true))),
            Span::AfterStep => {
                let is_later = |entry: &Entry| (entry.call.turn, entry.call.step) > (turn, number);
                return Ok((format!("the steps after step {number}{turn_suffix}"), filter_calls(&is_later)));
            }
            Span::LastUndo => {
                let list_undos = || list_session().filter(|entry| entry.kind == Kind::Undo);
                let undo_id = list_undos().rfind(|entry| self.undone.is_in_effect(entry)).map(|it| it.call.number);
                return Ok((
                    "the last undo".into(),
                    list_undos().filter(|it| Some(it.call.number) == undo_id).collect(),
                ));
            }
            Span::Turn if turn == 0 => {
                let step = last.map_or(0, |call| call.step);
                (format!("step {step}"), filter_calls(&|entry| (entry.call.turn, entry.call.step) == (0, step)))
            }
            Span::Turn => (format!("turn {turn}"), filter_calls(&|entry| is_at(entry, entry.call.turn.cmp(&turn)))),
            Span::Step => (
                format!("step {number}{turn_suffix}"),
                filter_calls(&|entry| is_at(entry, (entry.call.turn, entry.call.step).cmp(&(turn, number)))),
            ),
            Span::Call => (
                format!("call {number}"),
                filter_calls(&|entry| is_at(entry, entry.call.number.cmp(&number)) && entry.kind != Kind::BetweenCalls),
            ),
        };
        if is_relative(selection) && last_pending.is_none() {
            let is_skipped = |entry: &&Entry| self.skipped_ids.contains(&entry.id);
            return Ok((description, entries.into_iter().filter(|entry| !is_skipped(entry)).collect()));
        }
        if entries.is_empty() && !selection.allows_empty {
            return Err(build_selection_error(format!(
                "nothing was journalled for {description} in session {session_id}"
            )));
        }
        Ok((description, entries))
    }

    fn find_session_by_prefix(&self, id: &str) -> io::Result<Option<&str>> {
        let sessions = self.entries.iter().map(|entry| entry.call.session.as_str());
        let matching: HashSet<_> = sessions.filter(|session| session.starts_with(id)).collect();
        match matching.get(id) {
            Some(session) => Ok(Some(session)),
            None if matching.len() <= 1 => Ok(matching.into_iter().next()),
            None => Err(build_selection_error(format!(
                "several sessions start with {}; give more of the id",
                id.escape_debug()
            ))),
        }
    }
}

/// Whether `selection` is the last turn or the last undo, so that each undo moves it.
fn is_relative(selection: &Selection) -> bool {
    selection.span() == Span::LastUndo || (selection.span() == Span::Turn && selection.turn == 0)
}

pub fn build_selection_error(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

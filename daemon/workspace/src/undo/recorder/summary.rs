//! Summarizes a call's changes for its result and its audit record.

use std::collections::HashSet;
use std::path::PathBuf;

use paddock_messages::undo::{LostPath, RecordedChanges};

use crate::files::text::format_path;
use crate::undo::chains::list_losses;
use crate::undo::state::{Change, ExclusionReason, State};
use crate::undo::store::{Entry, Objects};

const MAX_LISTED_PATHS: usize = 1000;

pub fn summarize_entries(entries: &[Entry], objects: &Objects) -> RecordedChanges {
    let changes: Vec<_> = entries.iter().flat_map(Entry::list_changes).collect();
    let is_listed = |&(index, (_, change)): &(usize, &(_, &Change))| {
        let is_parent_of_next = changes.get(index + 1).is_some_and(|(_, next)| next.path.starts_with(&change.path));
        let is_implied = is_parent_of_next && [&change.before, &change.after].contains(&&State::Absent);
        let is_unlisted =
            [ExclusionReason::Git, ExclusionReason::NoCheckpoint].iter().any(|it| change.is_excluded_for(*it));
        !((is_implied && change.rename.is_none()) || change.is_ignored || is_unlisted)
    };
    let listed = changes.iter().enumerate().filter(is_listed);
    let mut listed = listed.flat_map(|(_, (_, change))| change.rename.iter().map(|it| &it.from).chain([&change.path]));
    let paths: Vec<_> = listed.by_ref().take(MAX_LISTED_PATHS).map(|path| path.to_string_lossy().into()).collect();

    let git_changes = entries.iter().flat_map(|entry| &entry.git_changes);
    let git_losses =
        git_changes.filter_map(|change| Some((change.get_path(), change.get_irreversible_reason(objects)?)));
    let file_losses = list_losses(&changes, objects).into_iter().map(|(path, reason)| (path.into(), reason.describe()));
    let mut seen_paths = HashSet::<PathBuf>::new();
    let mut losses = git_losses.chain(file_losses).filter(|(path, _)| seen_paths.insert(path.clone()));
    let lost = losses.by_ref().take(MAX_LISTED_PATHS);
    let lost: Vec<_> =
        lost.map(|(path, reason)| LostPath { path: format_path(&path), reason: reason.into() }).collect();
    RecordedChanges {
        total: paths.len() + listed.count(),
        paths,
        lost_total: lost.len() + losses.count(),
        lost,
        has_changes: entries.iter().any(|entry| !entry.is_empty()),
        warning: None,
    }
}

//! Reduces a sequence of changes to one difference for each file, which follows the file through directory renames.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::mem::discriminant;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::undo::chains::IdentifiedChange;
use crate::undo::state::State;
use crate::undo::store::Objects;

pub struct FileDiff<'c> {
    pub old_path: PathBuf,
    pub path: PathBuf,
    /// The old and the new state. `None` if only the file's directory was renamed.
    pub states: Option<(&'c State, &'c State)>,
    pub is_ignored: bool,
}

/// Returns the differences in path order, and the renamed directories whose listing is missing.
pub fn list_file_diffs<'c>(changes: &[IdentifiedChange<'c>], objects: &Objects) -> (Vec<FileDiff<'c>>, Vec<PathBuf>) {
    let (mut open, mut closed, mut unlisted) = (BTreeMap::<PathBuf, FileDiff>::new(), Vec::new(), Vec::new());
    for (_, change) in changes {
        let Some(rename) = &change.rename else {
            let (path, is_ignored) = (change.path.clone(), change.is_ignored);
            let diff = match open.remove(&path) {
                Some(diff @ FileDiff { states: None, .. }) => {
                    FileDiff { states: Some((&change.before, &change.after)), ..diff }
                }
                Some(diff @ FileDiff { states: Some((before, after)), .. })
                    if after.is_equivalent_to(&change.before) =>
                {
                    FileDiff {
                        states: Some((before, &change.after)),
                        is_ignored: diff.is_ignored && is_ignored,
                        ..diff
                    }
                }
                // Something outside the journal has changed the path since the previous change.
                previous => {
                    closed.extend(previous);
                    let states = Some((&change.before, &change.after));
                    FileDiff { old_path: path.clone(), path: path.clone(), states, is_ignored }
                }
            };
            open.insert(path, diff);
            continue;
        };
        let mut listing = Vec::new();
        if objects.copy_to(&rename.listing, &mut listing).is_err() {
            unlisted.push(change.path.clone());
            continue;
        }
        for name in listing.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(OsStr::from_bytes) {
            let (old_path, path) = (rename.from.join(name), change.path.join(name));
            let diff = match open.remove(&old_path) {
                Some(diff) => FileDiff { path: path.clone(), ..diff },
                None => FileDiff { old_path, path: path.clone(), states: None, is_ignored: false },
            };
            closed.extend(open.insert(path, diff));
        }
    }
    let mut diffs = Vec::new();
    closed.into_iter().chain(open.into_values()).for_each(|diff| split_type_change(diff, &mut diffs));
    merge_file_renames(&mut diffs);
    // git must see the deletion of a path before the file that takes its place.
    let is_deletion = |diff: &FileDiff| diff.states.is_some_and(|(_, after)| *after == State::Absent);
    diffs.sort_by(|a, b| (&a.path, !is_deletion(a)).cmp(&(&b.path, !is_deletion(b))));
    (diffs, unlisted)
}

/// A patch expresses a change of type as a deletion and a creation.
fn split_type_change<'c>(diff: FileDiff<'c>, diffs: &mut Vec<FileDiff<'c>>) {
    let is_type_change = |(before, after): &(&State, &State)| {
        discriminant(*before) != discriminant(*after) && before.as_excluded().or(after.as_excluded()).is_none()
    };
    let Some((before, after)) = diff.states.filter(is_type_change) else { return diffs.push(diff) };
    for (path, states) in [(diff.old_path, (before, &State::Absent)), (diff.path, (&State::Absent, after))] {
        if states.0 != states.1 {
            diffs.push(FileDiff { old_path: path.clone(), path, states: Some(states), is_ignored: diff.is_ignored });
        }
    }
}

/// Merges each created file with a deleted file that has the same content and mode, if there is one.
fn merge_file_renames(diffs: &mut Vec<FileDiff>) {
    let get_key = |state: &State| match state {
        State::File { hash, size: 1.., mode } => Some((*hash, *mode)),
        _ => None,
    };
    let is_eligible = |diff: &FileDiff| !diff.is_ignored && !diff.path.iter().any(|name| name == ".git");
    let mut deleted: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, diff) in diffs.iter().enumerate().rev().filter(|(_, diff)| is_eligible(diff)) {
        if let Some((before, State::Absent)) = diff.states {
            get_key(before).into_iter().for_each(|key| deleted.entry(key).or_default().push(index));
        }
    }
    for index in 0..diffs.len() {
        if let Some((State::Absent, after)) = diffs[index].states.filter(|_| is_eligible(&diffs[index]))
            && let Some(source) = get_key(after).and_then(|key| deleted.get_mut(&key)?.pop())
        {
            (diffs[index].old_path, diffs[index].states) = (diffs[source].path.clone(), Some((after, after)));
            diffs[source].states = Some((&State::Absent, &State::Absent));
        }
    }
}

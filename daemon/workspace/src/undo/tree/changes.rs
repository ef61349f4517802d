//! Converts the nodes that a scan replaced into changes.
//!
//! An excluded file can enter the journal through a rename or a change of the ignore rules. It must not count as new,
//! or undo would delete it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::directories::Tree;
use super::node::Node;
use super::priority::Priority;
use crate::undo::state::{Change, Excluded, ExclusionReason, Identity, State};

/// More changes than this in one regenerable directory are logged as one change to the directory.
const MAX_REGENERABLE_CHANGES: usize = 8;

pub struct Replaced {
    pub path: PathBuf,
    pub old: Option<Node>,
}

/// Maps each path that shares its inode with another path to the first such path.
pub fn find_link_peers<'p>(hard_links: impl Iterator<Item = (&'p Path, u64)>) -> HashMap<PathBuf, OsString> {
    let (mut first_paths, mut link_peers) = (HashMap::new(), HashMap::new());
    for (path, inode) in hard_links {
        let first: &Path = first_paths.entry(inode).or_insert(path);
        if first != path {
            link_peers.insert(path.to_owned(), first.into());
            link_peers.entry(first.to_owned()).or_insert_with(|| path.into());
        }
    }
    link_peers
}

/// `tree` holds the new nodes. A file with a birth time before `since` does not count as new.
pub fn compute_changes(
    tree: &Tree,
    mut replaced: Vec<Replaced>,
    mut link_peers: HashMap<PathBuf, OsString>,
    since: i64,
) -> Vec<Change> {
    replaced.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    let old_nodes = replaced.iter().filter_map(|item| item.old.as_ref());
    // A scanned directory is restored through its entries, whatever its priority.
    let get_reason = |old: &Node| old.get_state().get_exclusion_reason().filter(|_| !old.is_scanned_directory());
    let old_exclusions: HashMap<_, _> = old_nodes.map(|old| (old.stamp.get_identity(), get_reason(old))).collect();

    let mut changes = Vec::new();
    let mut included_directory: Option<PathBuf> = None;
    for Replaced { path, old } in replaced {
        let (old, new) = (old.as_ref(), tree.get_node(&path));
        if old.is_none() && included_directory.as_ref().is_some_and(|directory| path.starts_with(directory)) {
            continue;
        }
        let (mut before, mut after) = (old.map_or_default(Node::get_state), new.map_or_default(Node::get_state));
        let same_file = old.zip(new).filter(|(old, new)| old.stamp.is_same_file(&new.stamp));
        if let Some((old, new)) = same_file {
            if new.is_scanned_directory() && !old.is_scanned_directory() {
                included_directory = Some(path.clone());
            } else if new.is_scanned_directory() && old.priority != new.priority {
                [before, after] = [old, new].map(|node| State::Directory { mode: u32::from(node.stamp.mode) & 0o7777 });
            }
            let is_excluded = before.as_excluded().or(after.as_excluded()).is_some();
            if is_excluded && new.stamp.is_unmodified_since(&old.stamp) {
                continue;
            }
        }
        let is_replaceable = matches!(
            after.get_exclusion_reason(),
            None | Some(ExclusionReason::TooLarge | ExclusionReason::NoCapacity)
        );
        if let Some(new) = new.filter(|_| is_replaceable) {
            let is_older = (1..since).contains(&new.stamp.birth_time) && !new.stamp.is_hard_linked;
            let reason = match (before.get_exclusion_reason(), old_exclusions.get(&new.stamp.get_identity())) {
                (Some(reason), _) if same_file.is_some() => Some(reason),
                (_, Some(reason)) => *reason,
                (_, None) => (old.is_none() && is_older).then_some(ExclusionReason::MovedIn),
            };
            if let Some(reason) = reason {
                after = State::Excluded(new.stamp.to_excluded(reason));
                included_directory = new.stamp.is_dir().then(|| path.clone()).or(included_directory);
            }
        }
        if before != after {
            changes.push(Change {
                link_peer: link_peers.remove(&path),
                in_place: same_file.is_some_and(|(_, new)| new.stamp.is_hard_linked),
                is_ignored: old.iter().chain(&new).all(|node| node.priority > Priority::Source),
                path,
                before,
                after,
                ..Change::default()
            });
        }
    }
    summarize_regenerable_changes(tree, changes)
}

/// Bounds what a build or a package manager adds to the log.
fn summarize_regenerable_changes(tree: &Tree, changes: Vec<Change>) -> Vec<Change> {
    let list_identities = |change: &Change| {
        [&change.before, &change.after].map(|state| state.as_excluded().map(|it| it.identity)).into_iter().flatten()
    };
    let is_regenerable = |change: &Change| {
        let is_regenerable = |state: &State| state.is_excluded_for(ExclusionReason::Regenerable);
        change.is_ignored
            && [&change.before, &change.after].iter().all(|it| **it == State::Absent || is_regenerable(it))
    };
    // An entry that was moved into or out of a regenerable directory can be moved back.
    let moved: HashSet<Identity> = changes.iter().filter(|it| !is_regenerable(it)).flat_map(list_identities).collect();
    let is_summarized =
        |change: &Change| is_regenerable(change) && !list_identities(change).any(|it| moved.contains(&it));

    let (mut summarized, mut changes) = (Vec::new(), changes.into_iter().peekable());
    while let Some(first) = changes.next() {
        if !is_summarized(&first) {
            summarized.push(first);
            continue;
        }
        let is_root = |path: &&Path| tree.get_node(path).is_some_and(|node| node.priority == Priority::Regenerable);
        let root = first.path.ancestors().filter(is_root).last().unwrap_or(&first.path).to_owned();
        let mut group = vec![first];
        while let Some(change) = changes.next_if(|change| change.path.starts_with(&root)) {
            if !is_summarized(&change) {
                summarized.push(change);
            } else if group.len() <= MAX_REGENERABLE_CHANGES {
                group.push(change);
            }
        }
        if group[0].path == root {
            group.truncate(1);
        } else if let Some(node) = tree.get_node(&root).filter(|_| group.len() > MAX_REGENERABLE_CHANGES) {
            // A directory's ctime is otherwise 0, so the two states differ.
            let before = node.stamp.to_excluded(ExclusionReason::Regenerable);
            let (before, after) = (State::Excluded(before), State::Excluded(Excluded { ctime: 1, ..before }));
            group = vec![Change { path: root, before, after, is_ignored: true, ..Change::default() }];
        }
        summarized.append(&mut group);
    }
    summarized.sort_by(|a, b| a.path.cmp(&b.path));
    summarized
}

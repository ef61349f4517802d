//! The tree's data structure. A file costs about 150 bytes of memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::node::{Content, Node};
use super::priority::Priority;
use super::stamp::Stamp;
use crate::files::ignores::IgnoreRules;
use crate::undo::state::{ExclusionReason, Hash};

/// Up to this many new entries are inserted one by one, and more are sorted in.
const MAX_SINGLE_INSERTIONS: usize = 8;
/// Above this size, unsaved records are dropped and the whole tree is saved instead.
const MAX_UNSAVED_RECORD_BYTES: usize = 1 << 20;

pub type Name = Box<OsStr>;

/// New nodes for some entries of a directory, sorted by name. `None` removes the entry.
pub type EntryUpdates = Vec<(Name, Option<Node>)>;

/// Receives the directory, the name and the old node of each entry that an update replaces, adds or removes.
pub type ReplacementCallback<'l> = dyn FnMut(&Path, &OsStr, Option<Node>) + 'l;

/// One modification of a tree, as it is stored. `Entries` is borrowed for writing and owned for reading.
#[derive(Serialize, Deserialize)]
pub enum Record<Entries = EntryUpdates> {
    Entries { directory: OsString, entries: Entries },
    Rename { from: OsString, to: OsString },
    GitState(Vec<u8>),
}

#[derive(Default)]
pub struct Tree {
    pub(super) directories: HashMap<PathBuf, Directory>,
    directory_paths_by_inode: HashMap<u64, PathBuf>,
    /// The inode number of each file with several hard links. A write through one link raises no event for the others.
    pub(super) hard_links: BTreeMap<PathBuf, u64>,
    /// The path of each `.git`.
    pub git_paths: BTreeSet<PathBuf>,
    /// The directories that may have an entry with `Content::Unread`.
    pub(super) unread_directories: BTreeSet<PathBuf>,
    pub entry_count: usize,
    /// How many files exceeded the store's capacity, and how many of those are source files.
    pub unsaved_count: usize,
    pub unsaved_source_count: usize,
    /// The encoded state of the repositories, which is saved with the tree.
    pub(super) git_state: Vec<u8>,
    /// The encoded records since the tree was saved. `None` if it must be saved whole.
    pub(super) unsaved_records: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Directory {
    /// Sorted by name.
    pub entries: Vec<(Name, Node)>,
    pub rules: Option<Arc<IgnoreRules>>,
}

impl Directory {
    pub fn get_node(&self, name: &OsStr) -> Option<&Node> {
        search_entries(&self.entries, name).ok().map(|index| &self.entries[index].1)
    }
}

fn search_entries(entries: &[(Name, Node)], name: &OsStr) -> Result<usize, usize> {
    entries.binary_search_by(|(other, _)| (**other).cmp(name))
}

/// Splits `path` into its directory and its name. The root is the entry `.` of the empty path.
fn split_path(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or(path.as_os_str()))
}

impl Tree {
    pub fn get_node(&self, path: &Path) -> Option<&Node> {
        let (directory, name) = split_path(path);
        self.directories.get(directory)?.get_node(name)
    }

    /// The directory, name and node of every entry.
    pub fn list_nodes(&self) -> impl Iterator<Item = (&Path, &OsStr, &Node)> {
        self.directories.iter().flat_map(|(path, directory)| {
            directory.entries.iter().map(move |(name, node)| (path.as_path(), &**name, node))
        })
    }

    /// The hash of each saved file, in the order in which files are saved.
    pub fn list_objects(&self) -> Vec<Hash> {
        let mut nodes: Vec<_> = self.list_nodes().map(|(.., node)| node).collect();
        nodes.sort_unstable_by_key(|node| (node.priority, node.stamp.size));
        nodes.into_iter().filter_map(Node::get_hash).copied().collect()
    }

    pub fn list_hard_links(&self) -> impl Iterator<Item = &PathBuf> {
        self.hard_links.keys()
    }

    pub fn get_git_state(&self) -> &[u8] {
        &self.git_state
    }

    pub fn set_git_state(&mut self, state: Vec<u8>) {
        self.append_record(|| Record::<()>::GitState(state.clone()));
        self.git_state = state;
    }

    /// The path at which the tree has the directory with the identity of `stamp`.
    pub(super) fn find_directory(&self, stamp: &Stamp) -> Option<&Path> {
        let path = self.directory_paths_by_inode.get(&stamp.inode)?;
        self.get_node(path).is_some_and(|node| node.stamp.is_same_file(stamp)).then_some(path)
    }

    /// Returns the listing of a `Rename` for `directory`.
    pub(super) fn build_listing(&self, directory: &Path) -> Vec<u8> {
        let (mut listing, mut pending) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(relative) = pending.pop() {
            let entries = self.directories.get(&directory.join(&relative)).map_or_default(|it| it.entries.as_slice());
            for (name, node) in entries.iter().filter(|(_, node)| node.priority == Priority::Source) {
                match node.content {
                    Content::Directory => pending.push(relative.join(&**name)),
                    Content::Excluded(ExclusionReason::Hidden | ExclusionReason::Git | ExclusionReason::Special) => {}
                    _ => listing.extend(relative.join(&**name).as_os_str().as_bytes().iter().chain(&[0])),
                }
            }
        }
        listing
    }

    /// Applies `updates` to the directory at `path`.
    pub(super) fn update_entries(&mut self, path: &Path, updates: EntryUpdates, on_replace: &mut ReplacementCallback) {
        self.append_record(|| Record::Entries { directory: path.into(), entries: &updates });
        let mut directory = self.directories.remove(path).unwrap_or_default();
        let (entries, mut removed_indexes) = (&mut directory.entries, Vec::new());
        let apply_update = |(name, new): (Name, Option<Node>)| {
            let index = search_entries(entries, &name).ok();
            let old = index.map(|index| entries[index].1.clone());
            if let Some(old) = &old {
                self.remove_node(path, &name, old, new.as_ref(), on_replace);
            }
            on_replace(path, &name, old);
            new.iter().for_each(|new| self.add_to_indexes(path, &name, new));
            match (index, new) {
                (Some(index), Some(new)) => entries[index].1 = new,
                (Some(index), None) => removed_indexes.push(index),
                (None, new) => return Some((name, new?)),
            }
            None
        };
        // Collects in place, so a new directory takes over the allocation of its updates.
        let mut added: Vec<_> = updates.into_iter().filter_map(apply_update).collect();
        if !removed_indexes.is_empty() {
            let mut indexes = 0..;
            entries.retain(|_| indexes.next().is_none_or(|index| removed_indexes.binary_search(&index).is_err()));
        }
        if entries.is_empty() {
            *entries = added;
        } else if added.len() <= MAX_SINGLE_INSERTIONS {
            for (name, node) in added {
                let (Ok(index) | Err(index)) = search_entries(entries, &name);
                entries.insert(index, (name, node));
            }
        } else {
            let is_in_order = entries[entries.len() - 1].0 < added[0].0;
            entries.append(&mut added);
            if !is_in_order {
                entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            }
        }
        self.directories.insert(path.to_owned(), directory);
    }

    /// Moves the directory `from` and its descendants to `to`, which must be absent.
    pub(super) fn rename_directory(&mut self, from: &Path, to: &Path) {
        let Some(node) = self.get_node(from).cloned() else { return };
        self.append_record(|| Record::<()>::Rename { from: from.into(), to: to.into() });
        let records = self.unsaved_records.take();
        let mut pending = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            let Some(directory) = self.directories.remove(&from) else { continue };
            for (name, node) in &directory.entries {
                self.remove_from_indexes(&from, name, node);
                self.add_to_indexes(&to, name, node);
                pending.extend(node.is_scanned_directory().then(|| (from.join(&**name), to.join(&**name))));
            }
            self.directories.insert(to, directory);
        }
        for ((directory, name), node) in [(split_path(from), None), (split_path(to), Some(node))] {
            self.update_entries(directory, vec![(name.into(), node)], &mut |_, _, _| {});
        }
        self.unsaved_records = records;
    }

    fn append_record<E: Serialize>(&mut self, build_record: impl FnOnce() -> Record<E>) {
        let records = self.unsaved_records.take().filter(|records| records.len() < MAX_UNSAVED_RECORD_BYTES);
        self.unsaved_records =
            records.and_then(|mut records| postcard::to_extend(&build_record(), &mut records).ok().map(|()| records));
    }

    fn add_to_indexes(&mut self, directory: &Path, name: &OsStr, node: &Node) {
        self.entry_count += 1;
        match node.content {
            Content::Directory if name != "." => {
                self.directory_paths_by_inode.insert(node.stamp.inode, directory.join(name));
            }
            Content::Unread { .. } if !self.unread_directories.contains(directory) => {
                self.unread_directories.insert(directory.to_owned());
            }
            Content::Excluded(ExclusionReason::Git) if node.priority != Priority::Regenerable => {
                self.git_paths.insert(directory.join(name));
            }
            Content::Excluded(ExclusionReason::NoCapacity) => {
                self.unsaved_count += 1;
                self.unsaved_source_count += usize::from(node.priority == Priority::Source);
            }
            _ => {}
        }
        // Package managers link every file that they install.
        if node.stamp.is_hard_linked && node.priority != Priority::Regenerable {
            self.hard_links.insert(directory.join(name), node.stamp.inode);
        }
    }

    fn remove_from_indexes(&mut self, directory: &Path, name: &OsStr, node: &Node) {
        self.entry_count -= 1;
        match node.content {
            Content::Directory
                if self.directory_paths_by_inode.get(&node.stamp.inode) == Some(&directory.join(name)) =>
            {
                self.directory_paths_by_inode.remove(&node.stamp.inode);
            }
            Content::Excluded(ExclusionReason::Git) => {
                self.git_paths.remove(&directory.join(name));
            }
            Content::Excluded(ExclusionReason::NoCapacity) => {
                self.unsaved_count -= 1;
                self.unsaved_source_count -= usize::from(node.priority == Priority::Source);
            }
            _ => {}
        }
        if node.stamp.is_hard_linked {
            self.hard_links.remove(&directory.join(name));
        }
    }

    /// Removes `old` from the indexes. Also removes its descendants from the tree, unless `new` is a directory too.
    fn remove_node(
        &mut self,
        directory: &Path,
        name: &OsStr,
        old: &Node,
        new: Option<&Node>,
        on_replace: &mut ReplacementCallback,
    ) {
        self.remove_from_indexes(directory, name, old);
        if !old.is_scanned_directory() || new.is_some_and(Node::is_scanned_directory) {
            return;
        }
        // The entries of a directory that has become unreadable still exist, so they are not reported as deleted.
        let mut ignore_replacement = |_: &Path, _: &OsStr, _: Option<Node>| {};
        let still_exists = new.is_some_and(|new| new.stamp.is_same_file(&old.stamp));
        let on_replace: &mut ReplacementCallback = if still_exists { &mut ignore_replacement } else { on_replace };
        let path = directory.join(name);
        for (name, node) in self.directories.remove(&path).unwrap_or_default().entries {
            self.remove_node(&path, &name, &node, None, on_replace);
            on_replace(&path, &name, Some(node));
        }
    }
}

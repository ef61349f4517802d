//! Brings a tree up to date with the workspace.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::OFlags;

use super::changes::{Replaced, compute_changes, find_link_peers};
use super::contents::ContentSaver;
use super::directories::{ReplacementCallback, Tree};
use super::marks::{Mark, Marks};
use super::node::{Content, Node, NodeReader};
use super::priority::Priority;
use super::scan::{Scan, ScanResult};
use super::stamp::{EntryRef, Stamp};
use crate::files::Workspace;
use crate::undo::state::{Change, Rename, State};

/// Each round finds the directories that were renamed inside those of the previous round.
const MAX_RENAME_ROUNDS: usize = 4;

/// `total` is `None` while entries are being counted, and then the number of files to save.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub done: u64,
    pub total: Option<u64>,
}

pub type ProgressCallback<'l> = &'l (dyn Fn(Progress) + Sync);

#[derive(Clone, Copy, PartialEq)]
pub enum ContentPolicy {
    /// Files stay unread.
    Skip,
    /// A file that has grown by more than the store's capacity is not read.
    SaveIfItFits,
    /// Every file is read, because the store may have its content already.
    Save,
}

pub struct TreeScanner<'s> {
    pub workspace: &'s Workspace<'s>,
    pub node_reader: NodeReader<'s>,
    pub content_policy: ContentPolicy,
    pub progress: ProgressCallback<'s>,
}

impl TreeScanner<'_> {
    /// Scans the marked paths without trusting what `tree` has for them. `save_contents` must follow.
    pub fn revalidate(&self, tree: &mut Tree, marks: &Marks) -> io::Result<()> {
        let result = self.scan(tree, marks, true, None)?;
        apply_result(tree, result, &mut |_, _, _| {});
        Ok(())
    }

    pub fn save_contents(&self, tree: &mut Tree) -> io::Result<()> {
        let saver = ContentSaver {
            workspace: self.workspace,
            node_reader: &self.node_reader,
            reads_every_file: self.content_policy == ContentPolicy::Save,
            progress: &|done, total| (self.progress)(Progress { done: done as u64, total: Some(total as u64) }),
        };
        if self.content_policy == ContentPolicy::Skip { Ok(()) } else { saver.save_files(tree) }
    }

    /// Scans the marked paths and returns the changes: first the directory renames, then the others in path order.
    ///
    /// `since` is given if `tree` holds the whole workspace. A file with an earlier birth time does not count as new.
    pub fn scan_changes(&self, tree: &mut Tree, mut marks: Marks, since: Option<i64>) -> io::Result<Vec<Change>> {
        let (mut changes, mut handled_renames, mut round) = (Vec::new(), HashSet::new(), 0);
        let result = loop {
            round += 1;
            let mut result =
                self.scan(tree, &marks, false, (round <= MAX_RENAME_ROUNDS).then_some(&handled_renames))?;
            if !result.renamed.is_empty() {
                result.renamed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                for (to, stamp) in result.renamed {
                    handled_renames.insert(stamp.inode);
                    self.apply_rename(tree, &to, &stamp, &mut marks, &mut changes);
                }
            } else if since.is_some() && !marks.all.is_recursive && has_new_hard_links(tree, &result) {
                marks.all.is_recursive = true;
            } else {
                break result;
            }
        };
        let link_peers = find_link_peers(tree.hard_links.iter().map(|(path, inode)| (path.as_path(), *inode)));
        let mut replaced = Vec::new();
        apply_result(tree, result, &mut |directory, name, old| {
            replaced.push(Replaced { path: directory.join(name), old })
        });
        self.save_contents(tree)?;
        changes.append(&mut compute_changes(tree, replaced, link_peers, since.unwrap_or(0)));
        Ok(changes)
    }

    fn scan(
        &self,
        tree: &Tree,
        marks: &Marks,
        is_revalidating: bool,
        handled_renames: Option<&HashSet<u64>>,
    ) -> io::Result<ScanResult> {
        let done = AtomicU64::new(0);
        let progress = &|count| (self.progress)(Progress { done: done.fetch_add(count as u64, Relaxed), total: None });
        let (workspace, node_reader) = (self.workspace, &self.node_reader);
        Scan { workspace, node_reader, tree, marks, is_revalidating, handled_renames, progress }.run()
    }

    /// Moves the directory of `stamp` to `to` in the tree, unless the rename cannot be expressed there.
    ///
    /// Any rename is correct, even a misdetected one, because the next scan compares both paths with the workspace.
    fn apply_rename(&self, tree: &mut Tree, to: &Path, stamp: &Stamp, marks: &mut Marks, changes: &mut Vec<Change>) {
        let Some(from) = tree.find_directory(stamp).map(Path::to_owned) else { return };
        let ancestors = || to.ancestors().take_while(|path| !path.is_empty());
        let missing: Vec<_> = ancestors().take_while(|path| tree.get_node(path).is_none()).collect();
        let parent = ancestors().find_map(|path| tree.get_node(path));
        let get_priority = |path: &Path| tree.get_node(path).map_or_default(|node| node.priority);
        let priority = get_priority(&from);
        // A build's renames inside its own directory are not journalled, like its other changes there.
        let is_in_regenerable = from.parent().is_some_and(|path| get_priority(path) == Priority::Regenerable)
            && parent.is_some_and(|node| node.priority == Priority::Regenerable);
        if missing.is_empty()
            || to.starts_with(&from)
            || is_in_regenerable
            || !parent.is_none_or(Node::is_scanned_directory)
        {
            return;
        }
        let Some(stamps) = missing[1..].iter().map(|path| self.read_directory_stamp(path)).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        for (path, stamp) in missing[1..].iter().zip(stamps).rev() {
            // The next scan corrects the priority, which starts at the value that it is free to change.
            let node = Node { content: Content::Directory, stamp, priority: Priority::Regenerable };
            let after = State::Directory { mode: u32::from(stamp.mode) & 0o7777 };
            changes.push(Change { path: path.into(), after, ..Change::default() });
            let entry = (path.file_name().unwrap_or_default().into(), Some(node));
            tree.update_entries(path.parent().unwrap_or(path), vec![entry], &mut |_, _, _| {});
            marks.add(path, Mark::RECURSIVE);
        }
        let mode = tree.get_node(&from).map_or(0, |node| u32::from(node.stamp.mode) & 0o7777);
        let listing = self.node_reader.objects.add(&tree.build_listing(&from)).0;
        tree.rename_directory(&from, to);
        [&*from, to].into_iter().for_each(|path| marks.add(path, Mark::RECURSIVE));
        changes.push(Change {
            path: to.into(),
            after: State::Directory { mode },
            is_ignored: priority > Priority::Source,
            rename: Some(Box::new(Rename { from, listing })),
            ..Change::default()
        });
    }

    fn read_directory_stamp(&self, path: &Path) -> Option<Stamp> {
        let directory = self.workspace.open_path(path, OFlags::PATH | OFlags::DIRECTORY).ok()?;
        Stamp::read(&EntryRef { directory: &directory, name: OsStr::new("."), path }).ok()?
    }
}

/// Whether `result` has a new hard link. The file's original path may be anywhere in the tree, and may have changed
/// without an event.
fn has_new_hard_links(tree: &Tree, result: &ScanResult) -> bool {
    result.entries.iter().any(|(directory, updates)| {
        let mut nodes = updates.iter().filter_map(|(name, node)| Some((name, node.as_ref()?)));
        nodes.any(|(name, node)| {
            let is_known = |old: &Node| old.stamp.is_hard_linked && old.stamp.inode == node.stamp.inode;
            node.stamp.is_hard_linked && !tree.get_node(&directory.join(&**name)).is_some_and(is_known)
        })
    })
}

fn apply_result(tree: &mut Tree, mut result: ScanResult, on_replace: &mut ReplacementCallback) {
    result.entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    result.entries.into_iter().for_each(|(directory, updates)| tree.update_entries(&directory, updates, on_replace));
    for (path, rules) in result.rules {
        tree.directories.entry(path).or_default().rules = rules;
    }
}

//! Saves the content of a tree's unread files, on several threads. Source files go first, and small ones before large.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::directories::{EntryUpdates, Name, Tree};
use super::node::{Content, Node, NodeReader};
use super::priority::Priority;
use super::stamp::EntryRef;
use crate::files::Workspace;
use crate::files::pool;
use crate::undo::state::ExclusionReason;
use crate::undo::store::OBJECT_OVERHEAD_BYTES;

/// Bounds the memory for results that are not applied to the tree yet.
const FILES_PER_ROUND: usize = 8192;
const FILES_PER_TASK: usize = 64;
/// Files below this size are saved in directory order. Larger ones are ordered by size, and each is a task of its own.
const SMALL_FILE_BYTES: u64 = 64 << 10;

/// Ordered as files are saved.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UnreadFile {
    priority: Priority,
    /// The logarithm of the size.
    size_class: u32,
    directory_index: u32,
    entry_index: u32,
}

struct Task<'t>(&'t [UnreadFile]);

impl pool::Task for Task<'_> {
    fn count_entries(&self) -> usize {
        self.0.iter().map(|file| 1 << (file.size_class + 1 - SMALL_FILE_BYTES.ilog2()).min(16)).sum()
    }
}

pub struct ContentSaver<'s> {
    pub workspace: &'s Workspace<'s>,
    pub node_reader: &'s NodeReader<'s>,
    /// Whether a file is read even if it has grown by more than the capacity, in case the store has its content.
    pub reads_every_file: bool,
    /// Receives the number of files that are done, and their total.
    pub progress: &'s (dyn Fn(usize, usize) + Sync),
}

impl Tree {
    /// An upper bound for what the unread files add to the store.
    pub fn measure_unread_files(&self) -> u64 {
        let directories = self.unread_directories.iter().filter_map(|path| self.directories.get(path));
        directories.flat_map(|directory| &directory.entries).filter_map(|(_, node)| estimate_growth(node)).sum()
    }
}

fn estimate_growth(node: &Node) -> Option<u64> {
    let Content::Unread { saved_size, .. } = node.content else { return None };
    Some(node.stamp.size.saturating_sub(saved_size) + OBJECT_OVERHEAD_BYTES)
}

impl ContentSaver<'_> {
    pub fn save_files(&self, tree: &mut Tree) -> io::Result<()> {
        let (directories, mut files) = (Vec::from_iter(std::mem::take(&mut tree.unread_directories)), Vec::new());
        for (directory_index, path) in (0..).zip(&directories) {
            let entries = tree.directories.get(path).map_or_default(|directory| directory.entries.as_slice());
            for (entry_index, (_, node)) in (0..).zip(entries).filter(|(_, (_, node))| estimate_growth(node).is_some())
            {
                let size_class = node.stamp.size.max(SMALL_FILE_BYTES - 1).ilog2();
                files.push(UnreadFile { priority: node.priority, size_class, directory_index, entry_index });
            }
        }
        files.sort_unstable();
        files.shrink_to_fit();
        self.node_reader.objects.reserve(files.len());
        let (mut done_count, mut deleted) = (0, Vec::new());
        (self.progress)(0, files.len());
        // A round ends before the next class starts, so that a large file cannot take the capacity of a smaller one.
        let classes = files.chunk_by(|a, b| (a.priority, a.size_class) == (b.priority, b.size_class));
        for round in classes.flat_map(|class| class.chunks(FILES_PER_ROUND)) {
            for (path, mut updates) in self.save_round(tree, &directories, round)? {
                // A removal would shift the indexes of the remaining files.
                deleted.extend(updates.extract_if(.., |(_, node)| node.is_none()).map(|update| (path, update)));
                tree.update_entries(path, updates, &mut |_, _, _| {});
            }
            done_count += round.len();
            (self.progress)(done_count, files.len());
        }
        for (path, update) in deleted {
            tree.update_entries(path, vec![update], &mut |_, _, _| {});
        }
        Ok(())
    }

    fn save_round<'d>(
        &self,
        tree: &Tree,
        directories: &'d [PathBuf],
        files: &[UnreadFile],
    ) -> io::Result<Vec<(&'d Path, EntryUpdates)>> {
        let task_length = if files[0].size_class < SMALL_FILE_BYTES.ilog2() { FILES_PER_TASK } else { 1 };
        let batches =
            files.chunk_by(|a, b| a.directory_index == b.directory_index).flat_map(|it| it.chunks(task_length));
        let tasks = batches.enumerate().map(|(index, files)| (format!("{index:05}").into(), Task(files))).collect();
        let results = Mutex::new(Vec::new());
        pool::run_tasks(tasks, || {
            |_: &Path, Task(files)| {
                let path = directories[files[0].directory_index as usize].as_path();
                let entries =
                    files.iter().filter_map(|file| tree.directories.get(path)?.entries.get(file.entry_index as usize));
                let result = self.save_batch(path, entries).map(|updates| (path, updates));
                results.lock().unwrap_or_else(PoisonError::into_inner).push(result);
                Vec::new()
            }
        });
        results.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect()
    }

    fn save_batch<'e>(&self, path: &Path, entries: impl Iterator<Item = &'e (Name, Node)>) -> io::Result<EntryUpdates> {
        let directory = match self.workspace.open_path(path, OFlags::PATH | OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                return Ok(entries.map(|it| (it.0.clone(), None)).collect());
            }
            directory => directory?,
        };
        let objects = self.node_reader.objects;
        let save_file = |(name, node): &(Name, Node)| {
            let unsaved = Node { content: Content::Excluded(ExclusionReason::NoCapacity), ..*node };
            let has_saved_version = matches!(node.content, Content::Unread { saved_size: 1.., .. });
            let may_be_unchanged = has_saved_version && estimate_growth(node) == Some(OBJECT_OVERHEAD_BYTES);
            if !(self.reads_every_file || may_be_unchanged) && estimate_growth(node) > Some(objects.get_capacity()) {
                return Ok((name.clone(), Some(unsaved)));
            }
            let entry = EntryRef { directory: &directory, name, path: &path.join(&**name) };
            let is_saved = |node: &Node| node.get_hash().is_none_or(|hash| objects.contains(hash));
            let node = self.node_reader.read_content(&entry, node)?;
            Ok((name.clone(), node.map(|node| if is_saved(&node) { node } else { unsaved })))
        };
        entries.map(save_file).collect()
    }
}

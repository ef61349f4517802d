//! Compares the metadata of the marked paths with a `Tree`, on several threads. It reads no file's content.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::directories::{EntryUpdates, Tree};
use super::marks::{Mark, Marks};
use super::node::{Content, Node, NodeReader};
use super::priority::{Priority, compute_priority};
use super::stamp::{EntryRef, Stamp};
use crate::files::Workspace;
use crate::files::directory::read_entries;
use crate::files::ignores::{GIT_IGNORE_FILES, IgnoreRules, IgnoreStack};
use crate::files::pool::{self, Tasks};
use crate::undo::state::{ExclusionReason, ROOT_PATH};

pub struct Scan<'s> {
    pub workspace: &'s Workspace<'s>,
    pub node_reader: &'s NodeReader<'s>,
    pub tree: &'s Tree,
    pub marks: &'s Marks,
    /// Known nodes are classified again, because they may predate a policy change or a pruning. A directory that is not
    /// in the tree is scanned only as far as it is marked.
    pub is_revalidating: bool,
    /// The inode numbers of the directories that must not be reported as renamed. `None` stands for all.
    pub handled_renames: Option<&'s HashSet<u64>>,
    /// Receives the number of entries in each batch.
    pub progress: &'s (dyn Fn(usize) + Sync),
}

/// How the workspace differs from the tree.
#[derive(Default)]
pub struct ScanResult {
    pub rules: Vec<(PathBuf, Option<Arc<IgnoreRules>>)>,
    pub entries: Vec<(PathBuf, EntryUpdates)>,
    /// Directories that the tree has at another path. Their entries are not scanned.
    pub renamed: Vec<(PathBuf, Stamp)>,
    error: Option<io::Error>,
}

enum Task {
    Directory(DirectoryContext),
    Names { directory: Arc<OpenDirectory>, names: Vec<OsString> },
}

#[derive(Default)]
struct DirectoryContext {
    ignores: IgnoreStack,
    priority: Priority,
    is_recursive: bool,
}

struct OpenDirectory {
    handle: OwnedFd,
    path: PathBuf,
    context: DirectoryContext,
    /// The last task of the directory moves these to the result.
    updates: Mutex<EntryUpdates>,
}

impl pool::Task for Task {
    fn count_entries(&self) -> usize {
        if let Self::Names { names, .. } = self { names.len() } else { 1 }
    }
}

fn lock_result(result: &Mutex<ScanResult>) -> MutexGuard<'_, ScanResult> {
    result.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Scan<'_> {
    pub fn run(&self) -> io::Result<ScanResult> {
        let result = Mutex::new(ScanResult::default());
        let root = DirectoryContext { is_recursive: self.marks.all.is_recursive, ..DirectoryContext::default() };
        pool::run_tasks(vec![(PathBuf::new(), Task::Directory(root))], || {
            |path: &Path, task| {
                let tasks = match task {
                    Task::Directory(context) => self.scan_directory(path, context, &result),
                    Task::Names { directory, names } => self.scan_entries(directory, names, &result),
                };
                tasks.map_err(|error| lock_result(&result).error = Some(error)).unwrap_or_default()
            }
        });
        let mut result = result.into_inner().unwrap_or_else(PoisonError::into_inner);
        result.error.take().map_or(Ok(result), Err)
    }

    fn scan_directory(
        &self,
        path: &Path,
        mut context: DirectoryContext,
        result: &Mutex<ScanResult>,
    ) -> io::Result<Tasks<Task>> {
        let handle = match self.workspace.open_path(path, OFlags::RDONLY | OFlags::DIRECTORY) {
            // The directory was removed concurrently, which the next scan detects.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Vec::new()),
            handle => handle?,
        };
        let known = self.tree.directories.get(path);
        // Changed ignore rules may change the priority of any descendant.
        context.is_recursive |= !self.is_revalidating && self.marks.has_event(path, OsStr::new(".gitignore"));
        let entries = match context.is_recursive.then(|| read_entries(&handle)) {
            Some(Err(Errno::NOENT)) => Some(Vec::new()),
            entries => entries.transpose()?,
        };
        let mut rules = known.and_then(|known| known.rules.clone());
        let may_have_new_rules = context.is_recursive
            || self.is_revalidating
            || known.is_none()
            || self.marks.has_event(&path.join(".git/info"), OsStr::new("exclude"));
        if may_have_new_rules && context.priority == Priority::Source {
            let current = IgnoreRules::read(&handle, path, entries.as_deref(), GIT_IGNORE_FILES);
            if current != rules {
                rules = current;
                lock_result(result).rules.push((path.to_owned(), rules.clone()));
            }
        }
        context.ignores = context.ignores.with_rules(rules);

        let mut names: Vec<OsString> = match entries {
            None => self.marks.get_directory_marks(path).into_iter().flat_map(|marks| marks.keys().cloned()).collect(),
            Some(entries) => entries.into_iter().map(|entry| entry.name).collect(),
        };
        if let Some(known) = known.filter(|_| context.is_recursive) {
            let is_deleted = |name: &&OsStr| names.binary_search_by(|other| (**other).cmp(name)).is_err();
            let deleted = known.entries.iter().map(|(name, _)| &**name).filter(is_deleted);
            names.append(&mut deleted.filter(|name| *name != ROOT_PATH).map(OsStr::to_owned).collect());
        }
        names.extend(path.is_empty().then(|| ROOT_PATH.into()));

        let updates = Mutex::new(Vec::with_capacity(if known.is_none() { names.len() } else { 0 }));
        let directory = Arc::new(OpenDirectory { handle, path: path.into(), context, updates });
        Ok(pool::split_into_tasks(path, names, move |names| Task::Names { directory: directory.clone(), names }))
    }

    fn scan_entries(
        &self,
        directory: Arc<OpenDirectory>,
        names: Vec<OsString>,
        result: &Mutex<ScanResult>,
    ) -> io::Result<Tasks<Task>> {
        let (known_directory, marks) =
            (self.tree.directories.get(&directory.path), self.marks.get_directory_marks(&directory.path));
        let (mut updates, mut tasks, mut path) = (EntryUpdates::new(), Vec::new(), PathBuf::new());
        (self.progress)(names.len());
        for name in names {
            directory.path.as_os_str().clone_into(path.as_mut_os_string());
            path.push(&name);
            let known = known_directory.and_then(|known| known.get_node(&name));
            let mut mark = marks.and_then(|marks| marks.get(&name)).copied().unwrap_or_default();
            mark.is_written |= self.marks.all.is_written && known.is_some_and(|it| it.priority == Priority::Source);
            let entry = EntryRef { directory: &directory.handle, name: &name, path: &path };
            let node = self.read_node(&entry, &directory.context, known, mark)?;

            if let Some(node) = node.as_ref().filter(|node| node.is_scanned_directory() && name != ROOT_PATH) {
                if known.is_none() && self.is_renamed(&node.stamp, &path) {
                    lock_result(result).renamed.push((path.clone(), node.stamp));
                    continue;
                }
                let is_known = known.is_some_and(|known| {
                    known.is_scanned_directory()
                        && known.priority == node.priority
                        && known.stamp.is_same_file(&node.stamp)
                });
                let is_recursive =
                    directory.context.is_recursive || mark.is_recursive || !(is_known || self.is_revalidating);
                if is_recursive || self.marks.get_directory_marks(&path).is_some() {
                    let ignores = directory.context.ignores.clone();
                    let context = DirectoryContext { ignores, priority: node.priority, is_recursive };
                    tasks.push((path.clone(), Task::Directory(context)));
                }
            }
            if node.as_ref() != known {
                updates.push((name.into(), node));
            }
        }
        directory.updates.lock().unwrap_or_else(PoisonError::into_inner).append(&mut updates);
        if let Some(OpenDirectory { path, updates, .. }) = Arc::into_inner(directory) {
            let mut updates = updates.into_inner().unwrap_or_else(PoisonError::into_inner);
            updates.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            lock_result(result).entries.extend((!updates.is_empty()).then_some((path, updates)));
        }
        Ok(tasks)
    }

    fn is_renamed(&self, stamp: &Stamp, path: &Path) -> bool {
        self.handled_renames.is_some_and(|handled| !handled.contains(&stamp.inode))
            && self.tree.find_directory(stamp).is_some_and(|old_path| old_path != path)
    }

    fn read_node(
        &self,
        entry: &EntryRef,
        context: &DirectoryContext,
        known: Option<&Node>,
        mark: Mark,
    ) -> io::Result<Option<Node>> {
        let Some(stamp) = Stamp::read(entry)? else { return Ok(None) };
        let is_in_regenerable = context.priority == Priority::Regenerable;
        let trusted = known
            .filter(|known| !self.is_revalidating && (known.priority == Priority::Regenerable) == is_in_regenerable);
        if let Some(known) = trusted.filter(|known| stamp.is_settled && known.stamp == stamp) {
            let is_reusable = match known.content {
                Content::File(_) | Content::Unread { .. } => !mark.is_written,
                Content::Excluded(ExclusionReason::NoCapacity | ExclusionReason::Regenerable) => true,
                _ => false,
            };
            if is_reusable {
                return Ok(Some(known.clone()));
            }
        }
        let priority = match trusted {
            _ if mark.is_explicit || entry.name == ROOT_PATH => Priority::Source,
            _ if is_in_regenerable => Priority::Regenerable,
            // A call cannot lower a path's priority by adding an ignore rule or a marker.
            Some(known) if known.priority == Priority::Source && known.stamp.is_dir() == stamp.is_dir() => {
                known.priority
            }
            Some(known) if known.is_scanned_directory() && known.stamp.is_same_file(&stamp) => {
                compute_priority(entry, true, context.priority, &context.ignores).min(known.priority)
            }
            _ => compute_priority(entry, stamp.is_dir(), context.priority, &context.ignores),
        };
        let mut node = self.node_reader.read_metadata(entry, stamp, priority, known, mark.is_explicit)?;
        if let Some(node) = node.as_mut().filter(|node| mark.is_written && node.get_hash().is_some()) {
            node.content = Content::Unread { may_be_key: false, saved_size: stamp.size };
        }
        Ok(node)
    }
}

//! Tracks the entries of directory trees that match an `EntryFilter`, without rescanning the trees.
//!
//! Each directory has an inotify watch. If a watch is unavailable, or would miss another host's changes, the
//! directory's ctime is polled instead.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, RawDir};

use super::scan::{EntryFilter, IndexRoot, POLLED_DIRECTORY_COST, ScanAction, ScanBudget, WATCHED_DIRECTORY_COST};
use super::stamp::ChangeStamp;
use super::watches::Watches;
use paddock_sys::paths;
use paddock_workspace::watcher::{self, ChangedPaths, WatchId};

/// Leaves space for one more component below `PATH_MAX`.
const MAX_DIRECTORY_PATH: usize = 3800;

/// Above this many pending changes, a full scan is as fast and needs no memory.
const MAX_PENDING_CHANGES: usize = 1 << 17;

pub struct Index {
    roots: Vec<PathBuf>,
    pub watches: Watches,
    /// The relevant entries that were created, removed or renamed since the last refresh. `None` if that is unknown.
    pending_changes: Option<BTreeSet<PathBuf>>,
    /// Every scanned directory, with its watch if it has one.
    directories: BTreeMap<PathBuf, Option<WatchId>>,
    polled: BTreeMap<PathBuf, ChangeStamp>,
    pub matches: BTreeSet<PathBuf>,
    /// Directories that could not be searched.
    pub unsearchable: BTreeSet<PathBuf>,
    /// Bounded roots that exceeded the limits, and are not indexed.
    pub oversized: Vec<PathBuf>,
    /// An entry with one of these inode numbers matches, whatever its name.
    inodes: BTreeSet<u64>,
    /// A rescan has consumed changes that `refresh` has yet to report.
    has_unreported_changes: bool,
}

impl Index {
    pub fn new(mut roots: Vec<IndexRoot>, mut watches: Watches, filter: &impl EntryFilter) -> Self {
        watches.restart();
        let mut index = Self {
            roots: Vec::new(),
            watches,
            pending_changes: Some(BTreeSet::new()),
            directories: BTreeMap::new(),
            polled: BTreeMap::new(),
            matches: BTreeSet::new(),
            unsearchable: BTreeSet::new(),
            oversized: Vec::new(),
            inodes: BTreeSet::new(),
            has_unreported_changes: false,
        };
        // Inner roots go first, so that they do not count against the budget of an outer one.
        roots.sort_by(|first, second| second.path.cmp(&first.path));
        roots.dedup_by(|first, second| first.path == second.path);
        for IndexRoot { path, is_bounded } in roots {
            let mut budget = ScanBudget::new(is_bounded);
            index.scan_directories(vec![path.clone()], filter, &mut budget);
            if budget.is_exhausted() {
                index.remove_subtree(&path);
                index.oversized.push(path);
            } else {
                index.roots.push(path);
            }
        }
        index.release_excess_watches(filter);
        index
    }

    /// Scans every root again. No budget applies: a writer could otherwise inflate a tree to escape the quarantine.
    fn rebuild(&mut self, filter: &impl EntryFilter) {
        self.watches.restart();
        self.pending_changes = Some(BTreeSet::new());
        self.directories.clear();
        self.polled.clear();
        self.matches.clear();
        self.unsearchable.clear();
        self.scan_directories(self.roots.clone(), filter, &mut ScanBudget::new(false));
        self.release_excess_watches(filter);
    }

    /// The recursion ends because each refusal by the kernel halves the limit.
    fn release_excess_watches(&mut self, filter: &impl EntryFilter) {
        self.watches.release_unused();
        if self.watches.exceeds_limit() {
            self.has_unreported_changes = true;
            self.rebuild(filter);
        }
    }

    /// The next refresh scans every root again.
    pub fn release_watches(&mut self) {
        self.watches.close();
        self.pending_changes = None;
    }

    /// What has changed below a root since the previous call. Call it directly after `refresh`, which watches the new
    /// directories.
    pub fn take_changes(&mut self, root_index: usize) -> ChangedPaths {
        let mut reported: Option<&Path> = None;
        for directory in self.polled.keys() {
            if !reported.is_some_and(|ancestor| directory.starts_with(ancestor)) {
                self.watches.report_unwatched(reported.insert(directory));
            }
        }
        self.watches.take_changes(root_index)
    }

    pub fn contains_path(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// From now on, records every entry that has one of `inodes`.
    pub fn track_inodes(&mut self, inodes: BTreeSet<u64>, filter: &impl EntryFilter) {
        let has_new_inodes = !inodes.is_subset(&self.inodes);
        self.inodes = inodes;
        if has_new_inodes {
            self.has_unreported_changes = true;
            self.rebuild(filter);
        }
    }

    /// Applies pending changes. Returns whether a match or an unsearchable directory may have been added, removed or
    /// replaced.
    pub fn refresh(&mut self, filter: &impl EntryFilter) -> bool {
        self.apply_changes(filter) | std::mem::take(&mut self.has_unreported_changes)
    }

    fn apply_changes(&mut self, filter: &impl EntryFilter) -> bool {
        self.read_events(filter);
        let Some(changed) = self.pending_changes.replace(BTreeSet::new()) else {
            self.rebuild(filter);
            return true;
        };
        let can_watch = self.watches.has_regained_capacity();
        let stale = self.polled.iter().filter(|(path, stamp)| can_watch || !stamp.is_current(path));
        // The last is scanned first, and a parent's watch is worth more than its children's.
        let mut pending: Vec<_> = stale.rev().map(|(path, _)| path.clone()).collect();
        if changed.is_empty() && pending.is_empty() {
            return false;
        }
        let before = (self.matches.clone(), self.unsearchable.clone());
        // All are removed first: a renamed directory still has its watch under the old path.
        let has_removed_match =
            changed.iter().fold(false, |has_removed_match, path| self.remove_subtree(path) | has_removed_match);
        for path in changed {
            if path.parent().is_some_and(|parent| self.directories.contains_key(parent))
                && let Ok(metadata) = path.symlink_metadata()
            {
                self.index_entry(&path, FileType::from_raw_mode(metadata.mode()), metadata.ino(), filter, &mut pending);
            }
        }
        self.scan_directories(pending, filter, &mut ScanBudget::new(false));
        self.release_excess_watches(filter);
        has_removed_match || (&before.0, &before.1) != (&self.matches, &self.unsearchable)
    }

    /// Moves events out of the kernel's queue. `refresh` applies them.
    pub fn read_events(&mut self, filter: &impl EntryFilter) {
        let result = self.watches.read_events(|path, is_dir| {
            let Some(changed) = &mut self.pending_changes else { return };
            // An event does not say which kind of file it is about.
            let matches_as = |kind| !matches!(filter.get_scan_action(&path, kind), ScanAction::None);
            let is_tracked = || {
                self.matches.contains(&path) || path.symlink_metadata().is_ok_and(|it| self.inodes.contains(&it.ino()))
            };
            if is_dir
                || matches_as(FileType::Symlink)
                || matches_as(FileType::Socket)
                || !self.inodes.is_empty() && is_tracked()
            {
                changed.insert(path);
            }
        });
        self.pending_changes.take_if(|changed| result.is_err() || changed.len() > MAX_PENDING_CHANGES);
    }

    /// Removes `path` and everything below it from the index. Returns whether that included a match.
    fn remove_subtree(&mut self, path: &Path) -> bool {
        let from = (Bound::Included(path), Bound::Unbounded);
        let below = |it: &&PathBuf| it.starts_with(path);
        let directories: Vec<_> = self
            .directories
            .range::<Path, _>(from)
            .map(|(directory, _)| directory)
            .take_while(below)
            .cloned()
            .collect();
        for directory in directories {
            self.remove_directory(&directory);
        }
        let matches: Vec<_> = self.matches.range::<Path, _>(from).take_while(below).cloned().collect();
        matches.iter().fold(false, |_, path| self.matches.remove(path))
    }

    fn remove_directory(&mut self, directory: &Path) {
        if let Some(Some(watch)) = self.directories.remove(directory) {
            self.watches.remove_watch(watch);
        }
        if self.polled.remove(directory).is_some() {
            self.watches.report_unwatched(directory);
        }
        self.unsearchable.remove(directory);
    }

    fn index_entry(
        &mut self,
        path: &Path,
        kind: FileType,
        inode: u64,
        filter: &impl EntryFilter,
        pending: &mut Vec<PathBuf>,
    ) {
        let action = filter.get_scan_action(path, kind);
        if matches!(action, ScanAction::Record | ScanAction::RecordAndSkip) || self.inodes.contains(&inode) {
            self.matches.insert(path.to_owned());
        }
        let descends = kind == FileType::Directory && matches!(action, ScanAction::None | ScanAction::Record);
        if descends && !self.directories.contains_key(path) {
            pending.push(path.to_owned());
        }
    }

    fn scan_directories(&mut self, mut pending: Vec<PathBuf>, filter: &impl EntryFilter, budget: &mut ScanBudget) {
        let mut buffer = Vec::with_capacity(64 << 10);
        while let Some(directory) = pending.pop() {
            self.remove_directory(&directory);
            let stamp = || ChangeStamp::from_metadata(directory.symlink_metadata().ok().as_ref());
            match self.scan_directory(&directory, filter, buffer.spare_capacity_mut(), &mut pending, budget) {
                Ok(()) => {}
                Err(_) if budget.is_exhausted() => return,
                Err(error) if paths::is_not_found(&error) || directory.is_symlink() => {
                    self.remove_subtree(&directory);
                }
                Err(_) => {
                    self.remove_subtree(&directory);
                    self.directories.insert(directory.clone(), None);
                    self.polled.insert(directory.clone(), stamp());
                    self.unsearchable.insert(directory);
                }
            }
        }
    }

    /// Adds the watch before reading the directory, so that no change is missed in between.
    fn scan_directory(
        &mut self,
        directory: &Path,
        filter: &impl EntryFilter,
        buffer: &mut [MaybeUninit<u8>],
        pending: &mut Vec<PathBuf>,
        budget: &mut ScanBudget,
    ) -> io::Result<()> {
        if directory.as_os_str().len() > MAX_DIRECTORY_PATH {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let fd = paths::open_without_symlinks(directory, OFlags::DIRECTORY)?;
        let is_local = watcher::is_on_local_file_system(&fd)?;
        let watch = is_local.then(|| self.watches.add_watch(&fd, directory)).flatten();
        let file = File::from(fd);
        if watch.is_none() {
            self.polled.insert(directory.to_owned(), ChangeStamp::from_metadata(Some(&file.metadata()?)));
        }
        self.directories.insert(directory.to_owned(), watch);
        budget.spend(if watch.is_some() { WATCHED_DIRECTORY_COST } else { POLLED_DIRECTORY_COST })?;

        // An entry that was deleted from a polled directory stays in `matches`. The collector finds that it is missing.
        let mut entries = RawDir::new(&file, buffer);
        let mut path = directory.to_owned();
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name == b"." || name == b".." {
                continue;
            }
            budget.spend(1)?;
            path.push(OsStr::from_bytes(name));
            let kind = match entry.file_type() {
                FileType::Unknown => {
                    path.symlink_metadata().map(|metadata| FileType::from_raw_mode(metadata.mode())).ok()
                }
                kind => Some(kind),
            };
            if let Some(kind) = kind {
                self.index_entry(&path, kind, entry.ino(), filter, pending);
            }
            path.pop();
        }
        Ok(())
    }
}

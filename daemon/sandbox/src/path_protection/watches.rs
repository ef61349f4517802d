//! A sandbox's only inotify instance, with one watch for each directory. Its events serve the index and the undo
//! recorders.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::plan::Plan;
use crate::storage::WatchBudget;
use paddock_workspace::watcher::{ChangedPaths, EventsLost, PathChange, ReadFlags, WatchFlags, WatchId, Watcher};

/// With `MASK_CREATE`, a directory that is already watched under another path is polled under this one.
const INDEX_MASK: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::MASK_CREATE);
/// A write through a memory mapping raises only `CLOSE_WRITE`.
const JOURNAL_MASK: WatchFlags =
    INDEX_MASK.union(WatchFlags::MODIFY).union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB);
const CONTENT_EVENTS: ReadFlags = ReadFlags::MODIFY.union(ReadFlags::CLOSE_WRITE).union(ReadFlags::ATTRIB);

/// How often a sandbox that was refused a watch checks the budget again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A pooled sandbox may keep this many watches, or an eighth of the account's budget if that is less.
const MAX_IDLE_WATCHES: usize = 4096;

pub struct Watches {
    watcher: Option<Watcher>,
    budget: WatchBudget,
    /// Lowered when the kernel refuses a watch, because the account's other programs then have none left either.
    max_count: usize,
    /// When the budget last refused a watch.
    refusal_time: Option<Instant>,
    /// Each root that has a journal, with what has changed since its recorder's last request.
    journals: Vec<(PathBuf, ChangedPaths)>,
}

impl Watches {
    pub fn new(plan: &Plan, budget: WatchBudget) -> Self {
        let roots = plan.roots.iter().filter(|root| root.has_journal && plan.undo.enabled);
        let journals = roots.map(|root| (root.path.clone(), ChangedPaths::default())).collect();
        Self { watcher: None, budget, max_count: usize::MAX, refusal_time: None, journals }
    }

    /// Replaces the instance with one that has no watches.
    pub fn restart(&mut self) {
        self.close();
        self.watcher = Watcher::new().ok();
    }

    /// Returns every watch to the account.
    pub fn close(&mut self) {
        (self.watcher, self.refusal_time) = (None, None);
        self.release_unused();
        self.journals.iter_mut().for_each(|(_, changes)| *changes = ChangedPaths::default());
    }

    pub fn release_unused(&mut self) {
        self.budget.release_above(self.count());
    }

    fn count(&self) -> usize {
        self.watcher.as_ref().map_or(0, Watcher::count_watches)
    }

    /// Whether the kernel has refused a watch, so that the caller must `restart` to return some.
    pub fn exceeds_limit(&self) -> bool {
        self.count() > self.max_count
    }

    pub fn exceeds_idle_limit(&self) -> bool {
        self.count() > MAX_IDLE_WATCHES.min(self.budget.get_total() / 8)
    }

    /// `None` if the directory must be polled instead.
    pub fn add_watch(&mut self, directory: &OwnedFd, path: &Path) -> Option<WatchId> {
        let count = self.count();
        let watcher = self.watcher.as_ref().filter(|_| count < self.max_count && self.refusal_time.is_none())?;
        if !self.budget.reserve(count + 1) {
            self.refusal_time = Some(Instant::now());
            return None;
        }
        let has_journal = self.journals.iter().any(|(root, _)| path.starts_with(root));
        let watch = watcher.add_watch(directory, path, if has_journal { JOURNAL_MASK } else { INDEX_MASK });
        if watch.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull) {
            self.max_count = count / 2;
        }
        watch.ok()
    }

    pub fn remove_watch(&mut self, watch: WatchId) {
        self.watcher.iter_mut().for_each(|watcher| watcher.remove_watch(watch));
    }

    /// Returns true once if the budget has capacity again after a refusal.
    pub fn has_regained_capacity(&mut self) -> bool {
        if self.refusal_time.is_none_or(|time| time.elapsed() < RETRY_INTERVAL) {
            return false;
        }
        self.refusal_time = (!self.budget.reserve(self.count() + 1)).then(Instant::now);
        self.refusal_time.is_none()
    }

    /// Readable while events are queued.
    pub fn get_fd(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.as_ref().map(AsFd::as_fd)
    }

    /// Empties the queue. Passes on each entry that was created, removed or renamed, and whether it is a directory.
    pub fn read_events(&mut self, mut handle_entry: impl FnMut(PathBuf, bool)) -> Result<(), EventsLost> {
        let Some(watcher) = self.watcher.as_mut().filter(|watcher| watcher.has_queued_events()) else { return Ok(()) };
        watcher.read_events(|event| {
            let path = event.directory.join(event.name);
            for (root, changes) in self.journals.iter_mut().filter(|(_, changes)| changes.is_complete) {
                path.strip_prefix(root).into_iter().for_each(|relative| changes.add_event(relative, event.flags));
            }
            if !event.flags.intersects(CONTENT_EVENTS) {
                handle_entry(path, event.flags.contains(ReadFlags::ISDIR));
            }
        })
    }

    /// Makes the recorders compare everything below `directory`, which has been without a watch.
    pub fn report_unwatched(&mut self, directory: &Path) {
        for (root, changes) in self.journals.iter_mut().filter(|(_, changes)| changes.is_complete) {
            let relative = directory.strip_prefix(&root).ok().or(root.starts_with(directory).then_some(Path::new("")));
            if let Some(relative) = relative {
                changes.add_change(relative, PathChange { is_written: false, is_recursive: true });
            }
        }
    }

    pub fn take_changes(&mut self, root_index: usize) -> ChangedPaths {
        let journal = self.journals.get_mut(root_index);
        journal.map_or_default(|(_, changes)| std::mem::replace(changes, ChangedPaths::empty()))
    }
}

//! The inotify watcher with which a supervisor avoids rescanning directory trees, and what it tells an undo recorder.
//!
//! inotify can miss changes in three ways, and the caller must fall back to scanning in each: the file system is not
//! local ([`is_on_local_file_system`]), a watch cannot be added ([`Watcher::add_watch`]), or the event queue overflows
//! ([`EventsLost`]).

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use paddock_sys::paths;
use rustix::fs::inotify::{self, CreateFlags};
pub use rustix::fs::inotify::{ReadFlags, WatchFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Bounds one call of `read_events`, because a process can generate events faster than they are read.
const MAX_EVENTS_PER_READ: usize = 1 << 20;

/// Above this many changed paths, a full scan is as fast and needs no memory.
const MAX_CHANGED_PATHS: usize = 1 << 17;

/// What has changed below a directory. The default value means that anything may have.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ChangedPaths {
    /// Relative to the directory, which is the empty path.
    pub paths: HashMap<OsString, PathChange>,
    /// False if a path that is not listed may have changed too.
    pub is_complete: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathChange {
    /// An event named the entry, so its content may differ even if its metadata does not.
    pub is_written: bool,
    /// Anything below the entry may have changed without an event.
    pub is_recursive: bool,
}

impl ChangedPaths {
    pub fn empty() -> Self {
        Self { paths: HashMap::new(), is_complete: true }
    }

    pub fn add_event(&mut self, path: &Path, flags: ReadFlags) {
        let is_recursive = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        self.add_change(path, PathChange { is_written: true, is_recursive });
    }

    pub fn add_change(&mut self, path: &Path, change: PathChange) {
        if self.paths.len() >= MAX_CHANGED_PATHS {
            *self = Self::default();
        }
        if self.is_complete {
            let entry = self.paths.entry(path.into()).or_default();
            entry.is_written |= change.is_written;
            entry.is_recursive |= change.is_recursive;
        }
    }
}

/// An inotify watch descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(i32);

/// A change to the entry `name` of a watched directory.
pub struct Event<'e> {
    pub watch: WatchId,
    /// The path that was last passed to `add_watch` for the directory.
    pub directory: &'e Path,
    pub name: &'e OsStr,
    pub flags: ReadFlags,
}

/// Some events were not delivered, so any watched directory may have changed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("inotify events were lost")]
pub struct EventsLost;

/// An inotify instance and its watch table. Its descriptor is readable while events are queued.
pub struct Watcher {
    inotify: OwnedFd,
    /// The mutex lets the threads of a parallel scan add watches.
    directories: Mutex<HashMap<WatchId, PathBuf>>,
}

impl Watcher {
    /// Fails if the account has reached `fs.inotify.max_user_instances`.
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, directories: Mutex::default() })
    }

    /// Watches `directory` for the events in `mask`, and reports them under `path`. Call this before listing the
    /// directory, so that no change falls between the two.
    ///
    /// A directory that is already watched keeps its ID and takes the new `path`, unless `mask` has `MASK_CREATE`.
    /// Fails with `ENOSPC` if the account has reached `fs.inotify.max_user_watches`.
    pub fn add_watch(&self, directory: &OwnedFd, path: &Path, mask: WatchFlags) -> io::Result<WatchId> {
        let watch = WatchId(inotify::add_watch(&self.inotify, paths::get_fd_path(directory), mask)?);
        self.directories.lock().unwrap_or_else(PoisonError::into_inner).insert(watch, path.to_owned());
        Ok(watch)
    }

    pub fn remove_watch(&mut self, watch: WatchId) {
        self.directories.get_mut().unwrap_or_else(PoisonError::into_inner).remove(&watch);
        // Fails if the kernel has already removed the watch along with its directory.
        let _ = inotify::remove_watch(&self.inotify, watch.0);
    }

    /// Returns the current path of a watched directory, or `None` if `watch` has been removed.
    pub fn get_directory(&mut self, watch: WatchId) -> Option<&Path> {
        self.directories.get_mut().unwrap_or_else(PoisonError::into_inner).get(&watch).map(PathBuf::as_path)
    }

    pub fn count_watches(&self) -> usize {
        self.directories.lock().unwrap_or_else(PoisonError::into_inner).len()
    }

    pub fn has_queued_events(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) != Ok(0)
    }

    /// Empties the event queue without blocking, and passes each event to `handle_event` until one is lost.
    pub fn read_events(&mut self, mut handle_event: impl FnMut(Event)) -> Result<(), EventsLost> {
        let directories = self.directories.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut result = Ok(());
        for _ in 0..MAX_EVENTS_PER_READ {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return result,
                Err(_) => break,
            };
            let (watch, flags) = (WatchId(event.wd()), event.events());
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                result = Err(EventsLost);
            } else if flags.contains(ReadFlags::IGNORED) {
                directories.remove(&watch);
            } else if result.is_ok()
                && let (Some(directory), Some(name)) = (directories.get(&watch), event.file_name())
            {
                handle_event(Event { watch, directory, name: OsStr::from_bytes(name.to_bytes()), flags });
            }
        }
        Err(EventsLost)
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

/// Whether inotify reports every change to `directory`. On a network file system it misses other hosts' changes.
pub fn is_on_local_file_system(directory: impl AsFd) -> io::Result<bool> {
    Ok(paths::is_local_file_system(rustix::fs::fstatfs(directory)?.f_type as u32))
}

/// Returns how long after a change a second change can leave the same ctime, not counting the kernel's clock tick.
/// Comparing ctimes replaces a watch only after that time.
///
/// A ctime whose `nanoseconds` part is 0 indicates a file system that stores whole seconds, or multiples of two.
pub fn get_ctime_granularity(nanoseconds: i64) -> Duration {
    if nanoseconds == 0 { Duration::from_secs(2) } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    fn add_watch(watcher: &Watcher, directory: &Path, path: &str, mask: WatchFlags) -> io::Result<WatchId> {
        watcher.add_watch(&File::open(directory).unwrap().into(), Path::new(path), mask)
    }

    fn read_paths(watcher: &mut Watcher) -> Result<Vec<PathBuf>, EventsLost> {
        let mut paths = Vec::new();
        watcher.read_events(|event| paths.push(event.directory.join(event.name))).map(|()| paths)
    }

    #[test]
    fn reports_events_in_the_mask_under_the_latest_path() {
        let (directory, mut watcher) = (tempfile::tempdir().unwrap(), Watcher::new().unwrap());
        let watch = add_watch(&watcher, directory.path(), "old", WatchFlags::CREATE).unwrap();
        assert_eq!(add_watch(&watcher, directory.path(), "new", WatchFlags::CREATE).unwrap(), watch);
        assert!(add_watch(&watcher, directory.path(), "alias", WatchFlags::CREATE | WatchFlags::MASK_CREATE).is_err());
        assert!(!watcher.has_queued_events());

        fs::write(directory.path().join("file"), "content").unwrap();
        assert!(watcher.has_queued_events());
        assert_eq!(read_paths(&mut watcher), Ok(vec!["new/file".into()]));

        fs::write(directory.path().join("other"), "content").unwrap();
        watcher.remove_watch(watch);
        assert_eq!(read_paths(&mut watcher), Ok(Vec::new()));
    }

    #[test]
    fn reports_a_queue_overflow_once() {
        let (directory, mut watcher) = (tempfile::tempdir().unwrap(), Watcher::new().unwrap());
        add_watch(&watcher, directory.path(), "root", WatchFlags::MODIFY).unwrap();
        let capacity = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        // Alternates between two files, because the kernel merges identical consecutive events.
        let files = ["x", "y"].map(|name| File::create(directory.path().join(name)).unwrap());
        (0..=capacity).for_each(|index: usize| files[index % 2].set_len(1).unwrap());
        assert_eq!(read_paths(&mut watcher), Err(EventsLost));

        files[0].set_len(2).unwrap();
        assert_eq!(read_paths(&mut watcher), Ok(vec!["root/x".into()]));
    }
}

//! Removes the state of workspaces that have certainly been deleted.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use nix::sched::CloneFlags;
use rustix::process::Signal;

use super::disk_usage::visit_tree;
use super::location::Location;
use super::search::{Presence, locate_workspaces};
use super::state::{HOME_NAMES, MISSING_MARKER, UNDO_STORES, get_index_path, list_keys, read_workspace_path};
use paddock_sys::paths;

/// Its lock admits one collector, and its modification time is when the next one may start.
const SCHEDULE_FILE: &str = "collection";
/// The total size of the account's undo stores, which is measured again if the file is missing.
const UNDO_USAGE_FILE: &str = "usage";

const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);
/// The interval is extended so that collecting takes at most 5% of the time.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
const LOWEST_PRIORITY: i32 = 19;

/// Starts a process that examines all of the account's state, if one is due. No session waits for it.
pub fn start_collection() -> io::Result<()> {
    let schedule = File::options().write(true).create(true).truncate(false).open(SCHEDULE_FILE)?;
    let delay = schedule.metadata()?.modified()?.duration_since(SystemTime::now());
    // A longer delay means that the clock was set back.
    if delay.is_ok_and(|delay| delay <= MAX_INTERVAL) || schedule.try_lock().is_err() {
        return Ok(());
    }
    let collect = || {
        // Its parent is the launcher, so it ends with the daemon.
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        let _ = rustix::process::nice(LOWEST_PRIORITY);
        let start = Instant::now();
        // The next collector retries whatever failed.
        let _ = collect_deleted_workspaces();
        let _ = schedule.set_modified(SystemTime::now() + (20 * start.elapsed()).clamp(MIN_INTERVAL, MAX_INTERVAL));
    };
    Ok(paddock_sys::fork(CloneFlags::CLONE_PARENT, &[schedule.as_fd()], collect).map(drop)?)
}

fn collect_deleted_workspaces() -> io::Result<()> {
    let mut keys = list_keys(Path::new("."))?;
    // A sandbox that uses the state removes it itself, and needs no search.
    keys.retain(|key| !Path::new(key).join(MISSING_MARKER).exists() && lock_exclusively(key).is_ok());
    for (key, presence) in locate_workspaces(&keys, SEARCH_TIMEOUT) {
        let _ = match presence {
            Presence::Present | Presence::Unrecorded => Ok(()),
            Presence::Missing => mark_missing(key),
            Presence::Deleted => remove_deleted_state(key),
        };
    }
    Ok(())
}

/// Keeps the history of a workspace that may have been renamed, and prevents further searches for it.
fn mark_missing(key: &str) -> io::Result<()> {
    let _lock = lock_exclusively(key)?;
    // Otherwise a build server that clones to one path would fill `limits.home_size` with caches.
    if read_workspace_path(key).is_some_and(|path| path.symlink_metadata().is_ok_and(|it| it.is_dir())) {
        remove_homes(key)?;
    }
    File::create(Path::new(key).join(MISSING_MARKER)).map(drop)
}

/// Fails if a sandbox is using the state.
pub fn remove_deleted_state(key: &str) -> io::Result<()> {
    lock_exclusively(key).and_then(|_lock| remove_state(key))
}

pub(super) fn lock_exclusively(key: &str) -> io::Result<File> {
    let lock = File::open(key)?;
    Ok(lock.try_lock().map(|()| lock)?)
}

/// The location goes last, so that a later collector completes an interrupted removal.
pub(super) fn remove_state(key: &str) -> io::Result<()> {
    remove_homes(key)?;
    remove_tree(&Path::new(UNDO_STORES).join(key))?;
    paths::ignore_not_found(fs::remove_file(Path::new(UNDO_STORES).join(UNDO_USAGE_FILE)))?;
    let index_path = Location::read(key).map(|location| get_index_path(key, location.inode));
    if let Some(path) = index_path.filter(|path| path.read_link().is_ok_and(|target| target == Path::new(key))) {
        paths::ignore_not_found(fs::remove_file(path))?;
    }
    remove_tree(Path::new(key))
}

pub(super) fn remove_homes(key: &str) -> io::Result<()> {
    HOME_NAMES.iter().try_for_each(|name| remove_tree(&Path::new(key).join(name)))
}

fn remove_tree(directory: &Path) -> io::Result<()> {
    let make_writable = |path: &Path, metadata: &fs::Metadata| {
        if metadata.is_dir() && metadata.mode() & 0o700 != 0o700 {
            // No sandbox is using the tree, so the path cannot have become a symlink.
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        }
    };
    // Go's module cache, for one, is made of read-only directories.
    directory.symlink_metadata().iter().for_each(|metadata| make_writable(directory, metadata));
    visit_tree(directory, make_writable);
    paths::ignore_not_found(fs::remove_dir_all(directory))
}

//! `paddock storage list` and `paddock storage prune`.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::collection::{lock_exclusively, remove_homes, remove_state};
use super::disk_usage::visit_tree;
use super::quota;
use super::search::{Presence, locate_workspaces};
use super::state::{UNDO_STORES, list_keys, read_workspace_path};
use paddock_messages::{Prune, StoredWorkspace};
use paddock_sys::paths;

/// How long `prune` waits for idle sandboxes, which the broker has just closed, to release their locks.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

/// Describes the state of each workspace, and deletes what `prune` selects unless a sandbox is using it.
pub fn list_workspaces(prune: Option<Prune>) -> io::Result<Vec<StoredWorkspace>> {
    let mut keys = [list_keys(Path::new("."))?, list_keys(Path::new(UNDO_STORES)).unwrap_or_default()].concat();
    keys.sort();
    keys.dedup();
    let presences = locate_workspaces(&keys, SEARCH_TIMEOUT);
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let describe = |key: &String| {
        let is_stale = presences.get(key.as_str()).is_some_and(|presence| *presence != Presence::Present);
        let workspace = read_workspace_path(key);
        let (home_bytes, undo_bytes) =
            (measure_bytes(Path::new(key)), measure_bytes(&Path::new(UNDO_STORES).join(key)));
        let selected = prune.filter(|prune| is_stale || prune.all_homes);
        let lock = selected.map(|_| wait_for_lock(key, deadline));
        let is_pruned = lock.as_ref().is_some_and(|lock| lock.as_ref().err().is_none_or(paths::is_not_found));
        if is_pruned && selected.is_some_and(|prune| !prune.dry_run) {
            if is_stale { remove_state(key) } else { remove_homes(key) }?;
            quota::invalidate()?;
        }
        let is_in_use = selected.is_some() && !is_pruned;
        Ok(StoredWorkspace { workspace, is_stale, home_bytes, undo_bytes, is_pruned, is_in_use })
    };
    keys.iter().map(describe).collect()
}

fn wait_for_lock(key: &str, deadline: Instant) -> io::Result<File> {
    loop {
        match lock_exclusively(key) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

fn measure_bytes(directory: &Path) -> u64 {
    let mut bytes = 0;
    visit_tree(directory, |_, metadata| bytes += metadata.blocks() * 512);
    bytes
}

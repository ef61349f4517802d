//! Determines what has become of workspaces.
//!
//! Without privilege, the kernel does not say whether a directory that has left its path still exists. Only a complete
//! search of its mount proves that it was deleted.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Access, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::location::{Location, Mount};
use super::state::{read_workspace_path, record_location};
use super::workspace_key::is_directory_at;
use paddock_sys::paths;

/// Other hosts share a network file system's server, so only the surroundings of the old path are searched there.
const NETWORK_SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// It exists, or may: its file system is not mounted, or its path cannot be examined.
    Present,
    /// It is not at its path, and may have been renamed.
    Missing,
    /// It is not at its path, and nothing else is known about it.
    Unrecorded,
    Deleted,
}

/// A workspace that has left its path, although its file system is mounted.
struct Target<'k> {
    key: &'k str,
    previous_path: PathBuf,
}

/// Searches for at most `timeout`. Records the new path of each workspace that has been renamed.
pub(super) fn locate_workspaces<'k>(keys: &'k [String], timeout: Duration) -> HashMap<&'k str, Presence> {
    let mut results = HashMap::new();
    let mut searches: HashMap<Mount, HashMap<SystemTime, Vec<Target<'k>>>> = HashMap::new();
    for key in keys {
        let previous_path = read_workspace_path(key);
        let presence = match (previous_path, Location::read(key)) {
            (None, _) if Path::new(key).exists() => Presence::Present,
            (Some(path), _) if is_directory_at(&path, key).unwrap_or(true) => Presence::Present,
            (None, _) => Presence::Missing,
            // An earlier release recorded no location, and the path may be a mount point.
            (Some(_), None) => Presence::Unrecorded,
            (_, Some(location)) if location.has_expired() => Presence::Deleted,
            (Some(path), Some(location)) if !Mount::find(&path).is_ok_and(|it| it == location.mount) => {
                Presence::Present
            }
            (Some(_), Some(Location { birth_time: None, .. })) => Presence::Missing,
            (Some(previous_path), Some(Location { birth_time: Some(birth_time), mount, .. })) => {
                searches.entry(mount).or_default().entry(birth_time).or_default().push(Target { key, previous_path });
                Presence::Present
            }
        };
        results.insert(key.as_str(), presence);
    }
    let deadline = Instant::now() + timeout;
    for (mount, mut targets) in searches {
        let is_complete = search_mount(Path::new(&mount.mount_point), &mut targets, deadline).unwrap_or(false);
        let presence = if is_complete { Presence::Deleted } else { Presence::Missing };
        results.extend(targets.values().flatten().map(|target| (target.key, presence)));
    }
    results
}

/// Removes the `targets` that it finds, which are listed by birth time. The search spreads from their previous paths.
/// Returns whether it has seen every directory.
fn search_mount(
    mount_point: &Path,
    targets: &mut HashMap<SystemTime, Vec<Target<'_>>>,
    mut deadline: Instant,
) -> io::Result<bool> {
    let root = paths::open_entry(mount_point)?;
    if !paths::is_local_file_system(rustix::fs::fstatfs(&root)?.f_type as u32) {
        deadline = deadline.min(Instant::now() + NETWORK_SEARCH_TIMEOUT);
    }
    let previous_paths = targets.values().flatten().filter_map(|it| it.previous_path.strip_prefix(mount_point).ok());
    let mut seen: HashSet<PathBuf> = previous_paths.map(Into::into).collect();
    // Each entry is relative to the mount point, and says whether the search continues with its parent.
    let mut pending: VecDeque<_> = seen.iter().map(|path| (path.clone(), true)).collect();
    let mut is_complete = true;
    while let Some((path, ascends)) = pending.pop_front() {
        if targets.is_empty() || Instant::now() > deadline {
            return Ok(false);
        }
        if let Some(parent) = path.parent().filter(|parent| ascends && seen.insert(parent.into())) {
            pending.push_back((parent.into(), true));
        }
        let absolute = mount_point.join(&path);
        let directory = match open_in_mount(&root, &path) {
            Ok(directory) => directory,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::NAMETOOLONG) => continue,
            Err(Errno::ACCESS) if !could_contain_workspace(&absolute) => continue,
            Err(_) => {
                is_complete = false;
                continue;
            }
        };
        let birth_time = directory.metadata()?.created()?;
        if let Some(candidates) = targets.get_mut(&birth_time) {
            let inode = directory.metadata()?.ino();
            candidates.retain(|Target { key, .. }| {
                let is_found = is_directory_at(&absolute, key).unwrap_or(true);
                // Where the identity is only a birth time, the directory may be another one from the same instant.
                if is_found && Location::read(key).is_some_and(|location| location.inode == inode) {
                    let _ = record_location(absolute.components().as_path(), key);
                }
                !is_found
            });
            targets.retain(|_, candidates| !candidates.is_empty());
        }
        for entry in fs::read_dir(paths::get_fd_path(&directory))? {
            let entry = entry?;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let child = path.join(entry.file_name());
                pending.extend((!seen.contains(&child)).then_some((child, false)));
            }
        }
    }
    Ok(is_complete)
}

fn open_in_mount(root: &OwnedFd, path: &Path) -> Result<File, Errno> {
    let (flags, resolve) = (OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV);
    rustix::fs::openat2(root, Path::new(".").join(path), flags, Mode::empty(), resolve).map(File::from)
}

/// Whether the caller can have moved a directory into `directory`, which the caller cannot list.
fn could_contain_workspace(directory: &Path) -> bool {
    directory.symlink_metadata().is_ok_and(|metadata| metadata.uid() == nix::unistd::geteuid().as_raw())
        || rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

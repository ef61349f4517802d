//! A sandbox's part of the account's directory, which the account may delete from the host at any time.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::mount::UnmountFlags;

use crate::plan::{HOME, Plan, Root};
use crate::rootfs::{self, mounts};
use crate::storage::{self, HOME_NAMES, UNDO_STORES};
use paddock_sys::paths;

pub struct StateMounts {
    /// A detached mount, which is reachable only through this descriptor.
    pub account_directory: OwnedFd,
    /// Each directory in use, with its inode number. `UNDO_STORES` is the first.
    directories: Vec<(PathBuf, u64)>,
    /// Shared locks that prevent the removal of each root's state.
    locks: Vec<File>,
}

/// Detached mounts.
pub struct StateDirectories {
    /// In the order in which they are mounted on `HOME`.
    pub homes: [OwnedFd; 2],
    pub undo_stores: OwnedFd,
}

impl StateMounts {
    /// Creates whatever is missing. The working directory must be the account's directory.
    pub fn open(plan: &Plan) -> io::Result<(Self, StateDirectories)> {
        let locks = list_stored_roots(plan).map(|root| storage::open_state(&root.path, &root.storage_key));
        let (locks, key) = (locks.collect::<io::Result<_>>()?, &plan.roots[0].storage_key);
        let [servers, home] = storage::open_homes(key)?.map(rootfs::clone_home);
        let mounts = StateDirectories { homes: [servers?, home?], undo_stores: mounts::clone_path(UNDO_STORES)? };

        let paths = [PathBuf::from(UNDO_STORES)].into_iter().chain(HOME_NAMES.map(|name| Path::new(key).join(name)));
        let directories = paths.map(|path| path.symlink_metadata().map(|metadata| (path, metadata.ino())));
        let directories = directories.collect::<io::Result<_>>()?;
        Ok((Self { account_directory: mounts::clone_path(".")?, directories, locks }, mounts))
    }

    pub fn is_intact(&self) -> bool {
        self.directories.iter().all(|directory| self.is_current(directory))
    }

    pub fn has_undo_stores(&self) -> bool {
        self.directories.first().is_some_and(|directory| self.is_current(directory))
    }

    /// The sandbox's mounts keep a deleted directory's inode number from being reused.
    fn is_current(&self, (path, inode): &(PathBuf, u64)) -> bool {
        rustix::fs::statat(&self.account_directory, path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| it.st_ino == *inode)
    }

    /// Creates the deleted directories again and mounts the homes. Returns the new mount of the undo stores.
    pub fn restore(&mut self, plan: &Plan) -> io::Result<OwnedFd> {
        self.directories.iter_mut().for_each(|(_, inode)| *inode = 0);
        detach_home_mounts()?;
        // Only an attached mount can be cloned. No worker starts while it is attached.
        mounts::attach_at(&self.account_directory, HOME)?;
        let opened = storage::run_in_directory(&self.account_directory, || (mounts::clone_path("."), Self::open(plan)));
        if detach_home_mounts().is_err() {
            std::process::abort();
        }
        let (account_directory, opened) = opened?;
        self.account_directory = account_directory?;
        let (restored, StateDirectories { homes, undo_stores }) = opened?;
        homes.iter().try_for_each(|home| mounts::attach_at(home, HOME))?;
        *self = restored;
        Ok(undo_stores)
    }

    /// Removes the state of each root that has been deleted. A root's mount outlives its directory, and then has no link.
    pub fn remove_deleted_state(self, plan: &Plan) {
        drop(self.locks);
        for root in list_stored_roots(plan).filter(|root| root.count_links() == Some(0)) {
            // The directory of the servers' homes is a mount point, which cannot be removed.
            let _ = detach_home_mounts();
            // If another sandbox uses the state, that one removes it.
            let _ =
                storage::run_in_directory(&self.account_directory, || storage::remove_deleted_state(&root.storage_key));
        }
    }
}

fn list_stored_roots(plan: &Plan) -> impl Iterator<Item = &Root> {
    plan.roots.iter().filter(|root| root.has_journal)
}

fn detach_home_mounts() -> io::Result<()> {
    while mounts::is_mount_point(paths::open_entry(Path::new(HOME))?)? {
        rustix::mount::unmount(HOME, UnmountFlags::DETACH)?;
    }
    Ok(())
}

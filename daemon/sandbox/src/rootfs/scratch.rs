//! The session's temporary directories, which share one size-limited tmpfs.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::mounts;
use paddock_sys::paths;

pub use paddock_policy::SCRATCH_DIRECTORIES;

const MODE: u32 = 0o1777;
const BYTES_PER_INODE: u64 = 4096;

/// A detached mount for each scratch directory.
pub(super) fn create_mounts(size: u64) -> io::Result<Vec<(PathBuf, OwnedFd)>> {
    let staging = Path::new("/sandbox/scratch");
    // To tmpfs, 0 is no limit.
    let (size, inodes) = (size.max(1).to_string(), (size / BYTES_PER_INODE).max(1024).to_string());
    fs::create_dir_all(staging)?;
    mounts::attach_at(mounts::create_file_system("tmpfs", &[("size", &size), ("nr_inodes", &inodes)])?, staging)?;
    let create_mount = |(index, path): (usize, &&str)| {
        let directory = staging.join(index.to_string());
        fs::create_dir(&directory)?;
        fs::set_permissions(&directory, Permissions::from_mode(MODE))?;
        Ok((PathBuf::from(path), mounts::clone_path(&directory)?))
    };
    let scratch_mounts = SCRATCH_DIRECTORIES.iter().enumerate().map(create_mount).collect();
    rustix::mount::unmount(staging, rustix::mount::UnmountFlags::DETACH)?;
    fs::remove_dir(staging)?;
    scratch_mounts
}

#[derive(Default)]
pub struct ScratchUsage {
    pub used_bytes: u64,
    /// At most 1% of the blocks are free, or no inode is.
    pub is_full: bool,
}

pub fn get_usage() -> ScratchUsage {
    rustix::fs::statvfs(SCRATCH_DIRECTORIES[0]).map_or_default(|it| ScratchUsage {
        used_bytes: (it.f_blocks - it.f_bfree) * it.f_frsize,
        is_full: it.f_bfree <= it.f_blocks / 100 || it.f_ffree == 0,
    })
}

/// Empties the scratch directories. No command may be running.
pub fn clear_directories() -> io::Result<()> {
    for directory in SCRATCH_DIRECTORIES {
        fs::set_permissions(directory, Permissions::from_mode(MODE))?;
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            // A workspace in the host's /tmp is mounted here.
            if !mounts::is_mount_point(paths::open_entry(&entry.path())?)? {
                let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
                remove(entry.path())?;
            }
        }
    }
    Ok(())
}

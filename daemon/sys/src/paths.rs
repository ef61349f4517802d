//! Opens and resolves paths that another process may be changing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

/// Fails if any component of `path` is a symlink. With `PATH | NOFOLLOW`, a symlink in the last one is itself opened.
pub fn open_without_symlinks(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// An `O_PATH` descriptor for the entry at `path`, even if that is a symlink.
pub fn open_entry(path: &Path) -> io::Result<OwnedFd> {
    open_without_symlinks(path, OFlags::PATH | OFlags::NOFOLLOW)
}

/// Opens the parent directory of `path` without following symlinks. Returns it and the last component of `path`.
pub fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open_without_symlinks(parent, OFlags::PATH)?, name))
}

/// Whether only this kernel writes to file systems with this `statfs` type, so that inotify reports every change.
pub fn is_local_file_system(file_system: u32) -> bool {
    // ext2 to 4, xfs, btrfs, tmpfs, zfs, f2fs, bcachefs and overlayfs.
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e, 0x794c_7630]
        .contains(&file_system)
}

/// A path to `fd`, for functions that take no descriptor.
pub fn get_fd_path(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Reads a regular file of at most `limit` bytes. Never blocks on a FIFO or a device.
pub fn read_small_file(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Files in /proc report no size, and are generated again for each read.
    let mut content = Vec::with_capacity(limit.min(8 << 10));
    if File::from(file).take(limit as u64 + 1).read_to_end(&mut content)? > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {limit} bytes")));
    }
    Ok(content)
}

pub fn is_not_found(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// As `canonicalize`, but with one `openat2` if `path` has no symlink or does not exist.
pub fn resolve_symlinks(path: &Path) -> io::Result<PathBuf> {
    let is_normalized = path.is_absolute() && !path.components().any(|component| component == Component::ParentDir);
    match open_without_symlinks(path, OFlags::PATH) {
        Ok(_) if is_normalized => Ok(path.components().collect()),
        Err(error) if is_not_found(&error) => Err(error),
        _ => path.canonicalize(),
    }
}

/// Resolves the symlinks in the longest prefix of `path` that exists.
pub fn resolve_existing(path: &Path) -> PathBuf {
    match (resolve_symlinks(path), path.parent(), path.file_name()) {
        (Ok(resolved), ..) => resolved,
        (Err(_), Some(parent), Some(name)) => resolve_existing(parent).join(name),
        (Err(_), ..) => path.to_owned(),
    }
}

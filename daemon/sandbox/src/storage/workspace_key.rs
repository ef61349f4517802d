//! The name under which a workspace's state is stored: 16 hex digits for its path and 16 for the directory itself.
//! A new directory at an old path therefore inherits nothing. The state of a renamed directory keeps its first key.

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use paddock_sys::paths;

const KEY_LENGTH: usize = 32;
const PATH_DIGITS: usize = 16;
const OVERLAYFS: u32 = 0x794c_7630;
const FUSE: u32 = 0x6573_5546;

pub fn get_workspace_key(workspace: &Path) -> io::Result<String> {
    let identity = blake3::hash(&get_identity(workspace)?).to_hex();
    Ok([&get_path_hash(workspace)[..PATH_DIGITS], &identity[PATH_DIGITS..KEY_LENGTH]].concat())
}

pub(super) fn get_path_hash(workspace: &Path) -> String {
    blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..KEY_LENGTH].into()
}

pub(super) fn is_key(name: &str) -> bool {
    name.len() == KEY_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The part of `key` that identifies the directory.
pub(super) fn get_identity_digits(key: &str) -> &str {
    key.get(PATH_DIGITS..).unwrap_or_default()
}

/// False if the file system offers nothing that tells a directory from its predecessor.
pub(super) fn has_identity(key: &str) -> bool {
    *get_identity_digits(key) != blake3::hash(&[]).to_hex()[PATH_DIGITS..KEY_LENGTH]
}

/// Whether the directory that `key` identifies is at `path`. Fails if `path` cannot be examined.
pub(super) fn is_directory_at(path: &Path, key: &str) -> io::Result<bool> {
    match get_workspace_key(path) {
        Ok(current_key) => Ok(get_identity_digits(&current_key) == get_identity_digits(key)),
        Err(error) if paths::is_not_found(&error) || Errno::from_io_error(&error) == Some(Errno::LOOP) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Uses only what survives a reboot, which a device number does not. Empty if the file system offers nothing.
fn get_identity(workspace: &Path) -> io::Result<Vec<u8>> {
    let directory = paths::open_without_symlinks(workspace, OFlags::PATH | OFlags::DIRECTORY)?;
    let file_system = rustix::fs::fstatfs(&directory)?.f_type as u32;
    if file_system == OVERLAYFS {
        // A copy-up changes the birth time, so force it now. Nothing else changes; an error means that none can happen.
        let _ = rustix::fs::chownat(&directory, "", None, None, AtFlags::EMPTY_PATH);
    }
    let status = rustix::fs::statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME | StatxFlags::INO)?;
    if status.stx_mask & StatxFlags::BTIME.bits() == 0 {
        // A FUSE handle lasts only as long as the kernel caches the inode.
        return Ok(paddock_sys::get_file_handle(&directory).ok().filter(|_| file_system != FUSE).unwrap_or_default());
    }
    // Elsewhere inode numbers may be assigned anew with each mount.
    let inode = if paths::is_local_file_system(file_system) && file_system != OVERLAYFS { status.stx_ino } else { 0 };
    Ok([status.stx_btime.tv_sec as u64, status.stx_btime.tv_nsec.into(), inode].map(u64::to_le_bytes).concat())
}

//! `name_to_handle_at(2)`.

use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;

const MAX_HANDLE_BYTES: usize = 128;

/// `struct file_handle`, with storage for the largest handle.
#[repr(C)]
struct FileHandle {
    length: libc::c_uint,
    kind: libc::c_int,
    bytes: [u8; MAX_HANDLE_BYTES],
}

/// The file system's persistent handle for `file`. Unlike an inode number, it is not reused.
pub fn get_file_handle(file: impl AsFd) -> nix::Result<Vec<u8>> {
    let mut handle = FileHandle { length: MAX_HANDLE_BYTES as libc::c_uint, kind: 0, bytes: [0; MAX_HANDLE_BYTES] };
    let (fd, mut mount_id, flags): (_, libc::c_int, _) = (file.as_fd().as_raw_fd(), 0, libc::AT_EMPTY_PATH);
    // SAFETY: the kernel reads a terminated string, and writes one `c_int` and a `file_handle` with at most `length`
    // bytes after its header. Both outlive the call, and any bits are valid for them.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_name_to_handle_at, fd, c"".as_ptr(), &raw mut handle, &raw mut mount_id, flags)
    })?;
    Ok(handle.bytes.into_iter().take(handle.length as usize).collect())
}

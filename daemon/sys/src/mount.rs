//! `open_tree(2)` and `mount_setattr(2)`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use rustix::mount::{OpenTreeFlags, open_tree};

/// A detached, recursive clone of the mount tree at `source`.
pub fn clone_mount(source: impl AsFd) -> io::Result<OwnedFd> {
    let recursive = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(source, "", OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | recursive)?)
}

/// Attributes for `mount_setattr`. They only restrict, and always include `nosuid` and private propagation.
#[derive(Clone, Copy, Default)]
pub struct MountChange<'a> {
    pub read_only: bool,
    pub no_devices: bool,
    /// A user namespace whose id maps translate the owners of the mount's files.
    pub id_map: Option<BorrowedFd<'a>>,
    /// Also change the mounts below it.
    pub recursive: bool,
}

impl MountChange<'_> {
    pub fn apply(self, mount: impl AsFd) -> nix::Result<()> {
        let flag_if = |is_enabled: bool, flag: u64| if is_enabled { flag } else { 0 };
        let attributes = libc::mount_attr {
            attr_set: libc::MOUNT_ATTR_NOSUID
                | flag_if(self.read_only, libc::MOUNT_ATTR_RDONLY)
                | flag_if(self.no_devices, libc::MOUNT_ATTR_NODEV)
                | flag_if(self.id_map.is_some(), libc::MOUNT_ATTR_IDMAP),
            attr_clr: 0,
            propagation: libc::MS_PRIVATE,
            userns_fd: self.id_map.map_or(0, |fd| fd.as_raw_fd() as u64),
        };
        let flags = libc::AT_EMPTY_PATH | if self.recursive { libc::AT_RECURSIVE } else { 0 };
        let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&attributes));
        // SAFETY: the kernel reads a terminated string and `size` bytes of `attributes`, both of
        // which outlive the call, and writes nothing.
        let result = unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attributes, size) };
        Errno::result(result).map(drop)
    }
}

//! Clones the host mounts that a plan lists.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use crate::plan::{Bind, BindPurpose, Plan};
use paddock_ipc::Channel;
use paddock_ipc::launcher::{MountRequest, request_mount};
use paddock_ipc::{Result, ResultExt};
use paddock_sys::MountChange;
use paddock_sys::paths;

const ID_MAP_REMEDY: &str = "root's sessions need a file system with id-mapped mounts, such as ext4, xfs or btrfs \
    (not NFS or overlayfs): use a directory on one, or run as an ordinary account";

/// A detached mount for each of a plan's binds.
pub struct BindMounts {
    /// Each with its mount point.
    pub(super) mounts: Vec<(PathBuf, OwnedFd)>,
}

impl BindMounts {
    /// `launcher` is given for a caller who is root, whose mounts are id-mapped.
    pub fn open(plan: &Plan, launcher: Option<&Channel>) -> Result<Self> {
        let open = |(path, bind): (&PathBuf, &Bind)| Ok((path.clone(), clone_bind_source(plan, path, bind, launcher)?));
        plan.binds.iter().map(open).collect::<Result<_>>().map(|mounts| Self { mounts })
    }

    pub fn iter_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.mounts.iter().map(|(_, mount)| mount.as_fd())
    }
}

fn clone_bind_source(plan: &Plan, path: &Path, bind: &Bind, launcher: Option<&Channel>) -> Result<OwnedFd> {
    let action = format_args!("mount {}", path.display());
    let source = paths::open_entry(path).context(action)?;
    let status = rustix::fs::fstat(&source).context(action)?;
    if (status.st_dev, status.st_ino) != bind.identity {
        return Err(io::Error::other("it was replaced just now; try again")).context(action);
    }

    let read_only = !bind.purpose.is_writable();
    let no_devices = !path.starts_with("/dev") || path.starts_with("/dev/shm");
    let Some(launcher) = launcher else {
        let mount = paddock_sys::clone_mount(&source).context(action)?;
        return MountChange { read_only, no_devices, id_map: None, recursive: true }
            .apply(&mount)
            .context(action)
            .map(|()| mount);
    };
    // A world-readable tree is not id-mapped, so a root-only file in it stays unreadable.
    let is_private = bind.purpose != BindPurpose::System && status.st_mode & 0o004 == 0;
    let is_id_mapped = no_devices && (!read_only || is_private || plan.find_root(path).is_some());
    let mount = request_mount(launcher, MountRequest { read_only, no_devices, is_id_mapped }, source.as_fd());
    if is_id_mapped { mount.context_with_remedy(action, ID_MAP_REMEDY) } else { mount.context(action) }
}

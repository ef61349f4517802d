//! Helpers for the kernel's mount API, in which a mount is created detached and then attached.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::sched::{CloneFlags, setns};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags};

use paddock_sys::MountChange;
use paddock_sys::clone_mount;
use paddock_sys::paths;

const MAX_ATTEMPTS: usize = 100;

pub fn clone_path(source: impl AsRef<Path>) -> io::Result<OwnedFd> {
    clone_mount(paths::open_entry(source.as_ref())?)
}

/// Returns a detached mount of a new file system.
pub fn create_file_system(fs_type: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = mount::fsopen(fs_type, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        mount::fsconfig_set_string(&context, *name, *value)?;
    }
    mount::fsconfig_create(&context)?;
    let flags = match fs_type {
        "devpts" => MountAttrFlags::MOUNT_ATTR_NOEXEC,
        "proc" => MountAttrFlags::MOUNT_ATTR_NOEXEC | MountAttrFlags::MOUNT_ATTR_NODEV,
        _ => MountAttrFlags::MOUNT_ATTR_NODEV,
    };
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags | MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

/// A tmpfs for the few small files that Paddock itself writes.
pub fn create_internal_tmpfs() -> io::Result<OwnedFd> {
    create_file_system("tmpfs", &[("mode", "0755"), ("size", "64m")])
}

pub fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, "", target, "", flags)?)
}

pub fn attach_at(mount: impl AsFd, target: impl AsRef<Path>) -> io::Result<()> {
    attach_with_retry(target.as_ref(), |entry| attach(&mount, entry))
}

/// Opens `target` and passes it to `attach`. Retries if the host replaces it meanwhile, as editors and `useradd` do.
pub fn attach_with_retry(target: &Path, attach: impl Fn(&OwnedFd) -> io::Result<()>) -> io::Result<()> {
    // The outer result is retried. The inner one reports that `target` does not exist.
    retry_if_replaced(|| match paths::open_entry(target) {
        Ok(entry) => attach(&entry).map(Ok),
        Err(error) => Ok(Err(error)),
    })?
}

/// Repeats `mount` while it fails with `ENOENT`, which the kernel returns if the opened mount point has been replaced.
pub fn retry_if_replaced<T>(mount: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..MAX_ATTEMPTS {
        match mount() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => return result,
        }
    }
    Err(io::Error::other("it keeps being replaced"))
}

pub fn make_read_only(mount: impl AsFd, recursive: bool) -> io::Result<()> {
    Ok(MountChange { read_only: true, recursive, ..MountChange::default() }.apply(mount)?)
}

pub fn is_mount_point(entry: impl AsFd) -> io::Result<bool> {
    let status = rustix::fs::statx(entry, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

pub fn open_current_namespace() -> io::Result<File> {
    File::open("/proc/self/ns/mnt")
}

/// Runs `operation` in the mount namespace `namespace`. Aborts if the original namespace cannot be entered again.
pub fn run_in_namespace<T>(namespace: impl AsFd, operation: impl FnOnce() -> T) -> io::Result<T> {
    let original = open_current_namespace()?;
    setns(namespace, CloneFlags::CLONE_NEWNS)?;
    let result = operation();
    if setns(original, CloneFlags::CLONE_NEWNS).is_err() {
        std::process::abort();
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;

    use super::*;

    #[test]
    fn attach_retries_when_the_target_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().canonicalize().unwrap().join("passwd");
        let save =
            || fs::write(target.with_extension("new"), "").and(fs::rename(target.with_extension("new"), &target));
        let attach_after = |saves: usize| {
            let saves = Cell::new(saves);
            attach_with_retry(&target, |entry| {
                if saves.replace(saves.get().saturating_sub(1)) > 0 {
                    save()?;
                }
                if rustix::fs::fstat(entry)?.st_nlink == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
            })
        };
        assert!(paths::is_not_found(&attach_after(0).unwrap_err()));
        save().unwrap();
        attach_after(3).unwrap();
        // Callers treat `NotFound` as a deleted file, which needs no mask.
        assert!(!paths::is_not_found(&attach_after(usize::MAX).unwrap_err()));
    }
}

//! Builds a sandbox's root file system: a read-only tmpfs with the plan's bind mounts and generated files.

mod bind_mounts;
pub mod extensions;
mod file_override;
mod java;
pub mod mounts;
pub mod scratch;
pub mod trust;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::mount::{MountPropagationFlags, UnmountFlags};

pub use bind_mounts::BindMounts;
pub use file_override::FileOverride;
pub use scratch::SCRATCH_DIRECTORIES;

use crate::plan::{HOME, Plan};
use paddock_ipc::launcher::NAMESPACE_REMEDY;
use paddock_ipc::{Result, ResultExt};
use paddock_sys::MountChange;

/// Mounted over a hidden file or directory. Both are empty and have mode 000.
pub const FILE_MASK: &str = "/sandbox/masks/file";
pub const DIRECTORY_MASK: &str = "/sandbox/masks/directory";

const DEVICES: &[&str] = &["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

const DEVICE_SYMLINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Whether a bind mount at `path` would conflict with a mount that the sandbox creates itself.
pub fn is_reserved_path(path: &Path) -> bool {
    ["/proc", "/sandbox", "/dev/pts"].iter().any(|reserved| path.starts_with(reserved))
        || ["/", "/dev"].iter().chain(&SCRATCH_DIRECTORIES).any(|reserved| path == Path::new(reserved))
}

/// Stops mount propagation to and from the host. Must precede every other mount operation.
pub fn make_mounts_private() -> Result<()> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context_with_remedy("make mounts in the session's namespace", NAMESPACE_REMEDY)
}

/// A detached mount of a sandbox's home directory.
pub fn clone_home(directory: OwnedFd) -> io::Result<OwnedFd> {
    let mount = paddock_sys::clone_mount(directory)?;
    Ok(MountChange { no_devices: true, ..MountChange::default() }.apply(&mount).map(|()| mount)?)
}

/// Builds the rootfs and makes it this process's root. `homes` are mounted on `HOME`, the last on top.
pub fn setup_rootfs(plan: &Plan, bind_mounts: &BindMounts, homes: [OwnedFd; 2]) -> Result<Vec<FileOverride>> {
    let restrict = |change: MountChange<'_>, mount: OwnedFd| Ok(change.apply(&mount).map(|()| mount)?);
    let mut internal_mounts = Vec::from(homes.map(|home| (PathBuf::from(HOME), home)));
    for device in DEVICES {
        // A read-only mount protects the device node's mode and times. The device itself can still be written.
        let read_only = MountChange { read_only: true, ..MountChange::default() };
        let mount = mounts::clone_path(device).and_then(|mount| restrict(read_only, mount));
        internal_mounts.push((device.into(), mount.context(format_args!("mount {device}"))?));
    }
    let terminals = mounts::create_file_system("devpts", &[("ptmxmode", "0666"), ("mode", "0620"), ("max", "256")]);
    internal_mounts.push(("/dev/pts".into(), terminals.context("mount /dev/pts")?));
    // The kernel allows a new procfs mount only while an unmasked one is visible.
    let remedy = "in a container, leave /proc unmasked (Docker: --security-opt systempaths=unconfined)";
    internal_mounts
        .push(("/proc".into(), mounts::create_file_system("proc", &[]).context_with_remedy("mount /proc", remedy)?));

    let mut tmpfs_mounts =
        vec![pivot_to_empty_root().context_with_remedy("make the session's root", NAMESPACE_REMEDY)?];
    internal_mounts.extend(scratch::create_mounts(plan.limits.scratch).context("make the scratch directories")?);

    let mut all_mounts: Vec<_> = internal_mounts.iter().chain(&bind_mounts.mounts).collect();
    all_mounts.sort_by_key(|(path, _)| path);
    for (path, mount) in all_mounts {
        attach_with_parents(plan, path, mount, &mut tmpfs_mounts).context(format_args!("mount {}", path.display()))?;
    }
    let file_overrides = write_generated_files(plan, &mut tmpfs_mounts).context("write the generated files")?;
    tmpfs_mounts
        .iter()
        .try_for_each(|mount| mounts::make_read_only(mount, false))
        .context("make the session's root read-only")?;
    Ok(file_overrides)
}

/// Pivots to an empty tmpfs, and detaches the host's root.
fn pivot_to_empty_root() -> io::Result<OwnedFd> {
    let root = mounts::create_internal_tmpfs()?;
    // `pivot_root` needs an attached mount. Any directory serves as its mount point.
    mounts::attach_at(&root, "/dev")?;
    rustix::process::fchdir(&root)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    rustix::process::chdir("/")?;
    Ok(root)
}

fn attach_with_parents(plan: &Plan, path: &Path, mount: &OwnedFd, tmpfs_mounts: &mut Vec<OwnedFd>) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        create_parents(plan, path, tmpfs_mounts)?;
        match FileType::from_raw_mode(rustix::fs::fstat(mount)?.st_mode) {
            FileType::Directory => fs::create_dir(path)?,
            _ => drop(File::create_new(path)?),
        }
    }
    mounts::attach_at(mount, path)
}

/// Creates the ancestors of `path` on an internal tmpfs, so that no command can rename or write them.
fn create_parents(plan: &Plan, path: &Path, tmpfs_mounts: &mut Vec<OwnedFd>) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|parent| !parent.exists()) else { return Ok(()) };
    if plan.find_bind(parent).is_some() {
        return Err(io::ErrorKind::NotFound.into());
    }
    create_parents(plan, parent, tmpfs_mounts)?;
    fs::create_dir(parent)?;
    if SCRATCH_DIRECTORIES.iter().any(|scratch| parent.parent() == Some(Path::new(scratch))) {
        let tmpfs = mounts::create_internal_tmpfs()?;
        mounts::attach_at(&tmpfs, parent)?;
        tmpfs_mounts.push(tmpfs);
    }
    Ok(())
}

fn write_generated_files(plan: &Plan, tmpfs_mounts: &mut Vec<OwnedFd>) -> io::Result<Vec<FileOverride>> {
    let mut file_overrides = Vec::new();
    fs::create_dir_all(DIRECTORY_MASK)?;
    fs::create_dir(paddock_messages::layout::EXTENSIONS)?;
    fs::create_dir(paddock_messages::layout::TRUST)?;
    fs::write(FILE_MASK, "")?;
    for mask in [FILE_MASK, DIRECTORY_MASK] {
        fs::set_permissions(mask, Permissions::from_mode(0o000))?;
    }

    create_symlinks(plan, tmpfs_mounts)?;
    let java_files = java::generate_proxy_settings(plan);
    for (index, (path, content)) in plan.files.iter().chain(&java_files).enumerate() {
        if plan.find_bind(path).is_none() && !has_symlink_ancestor(path) {
            create_parents(plan, path, tmpfs_mounts)?;
            fs::write(path, content)?;
        } else if path.is_file() {
            let source = Path::new("/sandbox/masks").join(index.to_string());
            fs::write(&source, content)?;
            file_overrides.push(FileOverride::new(source, path.clone())?);
        }
    }
    Ok(file_overrides)
}

/// Creates the planned symlinks that do not exist. Clearing a scratch directory deletes those directly in it.
pub fn create_symlinks(plan: &Plan, tmpfs_mounts: &mut Vec<OwnedFd>) -> io::Result<()> {
    let links = DEVICE_SYMLINKS.iter().map(|(link, target)| (Path::new(link), Path::new(target)));
    for (link, target) in links.chain(plan.symlinks.iter().map(|(link, target)| (link.as_path(), target.as_path()))) {
        // Inside a bind mount, or below an earlier symlink, the host's own symlink is already visible.
        if plan.find_bind(link).is_none() && !has_symlink_ancestor(link) && link.symlink_metadata().is_err() {
            create_parents(plan, link, tmpfs_mounts)?;
            symlink(target, link)?;
        }
    }
    Ok(())
}

fn has_symlink_ancestor(path: &Path) -> bool {
    path.ancestors().skip(1).any(Path::is_symlink)
}

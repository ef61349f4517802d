//! The mounts for skills, plugins and MCP servers.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path};

use rustix::mount::UnmountFlags;

use super::mounts;
use paddock_messages::InstalledFile;
use paddock_messages::layout::{EXTENSIONS, HOME, SERVER_TEMPORARY};
use paddock_sys::paths;

/// Replaces the content of the extensions directory with `files`. Returns whether the rootfs has changed.
pub fn replace_files(files: &[InstalledFile]) -> io::Result<bool> {
    let was_mounted = mounts::is_mount_point(paths::open_entry(Path::new(EXTENSIONS))?)?;
    if was_mounted {
        rustix::mount::unmount(EXTENSIONS, UnmountFlags::DETACH)?;
    }
    if files.is_empty() {
        return Ok(was_mounted);
    }
    // No other process can reach the mount until it is attached, and it contains no symlinks.
    let mount = mounts::create_file_system("tmpfs", &[("mode", "0755"), ("size", "100m"), ("nr_inodes", "32768")])?;
    let root = paddock_sys::paths::get_fd_path(&mount);
    for InstalledFile { path, content, is_executable } in files {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let path = root.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mode = if *is_executable { 0o755 } else { 0o644 };
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(content)?;
    }
    mounts::make_read_only(&mount, false)?;
    mounts::attach_at(mount, EXTENSIONS).map(|()| true)
}

/// Replaces the sandbox's home with the server home `home_id`, in the calling process's mount namespace. The directory
/// of server homes is mounted beneath the sandbox's home.
pub fn enter_home(home_id: u128) -> io::Result<()> {
    rustix::mount::unmount(HOME, UnmountFlags::DETACH)?;
    let home = Path::new(HOME).join(format!("{home_id:032x}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
    // The server may have created something else at this path, which affects only the server.
    let _ = fs::create_dir(home.join(SERVER_TEMPORARY));
    mounts::attach_at(mounts::clone_path(home)?, HOME)
}

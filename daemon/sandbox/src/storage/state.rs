//! Finds, creates and locks the state of one workspace.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::location::Location;
use super::workspace_key::{get_identity_digits, get_path_hash, has_identity, is_directory_at, is_key};
use paddock_sys::paths;

pub const UNDO_STORES: &str = "undo";
/// The parent directory of the MCP servers' homes, and the sandbox's home.
pub const HOME_NAMES: [&str; 2] = ["servers", "home"];
const DIRECTORY_INDEX: &str = "directories";
const WORKSPACE_LINK: &str = "workspace";
pub(super) const MISSING_MARKER: &str = "missing";

/// The device and inode of the account's directory. Fails if that has been deleted.
pub fn identify_account_directory() -> io::Result<(u64, u64)> {
    let metadata = fs::metadata(".")?;
    if metadata.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok((metadata.dev(), metadata.ino())) }
}

/// The name of the state of `workspace`: its own `key`, or the one that it had before it was renamed.
pub fn find_storage_key(workspace: &Path, key: &str, inode: u64) -> String {
    let find_previous_key = || {
        let previous_key = get_index_path(key, inode).read_link().ok()?.into_os_string().into_string().ok()?;
        let previous_path = read_workspace_path(&previous_key)?;
        // A snapshot or a bind mount has the identity of an original that is still in use.
        let is_renamed = previous_path == workspace || is_directory_at(&previous_path, key).is_ok_and(|it| !it);
        is_renamed.then_some(previous_key)
    };
    (!Path::new(key).exists()).then(find_previous_key).flatten().unwrap_or_else(|| key.into())
}

/// Creates the state of `workspace` on first use. Returns a shared lock on it, which prevents its removal.
pub fn open_state(workspace: &Path, key: &str) -> io::Result<File> {
    create_directory(UNDO_STORES)?;
    if !Path::new(key).exists() {
        migrate_path_keyed_state(workspace, key)?;
    }
    loop {
        create_directory(key)?;
        let lock = File::open(key)?;
        lock.lock_shared()?;
        // Otherwise it was removed while this waited.
        if lock.metadata()?.nlink() > 0 {
            // On a full disk the session must still open. State without a location is never collected.
            let _ = record_location(workspace, key);
            return Ok(lock);
        }
    }
}

/// Opens the directories in `HOME_NAMES`, and creates them on first use.
pub fn open_homes(key: &str) -> io::Result<[OwnedFd; 2]> {
    let paths = HOME_NAMES.map(|name| Path::new(key).join(name));
    let [servers, home] = paths.map(|path| create_directory(&path).and_then(|()| paths::open_entry(&path)));
    Ok([servers?, home?])
}

/// Records that the directory that `key` identifies is at `workspace` now.
pub(super) fn record_location(workspace: &Path, key: &str) -> io::Result<()> {
    if read_workspace_path(key).as_deref() != Some(workspace) {
        replace_symlink(workspace, &Path::new(key).join(WORKSPACE_LINK))?;
    }
    paths::ignore_not_found(fs::remove_file(Path::new(key).join(MISSING_MARKER)))?;
    let location = Location::examine(workspace)?;
    if Location::read(key).as_ref() == Some(&location) {
        return Ok(());
    }
    let index_path = get_index_path(key, location.inode);
    if has_identity(key) && !index_path.read_link().is_ok_and(|other_key| other_key.exists()) {
        create_directory(DIRECTORY_INDEX)?;
        replace_symlink(Path::new(key), &index_path)?;
    }
    location.write(key)
}

pub(super) fn read_workspace_path(key: &str) -> Option<PathBuf> {
    Path::new(key).join(WORKSPACE_LINK).read_link().ok()
}

/// On some file systems the identity is only a birth time, which directories share if they were created together.
pub(super) fn get_index_path(key: &str, inode: u64) -> PathBuf {
    Path::new(DIRECTORY_INDEX).join(format!("{inode}-{}", get_identity_digits(key)))
}

pub(super) fn list_keys(directory: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(directory)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| is_key(name)).collect())
}

/// Runs `operation` with `directory` as the working directory. Only for the supervisor, which has one thread.
pub fn run_in_directory<T>(directory: impl AsFd, operation: impl FnOnce() -> T) -> io::Result<T> {
    rustix::process::fchdir(directory)?;
    let result = operation();
    // A worker must never inherit this working directory.
    if rustix::process::chdir("/").is_err() {
        std::process::abort();
    }
    Ok(result)
}

/// Version 1 of the layout named a workspace's state by the hash of its path alone.
fn migrate_path_keyed_state(workspace: &Path, key: &str) -> io::Result<()> {
    // The home goes last, because its new name marks the migration as done.
    for parent in [UNDO_STORES, "."].map(Path::new) {
        match fs::rename(parent.join(get_path_hash(workspace)), parent.join(key)) {
            Err(error) if !paths::is_not_found(&error) && error.kind() != io::ErrorKind::DirectoryNotEmpty => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(())
}

fn create_directory(path: impl AsRef<Path>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn replace_symlink(target: &Path, link: &Path) -> io::Result<()> {
    let temporary = link.with_extension("new");
    paths::ignore_not_found(fs::remove_file(&temporary))?;
    symlink(target, &temporary).and_then(|()| fs::rename(temporary, link))
}

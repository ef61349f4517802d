//! Walks a directory tree that commands may be changing.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use paddock_sys::paths;

/// Leaves space for one more component below `PATH_MAX`.
const MAX_DIRECTORY_PATH: usize = 3800;

/// Calls `visit` for each entry below `root`, a directory before its content. Follows no symlink.
pub(super) fn visit_tree(root: &Path, mut visit: impl FnMut(&Path, &Metadata)) {
    let mut pending = vec![PathBuf::from(root)];
    while let Some(directory) = pending.pop() {
        let Ok(handle) = paths::open_without_symlinks(&directory, OFlags::PATH | OFlags::DIRECTORY) else { continue };
        for entry in fs::read_dir(paths::get_fd_path(&handle)).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let mut path = directory.join(entry.file_name());
            if metadata.is_dir() && path.as_os_str().len() > MAX_DIRECTORY_PATH {
                // Content beyond `PATH_MAX` could not be measured, so it is moved to the top of the home.
                path = directory.iter().take(2).collect::<PathBuf>().join(format!("too-deep-{}", metadata.ino()));
                let _ = fs::rename(entry.path(), &path);
            }
            visit(&path, &metadata);
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
}

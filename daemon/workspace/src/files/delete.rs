//! `delete_file`. It deletes a symlink itself, never its target.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Access, AtFlags, FileType, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::directory::Entry;
use super::request::DeleteFile;
use super::resolve::{RegularFile, describe_file_type};
use super::text::{format_count, format_path};
use super::{FileToolError, FileToolOutput, Result, Workspace, diff};

/// Each directory of a tree with its entries. A directory precedes its subdirectories.
type Tree = Vec<(PathBuf, Vec<Entry>)>;

impl Workspace<'_> {
    pub(super) fn delete_file(&self, arguments: &DeleteFile) -> Result<FileToolOutput> {
        let (target, kind) = self.resolve_removable(&arguments.path, "delete")?;
        let path = target.path.as_path();
        let location = self.open_parent(path)?.lock_directory()?;
        let read =
            || RegularFile::open(&location.directory, location.name).ok()?.read_content(diff::MAX_FILE_BYTES).ok()?;
        let content = if kind == FileType::RegularFile { read() } else { None };
        let mut text = format!("Deleted the {} {}", describe_file_type(kind), format_path(path));
        if arguments.recursive && target.is_dir() {
            check_modifiable(&location.directory, path)?;
            let tree = self.list_deletable_tree(path)?;
            self.delete_tree_entries(&tree).map_err(|error| {
                let text = format!("{} {} is partly deleted.", error.text, format_path(path));
                FileToolError::new(error.code, text)
            })?;
            let entry_count: usize = tree.iter().map(|(_, entries)| entries.len()).sum();
            text += &format!(" and {} in it", format_count(entry_count as u64, "path"));
        }
        fs::unlinkat(&location.directory, location.name, get_unlink_flags(kind)).map_err(|errno| match errno {
            Errno::NOTEMPTY | Errno::EXIST if !arguments.recursive => FileToolError::for_path(
                path,
                "is a directory that is not empty; set recursive to delete its content too",
            ),
            _ => FileToolError::from_io("delete", path, errno),
        })?;
        let diff = content.map_or_default(|content| diff::format_unified_diff(path, Some(&content), None));
        Ok(FileToolOutput::from_change(text + ".", &[path], diff))
    }

    /// Lists the tree at `root`. Fails if any entry is hidden, protected, a mount point or in a read-only directory.
    fn list_deletable_tree(&self, root: &Path) -> Result<Tree> {
        let (mut pending, mut tree) = (vec![root.to_owned()], Tree::new());
        let mut list_next_directory = |path: PathBuf, pending: &mut Vec<PathBuf>| {
            let map_error = |errno| FileToolError::from_io("delete", &path, errno);
            let (directory, entries) = self.read_directory(&path).map_err(map_error)?;
            let status = fs::statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::empty()).map_err(map_error)?;
            if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
                return Err(FileToolError::for_path(&path, "is a mount point"));
            }
            if !entries.is_empty() {
                check_modifiable(&directory, &path)?;
            }
            for entry in &entries {
                let (entry_path, is_dir) = (path.join(&entry.name), entry.kind == FileType::Directory);
                self.check_writable(&entry_path, is_dir)?;
                pending.extend(is_dir.then_some(entry_path));
            }
            tree.push((path, entries));
            Ok(())
        };
        while let Some(path) = pending.pop() {
            list_next_directory(path, &mut pending)
                .map_err(|error| FileToolError { text: format!("Nothing was deleted. {}", error.text), ..error })?;
        }
        Ok(tree)
    }

    /// Deletes only the listed entries, because one that has appeared since was not checked.
    fn delete_tree_entries(&self, tree: &Tree) -> Result<()> {
        for (path, entries) in tree.iter().rev() {
            let directory = self
                .open_path(path, fs::OFlags::PATH | fs::OFlags::DIRECTORY)
                .map_err(|errno| FileToolError::from_io("open", path, errno))?;
            for Entry { name, kind } in entries {
                match fs::unlinkat(&directory, name, get_unlink_flags(*kind)) {
                    Ok(()) | Err(Errno::NOENT) => {}
                    Err(errno) => return Err(FileToolError::from_io("delete", &path.join(name), errno)),
                }
            }
        }
        Ok(())
    }
}

/// Checks that entries can be removed from `directory`. `path` is for the error message.
fn check_modifiable(directory: &OwnedFd, path: &Path) -> Result<()> {
    fs::accessat(directory, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())
        .map_err(|errno| FileToolError::from_io("delete", path, errno))
}

fn get_unlink_flags(kind: FileType) -> AtFlags {
    if kind == FileType::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() }
}

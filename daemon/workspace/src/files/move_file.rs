//! `move_file`. It moves a symlink itself, never its target.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use super::directory::EntryLocation;
use super::request::MoveFile;
use super::resolve::{FinalSymlink, RegularFile};
use super::text::format_path;
use super::write::atomic;
use super::{FileToolError, FileToolOutput, Result, Workspace};

impl Workspace<'_> {
    pub(super) fn move_file(&self, arguments: &MoveFile) -> Result<FileToolOutput> {
        let (from, kind) = self.resolve_removable(&arguments.from, "move")?;
        let source = self.open_parent(&from.path)?.lock_directory()?;
        let mut input_path = PathBuf::from(&arguments.to);
        if arguments.to.ends_with('/')
            && (!from.is_dir() || self.resolve_unchecked(&input_path, FinalSymlink::Follow)?.is_dir())
        {
            input_path.push(source.name);
        }
        let to = self.resolve_writable(input_path, FinalSymlink::NoFollow)?;
        let build_exists_error = || {
            let advice = if to.is_dir() { "end `to` with / to move into it" } else { "delete it first to replace it" };
            FileToolError::for_path(&to.path, &format!("already exists; {advice}"))
        };
        if to.kind.is_ok() {
            return Err(build_exists_error());
        }
        if to.path.starts_with(&from.path) {
            return Err(FileToolError::for_path(&from.path, "cannot be moved into itself"));
        }
        match kind {
            FileType::Directory => self.check_moved_entries(&from.path, &to.path)?,
            // At the destination, the symlink may resolve to a directory.
            FileType::Symlink => self.check_writable(&to.path, true).and_then(|()| self.check_unpinned(&to.path))?,
            _ => {}
        }
        self.with_parent_directories(&to.path, || {
            let destination = self.open_parent(&to.path)?;
            match destination.rename_from(&source.directory, source.name) {
                Err(Errno::XDEV) if kind == FileType::RegularFile => move_by_copy(&source, &destination),
                Err(Errno::EXIST) => Err(build_exists_error()),
                moved => moved.map_err(|errno| FileToolError::from_io("move", &from.path, errno)),
            }
        })?;
        let text = format!("Moved {} to {}.", format_path(&from.path), format_path(&to.path));
        Ok(FileToolOutput::from_change(text, &[&from.path, &to.path], String::new()))
    }

    /// Checks that every entry below `from` is writable at its source and at its destination. Otherwise, renaming `x`
    /// to `.git` would turn `x/hooks/pre-commit` into a git hook.
    pub(crate) fn check_moved_entries(&self, from: &Path, to: &Path) -> Result<()> {
        self.check_writable(to, true)?;
        let mut directories = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = directories.pop() {
            let (_, entries) = self
                .read_directory(&from)
                .map_err(|errno| FileToolError::from_io("check the contents of", &from, errno))?;
            for entry in entries {
                let (from, to) = (from.join(&entry.name), to.join(&entry.name));
                let is_dir = entry.kind == FileType::Directory;
                self.check_writable(&from, is_dir)?;
                self.check_writable(&to, is_dir || entry.kind == FileType::Symlink)?;
                if is_dir {
                    directories.push((from, to));
                }
            }
        }
        Ok(())
    }
}

/// Moves a regular file to another mount. On an error, only the source remains.
fn move_by_copy(source: &EntryLocation, destination: &EntryLocation) -> Result<()> {
    let map_error = |error| FileToolError::from_io("move", source.path, error);
    let RegularFile { file, metadata } = RegularFile::open(&source.directory, source.name).map_err(map_error)?;
    atomic::create_file(destination, file, metadata.mode() & 0o777)?;
    rustix::fs::unlinkat(&source.directory, source.name, AtFlags::empty()).map_err(|errno| {
        let _ = rustix::fs::unlinkat(&destination.directory, destination.name, AtFlags::empty());
        map_error(errno.into())
    })
}

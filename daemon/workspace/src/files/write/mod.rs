//! `write_file`, and the write path that `edit_file` and `remember` share with it.

pub(super) mod atomic;
pub mod attributes;
mod in_place;

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Access, AtFlags, FileType};
use rustix::io::Errno;

use super::directory::EntryLocation;
use super::request::WriteFile;
use super::resolve::{FinalSymlink, RegularFile, ResolvedPath, require_regular};
use super::text::{format_count, format_path};
use super::{FileToolError, FileToolOutput, Result, Workspace, diff};

/// A path whose directory is locked, and the file that is currently at that path.
pub struct LockedFile<'p> {
    location: EntryLocation<'p>,
    pub current: Option<RegularFile>,
}

impl Workspace<'_> {
    pub(super) fn write_file(&self, arguments: &WriteFile) -> Result<FileToolOutput> {
        let target = self.resolve_file_for_write(&arguments.path)?;
        self.with_parent_directories(&target.path, || self.lock_file(&target.path)?.write(arguments.content.as_bytes()))
    }

    /// Resolves the path of a regular file that is to be created or changed.
    pub(super) fn resolve_file_for_write(&self, input_path: &str) -> Result<ResolvedPath> {
        let target = self.resolve_writable(input_path, FinalSymlink::Follow)?;
        if !target.is_missing() {
            require_regular(&target.path, target.require_existing("write")?)?;
        }
        if input_path.ends_with('/') {
            return Err(FileToolError::for_path(Path::new(input_path), "ends in /, so it cannot be a file's path"));
        }
        Ok(target)
    }

    pub(super) fn lock_file<'p>(&self, path: &'p Path) -> Result<LockedFile<'p>> {
        let location = self.open_parent(path)?.lock_directory()?;
        let current = match location.get_file_type() {
            Err(Errno::NOENT) => None,
            Ok(FileType::Symlink) => return Err(FileToolError::from_io("write", path, Errno::LOOP)),
            _ => Some(
                RegularFile::open(&location.directory, location.name)
                    .map_err(|error| FileToolError::from_io("open", path, error))?,
            ),
        };
        Ok(LockedFile { location, current })
    }
}

impl LockedFile<'_> {
    /// Creates the file or replaces its whole content, and builds the tool's output.
    pub fn write(&self, new: &[u8]) -> Result<FileToolOutput> {
        let path = self.location.path;
        let size = format_count(new.len() as u64, "byte");
        let Some(current) = &self.current else {
            self.save(new)?;
            let text = format!("Created {} ({size}).", format_path(path));
            return Ok(FileToolOutput::from_change(text, &[path], diff::format_unified_diff(path, None, Some(new))));
        };
        let old =
            current.read_content(diff::MAX_FILE_BYTES).map_err(|error| FileToolError::from_io("read", path, error))?;
        if old.as_deref() == Some(new) {
            return Ok(FileToolOutput::from_text(format!("{} already has this content.", format_path(path))));
        }
        let was_other_encoding = old.as_deref().is_some_and(|old| str::from_utf8(old).is_err());
        // `read_file` shows U+FFFD for each byte that it cannot decode, so this content has lost those characters.
        if was_other_encoding && memchr::memmem::find(new, "\u{fffd}".as_bytes()).is_some() {
            let predicate = "is not UTF-8, and content has \u{fffd} in place of its original characters; nothing was \
                written. Change it with edit_file, or convert it with iconv first";
            return Err(FileToolError::for_path(path, predicate));
        }
        let conversion = if was_other_encoding { " It was not UTF-8, and is now." } else { "" };
        let warning = [conversion, self.save(new)?].concat();
        let diff = old.map_or_default(|old| diff::format_unified_diff(path, Some(&old), Some(new)));
        Ok(FileToolOutput::from_change(format!("Replaced {} ({size}).{warning}", format_path(path)), &[path], diff))
    }

    /// Writes `content`, or leaves the file unchanged on an error. Returns a warning for the output, or "".
    pub fn save(&self, content: &[u8]) -> Result<&'static str> {
        let location = &self.location;
        let Some(current) = &self.current else { return atomic::create_file(location, content, 0o666).map(|()| "") };
        // A rename checks only the directory's permissions, so the file's are checked explicitly.
        if current.metadata.permissions().readonly() {
            return Err(FileToolError::for_path(location.path, "is read-only; nothing was written"));
        }
        rustix::fs::accessat(&location.directory, location.name, Access::WRITE_OK, AtFlags::empty())
            .map_err(|errno| FileToolError::from_io("write", location.path, errno))?;
        if atomic::replace_file(location, current, content)? {
            return Ok("");
        }
        in_place::overwrite_file(location, current, content)?;
        let has_lost_mode_bits =
            current.file.metadata().is_ok_and(|reopened| reopened.mode() != current.metadata.mode());
        Ok(if has_lost_mode_bits { " The kernel cleared its set-uid or set-gid bit." } else { "" })
    }
}

/// Fails unless `reopened` is the same version of the file as `current`. Editors do not take the directory lock.
fn check_unchanged(location: &EntryLocation, current: &RegularFile, reopened: &File) -> Result<()> {
    let get_version = |file: &Metadata| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    match reopened.metadata() {
        Ok(reopened) if get_version(&reopened) == get_version(&current.metadata) => Ok(()),
        _ => Err(FileToolError::concurrent_change(location.path)),
    }
}

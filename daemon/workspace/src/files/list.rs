//! `list_dir`.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType};

use super::directory::Entry;
use super::request::ListDir;
use super::resolve::{describe_file_type, read_link};
use super::text::{format_count, format_listing, format_path};
use super::{FileToolError, FileToolOutput, Result, Workspace};

impl Workspace<'_> {
    pub(super) fn list_dir(&self, arguments: &ListDir) -> Result<FileToolOutput> {
        let target = self.resolve_readable(&arguments.path)?;
        let kind = target.require_existing("list")?;
        if kind != FileType::Directory {
            return Err(FileToolError::for_path(
                &target.path,
                &format!("is a {}, not a directory", describe_file_type(kind)),
            ));
        }
        let (directory, entries) =
            self.read_directory(&target.path).map_err(|errno| FileToolError::from_io("list", &target.path, errno))?;
        let lines = entries.iter().map(|entry| self.format_entry(&directory, &target.path, entry));
        Ok(FileToolOutput::from_text(format_listing(lines, self.output_limit, |listed_count| match entries.len() {
            0 => vec!["[empty directory]".to_owned()],
            entry_count if listed_count < entry_count => {
                vec![format!("[cut: {listed_count} of {entry_count} entries; find_files can pick from the rest]")]
            }
            _ => Vec::new(),
        })))
    }

    fn format_entry(&self, directory: &OwnedFd, directory_path: &Path, entry: &Entry) -> String {
        let is_dir = entry.kind == FileType::Directory;
        let detail = match entry.kind {
            _ if self.guard.get_hidden_reason(&directory_path.join(&entry.name), is_dir).is_some() => {
                Ok(" (hidden by policy)".into())
            }
            FileType::Directory => Ok(String::new()),
            FileType::RegularFile => rustix::fs::statat(directory, &entry.name, AtFlags::SYMLINK_NOFOLLOW)
                .map(|stat| format!(" ({})", format_count(stat.st_size.unsigned_abs(), "byte"))),
            FileType::Symlink => {
                read_link(directory, &entry.name).map(|content| format!(" -> {}", format_path(&content)))
            }
            other => Ok(format!(" ({})", describe_file_type(other))),
        };
        format!(
            "{}{}{}",
            format_path(Path::new(&entry.name)),
            if is_dir { "/" } else { "" },
            detail.unwrap_or_default()
        )
    }
}

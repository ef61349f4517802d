//! The log's files. A file's number is the `seq` of its first record, and a file is never renamed.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use crate::chain::Envelope;

/// Held by descriptor, since the daemon cannot open it by path after it has dropped root.
#[derive(Clone)]
pub struct Directory(Arc<OwnedFd>);

impl From<File> for Directory {
    fn from(directory: File) -> Self {
        Self(Arc::new(directory.into()))
    }
}

pub(crate) fn format_file_name(file_number: u64) -> String {
    format!("audit-{file_number:012}.jsonl")
}

fn format_usage_cache_name(file_number: u64) -> String {
    format!("audit-{file_number:012}.usage")
}

impl Directory {
    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.list_files()?.is_empty())
    }

    /// Returns the file numbers in ascending order.
    pub(crate) fn list_files(&self) -> io::Result<Vec<u64>> {
        let mut files = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            let number = name.trim_start_matches("audit-").trim_end_matches(".jsonl").parse().ok();
            files.extend(number.filter(|number| format_file_name(*number) == name));
        }
        files.sort_unstable();
        Ok(files)
    }

    pub(crate) fn open_file(&self, file_number: u64, flags: OFlags) -> io::Result<File> {
        self.open_by_name(&format_file_name(file_number), flags)
    }

    pub(crate) fn open_usage_cache(&self, file_number: u64, flags: OFlags) -> io::Result<File> {
        self.open_by_name(&format_usage_cache_name(file_number), flags)
    }

    fn open_by_name(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// A small log file has no cache, so errors are ignored.
    pub(crate) fn remove_usage_cache(&self, file_number: u64) {
        let _ = rustix::fs::unlinkat(&self.0, format_usage_cache_name(file_number), AtFlags::empty());
    }

    pub(crate) fn remove_file(&self, file_number: u64) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, format_file_name(file_number), AtFlags::empty())?)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::fsync(&self.0)?)
    }

    /// Returns the time of a file's first record, which is later than every record in the preceding files.
    pub(crate) fn read_start_time(&self, file_number: u64) -> Option<Timestamp> {
        let mut start = [0; 512];
        let length = self.open_file(file_number, OFlags::RDONLY).ok()?.read_at(&mut start, 0).ok()?;
        Envelope::parse(&start[..memchr::memchr(b'\n', &start[..length])?])?.time.parse().ok()
    }
}

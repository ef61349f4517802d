//! Reads the log from its start in batches, also while it is being written.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use jiff::Timestamp;
use rustix::fs::OFlags;

use crate::directory::Directory;

const BATCH_BYTES: usize = 512 << 10;
/// Larger than any record.
const MAX_LINE_BYTES: usize = 32 << 20;

pub struct Reader {
    directory: Directory,
    since: Option<Timestamp>,
    current: Option<OpenFile>,
}

struct OpenFile {
    number: u64,
    file: File,
    offset: u64,
}

/// Complete lines of one file.
pub struct Batch {
    pub lines: Vec<u8>,
    /// The file's number, if these are its first lines.
    pub starts_file: Option<u64>,
}

/// Returns each newline-terminated line of `bytes`, without the newline.
pub fn split_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', bytes).map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
}

impl Reader {
    /// Skips the files that end before `since`.
    pub fn new(directory: Directory, since: Option<Timestamp>) -> Self {
        Self { directory, since, current: None }
    }

    /// Returns `None` at the current end of the log. A later call returns what was appended since.
    pub fn read_batch(&mut self) -> io::Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.read_current_file(false)? {
                return Ok(Some(batch));
            }
            let Some(number) = self.find_next_file()? else { return Ok(None) };
            // The writer may have appended to the current file between the read above and its rotation.
            if let Some(batch) = self.read_current_file(true)? {
                return Ok(Some(batch));
            }
            match self.directory.open_file(number, OFlags::RDONLY) {
                // The file has expired since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => self.current = Some(OpenFile { number, file: result?, offset: 0 }),
            }
        }
    }

    fn find_next_file(&self) -> io::Result<Option<u64>> {
        let mut numbers = self.directory.list_files()?.into_iter().peekable();
        if let Some(current) = &self.current {
            return Ok(numbers.find(|number| *number > current.number));
        }
        let starts_before_since = |number: &u64| {
            self.since.is_some_and(|since| self.directory.read_start_time(*number).is_some_and(|start| start < since))
        };
        let mut first = numbers.next();
        while let Some(next) = numbers.next_if(starts_before_since) {
            first = Some(next);
        }
        Ok(first)
    }

    /// `is_rotated` says that the file is final, so that an unterminated last line will never be completed.
    fn read_current_file(&mut self, is_rotated: bool) -> io::Result<Option<Batch>> {
        let Some(OpenFile { number, file, offset }) = &mut self.current else { return Ok(None) };
        let remaining_bytes = usize::try_from(file.metadata()?.len().saturating_sub(*offset)).unwrap_or(usize::MAX);
        let mut read_limit = BATCH_BYTES;
        let lines = loop {
            let mut lines = vec![0; read_limit.min(remaining_bytes)];
            let length = file.read_at(&mut lines, *offset)?;
            lines.truncate(length);
            match memchr::memrchr(b'\n', &lines) {
                Some(end) => lines.truncate(end + 1),
                None if length == read_limit && read_limit < MAX_LINE_BYTES => {
                    read_limit *= 4;
                    continue;
                }
                None if length == 0 || length < read_limit && !is_rotated => return Ok(None),
                // Corrupt data is returned as a line, for `verify_chain` to report.
                None => {}
            }
            break lines;
        };
        let mut batch = Batch { lines, starts_file: (*offset == 0).then_some(*number) };
        *offset += batch.lines.len() as u64;
        if !batch.lines.ends_with(b"\n") {
            batch.lines.push(b'\n');
        }
        Ok(Some(batch))
    }
}

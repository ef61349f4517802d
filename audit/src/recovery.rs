//! Finds the chain's head at start-up, and removes a partial last line that a crash left.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;

use crate::chain::{Envelope, Head, has_other_version};
use crate::directory::{Directory, format_file_name};

pub(crate) struct RecoveredState {
    pub head: Head,
    /// The number and handle of the file to append to.
    pub file: Option<(u64, File)>,
    /// The bytes that were removed.
    pub partial_line: Vec<u8>,
}

pub(crate) fn recover_log(directory: &Directory) -> io::Result<RecoveredState> {
    let mut partial_line = Vec::new();
    for number in directory.list_files()?.into_iter().rev() {
        let file = directory.open_file(number, OFlags::RDWR | OFlags::APPEND)?;
        let size = file.metadata()?.len();
        let add_file_name = |error| io::Error::other(format!("{}: {error}", format_file_name(number)));
        let (head, unterminated) = read_tail(&file, size).map_err(add_file_name)?;
        let complete_size = size - unterminated.len() as u64;
        partial_line.extend(unterminated);
        if complete_size == 0 {
            directory.remove_file(number)?;
            continue;
        }
        if complete_size < size {
            file.set_len(complete_size)?;
        }
        // Complete lines that are not records stay, for `verify_chain` to report.
        let head = head.unwrap_or(Head { seq: number, ..Head::EMPTY });
        return Ok(RecoveredState { head, file: Some((number, file)), partial_line });
    }
    Ok(RecoveredState { head: Head::EMPTY, file: None, partial_line })
}

/// Returns the last record of `file`, and the bytes after its last newline.
fn read_tail(file: &File, size: u64) -> io::Result<(Option<Head>, Vec<u8>)> {
    let mut window_bytes = 8 << 10;
    loop {
        let start = size.saturating_sub(window_bytes);
        let mut tail = vec![0; (size - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let mut lines = tail.split(|byte| *byte == b'\n');
        let unterminated = lines.next_back().unwrap_or_default();
        if start > 0 {
            lines.next();
        }
        if lines.clone().next_back().is_some_and(has_other_version) {
            return Err(io::Error::other("another version of Paddock wrote it; move the log's files elsewhere"));
        }
        match lines.rev().find_map(Envelope::parse) {
            None if start > 0 => window_bytes *= 4,
            last => return Ok((last.map(|envelope| envelope.head), unterminated.into())),
        }
    }
}

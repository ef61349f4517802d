//! `read_file`. It reads only the lines that it skips or returns.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use paddock_messages::text::decode_text;

use super::request::ReadFile;
use super::text::{self, SNIFF_BYTES, format_count, format_path};
use super::{FileToolError, FileToolOutput, Result, Workspace};

/// The maximum number of bytes before the line `offset`.
const MAX_SKIP_BYTES: u64 = 2 << 30;
const INVALID_UTF8_NOTICE: &str = "[not all UTF-8: \u{fffd} stands for other bytes, which edit_file keeps]";

impl Workspace<'_> {
    pub(super) fn read_file(&self, arguments: &ReadFile) -> Result<FileToolOutput> {
        let target = self.resolve_readable(&arguments.path)?;
        let opened = self.open_file(&target)?;
        let map_error = |error| FileToolError::from_io("read", &target.path, error);
        let size = opened.metadata.len();
        let buffer_size = size.clamp(1, SNIFF_BYTES as u64) as usize;

        let mut decoded = decode_text(BufReader::with_capacity(buffer_size, opened.file.take(size)));
        let mut prefix = Vec::with_capacity(buffer_size);
        decoded.by_ref().take(SNIFF_BYTES as u64).read_to_end(&mut prefix).map_err(map_error)?;
        if prefix.is_empty() {
            return Ok(build_page("", ["[empty file]"], 0));
        }
        if text::is_binary(&prefix) {
            let note = format!("[{} is a binary file of {}]", format_path(&target.path), format_count(size, "byte"));
            return Ok(build_page("", [&note], 0));
        }

        let mut reader = prefix.as_slice().chain(BufReader::with_capacity(buffer_size, decoded));
        let first_line = arguments.offset.unwrap_or(1).max(1);
        if let Some(lines) = skip_lines(&mut reader, first_line - 1).map_err(map_error)? {
            let predicate = format!("has {}, so offset {first_line} is past its end", format_count(lines, "line"));
            return Err(FileToolError::for_path(&target.path, &predicate));
        }
        // A character has at most four bytes, so this always exceeds the output limit.
        let max_bytes = (self.output_limit as u64).saturating_add(2).saturating_mul(4);
        let mut bytes = Vec::new();
        reader.take(max_bytes).read_to_end(&mut bytes).map_err(map_error)?;
        if arguments.line_numbers {
            let lines = (first_line..).zip(bytes.split_inclusive(|byte| *byte == b'\n'));
            bytes = lines.flat_map(|(number, line)| [format!("{number}\t").as_bytes(), line].concat()).collect();
        }
        Ok(format_page(&bytes, first_line, arguments.limit, size, self.output_limit))
    }
}

/// Skips `count` lines. Returns the file's line count if no line follows them.
fn skip_lines(reader: &mut impl BufRead, count: u64) -> io::Result<Option<u64>> {
    let (mut lines, mut bytes, mut within_line) = (0, 0, false);
    loop {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() {
            return Ok(Some(lines + u64::from(within_line)));
        }
        if lines == count {
            return Ok(None);
        }
        if bytes > MAX_SKIP_BYTES {
            return Err(io::Error::other(format!("the offset lies more than {} GiB into it", MAX_SKIP_BYTES >> 30)));
        }
        let skipped_count = (text::count_newlines(buffer) as u64).min(count - lines);
        let consumed_bytes = if lines + skipped_count == count {
            find_end_of_lines(buffer, skipped_count as usize)
        } else {
            buffer.len()
        };
        within_line = buffer[consumed_bytes - 1] != b'\n';
        lines += skipped_count;
        bytes += consumed_bytes as u64;
        reader.consume(consumed_bytes);
    }
}

/// Returns the offset after the first `count` lines.
fn find_end_of_lines(bytes: &[u8], count: usize) -> usize {
    memchr::memchr_iter(b'\n', bytes).nth(count.saturating_sub(1)).map_or(bytes.len(), |newline| newline + 1)
}

/// Builds the output for `bytes`, which start at `first_line` of a file of `size` bytes.
fn format_page(bytes: &[u8], first_line: u64, max_lines: Option<usize>, size: u64, limit: usize) -> FileToolOutput {
    let requested = &bytes[..max_lines.map_or(bytes.len(), |count| find_end_of_lines(bytes, count))];
    let (mut text, warning) = match str::from_utf8(requested) {
        Ok(text) => (Cow::Borrowed(text), ""),
        // An incomplete final character gets no notice, because the read may have stopped inside it.
        Err(error) => (String::from_utf8_lossy(requested), error.error_len().map_or("", |_| INVALID_UTF8_NOTICE)),
    };
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").into();
    }
    let get_next_line = |body: &str| first_line + text::count_newlines(body.as_bytes()) as u64;
    let format_continuation = |next: u64| format!("[cut after line {}; offset={next} continues]", next - 1);
    let build_partial_page = |body: &str| {
        let next = get_next_line(body);
        build_page(body, [&format_continuation(next), warning], next)
    };

    let full_page =
        if requested.len() < bytes.len() { build_partial_page(&text) } else { build_page(&text, [warning], 0) };
    if text::take_characters(&full_page.text, limit).len() == full_page.text.len() {
        return full_page;
    }
    let get_remaining_capacity =
        |note: &str| limit.saturating_sub(1 + build_page("", [note, warning], 0).text.chars().count());
    let fitting = text::take_characters(&text, get_remaining_capacity(&format_continuation(get_next_line(&text))));
    if let Some(newline) = fitting.rfind('\n') {
        return build_partial_page(&fitting[..=newline]);
    }
    let note = format!(
        "[cut within line {first_line} of a file of {size} bytes; offset={} skips the rest of it]",
        first_line + 1
    );
    build_page(text::take_characters(&text, get_remaining_capacity(&note)), [&note, warning], first_line + 1)
}

/// Appends each non-empty note on its own line.
fn build_page<const N: usize>(content: &str, notes: [&str; N], next_offset: u64) -> FileToolOutput {
    let text = notes.iter().filter(|note| !note.is_empty()).fold(content.to_owned(), |text, note| {
        let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        text + separator + note
    });
    FileToolOutput { page: Some((content.len() as u64, next_offset)), ..FileToolOutput::from_text(text) }
}

//! Formats paths and file content as bounded text without control characters.

use std::fmt::Write;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A file is binary if this much of its start holds a NUL.
pub const SNIFF_BYTES: usize = 64 << 10;
/// How much of a long line an excerpt shows.
const EXCERPT_BYTES: usize = 400;

pub fn is_binary(content: &[u8]) -> bool {
    memchr::memchr(0, &content[..content.len().min(SNIFF_BYTES)]).is_some()
}

pub fn count_newlines(content: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', content).count()
}

/// Where the line that holds the byte at `at` starts.
pub fn find_line_start(content: &[u8], at: usize) -> usize {
    memchr::memrchr(b'\n', &content[..at]).map_or(0, |newline| newline + 1)
}

/// Where the line after the one that holds the byte at `at` starts.
pub fn find_line_end(content: &[u8], at: usize) -> usize {
    memchr::memchr(b'\n', &content[at..]).map_or(content.len(), |newline| at + newline + 1)
}

/// The lengths of the start and of the end that `a` and `b` share. The two do not overlap.
pub fn count_common_affixes(a: &[u8], b: &[u8]) -> (usize, usize) {
    // Whole blocks first: comparing them is many times faster than comparing bytes.
    const BLOCK: usize = 1024;
    let same = |(a, b): &(&[u8; BLOCK], &[u8; BLOCK])| a == b;
    let mut start = a.as_chunks().0.iter().zip(b.as_chunks().0).take_while(same).count() * BLOCK;
    start += a[start..].iter().zip(&b[start..]).take_while(|(a, b)| a == b).count();
    let (a, b) = (&a[start..], &b[start..]);
    let mut end = a.as_rchunks().1.iter().rev().zip(b.as_rchunks().1.iter().rev()).take_while(same).count() * BLOCK;
    end += a.iter().rev().skip(end).zip(b.iter().rev().skip(end)).take_while(|(a, b)| a == b).count();
    (start, end)
}

/// "1 line", "2 lines".
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Whether a character could end a line, move the cursor or reorder the text around it.
fn is_disruptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A path as it is, or quoted with escapes if it could be taken for something else.
pub fn format_path(path: &Path) -> String {
    match path.to_str() {
        Some("") => return ".".to_owned(),
        Some(plain) if !plain.starts_with('"') && !plain.contains(is_disruptive) => return plain.to_owned(),
        _ => {}
    }
    let mut quoted = String::from('"');
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        push_escaped(&mut quoted, chunk.valid(), |c| is_disruptive(c) || matches!(c, '"' | '\\'));
        let _ = write!(quoted, "{}", chunk.invalid().escape_ascii());
    }
    quoted + "\""
}

fn push_escaped(out: &mut String, text: &str, needs_escape: impl Fn(char) -> bool) {
    for c in text.chars() {
        if needs_escape(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
}

/// One line of a file without its ending; of a long line, the part around the byte that `focus` gives.
pub fn format_excerpt(line: &[u8], focus: impl FnOnce() -> usize) -> String {
    let line = line.trim_suffix(b"\n");
    let line = line.trim_suffix(b"\r");
    let (mut start, mut end) = (0, line.len());
    if line.len() > EXCERPT_BYTES {
        let boundary = |at: usize| at + line[at..].iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count();
        start = boundary(focus().saturating_sub(EXCERPT_BYTES / 4).min(line.len() - EXCERPT_BYTES));
        end = boundary(line.len().min(start + EXCERPT_BYTES));
    }
    let mut out = String::from(if start > 0 { "…" } else { "" });
    push_escaped(&mut out, &String::from_utf8_lossy(&line[start..end]), |c| c != '\t' && is_disruptive(c));
    out + if end < line.len() { "…" } else { "" }
}

/// The first `count` characters.
pub fn take_characters(text: &str, count: usize) -> &str {
    if text.len() <= count {
        return text;
    }
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// Cuts `text` to `limit` characters, including the truncation marker.
pub fn truncate_text(text: &mut String, limit: usize) {
    const MARK: &str = "\n[cut]";
    if take_characters(text, limit).len() < text.len() {
        text.truncate(take_characters(text, limit.saturating_sub(MARK.len())).len());
        text.push_str(take_characters(MARK, limit));
    }
}

/// As many whole `lines` as fit in `limit` characters, then the notes for that number of lines.
pub fn format_listing(
    lines: impl Iterator<Item = String>,
    limit: usize,
    notes: impl Fn(usize) -> Vec<String>,
) -> String {
    let width = |line: &String| line.chars().count() + 1;
    let mut used = 0;
    let mut shown = Vec::new();
    for line in lines {
        used += width(&line);
        shown.push(line);
        if used > limit {
            break;
        }
    }
    loop {
        let notes = notes(shown.len());
        if shown.is_empty() || used + notes.iter().map(width).sum::<usize>() <= limit + 1 {
            shown.extend(notes);
            return shown.join("\n");
        }
        used -= shown.pop().as_ref().map_or(0, width);
    }
}

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass through.
pub fn decode_text(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

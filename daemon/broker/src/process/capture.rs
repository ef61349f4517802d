//! Keeps the head and the tail of any amount of output, without terminal escape sequences.

use std::borrow::Cow;
use std::collections::VecDeque;

use anstyle_parse::state::{State, state_change};

const ESCAPE: u8 = 0x1b;

/// The maximum length of a UTF-8 character.
const MAX_CHARACTER_BYTES: usize = 4;

/// How many bytes after the head are retained for paging.
const CONTINUATION_BYTES: usize = 2 << 20;

/// How far the continuation offset moves back to reach the start of the truncated line.
const LINE_BYTES: usize = 500;

pub struct Capture {
    /// The bytes retained at each end: enough for the whole limit.
    capacity: usize,
    head: Vec<u8>,
    continuation: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
    /// Not `Ground` if the last chunk ended inside an escape sequence.
    escape_state: State,
}

impl Capture {
    /// For a text of at most `limit` characters.
    pub fn new(limit: usize) -> Self {
        let capacity = limit.saturating_add(1).saturating_mul(MAX_CHARACTER_BYTES);
        Self {
            capacity,
            head: Vec::new(),
            continuation: Vec::new(),
            tail: VecDeque::new(),
            total: 0,
            escape_state: State::Ground,
        }
    }

    /// Returns the output so far. An unfinished escape sequence continues in `self`.
    pub fn take_output(&mut self, limit: usize) -> Self {
        std::mem::replace(self, Self { escape_state: self.escape_state, ..Self::new(limit) })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let stripped = strip_escape_sequences(&mut self.escape_state, bytes);
        self.store_bytes(&stripped);
    }

    fn store_bytes(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.capacity - self.head.len()));
        self.head.extend(head);
        self.continuation.extend(&rest[..rest.len().min(CONTINUATION_BYTES - self.continuation.len())]);
        let rest = &rest[rest.len().saturating_sub(self.capacity)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.capacity));
        self.tail.extend(rest);
    }

    pub fn needs_only_tail(&self) -> bool {
        self.continuation.len() == CONTINUATION_BYTES
    }

    pub fn get_capacity(&self) -> usize {
        self.capacity
    }

    /// Counts bytes without storing them. Enough bytes to fill the tail must follow.
    pub fn skip(&mut self, count: usize) {
        self.total += count as u64;
        self.tail.clear();
        self.escape_state = State::Ground;
    }

    /// Returns at most `limit` characters. If it truncates, a line in the middle states the omitted size.
    pub fn format_text(&self, limit: usize) -> String {
        self.get_complete_text(limit).unwrap_or_else(|| self.format_truncated(limit, |_| String::new()))
    }

    pub fn get_complete_text(&self, limit: usize) -> Option<String> {
        let whole = String::from_utf8_lossy(&self.head);
        (self.head.len() as u64 == self.total && whole.chars().count() <= limit).then(|| whole.into())
    }

    /// Returns the head and the tail around a notice. `advice` extends the notice, given the continuation offset.
    pub fn format_truncated(&self, limit: usize, advice: impl Fn(u64) -> String) -> String {
        let kept: Vec<u8> = self.head.iter().chain(&self.tail).copied().collect();
        let notice =
            |omitted, from| format!("\n[... {omitted} of {} bytes left out{} ...]\n", self.total, advice(from));
        let each = limit.saturating_sub(notice(self.total, self.total).len()) / 2;
        let head = &kept[..list_character_sizes(&kept).take(each).sum()];
        let end = &kept[kept.len().saturating_sub(self.capacity).max(head.len())..];
        let tail =
            &end[end.len() - list_character_sizes(end).collect::<Vec<_>>().iter().rev().take(each).sum::<usize>()..];
        let unfinished = head.iter().rev().take(LINE_BYTES).position(|byte| *byte == b'\n').unwrap_or(0);
        let notice = notice(self.total - (head.len() + tail.len()) as u64, (head.len() - unfinished) as u64);
        format!("{}{notice}{}", String::from_utf8_lossy(head), String::from_utf8_lossy(tail))
    }

    /// Returns up to `count` bytes and their offset: `offset`, or that of the next retained byte.
    pub fn read(&self, offset: u64, count: usize) -> (u64, Vec<u8>) {
        if offset < (self.head.len() + self.continuation.len()) as u64 {
            return (
                offset,
                self.head.iter().chain(&self.continuation).skip(offset as usize).take(count).copied().collect(),
            );
        }
        let tail_start = self.total - self.tail.len() as u64;
        let start = offset.max(tail_start);
        (start, self.tail.iter().skip((start - tail_start) as usize).take(count).copied().collect())
    }

    /// Whether the retained output contains `needle`.
    pub fn contains(&self, needle: &[u8]) -> bool {
        let start = [self.head.as_slice(), &self.continuation].concat();
        let end: Vec<u8> = self.tail.iter().copied().collect();
        [start, end].iter().any(|kept| memchr::memmem::find(kept, needle).is_some())
    }

    pub fn get_total_bytes(&self) -> u64 {
        self.total
    }

    /// Returns the allocated size in bytes.
    pub fn get_memory_size(&self) -> usize {
        self.head.capacity() + self.continuation.capacity() + self.tail.capacity()
    }
}

/// Other control characters are kept, such as the NULs of `git ls-files -z`. A newline ends any sequence, so that an
/// unterminated one cannot discard the rest of the output.
fn strip_escape_sequences<'b>(state: &mut State, bytes: &'b [u8]) -> Cow<'b, [u8]> {
    if *state == State::Ground && memchr::memchr(ESCAPE, bytes).is_none() {
        return bytes.into();
    }
    let mut stripped = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        if byte == b'\n' || *state == State::Ground && byte != ESCAPE {
            *state = State::Ground;
            stripped.push(byte);
        } else if let (next, _) = state_change(*state, byte)
            && next != State::Anywhere
        {
            *state = next;
        }
    }
    stripped.into()
}

/// The size in bytes of each character that `from_utf8_lossy` would give.
pub fn list_character_sizes(bytes: &[u8]) -> impl Iterator<Item = usize> {
    bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().chars().map(char::len_utf8).chain(Some(chunk.invalid().len()).filter(|length| *length > 0))
    })
}

pub fn truncate_text(text: &str, limit: usize) -> String {
    let mut capture = Capture::new(limit);
    capture.store_bytes(text.as_bytes());
    capture.format_text(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_stripped_at_any_chunk_boundary() {
        let output =
            "\x1b[1;31m語\x1b[0m\x1b(B a\0b\t\x1b]8;;file:///é\x1b\\link\x1b]8;;\x07\r\n\x1b]unterminated\nlast";
        for chunk_size in 1..=output.len() {
            let (mut capture, mut text) = (Capture::new(100), Vec::new());
            for chunk in output.as_bytes().chunks(chunk_size) {
                capture.push(chunk);
                text.extend(capture.take_output(100).read(0, 100).1);
            }
            assert_eq!(String::from_utf8(text).unwrap(), "語 a\0b\tlink\r\n\nlast");
        }
    }

    #[test]
    fn truncation_preserves_characters_and_byte_count() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let text: String =
                (0..random.usize(..2000)).map(|_| random.choice(['a', 'é', '語', '😀']).unwrap()).collect();
            let limit = random.usize(50..400);
            let mut capture = Capture::new(limit);
            text.as_bytes().chunks(random.usize(1..900)).for_each(|chunk| capture.push(chunk));
            let shown = capture.format_text(limit);
            assert!(shown.chars().count() <= limit);
            let Some((head, rest)) = shown.split_once("\n[... ") else {
                assert_eq!(shown, text);
                continue;
            };
            let (omitted, tail) = (rest.split(' ').next().unwrap(), rest.split_once("...]\n").unwrap().1);
            assert!(text.chars().count() > limit && text.starts_with(head) && text.ends_with(tail));
            assert_eq!(head.len() + omitted.parse::<usize>().unwrap() + tail.len(), text.len());
        }
    }
}

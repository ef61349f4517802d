//! Selects the lines of a command's output to display: the first as they arrive, and the last at exit.

use std::{collections::VecDeque, mem};

const HEAD_LINES: u64 = 20;
const TAIL_LINES: usize = 10;
const MAX_LINE_BYTES: usize = 600;

#[derive(Default)]
pub struct LiveOutput {
    partial: Vec<u8>,
    line_count: u64,
    tail: VecDeque<Vec<u8>>,
}

impl LiveOutput {
    /// Returns the lines to show now.
    pub fn push(&mut self, data: &[u8]) -> Vec<Vec<u8>> {
        let mut visible = Vec::new();
        for chunk in self.skip_evicted_lines(data).split_inclusive(|&byte| byte == b'\n') {
            let text = chunk.trim_suffix(b"\n");
            let capacity = (MAX_LINE_BYTES + 1).saturating_sub(self.partial.len());
            self.partial.extend(&text[..text.len().min(capacity)]);
            if text.len() < chunk.len() {
                visible.extend(self.end_line());
            }
        }
        visible
    }

    /// Counts, without storing, the lines that later lines in `data` would evict from the tail.
    fn skip_evicted_lines<'a>(&mut self, data: &'a [u8]) -> &'a [u8] {
        let mut newlines = (0..data.len()).rev().filter(|&index| data[index] == b'\n');
        let Some(last_skipped) = newlines.nth(TAIL_LINES).filter(|_| self.line_count >= HEAD_LINES) else {
            return data;
        };
        let (skipped, rest) = data.split_at(last_skipped + 1);
        self.line_count += memchr::memchr_iter(b'\n', skipped).count() as u64;
        self.partial.clear();
        rest
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        self.line_count += 1;
        let mut line = mem::take(&mut self.partial);
        if line.len() > MAX_LINE_BYTES {
            line.truncate((0..=MAX_LINE_BYTES).rfind(|&index| line[index] & 0xc0 != 0x80).unwrap_or(0));
            line.extend("…".bytes());
        }
        if self.line_count <= HEAD_LINES {
            return Some(line);
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line);
        None
    }

    /// Returns the latest line that has not been displayed.
    pub fn get_latest_line(&self) -> Option<&[u8]> {
        Some(&self.partial).filter(|partial| !partial.is_empty()).or(self.tail.back()).map(Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.line_count == 0 && self.partial.is_empty()
    }

    /// Returns the number of skipped lines, and the lines after them.
    pub fn finish(mut self) -> (u64, Vec<Vec<u8>>) {
        let last = if self.partial.is_empty() { None } else { self.end_line() };
        (self.line_count.saturating_sub(HEAD_LINES + TAIL_LINES as u64), self.tail.into_iter().chain(last).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_shown_or_counted() {
        for (count, size) in [(1, 3), (20, 3), (21, 3), (30, 3), (31, 3), (500, 3), (500, 170), (500, 9000)] {
            let text = (1..=count).map(|number| number.to_string()).collect::<Vec<_>>().join("\n");
            let mut live = LiveOutput::default();
            let mut visible: Vec<_> = text.as_bytes().chunks(size).flat_map(|chunk| live.push(chunk)).collect();
            let (skipped, tail) = live.finish();
            assert!(tail.windows(2).all(|pair| pair[0].len() == pair[1].len()));
            visible.extend(tail);
            assert_eq!(
                (visible.len() as u64 + skipped, visible.pop().unwrap()),
                (count, count.to_string().into_bytes())
            );
        }
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        let line = LiveOutput::default().push(format!("a{}\n", "語".repeat(9000)).as_bytes()).remove(0);
        assert!(String::from_utf8(line).unwrap().ends_with("語…"));
    }
}

//! Keeps the head and the tail of a stream for `exec --json`.

use std::collections::VecDeque;

use paddock_client::Result;
use paddock_proto::v1::Output;

use super::sink::Sink;

/// The limit for the head, and separately for the tail.
const MAX_KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted_bytes: usize,
}

impl Capture {
    fn push(&mut self, data: &[u8]) {
        let (head, tail) = data.split_at(data.len().min(MAX_KEPT_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(MAX_KEPT_BYTES);
        self.tail.drain(..excess);
        self.omitted_bytes += excess;
    }

    /// Returns the text, and the number of bytes omitted from its middle.
    pub fn finish(mut self) -> (String, usize) {
        if self.omitted_bytes > 0 {
            // Drop the partial UTF-8 sequences at both cuts.
            let before = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let after = self.tail.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            self.head.truncate(self.head.len() - before);
            self.tail.drain(..after);
            self.omitted_bytes += before + after;
            self.head.extend(format!("\n[{} bytes left out]\n", self.omitted_bytes).bytes());
        }
        self.head.extend(self.tail);
        (String::from_utf8_lossy(&self.head).into(), self.omitted_bytes)
    }
}

impl Sink for Capture {
    async fn write(&mut self, output: Output) -> Result<()> {
        self.push(&output.data);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture_text(text: &str) -> (String, usize) {
        let mut capture = Capture::default();
        text.as_bytes().chunks(70_000).for_each(|chunk| capture.push(chunk));
        capture.finish()
    }

    #[test]
    fn output_within_the_limit_is_complete() {
        let text = "語".repeat(MAX_KEPT_BYTES / 2);
        assert!(capture_text(&text) == (text, 0));
    }

    #[test]
    fn truncation_respects_character_boundaries() {
        for padding in ["", "a", "aa"] {
            let input = format!("{padding}{}{padding}", "語".repeat(MAX_KEPT_BYTES));
            let (text, omitted_bytes) = capture_text(&input);
            let (head, tail) = text.split_once(&format!("\n[{omitted_bytes} bytes left out]\n")).unwrap();
            assert!(input.starts_with(head) && input.ends_with(tail));
            assert_eq!(head.len() + omitted_bytes + tail.len(), input.len());
        }
    }
}

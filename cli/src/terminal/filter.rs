//! Sanitizes a command's streamed output for a terminal.
//!
//! Newlines, tabs and colours pass. Other CSI sequences are dropped, and other control characters are escaped. A full
//! terminal parser is unsuitable: one unterminated sequence would discard all later output.

use std::mem;

use paddock_client::escape;

use super::utf8::Utf8Decoder;

const ESC: char = '\x1b';
const MAX_SEQUENCE_BYTES: usize = 64;

#[derive(Default)]
pub struct OutputFilter {
    decoder: Utf8Decoder,
    /// An escape sequence that has not ended yet.
    sequence: String,
    follows_carriage_return: bool,
    has_colour: bool,
    /// Colours are dropped too.
    plain: bool,
}

/// Sanitizes one complete line.
pub fn sanitize_line(bytes: &[u8], with_colour: bool) -> String {
    let mut filter = OutputFilter { plain: !with_colour, ..OutputFilter::default() };
    filter.push(bytes.trim_suffix(b"\r")) + &filter.finish()
}

impl OutputFilter {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let (mut output, mut plain) = (String::new(), String::new());
        for c in self.decoder.decode(bytes).chars() {
            if let Some(colour) = self.process_character(c, &mut plain) {
                self.has_colour = true;
                output += &escape::text(&mem::take(&mut plain));
                output += &colour;
            }
        }
        output + &escape::text(&plain)
    }

    /// Returns the buffered input, escaped, and an SGR reset if colours were used.
    pub fn finish(self) -> String {
        let reset = if self.has_colour { "\x1b[0m" } else { "" };
        escape::text(&(self.sequence + &self.decoder.finish())) + reset
    }

    /// Appends to `plain`, or returns the SGR sequence that `c` completes.
    fn process_character(&mut self, c: char, plain: &mut String) -> Option<String> {
        match (self.sequence.len(), c) {
            (1, '[') | (2..MAX_SEQUENCE_BYTES, ' '..='?') => self.sequence.push(c),
            (2.., '@'..='~') => {
                let sequence = mem::take(&mut self.sequence);
                return (c == 'm' && !self.plain && is_colour_sequence(&sequence[2..])).then(|| sequence + "m");
            }
            _ => {
                plain.push_str(&mem::take(&mut self.sequence));
                match (mem::replace(&mut self.follows_carriage_return, c == '\r'), c) {
                    (_, ESC) => self.sequence.push(c),
                    (true, '\r' | '\n') => {}
                    // A carriage return becomes a newline, so that output cannot overwrite a line.
                    (_, '\r') => plain.push('\n'),
                    _ => plain.push(c),
                }
            }
        }
        None
    }
}

/// Whether the SGR `parameters` only set colour and emphasis, as opposed to blinking, concealment or fonts.
fn is_colour_sequence(parameters: &str) -> bool {
    let mut numbers = parameters.split(';').map(|number| match number {
        "" => Some(0),
        _ => number.parse::<u8>().ok().filter(|_| !number.starts_with('+')),
    });
    while let Some(number) = numbers.next() {
        let operands = match number {
            Some(0..=4 | 22..=24 | 30..=37 | 39..=47 | 49 | 90..=97 | 100..=107) => 0,
            Some(38 | 48) => match numbers.next() {
                Some(Some(5)) => 1,
                Some(Some(2)) => 3,
                _ => return false,
            },
            _ => return false,
        };
        if numbers.by_ref().take(operands).flatten().count() != operands {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_and_colour_pass_at_any_chunk_size() {
        let cases: [(&[u8], &str); 9] = [
            ("a\t語\r\nb\n".as_bytes(), "a\t語\nb\n"),
            (b"\x1b[01;31mred\x1b[m\x1b[K", "\x1b[01;31mred\x1b[m\x1b[0m"),
            (b"\x1b[38;5;8mgrey", "\x1b[38;5;8mgrey\x1b[0m"),
            (b"a\x1b[2K\x1b[1A\x1b[6n\x1b[8m\x1b[>4;2m\x1b[38;5mb", "ab"),
            (b"\x1b]52;c;eA==\x07after", r"\u{1b}]52;c;eA==\u{7}after"),
            (b"\x1b\x1bc\x08", r"\u{1b}\u{1b}c\u{8}"),
            (b"10%\r20%", "10%\n20%"),
            (b"\x9b2K\xc2\x9b\xe8\xaa", "\u{fffd}2K\\u{9b}\u{fffd}"),
            (b"end\x1b[3", r"end\u{1b}[3"),
        ];
        for (bytes, expected) in cases {
            for size in 1..=bytes.len() {
                let mut filter = OutputFilter::default();
                let output: String = bytes.chunks(size).map(|chunk| filter.push(chunk)).collect();
                assert_eq!(output + &filter.finish(), expected, "in pieces of {size}");
            }
        }
    }
}

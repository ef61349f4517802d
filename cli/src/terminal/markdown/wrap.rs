//! Word wrapping for streamed text.

use std::mem;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The input may contain SGR sequences and tabs, but no other control characters.
#[derive(Default)]
pub struct WordWrapper {
    /// `None` disables wrapping.
    columns: Option<usize>,
    column: usize,
    space_count: usize,
    word: String,
    word_width: usize,
    in_sequence: bool,
}

impl WordWrapper {
    pub fn new(columns: Option<usize>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Withholds the last word, which may be incomplete.
    pub fn push(&mut self, text: &str) -> String {
        let Some(columns) = self.columns else { return text.into() };
        let mut output = String::new();
        for c in text.chars() {
            if c == ' ' {
                output += &self.flush_word();
                self.space_count += 1;
                continue;
            }
            self.word.push(c);
            match (self.in_sequence, c) {
                (true, _) | (_, '\x1b') => self.in_sequence = c != 'm',
                _ => self.word_width += c.width().unwrap_or(8),
            }
            // Wide characters belong to scripts without spaces, which may break after any character.
            if c.width() == Some(2) || self.word_width >= columns {
                output += &self.flush_word();
            }
        }
        output
    }

    pub fn end_line(&mut self) -> String {
        let rest = self.flush_word();
        *self = Self::new(self.columns);
        rest
    }

    fn flush_word(&mut self) -> String {
        if self.word_width == 0 {
            return mem::take(&mut self.word);
        }
        let (space_count, width) = (mem::take(&mut self.space_count), mem::take(&mut self.word_width));
        let columns = self.columns.unwrap_or(usize::MAX);
        // A word without a preceding space is left to the terminal's wrapping, so that a long path can be copied.
        if self.column == 0 || space_count == 0 || self.column + space_count + width <= columns {
            self.column = (self.column + space_count + width - 1) % columns + 1;
            return " ".repeat(space_count) + &mem::take(&mut self.word);
        }
        self.column = width;
        format!("\n{}", mem::take(&mut self.word))
    }
}

/// Returns the number of columns that `text` occupies, ignoring its SGR sequences.
pub fn measure_width(text: &str) -> usize {
    let mut parts = text.split('\x1b');
    let first = parts.next().into_iter();
    first.chain(parts.filter_map(|part| Some(part.split_once('m')?.1))).map(UnicodeWidthStr::width).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_between_words_and_sgr_sequences_have_no_width() {
        for (text, expected) in [
            ("  one two three four", "  one two\nthree four"),
            ("\x1b[1mone\x1b[0m \x1b[36mtwo\x1b[0m si x", "\x1b[1mone\x1b[0m \x1b[36mtwo\x1b[0m si\nx"),
            ("a /very/long/path b", "a\n/very/long/path b"),
            ("語語語語 語語", "語語語語\n語語"),
        ] {
            let mut wrap = WordWrapper::new(Some(10));
            let output: String = text.chars().map(|c| wrap.push(&c.to_string())).collect();
            assert_eq!(output + &wrap.end_line(), expected);
        }
    }
}

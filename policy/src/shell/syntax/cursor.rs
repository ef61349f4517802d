//! The parser's state and its character-level operations.

use std::mem;

use super::redirect::PendingHeredoc;
use super::{MAX_DEPTH, ParseError, Result, SourceSpan, Word, is_name_character};

/// The maximum length of `SourceSpan::text`.
const MAX_SOURCE_BYTES: usize = 400;

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub offset: usize,
    /// For embedded text that was unescaped before parsing: its offset in the original line.
    outer_offset: Option<usize>,
    depth: usize,
    pub pending_heredocs: Vec<PendingHeredoc>,
    pub in_substitution: bool,
    pub shared: SharedState,
}

/// State shared with the parsers of embedded text.
#[derive(Default)]
pub(super) struct SharedState {
    pub heredocs: Vec<Word>,
    pub needs_bash: bool,
    /// How many times `((` was parsed again as two subshells.
    pub retry_count: usize,
}

pub(super) fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, depth: usize) -> Self {
        Self {
            text,
            offset: 0,
            outer_offset: None,
            depth,
            pending_heredocs: Vec::new(),
            in_substitution: false,
            shared: SharedState::default(),
        }
    }

    pub fn get_rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    /// Returns the next character after any line continuations, which bash removes even inside an operator.
    pub fn peek(&mut self) -> Option<char> {
        while self.get_rest().starts_with("\\\n") {
            self.offset += 2;
        }
        self.get_rest().chars().next()
    }

    /// Consumes the next character, without skipping line continuations.
    pub fn next_char(&mut self) -> Option<char> {
        self.get_rest().chars().next().inspect(|c| self.offset += c.len_utf8())
    }

    pub fn take_while(&mut self, expected: impl Fn(char) -> bool) -> String {
        let mut text = String::new();
        while self.peek().is_some_and(&expected) {
            text.extend(self.next_char());
        }
        text
    }

    /// Consumes a variable name. Returns an empty string if there is none.
    pub fn parse_name(&mut self) -> String {
        if self.peek().is_some_and(|c| c.is_ascii_digit()) { String::new() } else { self.take_while(is_name_character) }
    }

    pub fn consume(&mut self, token: &str) -> bool {
        self.peek();
        let start = self.offset;
        let is_match = token.chars().all(|c| self.peek() == Some(c) && self.next_char().is_some());
        if !is_match {
            self.offset = start;
        }
        is_match
    }

    pub fn is_at(&mut self, token: &str) -> bool {
        self.peek();
        let start = self.offset;
        let is_match = self.consume(token);
        self.offset = start;
        is_match
    }

    pub fn is_at_process_substitution(&mut self) -> bool {
        self.is_at("<(") || self.is_at(">(")
    }

    pub fn is_at_word_end(&mut self) -> bool {
        self.peek().is_none_or(ends_word) && !self.is_at_process_substitution()
    }

    pub fn consume_keyword(&mut self, word: &str) -> bool {
        self.skip_blanks();
        let start = self.offset;
        let is_match = self.consume(word) && self.is_at_word_end();
        if !is_match {
            self.offset = start;
        }
        is_match
    }

    pub fn expect_keyword(&mut self, word: &str) -> Result<()> {
        if self.consume_keyword(word) { Ok(()) } else { self.fail_expecting(&format!("`{word}`")) }
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.consume(token) { Ok(()) } else { self.fail_expecting(&format!("`{token}`")) }
    }

    /// Skips spaces and a comment.
    pub fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(' ' | '\t')) {
            self.offset += 1;
        }
        if self.peek() == Some('#') {
            self.offset += self.get_rest().find('\n').unwrap_or(self.get_rest().len());
        }
    }

    pub fn skip_lines(&mut self) -> Result<()> {
        self.skip_blanks();
        while self.consume("\n") {
            self.parse_pending_heredocs()?;
            self.skip_blanks();
        }
        Ok(())
    }

    pub fn get_span_from(&self, start: usize) -> SourceSpan {
        let full_text = &self.text[start..self.offset];
        let prefix = &full_text[..full_text.floor_char_boundary(MAX_SOURCE_BYTES)];
        let is_truncated = prefix.len() < full_text.len();
        let text = if is_truncated { format!("{prefix}...") } else { prefix.trim().to_owned() };
        SourceSpan { text, is_truncated, offset: self.outer_offset.unwrap_or(start) }
    }

    pub fn fail<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(ParseError::Syntax { offset: self.outer_offset.unwrap_or(self.offset), message: message.into() })
    }

    pub fn fail_expecting<T>(&self, message: &str) -> Result<T> {
        match self.get_rest().split_whitespace().next() {
            Some(next) => {
                self.fail(format!("expected {message} before `{}`", crate::error::truncate_escaped(next, 20)))
            }
            None => self.fail(format!("expected {message} before the end")),
        }
    }

    /// Runs `read` one nesting level deeper. Every recursion of the grammar must use this, to enforce `MAX_DEPTH`.
    pub fn descend<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(ParseError::TooDeep);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Parses `text`, the unescaped form of the input at offset `start`, with a nested parser.
    pub fn parse_embedded<T>(
        &mut self,
        text: &str,
        start: usize,
        read: impl FnOnce(&mut Parser) -> Result<T>,
    ) -> Result<T> {
        let (outer_offset, shared) = (self.outer_offset.or(Some(start)), mem::take(&mut self.shared));
        let mut inner = Parser { outer_offset, shared, ..Parser::new(text, self.depth) };
        let result = inner.descend(read);
        self.shared = inner.shared;
        result
    }
}

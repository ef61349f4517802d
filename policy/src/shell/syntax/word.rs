//! Words and quotes.

use super::cursor::ends_word;
use super::{Parser, Result, Word, WordPart};

impl Parser<'_> {
    pub(super) fn parse_word(&mut self) -> Result<Word> {
        if self.is_at_word_end() {
            return self.fail_expecting("a word");
        }
        let mut word = Word::default();
        while !self.is_at_word_end() {
            self.parse_unquoted_part(&mut word)?;
        }
        // `{name[...]}>file` would assign to the array, evaluating the subscript.
        let text = |part: Option<&WordPart>, test: fn(&str) -> bool| matches!(part, Some(WordPart::Text { text, quoted: false }) if test(text));
        if matches!(self.peek(), Some('<' | '>'))
            && text(word.parts.first(), |text| text.starts_with('{'))
            && text(word.parts.last(), |text| text.ends_with("]}"))
        {
            return self.fail("a redirect into an array's element is not supported by the analysis");
        }
        Ok(word)
    }

    /// Parses the right operand of a comparison in `[[ ]]`, where parentheses belong to the word.
    pub(super) fn parse_pattern(&mut self, is_regex: bool) -> Result<Word> {
        let (mut word, mut open) = (Word::default(), 0_usize);
        while let Some(next) = self.peek() {
            match next {
                '(' => open += 1,
                ')' if open > 0 => open -= 1,
                '|' if is_regex => {}
                _ if open == 0 && ends_word(next) && !self.is_at_process_substitution() => break,
                _ => {}
            }
            self.parse_unquoted_part(&mut word)?;
        }
        Ok(word)
    }

    /// One character, quoted string or expansion.
    pub(super) fn parse_unquoted_part(&mut self, word: &mut Word) -> Result<()> {
        if matches!(self.peek(), Some('<' | '>')) && (self.consume("<(") || self.consume(">(")) {
            word.parts.push(WordPart::Process(self.parse_substitution()?));
            return Ok(());
        }
        match self.next_char() {
            Some('\\') => word.push(self.next_char().unwrap_or('\\'), true),
            Some('\'') => {
                word.parts.push(WordPart::Text { text: self.parse_single_quoted()?.to_owned(), quoted: true })
            }
            Some('"') => self.parse_double_quoted(word)?,
            Some('`') => self.parse_backticks(word, false, false)?,
            Some('$') if self.consume("'") => word.parts.push(self.parse_ansi_c_quoted()?),
            Some('$') if self.consume("\"") => {
                self.shared.needs_bash = true;
                self.parse_double_quoted(word)?;
            }
            Some('$') => self.parse_dollar(word, false)?,
            Some(other) => word.push(other, false),
            None => {}
        }
        Ok(())
    }

    pub(super) fn parse_single_quoted(&mut self) -> Result<&str> {
        let Some((text, _)) = self.get_rest().split_once('\'') else { return self.fail("a ' quote is not closed") };
        self.offset += text.len() + 1;
        Ok(text)
    }

    pub(super) fn parse_double_quoted(&mut self, word: &mut Word) -> Result<()> {
        word.parts.push(WordPart::Text { text: String::new(), quoted: true });
        loop {
            match self.peek() {
                None => return self.fail("a \" quote is not closed"),
                Some('"') => return self.expect("\""),
                Some(_) => self.parse_quoted_part(word, true)?,
            }
        }
    }

    /// The body of a here-document that expands.
    pub(super) fn parse_heredoc(&mut self) -> Result<Word> {
        let mut word = Word::default();
        while self.peek().is_some() {
            self.parse_quoted_part(&mut word, false)?;
        }
        Ok(word)
    }

    /// Parses one character or expansion inside double quotes (`in_quotes`) or a here-document.
    pub(super) fn parse_quoted_part(&mut self, word: &mut Word, in_quotes: bool) -> Result<()> {
        match self.next_char() {
            Some('\\') if self.get_rest().starts_with(|c| matches!(c, '$' | '`' | '\\') || in_quotes && c == '"') => {
                word.push(self.next_char().unwrap_or('\\'), true);
            }
            Some('$') => self.parse_dollar(word, true)?,
            Some('`') => self.parse_backticks(word, true, in_quotes)?,
            Some(other) => word.push(other, true),
            None => {}
        }
        Ok(())
    }

    /// Parses the rest of `$'...'`.
    pub(super) fn parse_ansi_c_quoted(&mut self) -> Result<WordPart> {
        self.shared.needs_bash = true;
        let start = self.offset;
        loop {
            match self.next_char() {
                None => return self.fail("a $' quote is not closed"),
                Some('\\') => drop(self.next_char()),
                Some('\'') => break,
                Some(_) => {}
            }
        }
        let text = unescape(&self.text[start..self.offset - 1]);
        Ok(text.map_or(WordPart::Unknown { splits: false }, |text| WordPart::Text { text, quoted: true }))
    }
}

/// Returns `None` for an escape whose meaning depends on the locale or the bash version.
fn unescape(mut rest: &str) -> Option<String> {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        text += before;
        let number = |skip: usize, max_count: usize, radix: u32| {
            let length = after[skip..].chars().take(max_count).take_while(|c| c.is_digit(radix)).count();
            let code = u8::from_str_radix(&after[skip..skip + length], radix).ok();
            code.filter(|code| (1..128).contains(code)).map(|code| (char::from(code), skip + length))
        };
        let (character, length) = match after.chars().next()? {
            '0'..='7' => number(0, 3, 8)?,
            'x' => number(1, 2, 16)?,
            same @ ('\\' | '\'' | '"' | '?') => (same, 1),
            letter => (char::from(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b"["abeEfnrtv".find(letter)?]), 1),
        };
        text.push(character);
        rest = &after[length..];
    }
    Some(text + rest)
}

//! Redirects and here-documents.

use std::mem;

use super::{Node, Parser, Redirect, Result, Word, WordPart};

/// Longest first.
const OPERATORS: [&str; 12] = ["<<<", "<<-", "&>>", "<<", "<>", "<&", ">>", ">|", ">&", "&>", "<", ">"];

/// A here-document whose body starts after the next newline.
pub(super) struct PendingHeredoc {
    index: usize,
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
}

impl Parser<'_> {
    /// A redirect, if one starts here.
    pub(super) fn parse_redirect(&mut self) -> Result<Option<Redirect>> {
        if !self.peek().is_some_and(|c| c.is_ascii_digit() || matches!(c, '<' | '>' | '&' | '{')) {
            return Ok(None);
        }
        let start = self.offset;
        let number = self.take_while(|c| c.is_ascii_digit());
        let variable = if number.is_empty() && self.consume("{") { Some(self.parse_name()) } else { None };
        let numbered = !number.is_empty() || variable.is_some();
        let well_formed =
            number.len() < 10 && variable.as_ref().is_none_or(|name| !name.is_empty() && self.consume("}"));
        let starts = well_formed && !self.is_at_process_substitution() && !(numbered && self.is_at("&"));
        let Some(operator) = OPERATORS.into_iter().find(|operator| starts && self.consume(operator)) else {
            self.offset = start;
            return Ok(None);
        };
        self.shared.needs_bash |= operator.starts_with('&') || variable.is_some() || number.len() > 1;
        let descriptor = if numbered { number.parse().ok() } else { Some(u32::from(!operator.starts_with('<'))) };
        let stdin = descriptor == Some(0);
        self.skip_blanks();
        // Bash treats `>&-` as one token, so the text after it is a word of the command.
        let closes = operator.ends_with('&') && self.consume("-");
        let mut word = if closes { Word::quoted("-".into()) } else { self.parse_word()? };
        if let Some(name) = variable {
            let number = Word { parts: vec![WordPart::Number], effects: Vec::new() };
            word.effects.push(Node::Assign(name, vec![number], self.get_span_from(start)));
        }
        Ok(Some(match operator {
            "<" => Redirect::Read { stdin, file: word },
            "<&" | ">&" => Redirect::Duplicate { stdin, target: word },
            "<<<" => Redirect::Text { stdin, text: word },
            "<<" | "<<-" => Redirect::Heredoc { stdin, index: self.register_heredoc(word, operator == "<<-")? },
            _ => Redirect::Write { stdin, replaces_stdout: operator == ">" && descriptor == Some(1), file: word },
        }))
    }

    fn register_heredoc(&mut self, word: Word, strips_tabs: bool) -> Result<usize> {
        let index = self.shared.heredocs.len();
        let mut heredoc = PendingHeredoc { index, delimiter: String::new(), strips_tabs, expands: true };
        for part in word.parts {
            match part {
                WordPart::Text { text, quoted } if word.effects.is_empty() && !text.contains(char::is_control) => {
                    heredoc.delimiter += &text;
                    heredoc.expands &= !quoted;
                }
                _ => return self.fail("a here-document's delimiter is a plain word, such as 'EOF'"),
            }
        }
        self.shared.heredocs.push(Word::default());
        self.pending_heredocs.push(heredoc);
        Ok(index)
    }

    /// Call after each newline between commands.
    pub(super) fn parse_pending_heredocs(&mut self) -> Result<()> {
        for heredoc in mem::take(&mut self.pending_heredocs) {
            let start = self.offset;
            let body = self.read_heredoc_body(&heredoc)?;
            self.shared.heredocs[heredoc.index] = if heredoc.expands {
                self.parse_embedded(&body, start, |inner| inner.parse_heredoc())?
            } else {
                Word::quoted(body)
            };
        }
        Ok(())
    }

    fn read_heredoc_body(&mut self, heredoc: &PendingHeredoc) -> Result<String> {
        let mut body = String::new();
        while !self.get_rest().is_empty() {
            let full_text = self.read_heredoc_line(heredoc.expands);
            let line = if heredoc.strips_tabs { full_text.trim_start_matches('\t') } else { &full_text };
            if line == heredoc.delimiter {
                break;
            }
            // Some versions of bash end the document at `EOF)`, and others do not.
            if self.in_substitution && line.strip_prefix(&heredoc.delimiter).is_some_and(|rest| rest.contains(')')) {
                return self.fail("put the here-document's delimiter on a line of its own");
            }
            body.extend([line, "\n"]);
        }
        Ok(body)
    }

    fn read_heredoc_line(&mut self, joins_lines: bool) -> String {
        let mut line = String::new();
        loop {
            if joins_lines {
                self.peek();
            }
            match self.next_char() {
                None | Some('\n') => return line,
                Some('\\') if joins_lines => line.extend(['\\'].into_iter().chain(self.next_char())),
                Some(other) => line.push(other),
            }
        }
    }
}

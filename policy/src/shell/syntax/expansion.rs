//! Parameter, command and arithmetic expansions.

use std::mem;

use super::{Node, Parser, Result, Word, WordPart};

/// Each retry parses part of the line again. The limit keeps the total time linear.
const MAX_RETRIES: usize = 16;

const SPECIAL_PARAMETERS: &str = "@*#?-$!";

fn create_parameter_part(name: String, quoted: bool) -> WordPart {
    match name.as_str() {
        "#" | "?" | "$" | "!" => WordPart::Number,
        "0" => WordPart::Unknown { splits: !quoted },
        _ => WordPart::Variable { splits: !quoted || name == "@", name },
    }
}

impl Parser<'_> {
    pub(super) fn parse_dollar(&mut self, word: &mut Word, quoted: bool) -> Result<()> {
        let start = self.offset - 1;
        if let Some(expression) = self.parse_double_parentheses(start)? {
            word.effects.push(expression);
            word.parts.push(WordPart::Number);
        } else if self.consume("(") {
            word.parts.push(WordPart::Output { node: self.parse_substitution()?, splits: !quoted });
        } else if self.consume("[") {
            word.effects.push(self.parse_subscript(start)?);
            word.parts.push(WordPart::Number);
        } else if self.consume("{") {
            self.descend(|parser| parser.parse_parameter_expansion(word, quoted, start))?;
        } else if self.peek().is_some_and(|c| c.is_ascii_digit() || SPECIAL_PARAMETERS.contains(c)) {
            word.parts.push(create_parameter_part(self.next_char().into_iter().collect(), quoted));
        } else {
            match self.parse_name() {
                name if name.is_empty() => word.push('$', true),
                name => word.parts.push(create_parameter_part(name, quoted)),
            }
        }
        Ok(())
    }

    /// Parses the rest of `$(...)` or `<(...)`.
    pub(super) fn parse_substitution(&mut self) -> Result<Node> {
        let (start, outer_heredocs) = (self.offset, mem::take(&mut self.pending_heredocs));
        let was_inside = mem::replace(&mut self.in_substitution, true);
        let node = self.parse_list()?;
        self.expect(")")?;
        // Bash versions disagree on where such a here-document starts.
        if !self.pending_heredocs.is_empty()
            || !outer_heredocs.is_empty() && self.text[start..self.offset].contains('\n')
        {
            return self.fail("a here-document crosses the boundary of a substitution");
        }
        (self.pending_heredocs, self.in_substitution) = (outer_heredocs, was_inside);
        Ok(node)
    }

    pub(super) fn parse_backticks(&mut self, word: &mut Word, quoted: bool, in_quotes: bool) -> Result<()> {
        let (start, mut line) = (self.offset, String::new());
        loop {
            self.peek();
            match self.next_char() {
                None => return self.fail("a backtick is not closed"),
                Some('`') => break,
                Some('\\')
                    if self.get_rest().starts_with(|c| matches!(c, '$' | '`' | '\\') || in_quotes && c == '"') =>
                {
                    line.extend(self.next_char());
                }
                Some(other) => line.push(other),
            }
        }
        word.parts.push(WordPart::Output {
            node: self.parse_embedded(&line, start, |inner| inner.parse_program())?,
            splits: !quoted,
        });
        Ok(())
    }

    /// Parses `((...))`. Returns `None` if there is none, or if the parentheses open two subshells.
    pub(super) fn parse_double_parentheses(&mut self, start: usize) -> Result<Option<Node>> {
        let before = self.offset;
        if !self.consume("((") {
            return Ok(None);
        }
        let expression = self.parse_arithmetic('(', ')')?;
        if self.consume(")") {
            return Ok(Some(Node::Arithmetic(expression, self.get_span_from(start))));
        }
        self.shared.retry_count += 1;
        if self.shared.retry_count > MAX_RETRIES {
            return self.fail("write `( (` with a space where a subshell starts with another");
        }
        self.offset = before;
        Ok(None)
    }

    /// Parses the rest of `[...]`.
    pub(super) fn parse_subscript(&mut self, start: usize) -> Result<Node> {
        self.shared.needs_bash = true;
        Ok(Node::Arithmetic(self.parse_arithmetic('[', ']')?, self.get_span_from(start)))
    }

    /// Consumes input up to and including the `close` that matches an already consumed `open`.
    fn parse_arithmetic(&mut self, open: char, close: char) -> Result<Word> {
        self.descend(|parser| {
            let (mut word, mut depth) = (Word::default(), 0_usize);
            loop {
                match parser.peek() {
                    None => return parser.fail_expecting(&format!("`{close}`")),
                    Some(next) if next == close && depth == 0 => return Ok(parser.next_char()).map(|_| word),
                    Some(next) if next == close => depth -= 1,
                    Some(next) if next == open => depth += 1,
                    Some(_) => {}
                }
                parser.parse_inner_part(&mut word, true)?;
            }
        })
    }

    /// Parses one word part inside `${...}` or arithmetic. There, single quotes can hide the closing bracket without
    /// preventing expansion, so quoted text with special characters is rejected.
    fn parse_inner_part(&mut self, word: &mut Word, quoted: bool) -> Result<()> {
        if quoted && self.is_at("`") {
            return self.fail("write $(...) instead of backticks inside ${...} and arithmetic");
        }
        let is_string = self.is_at("'") || self.is_at("$'");
        let is_nested_quote = self.is_at("\"");
        let start = self.offset;
        self.parse_unquoted_part(word)?;
        let is_safe = |text: &str| !text.contains(['$', '`', '"', '\'', '\\', '}', '(']);
        let is_ambiguous = match word.parts.last() {
            Some(WordPart::Text { text, .. }) if is_string => !is_safe(text),
            _ if is_nested_quote => self.text[start..self.offset].contains(['`', '\\']),
            _ => is_string,
        };
        if quoted && is_ambiguous {
            self.fail("these quotes inside ${...} or arithmetic are not supported by the analysis")
        } else {
            Ok(())
        }
    }

    /// Parses the rest of `${...}`.
    fn parse_parameter_expansion(&mut self, word: &mut Word, quoted: bool, start: usize) -> Result<()> {
        let is_length = !self.is_at("#}") && self.consume("#");
        let mut evaluates = !is_length && !self.is_at("!}") && self.consume("!");
        let name = self.parse_parameter_name()?;
        let is_list = self.consume("[@]") || self.consume("[*]");
        if !is_list && self.consume("[") {
            word.effects.push(self.parse_subscript(start)?);
        }
        // `${!list[@]}` expands to the keys, whereas `${!name}` evaluates the value as a name, including any subscript.
        let is_keys = evaluates && is_list && self.is_at("}");
        evaluates = evaluates && !is_keys || self.is_at("@P");
        let splits = !quoted || is_list || name == "@";
        let mut part = WordPart::Unknown { splits };
        // Removing a suffix or the directory part does not change the value's class.
        if self.is_at("}") || self.is_at("%") || self.is_at("##*/}") {
            part = create_parameter_part(name.clone(), !splits);
        }
        let assigns = self.consume("=") || self.consume(":=");
        let has_default = !assigns && (self.consume("-") || self.consume(":-"));
        if !assigns && !has_default && !self.is_at(":+") && !self.is_at(":?") && self.consume(":") {
            word.effects.push(Node::Arithmetic(self.parse_arithmetic('{', '}')?, self.get_span_from(start)));
        } else {
            let operand = self.parse_operand(quoted)?;
            if assigns {
                word.effects.push(Node::Assign(name, vec![operand], self.get_span_from(start)));
            } else if has_default && !is_list {
                let parameter = Word { parts: vec![create_parameter_part(name, quoted)], effects: Vec::new() };
                part = WordPart::Array(vec![parameter, operand]);
            } else {
                word.effects.push(Node::Words(vec![operand]));
            }
        }
        if evaluates {
            word.effects.push(Node::Evaluation(self.get_span_from(start)));
        }
        word.parts.push(match part {
            WordPart::Variable { .. } if is_length => WordPart::Number,
            part => part,
        });
        Ok(())
    }

    fn parse_parameter_name(&mut self) -> Result<String> {
        match self.peek() {
            Some(first) if first.is_ascii_digit() => Ok(self.take_while(|c| c.is_ascii_digit())),
            Some(first) if SPECIAL_PARAMETERS.contains(first) && !self.is_at("$(") && !self.is_at("${") => {
                Ok(self.next_char().into_iter().collect())
            }
            _ => match self.parse_name() {
                name if name.is_empty() => self.fail_expecting("a variable's name"),
                name => Ok(name),
            },
        }
    }

    fn parse_operand(&mut self, quoted: bool) -> Result<Word> {
        let mut operand = Word::default();
        while !self.consume("}") {
            if self.peek().is_none() {
                return self.fail_expecting("`}`");
            }
            self.parse_inner_part(&mut operand, quoted)?;
        }
        Ok(operand)
    }
}

//! Lists, pipelines and simple commands.

use super::{Command, ListOperator, Node, Parser, Redirect, Result, SourceSpan, Word, WordPart};

/// Reserved words that end a list.
const LIST_TERMINATORS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

/// Builtins whose arguments may be `name=(...)`.
const DECLARATIONS: [&str; 5] = ["declare", "typeset", "local", "export", "readonly"];

impl Parser<'_> {
    pub(super) fn parse_program(&mut self) -> Result<Node> {
        let node = self.parse_list()?;
        if self.peek().is_some() { self.fail_expecting("a command") } else { Ok(node) }
    }

    pub(super) fn parse_list(&mut self) -> Result<Node> {
        self.descend(|parser| {
            let mut items = Vec::new();
            loop {
                parser.skip_lines()?;
                if parser.is_at_list_end() {
                    break;
                }
                let first = items.len();
                parser.parse_and_or(&mut items)?;
                if parser.consume("&") {
                    let job = Node::List(items.split_off(first));
                    items.push((ListOperator::Sequence, Node::Subshell(Box::new(job))));
                } else if parser.is_at_list_end() || !(parser.consume(";") || parser.is_at("\n")) {
                    break;
                }
            }
            Ok(if items.len() == 1 { items.swap_remove(0).1 } else { Node::List(items) })
        })
    }

    fn is_at_list_end(&mut self) -> bool {
        let start = self.offset;
        let ends = match self.peek() {
            None | Some(')') => true,
            Some(';') => self.is_at(";;") || self.is_at(";&"),
            Some(first) => LIST_TERMINATORS.iter().any(|word| word.starts_with(first) && self.consume_keyword(word)),
        };
        self.offset = start;
        ends
    }

    fn parse_and_or(&mut self, items: &mut Vec<(ListOperator, Node)>) -> Result<()> {
        let mut operator = ListOperator::Sequence;
        loop {
            items.push((operator, self.parse_pipeline()?));
            operator = if self.consume("&&") {
                ListOperator::And
            } else if self.consume("||") {
                ListOperator::Or
            } else {
                return Ok(());
            };
            self.skip_lines()?;
        }
    }

    fn parse_pipeline(&mut self) -> Result<Node> {
        let mut prefixed = false;
        loop {
            if self.consume_keyword("time") {
                self.consume_keyword("-p");
                self.consume_keyword("--");
            } else if !self.consume_keyword("!") {
                break;
            }
            prefixed = true;
        }
        let mut stages = Vec::new();
        loop {
            let stage = self.parse_command()?;
            self.skip_blanks();
            if self.consume("|&") {
                let both = Redirect::Duplicate { stdin: false, target: Word::quoted("1".into()) };
                stages.push(Node::Redirected(Box::new(stage), vec![both], SourceSpan::default()));
            } else if !self.is_at("||") && self.consume("|") {
                stages.push(stage);
            } else if stages.is_empty() {
                // In `! cd x && y`, `y` runs if the `cd` failed.
                return Ok(if prefixed { Node::Branches(vec![stage]) } else { stage });
            } else {
                stages.push(stage);
                return Ok(Node::Pipeline(stages));
            }
            self.skip_lines()?;
        }
    }

    fn parse_command(&mut self) -> Result<Node> {
        self.skip_blanks();
        let start = self.offset;
        if self.is_at_list_end() {
            return self.fail_expecting("a command");
        }
        if self.consume_keyword("coproc") {
            return self.fail("`coproc` is not supported by the analysis");
        }
        if self.consume_keyword("function") {
            self.skip_blanks();
            let name = self.parse_word()?;
            return self.parse_function(&name, start);
        }
        match self.parse_compound()? {
            Some(node) => Ok(node),
            None => self.parse_simple_command(start),
        }
    }

    fn parse_simple_command(&mut self, start: usize) -> Result<Node> {
        let mut command = Command::default();
        let mut end = start;
        loop {
            if let Some(redirect) = self.parse_redirect()? {
                command.redirects.push(redirect);
            } else if self.is_at_word_end() {
                break;
            } else if let Some(assignment) = self.parse_assignment(&command.words)? {
                command.assignments.push(assignment);
            } else {
                let mut word = self.parse_word()?;
                let declares =
                    command.words.first().and_then(Word::as_unquoted).is_some_and(|w| DECLARATIONS.contains(&w));
                if declares && word.as_unquoted().is_some_and(|text| text.ends_with('=')) && self.consume("(") {
                    self.parse_array(&mut word)?;
                }
                command.words.push(word);
            }
            end = self.offset;
            self.skip_blanks();
        }
        if end == start {
            return self.fail_expecting("a command");
        }
        if let ([name], [], []) = (&command.words[..], &command.assignments[..], &command.redirects[..])
            && self.is_at("(")
        {
            return self.parse_function(name, start);
        }
        self.offset = end;
        command.source = self.get_span_from(start);
        Ok(Node::Command(command))
    }

    /// Parses `name=value`, if the command has no `words` yet.
    fn parse_assignment(&mut self, words: &[Word]) -> Result<Option<(String, Word)>> {
        if !words.is_empty() {
            return Ok(None);
        }
        let start = self.offset;
        let name = self.parse_name();
        let subscript = if !name.is_empty() && self.consume("[") { Some(self.parse_subscript(start)?) } else { None };
        let appends = self.consume("+");
        if name.is_empty() || !self.consume("=") {
            if subscript.is_some() {
                return self.fail_expecting("`=`");
            }
            self.offset = start;
            return Ok(None);
        }
        let mut value = Word::default();
        if self.consume("(") {
            self.parse_array(&mut value)?;
        } else if !self.is_at_word_end() {
            value = self.parse_word()?;
        }
        if appends {
            value.parts.insert(0, WordPart::Variable { name: name.clone(), splits: false });
        }
        value.effects.extend(subscript);
        Ok(Some((name, value)))
    }

    fn parse_array(&mut self, word: &mut Word) -> Result<()> {
        self.shared.needs_bash = true;
        let mut elements = Vec::new();
        loop {
            self.skip_lines()?;
            let start = self.offset;
            if self.consume(")") {
                word.parts.push(WordPart::Array(elements));
                return if self.is_at_word_end() { Ok(()) } else { self.fail_expecting("a space") };
            }
            if self.consume("[") {
                word.effects.push(self.parse_subscript(start)?);
            }
            elements.push(self.parse_word()?);
        }
    }

    fn parse_function(&mut self, name: &Word, start: usize) -> Result<Node> {
        let Some(name) = name.as_unquoted() else { return self.fail("a function's name is a plain word") };
        self.skip_blanks();
        if self.consume("(") {
            self.skip_blanks();
            self.expect(")")?;
        }
        let source = self.get_span_from(start);
        self.skip_lines()?;
        match self.parse_compound()? {
            Some(body) => Ok(Node::Function(name.to_owned(), Box::new(body), source)),
            None => self.fail_expecting("`{`"),
        }
    }
}

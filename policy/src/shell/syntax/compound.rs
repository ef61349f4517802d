//! Groups, conditionals and loops.

use super::{Node, Parser, Result, Word, WordPart};

impl Parser<'_> {
    /// A compound command with its redirects, if one starts here.
    pub(super) fn parse_compound(&mut self) -> Result<Option<Node>> {
        let start = self.offset;
        let node = if let Some(expression) = self.parse_double_parentheses(start)? {
            self.shared.needs_bash = true;
            expression
        } else if self.consume("(") {
            let body = self.parse_list()?;
            self.expect(")")?;
            Node::Subshell(Box::new(body))
        } else if self.consume_keyword("{") {
            self.parse_list_until("}")?
        } else if self.consume_keyword("if") {
            self.parse_if()?
        } else if self.consume_keyword("while") || self.consume_keyword("until") {
            Node::Loop(vec![self.parse_list_until("do")?, self.parse_list_until("done")?])
        } else if self.consume_keyword("for") || self.consume_keyword("select") {
            self.parse_for(start)?
        } else if self.consume_keyword("case") {
            self.parse_case()?
        } else if self.consume_keyword("[[") {
            self.parse_condition(start)?
        } else {
            return Ok(None);
        };
        let mut redirects = Vec::new();
        self.skip_blanks();
        while let Some(redirect) = self.parse_redirect()? {
            redirects.push(redirect);
            self.skip_blanks();
        }
        Ok(Some(if redirects.is_empty() {
            node
        } else {
            Node::Redirected(node.into(), redirects, self.get_span_from(start))
        }))
    }

    fn parse_list_until(&mut self, terminator: &str) -> Result<Node> {
        let list = self.parse_list()?;
        self.expect_keyword(terminator)?;
        Ok(list)
    }

    fn parse_if(&mut self) -> Result<Node> {
        let mut branches = vec![self.parse_list_until("then")?, self.parse_list()?];
        while self.consume_keyword("elif") {
            branches.extend([self.parse_list_until("then")?, self.parse_list()?]);
        }
        if self.consume_keyword("else") {
            branches.push(self.parse_list()?);
        }
        self.expect_keyword("fi")?;
        Ok(Node::Branches(branches))
    }

    fn parse_for(&mut self, start: usize) -> Result<Node> {
        self.skip_blanks();
        let head = match self.parse_double_parentheses(start)? {
            Some(expression) => expression,
            None => self.parse_loop_variable(start)?,
        };
        self.skip_blanks();
        self.consume(";");
        self.skip_lines()?;
        let terminator = if self.consume_keyword("{") { "}" } else { self.expect_keyword("do").map(|()| "done")? };
        Ok(Node::Loop(vec![head, self.parse_list_until(terminator)?]))
    }

    fn parse_loop_variable(&mut self, start: usize) -> Result<Node> {
        let name = self.parse_name();
        if name.is_empty() || !self.is_at_word_end() {
            return self.fail_expecting("a variable's name");
        }
        self.skip_lines()?;
        let mut values = Vec::new();
        if self.consume_keyword("in") {
            self.skip_blanks();
            while !self.is_at_word_end() {
                values.push(self.parse_word()?);
                self.skip_blanks();
            }
        } else {
            values.push(Word { parts: vec![WordPart::Unknown { splits: true }], effects: Vec::new() });
        }
        Ok(Node::Assign(name, values, self.get_span_from(start)))
    }

    fn parse_case(&mut self) -> Result<Node> {
        self.skip_blanks();
        let mut branches = vec![Node::Words(vec![self.parse_word()?])];
        self.skip_lines()?;
        self.expect_keyword("in")?;
        loop {
            self.skip_lines()?;
            if self.consume_keyword("esac") {
                return Ok(Node::Branches(branches));
            }
            self.consume("(");
            let mut patterns = Vec::new();
            while patterns.is_empty() || self.consume("|") {
                self.skip_blanks();
                patterns.push(self.parse_word()?);
                self.skip_blanks();
            }
            self.expect(")")?;
            branches.extend([Node::Words(patterns), self.parse_list()?]);
            if !(self.consume(";;&") || self.consume(";;") || self.consume(";&")) {
                self.expect_keyword("esac")?;
                return Ok(Node::Branches(branches));
            }
        }
    }

    fn parse_condition(&mut self, start: usize) -> Result<Node> {
        self.shared.needs_bash = true;
        let mut words: Vec<Word> = Vec::new();
        loop {
            self.skip_lines()?;
            if self.consume_keyword("]]") {
                return Ok(Node::Condition(words, self.get_span_from(start)));
            }
            let operator =
                words.last().and_then(Word::as_unquoted).filter(|last| matches!(*last, "=~" | "==" | "=" | "!="));
            if let Some(operator) = operator {
                let is_regex = operator == "=~";
                words.push(self.parse_pattern(is_regex)?);
            } else if !self.is_at_word_end() {
                words.push(self.parse_word()?);
            } else if ["&&", "||", "(", ")", "<", ">"].iter().any(|operator| self.consume(operator)) {
                words.push(Word::default());
            } else {
                return self.fail_expecting("`]]`");
            }
        }
    }
}

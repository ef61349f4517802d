//! Traversal of the syntax tree: lists, pipelines, loops and functions.

use std::rc::Rc;

use super::syntax::{self, ListOperator, MAX_DEPTH, Node, ParseError, Parsed, SourceSpan};
use super::value::{Stream, ValueClass};
use super::variables::{Variables, affects_execution};
use super::{Analysis, AnalysisUncertainty, Directories, Step, programs};

#[derive(Default)]
pub(super) struct Analyzer {
    pub analysis: Analysis,
    pub variables: Variables,
    pub shell: ShellState,
    /// The parse result being traversed, for its here-documents.
    pub parsed: Option<Rc<Parsed>>,
    /// The span that new steps are attributed to.
    pub source: SourceSpan,
    /// Inside nested code such as that of `sh -c`: the offset of the enclosing command in the line.
    pub outer_offset: Option<usize>,
    /// A `cd` occurs in a loop, or in a line that defines a function, so every working directory is unknown.
    pub has_unknown_directory: bool,
    /// An `exec` has redirected standard input.
    pub is_input_replaced: bool,
    pub depth: usize,
}

/// The state that a subshell inherits and cannot change for its parent.
#[derive(Clone, Default)]
pub(super) struct ShellState {
    /// The working directory if the last command succeeded.
    pub directories: Directories,
    /// The working directory if any command failed or was skipped.
    pub possible_directories: Directories,
    /// The functions that are defined on every path.
    pub functions: Rc<Vec<String>>,
    /// The current node is in a loop or a function body.
    pub may_repeat: bool,
}

impl Analyzer {
    /// Parses and analyzes shell code that a command receives as text.
    pub fn analyze_nested_line(&mut self, text: &str, is_bash: bool, input: &Stream) {
        let parsed = syntax::parse(text, self.depth + 1).map(Rc::new);
        if !is_bash && parsed.as_ref().is_ok_and(|parsed| parsed.needs_bash) {
            self.push_uncertain_step(
                "it gives bash's own syntax to another shell, which may read it differently; use bash".into(),
            );
        }
        let (source, outer_offset) = (self.source.clone(), self.outer_offset);
        self.outer_offset = Some(source.offset);
        self.descend(|analyzer| analyzer.analyze_parsed(text, parsed.as_ref(), input));
        (self.source, self.outer_offset) = (source, outer_offset);
    }

    pub fn analyze_parsed(&mut self, text: &str, parsed: Result<&Rc<Parsed>, &ParseError>, input: &Stream) -> Stream {
        match parsed {
            Ok(parsed) => {
                let outer = self.parsed.replace(parsed.clone());
                self.analyze_node(&parsed.root, input);
                self.parsed = outer;
            }
            Err(ParseError::TooDeep) => self.analysis.is_too_deep = true,
            Err(ParseError::Syntax { offset, message }) => {
                let start = text[..*offset].trim_end().rfind('\n').map_or(0, |newline| newline + 1);
                let text = text[start..].chars().take_while(|c| *c != '\n').take(200).collect();
                self.set_source(&SourceSpan { text, is_truncated: true, offset: start });
                self.push_unknown_program(format!("it cannot be read as bash: {message}"));
            }
        }
        Stream::UNKNOWN
    }

    /// Runs `analyze` one nesting level deeper. Every recursion must use this, to enforce `MAX_DEPTH`.
    pub fn descend(&mut self, analyze: impl FnOnce(&mut Self) -> Stream) -> Stream {
        self.analysis.is_too_deep |= self.depth >= MAX_DEPTH;
        if self.analysis.is_too_deep {
            return Stream::UNKNOWN;
        }
        self.depth += 1;
        let output = analyze(self);
        self.depth -= 1;
        output
    }

    pub fn analyze_child(&mut self, node: &Node, input: &Stream) -> Stream {
        self.descend(|analyzer| analyzer.analyze_node(node, input))
    }

    pub fn in_subshell(&mut self, analyze: impl FnOnce(&mut Self) -> Stream) -> Stream {
        let outer = self.shell.clone();
        self.shell.may_repeat = false;
        self.shell.possible_directories = self.shell.directories.clone();
        let output = analyze(self);
        self.has_unknown_directory |=
            !self.analysis.functions.is_empty() && self.shell.possible_directories != outer.directories;
        self.shell = outer;
        output
    }

    /// Returns the standard output of `node`.
    pub fn analyze_node(&mut self, node: &Node, input: &Stream) -> Stream {
        match node {
            Node::Command(command) => return self.analyze_command(command, input),
            Node::Subshell(body) => {
                return self.in_subshell(|analyzer| analyzer.analyze_child(body, input));
            }
            Node::Pipeline(stages) => {
                let analyze_stage = |stream, stage| self.in_subshell(|analyzer| analyzer.analyze_child(stage, &stream));
                return stages.iter().fold(input.clone(), analyze_stage);
            }
            Node::List(items) => self.analyze_list(items, &input.to_partial()),
            Node::Branches(branches) => self.analyze_branches(branches, &input.to_partial(), false),
            Node::Loop(parts) => self.analyze_branches(parts, &input.to_partial(), true),
            Node::Function(name, body, source) => self.analyze_function(name, body, source),
            Node::Redirected(body, redirects, source) => self.analyze_redirected(body, redirects, source, input),
            Node::Words(words) => words.iter().for_each(|word| drop(self.expand_word(word, input))),
            Node::Assign(name, values, source) => {
                let class = values.iter().map(|value| self.expand_word(value, input).get_class()).max();
                self.set_source(source);
                self.assign(name, None, class.unwrap_or(ValueClass::Number), false);
            }
            Node::Arithmetic(expression, source) => {
                let expression = self.expand_text(expression, input);
                self.set_source(source);
                self.analyze_arithmetic(&expression);
            }
            Node::Condition(words, source) => {
                let args: Vec<_> = words.iter().map(|word| self.expand_text(word, input)).collect();
                self.set_source(source);
                self.analyze_condition(&args);
            }
            Node::Evaluation(source) => {
                self.set_source(source);
                self.push_uncertain_step(
                    "bash runs commands that it finds in the variable's value; use the value itself".into(),
                );
            }
        }
        Stream::UNKNOWN
    }

    fn analyze_list(&mut self, items: &[(ListOperator, Node)], input: &Stream) {
        for (index, (operator, node)) in items.iter().enumerate() {
            if *operator != ListOperator::And && index > 0 {
                self.shell.directories = self.shell.possible_directories.clone();
            }
            let functions = (*operator != ListOperator::Sequence).then(|| self.shell.functions.clone());
            self.analyze_child(node, input);
            if let Some(functions) = functions {
                self.shell.functions = functions;
            }
            if *operator == ListOperator::Or {
                self.shell.directories = self.shell.possible_directories.clone();
            }
        }
    }

    fn analyze_branches(&mut self, nodes: &[Node], input: &Stream, is_loop: bool) {
        let ShellState { functions, may_repeat, .. } = self.shell.clone();
        let before = self.shell.possible_directories.clone();
        self.shell.may_repeat |= is_loop;
        for node in nodes {
            self.analyze_child(node, input);
            if self.shell.possible_directories != before {
                self.shell.directories = self.shell.possible_directories.clone();
            }
            self.shell.functions = functions.clone();
        }
        self.shell.may_repeat = may_repeat;
    }

    fn analyze_function(&mut self, name: &str, body: &Node, source: &SourceSpan) {
        self.set_source(source);
        if programs::is_builtin(name) || programs::find_program(name).is_some() || name == "command_not_found_handle" {
            self.push_uncertain_step(format!("it redefines `{name}`; give the function another name"));
        }
        self.analysis.functions.insert(name.to_owned());
        // Recorded as the variable `NAME()`, so that another pass also finds the calls that precede the definition.
        self.variables.assign(&format!("{name}()"), ValueClass::Number);
        self.analyze_branches(std::slice::from_ref(body), &Stream::UNKNOWN, true);
        // Past the limit, calls of the function are evaluated as calls of a program.
        if self.shell.functions.len() < 64 {
            Rc::make_mut(&mut self.shell.functions).push(name.to_owned());
        }
    }

    pub fn assign(&mut self, name: &str, value: Option<&str>, class: ValueClass, exported: bool) {
        self.variables.assign(name, class);
        if affects_execution(name, value, exported) {
            self.push_uncertain_step(format!("{name} can change which code a command runs; leave it out if you can"));
        }
    }

    pub fn set_source(&mut self, source: &SourceSpan) {
        self.source = SourceSpan { offset: self.outer_offset.unwrap_or(source.offset), ..source.clone() };
    }

    pub fn push_uncertain_step(&mut self, reason: String) {
        self.push_step(Step { uncertainty: Some(AnalysisUncertainty::Indirect(reason)), ..Step::default() });
    }

    pub fn push_unknown_program(&mut self, reason: String) {
        self.push_step(Step { uncertainty: Some(AnalysisUncertainty::Program(reason)), ..Step::default() });
    }

    pub fn push_step(&mut self, step: Step) {
        self.analysis.steps.push(Step { source: self.source.clone(), ..step });
    }
}

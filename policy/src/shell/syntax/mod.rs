//! A parser for the parts of bash's grammar that determine which programs run.
//!
//! Parsers for editors recover from errors, and parsers for shells backtrack without bound. This one rejects any input
//! that it cannot parse as bash does, in linear time and with bounded depth.

mod compound;
mod cursor;
mod expansion;
mod list;
mod redirect;
mod word;

use cursor::Parser;

/// The maximum combined nesting of substitutions, compound commands, wrappers and shells.
pub(crate) const MAX_DEPTH: usize = 48;

#[derive(Debug)]
pub(crate) enum ParseError {
    TooDeep,
    Syntax { offset: usize, message: String },
}

type Result<T> = std::result::Result<T, ParseError>;

#[derive(Debug)]
pub(super) struct Parsed {
    pub root: Node,
    /// The bodies that `Redirect::Heredoc` indexes. Stored separately, because they follow their command's line.
    pub heredocs: Vec<Word>,
    /// The text uses syntax that a POSIX shell would parse as different commands.
    pub needs_bash: bool,
}

#[derive(Debug)]
pub(super) enum Node {
    Command(Command),
    List(Vec<(ListOperator, Node)>),
    Pipeline(Vec<Node>),
    Subshell(Box<Node>),
    /// Each runs at most once, or not at all.
    Branches(Vec<Node>),
    Loop(Vec<Node>),
    Function(String, Box<Node>, SourceSpan),
    Redirected(Box<Node>, Vec<Redirect>, SourceSpan),
    /// Words that are expanded and not run.
    Words(Vec<Word>),
    /// A variable takes each of these values.
    Assign(String, Vec<Word>, SourceSpan),
    Arithmetic(Word, SourceSpan),
    /// The words of `[[ ]]`.
    Condition(Vec<Word>, SourceSpan),
    /// An expansion that treats a value as code.
    Evaluation(SourceSpan),
}

/// The operator that precedes a command in a list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ListOperator {
    Sequence,
    And,
    Or,
}

/// A fragment of the line and its byte offset.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceSpan {
    pub text: String,
    pub is_truncated: bool,
    pub offset: usize,
}

#[derive(Debug, Default)]
pub(super) struct Command {
    pub assignments: Vec<(String, Word)>,
    pub words: Vec<Word>,
    pub redirects: Vec<Redirect>,
    pub source: SourceSpan,
}

/// `stdin` is whether the redirected descriptor is 0. `replaces_stdout` is true for `>` on descriptor 1.
#[derive(Debug)]
pub(super) enum Redirect {
    Read { stdin: bool, file: Word },
    Write { stdin: bool, replaces_stdout: bool, file: Word },
    Duplicate { stdin: bool, target: Word },
    Text { stdin: bool, text: Word },
    Heredoc { stdin: bool, index: usize },
}

#[derive(Debug, Default)]
pub(super) struct Word {
    pub parts: Vec<WordPart>,
    /// Side effects of the expansion, such as assignments and arithmetic.
    pub effects: Vec<Node>,
}

#[derive(Debug)]
pub(super) enum WordPart {
    Text {
        text: String,
        quoted: bool,
    },
    Variable {
        name: String,
        splits: bool,
    },
    Output {
        node: Node,
        splits: bool,
    },
    /// A process substitution, which expands to a path.
    Process(Node),
    /// Any number of these: the elements of an array, or a variable and its default.
    Array(Vec<Word>),
    Number,
    Unknown {
        splits: bool,
    },
}

impl Word {
    fn push(&mut self, character: char, is_quoted: bool) {
        match self.parts.last_mut() {
            Some(WordPart::Text { text, quoted }) if *quoted == is_quoted => text.push(character),
            _ => self.parts.push(WordPart::Text { text: character.into(), quoted: is_quoted }),
        }
    }

    fn quoted(text: String) -> Self {
        Self { parts: vec![WordPart::Text { text, quoted: true }], effects: Vec::new() }
    }

    /// The text, if nothing in the word is quoted or expanded.
    pub fn as_unquoted(&self) -> Option<&str> {
        match &self.parts[..] {
            [WordPart::Text { text, quoted: false }] => Some(text),
            _ => None,
        }
    }
}

/// `depth` is the caller's current nesting level.
pub(super) fn parse(text: &str, depth: usize) -> Result<Parsed> {
    let mut parser = Parser::new(text, depth);
    let root = parser.parse_program()?;
    Ok(Parsed { root, heredocs: parser.shared.heredocs, needs_bash: parser.shared.needs_bash })
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

//! Static analysis of a shell line: which programs it runs and which files it writes. Independent of any policy.

mod analyze;
mod builtins;
mod command;
mod directories;
mod expand;
mod interpreters;
mod output;
mod programs;
mod syntax;
mod value;
mod variables;
mod walk;
mod wrappers;

use std::rc::Rc;

pub(crate) use analyze::{InitialState, analyze_line};
pub(crate) use directories::Directories;
pub(crate) use programs::{Arguments, Certainty, is_builtin, is_interpreter, is_version_query, list_query_outputs};
pub(crate) use syntax::{MAX_DEPTH, SourceSpan, is_name};
pub(crate) use value::Arg;
pub(crate) use variables::is_inert_variable;

use crate::scripts::Language;

#[derive(Default)]
pub(crate) struct Analysis {
    pub steps: Vec<Step>,
    pub code: Vec<Code>,
    /// The files that the line visibly writes.
    pub written_files: Vec<WrittenFile>,
    /// The names of all functions that the line defines.
    pub functions: std::collections::HashSet<String>,
    pub is_too_deep: bool,
    /// An argument vector for `execvp` that is equivalent to the line.
    pub direct: Option<Vec<String>>,
}

/// A call, a write or an uncertain construct that needs a decision.
#[derive(Default)]
pub(crate) struct Step {
    pub source: SourceSpan,
    pub call: Option<Call>,
    /// A description of how the step writes, if that is visible in the line.
    pub writes: Option<String>,
    /// `writes` was set before a redirect replaced it.
    has_writing_arguments: bool,
    /// The output files of each enclosing level of redirects.
    pub redirects: Vec<Rc<[Arg]>>,
    pub uncertainty: Option<AnalysisUncertainty>,
}

impl Step {
    /// Whether the call writes because of its own arguments, and not only by a redirect.
    pub fn writes_by_arguments(&self) -> bool {
        self.has_writing_arguments || self.writes.is_some() && self.redirects.is_empty()
    }
}

/// Why a step may do more than its words show. Each variant holds a message with the cause and a remedy.
pub(crate) enum AnalysisUncertainty {
    /// The program is unknown until run time.
    Program(String),
    /// A known program, or the shell, may run other code.
    Indirect(String),
    /// An unknown argument may cause a write. Irrelevant if the line gets no write access.
    Write(String),
}

pub(crate) struct Call {
    /// The program as written in the line.
    pub program: String,
    pub args: Vec<Arg>,
    /// How many leading `args` are global options that precede the subcommand.
    pub global_option_count: usize,
    pub directories: Directories,
    /// `program` is a package or a module, so explicit rules apply to it and `commands.unlisted` does not.
    pub is_package: bool,
}

/// Code that an interpreter executes.
pub(crate) struct Code {
    /// `None` for an executable file, whose shebang determines the language.
    pub language: Option<Language>,
    pub origin: CodeSource,
    pub directories: Directories,
    /// The index of the step that runs it.
    pub step: usize,
}

pub(crate) enum CodeSource {
    Inline {
        label: String,
        text: String,
    },
    File(String),
    Module(String),
    /// Inline code that is unknown until run time.
    UnknownInline {
        label: String,
    },
    UnknownFile,
}

pub(crate) struct WrittenFile {
    pub name: String,
    pub directories: Directories,
    /// The complete new content, if it is visible in the line.
    pub text: Option<Rc<str>>,
}

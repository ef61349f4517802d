//! The entry point of the analysis, which repeats its pass over a line until it reaches a fixed point.

use std::mem;
use std::rc::Rc;

use super::syntax::{self, Node};
use super::value::{Stream, ValueClass};
use super::variables::ARGUMENTS;
use super::walk::{Analyzer, ShellState};
use super::{Analysis, Directories, programs};

/// After this many passes, every variable and the working directory are treated as unknown.
const MAX_PASSES: usize = 4;

/// The working directory, standard input and positional parameters at the start of the code.
pub(crate) struct InitialState {
    directories: Directories,
    input: Stream,
    arguments: ValueClass,
}

impl InitialState {
    /// `has_input` is whether the client supplies standard input.
    pub fn for_line(has_input: bool) -> Self {
        let input = if has_input { Stream::UNKNOWN } else { Stream::Text("".into()) };
        Self { directories: Directories::workspace(), input, arguments: ValueClass::Number }
    }

    pub fn for_script(directories: Directories) -> Self {
        Self { directories, input: Stream::UNKNOWN, arguments: ValueClass::Arbitrary }
    }
}

pub(crate) fn analyze_line(line: &str, InitialState { directories, input, arguments }: &InitialState) -> Analysis {
    let parsed = syntax::parse(line, 0).map(Rc::new);
    let mut analyzer = Analyzer::default();
    analyzer.variables.assign(ARGUMENTS, *arguments);
    for pass in 0..=MAX_PASSES {
        if pass == MAX_PASSES {
            analyzer.variables.assumes_unknown = true;
            (analyzer.has_unknown_directory, analyzer.is_input_replaced) = (true, true);
        }
        let assumptions = (analyzer.has_unknown_directory, analyzer.is_input_replaced);
        let initial = if analyzer.has_unknown_directory { Directories::UNKNOWN } else { directories.clone() };
        let input = if analyzer.is_input_replaced { &Stream::UNKNOWN } else { input };
        analyzer.shell =
            ShellState { possible_directories: initial.clone(), directories: initial, ..ShellState::default() };
        (analyzer.analysis, analyzer.source) = Default::default();

        analyzer.analyze_parsed(line, parsed.as_ref(), input);
        analyzer.has_unknown_directory |=
            !analyzer.analysis.functions.is_empty() && analyzer.shell.possible_directories != *directories;
        let is_stale = mem::take(&mut analyzer.variables.is_stale)
            || assumptions != (analyzer.has_unknown_directory, analyzer.is_input_replaced);
        if !is_stale || analyzer.analysis.is_too_deep {
            break;
        }
    }
    let direct = parsed.ok().and_then(|parsed| get_direct_argv(&parsed.root, &analyzer.analysis));
    Analysis { direct, ..analyzer.analysis }
}

/// Returns the argument vector, if bash would do nothing with the line but call `execvp`.
fn get_direct_argv(root: &Node, analysis: &Analysis) -> Option<Vec<String>> {
    let Node::Command(command) = root else { return None };
    if !command.assignments.is_empty() || !command.redirects.is_empty() {
        return None;
    }
    let first = analysis.steps.first()?;
    let call =
        first.call.as_ref().filter(|call| first.source.offset == command.source.offset && !call.program.is_empty())?;
    let args: Vec<_> = call.args.iter().map(|arg| arg.as_literal().map(str::to_owned)).collect::<Option<_>>()?;
    // These three builtins differ from their programs only in the options that they take.
    let matches_program =
        matches!(&*call.program, "true" | "false" | "echo") && !args.iter().any(|arg| arg.starts_with('-'));
    let is_job = call.program.starts_with('%');
    (matches_program || !is_job && !programs::is_builtin(&call.program))
        .then(|| [vec![call.program.clone()], args].concat())
}

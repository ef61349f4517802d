//! Analysis of one simple command: its program, and the effects of its arguments.

use super::expand::is_non_file_output;
use super::output::get_catalog_output;
use super::programs::{self, Kind, Options, Program, awk, sed};
use super::syntax::Command;
use super::value::{Arg, Stream, ValueClass};
use super::variables::ARGUMENTS;
use super::walk::Analyzer;
use super::{AnalysisUncertainty, Call, Code, CodeSource, Step};

/// A call of a program that is in the catalog.
pub(super) struct Invocation<'a> {
    pub program: &'static Program,
    /// The arguments after the program and its subcommand.
    pub args: &'a [Arg],
    pub options: Options<'a>,
    pub input: &'a Stream,
    pub step: usize,
}

impl Analyzer {
    pub fn analyze_command(&mut self, command: &Command, input: &Stream) -> Stream {
        self.set_source(&command.source);
        let args: Vec<_> = command.words.iter().map(|word| self.expand_word(word, input)).collect();
        let program = args.first().and_then(Arg::as_literal);
        let redirected = self.expand_redirects(&command.redirects, input);
        for (name, value) in &command.assignments {
            let value = self.expand_text(value, if args.is_empty() { &redirected.input } else { input });
            self.set_source(&command.source);
            self.assign(name, value.as_literal(), value.get_class(), !args.is_empty());
        }
        self.set_source(&command.source);
        self.is_input_replaced |= redirected.input_changed && matches!(program, Some("exec" | "command" | "builtin"));
        let first = self.analysis.steps.len();
        // `unset` may have removed the function. It is recorded as an assignment to that name.
        let is_function = program.is_some_and(|name| {
            self.shell.functions.iter().any(|recorded| recorded == name) && !self.variables.is_assigned(name)
        });
        if program.is_some_and(|name| self.variables.is_assigned(&format!("{name}()"))) {
            self.assign_positional_parameters(&args[1..]);
        }
        let output = if is_function { Stream::UNKNOWN } else { self.analyze_call(&args, &redirected.input, false) };
        self.record_redirect_writes(&redirected, first, &output);
        if redirected.mixes_output { Stream::UNKNOWN } else { output }
    }

    /// Records a step for the call `words` and for every command that it runs. Returns its output.
    pub fn analyze_call(&mut self, words: &[Arg], input: &Stream, is_package: bool) -> Stream {
        let Some((first, args)) = words.split_first() else { return Stream::UNKNOWN };
        let Some(written) = first.as_literal() else {
            self.push_unknown_program("its program is not known until it runs; write the program's name out".into());
            return Stream::UNKNOWN;
        };
        let (step, directories) = (self.analysis.steps.len(), self.shell.directories.clone());
        let call =
            Call { program: written.to_owned(), args: args.to_vec(), global_option_count: 0, directories, is_package };
        self.push_step(Step { call: Some(call), ..Step::default() });
        let name = crate::paths::program::strip_system_directory(written);
        if name.contains('/') {
            self.record_code(None, CodeSource::File(written.to_owned()), step);
        }
        let Some(program) = programs::find_program(name.rsplit('/').next().unwrap_or(name)) else {
            return Stream::UNKNOWN;
        };
        let output = self.descend(|analyzer| analyzer.analyze_known_program(program, args, input, step, true));
        if name.contains('/') { Stream::UNKNOWN } else { output }
    }

    fn analyze_known_program(
        &mut self,
        program: &'static Program,
        args: &[Arg],
        input: &Stream,
        step: usize,
        is_top_level: bool,
    ) -> Stream {
        let call = Invocation { program, args, options: Options::parse(program, args), input, step };
        self.analyze_effects(&call);
        if let Some(subcommands) = &program.subcommands {
            let rest = call.options.rest;
            if let Some(recorded) =
                self.analysis.steps[step].call.as_mut().filter(|_| is_top_level && !call.options.has_unlisted())
            {
                recorded.global_option_count = args.len() - rest.len();
            }
            if program.kind == Some(Kind::Git) {
                self.analyze_git_settings(&call);
            }
            let subcommand =
                rest.split_first().and_then(|(name, rest)| Some((subcommands.get(name.as_literal()?)?, rest)));
            let Some((subcommand, rest)) = subcommand else { return Stream::UNKNOWN };
            return self
                .in_directory(&call, |analyzer| analyzer.analyze_known_program(subcommand, rest, input, step, false));
        }
        match program.kind {
            Some(Kind::Sed | Kind::Awk) => self.analyze_sed_or_awk(&call),
            Some(Kind::Find) => return self.analyze_find(&call),
            Some(Kind::Wrapper | Kind::Env | Kind::Xargs | Kind::Package | Kind::Joiner) => {
                return self.analyze_wrapper(&call);
            }
            Some(Kind::Shell | Kind::Source | Kind::Python | Kind::Node) => self.analyze_interpreter(&call),
            Some(Kind::Echo | Kind::Cat) => return self.get_echo_or_cat_output(&call),
            Some(kind) => self.analyze_builtin(kind, &call),
            None => {}
        }
        get_catalog_output(&call)
    }

    /// Records the options and operands that make the program write files or run other code.
    fn analyze_effects(&mut self, call: &Invocation) {
        let Invocation { program, options, .. } = call;
        let written: Vec<_> = options.operands.iter().filter(|operand| !is_non_file_output(operand)).collect();
        let exceeds =
            |max_count| written.len() > max_count || max_count > 0 && written.iter().any(|operand| operand.splits);
        let action = options.operands.first().and_then(|operand| operand.as_literal()).unwrap_or_default();
        let lists = options.find_any(&program.lists).is_some() || program.lists.contains(action);
        let writing = options.parsed.iter().find(|(name, value)| {
            program.writes.contains(name)
                && !value.as_ref().is_some_and(|value| is_non_file_output(value) && name != "-i")
        });
        let writes = match writing {
            Some((name, _)) => Some(format!("writes with {name}")),

            None if program.changes.contains(action) && program.kind.is_none() => {
                Some(format!("writes with `{action}`"))
            }
            None if program.max_read_only_operands.is_some_and(exceeds) && !lists => {
                Some("writes what its arguments name".into())
            }
            None => None,
        };
        if writes.is_some() || program.copies {
            options.operands.iter().for_each(|operand| self.record_written_file(operand, None));
            self.analysis.steps[call.step].writes = writes;
        }
        if let Some(name) = options.find_any(&program.runs) {
            self.mark_call_uncertain(call, format!("{name} makes it run other code; leave that option out"));
        } else if program.always_runs {
            self.mark_call_uncertain(call, "it changes what later commands mean; write those commands out".into());
        } else if options.has_unknown_option && !program.runs.is_empty() {
            self.mark_call_uncertain(call, UNKNOWN_OPTION_REASON.into());
        } else if options.has_unknown_option && !program.writes.is_empty() {
            self.analysis.steps[call.step]
                .uncertainty
                .get_or_insert(AnalysisUncertainty::Write(UNKNOWN_OPTION_REASON.into()));
        }
    }

    fn analyze_git_settings(&mut self, call: &Invocation) {
        let is_inert = |setting: &Arg| {
            let (key, value) = setting.get_known_prefix().split_once('=').unwrap_or((setting.get_known_prefix(), "?"));
            let has_known_key =
                !setting.splits && (setting.as_literal().is_some() || setting.get_known_prefix().contains('='));
            let is_safe_value = setting.as_literal().is_some() && matches!(value, "" | "cat" | "true" | "false");
            let key = key.to_lowercase();
            let selects_program = matches!(&*key, "core.pager" | "core.editor") || key.starts_with("pager.");
            has_known_key
                && (programs::get_catalog().inert_git_settings.matches(&key) || selects_program && is_safe_value)
        };
        let mut settings = call.options.list_values("-c").chain(call.options.list_values("--config-env"));
        if settings.any(|setting| setting.get_known_prefix().to_lowercase().starts_with("alias.")) {
            self.push_unknown_program("an alias hides which command git runs; write the command out".into());
        } else if !call.options.list_values("-c").all(is_inert) {
            self.mark_call_uncertain(call, "a setting given with -c can make git run other code; leave it out".into());
        }
    }

    /// Analyzes the script of sed or awk, which can write files and run commands.
    fn analyze_sed_or_awk(&mut self, call: &Invocation) {
        let script_options: Vec<_> =
            call.options.parsed.iter().filter(|(name, _)| call.program.code.contains(name)).collect();
        let scripts: Option<Vec<_>> = if script_options.is_empty() {
            call.options.operands.iter().take(1).map(|script| script.to_code()).collect()
        } else {
            script_options.iter().map(|(_, script)| script.as_ref()?.to_code()).collect()
        };
        let analyze_script =
            if call.program.kind == Some(Kind::Sed) { sed::analyze_script } else { awk::analyze_script };
        match scripts.map(|scripts| analyze_script(&scripts.join("\n"))) {
            Some(programs::Effect::None) => {}
            Some(programs::Effect::Writes) => {
                self.analysis.steps[call.step].writes = Some("has a script that writes a file".into());
            }
            Some(programs::Effect::Runs) => {
                self.mark_call_uncertain(call, "its script may run a command; use a pipe in the shell instead".into());
            }
            None => self
                .mark_call_uncertain(call, "its script is not known until it runs; write it in single quotes".into()),
        }
    }

    /// Records `args` as possible values of `$1`, `$2` and so on.
    pub fn assign_positional_parameters(&mut self, args: &[Arg]) {
        self.variables.assign(ARGUMENTS, args.iter().map(Arg::get_class).max().unwrap_or(ValueClass::Number));
    }

    pub fn mark_call_uncertain(&mut self, call: &Invocation, reason: String) {
        let uncertainty = &mut self.analysis.steps[call.step].uncertainty;
        if matches!(uncertainty, None | Some(AnalysisUncertainty::Write(_))) {
            *uncertainty = Some(AnalysisUncertainty::Indirect(reason));
        }
    }

    pub fn record_code(&mut self, language: Option<crate::scripts::Language>, origin: CodeSource, step: usize) {
        self.analysis.code.push(Code { language, origin, directories: self.shell.directories.clone(), step });
    }
}

pub(super) const UNKNOWN_OPTION_REASON: &str = "an argument that is not known until it runs could be an option that writes or \
                                        runs a program; write it out, or put `--` or `./` before it";

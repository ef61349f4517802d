//! Programs that run the command in their arguments.

use super::command::{Invocation, UNKNOWN_OPTION_REASON};
use super::programs::Kind;
use super::value::{Arg, Stream, UNKNOWN_PART, ValueClass};
use super::walk::Analyzer;
use super::{CodeSource, Directories};
use crate::scripts::Language;

impl Analyzer {
    pub fn analyze_wrapper(&mut self, call: &Invocation) -> Stream {
        let Invocation { program, options, .. } = call;
        if options.find_any(&program.inert).is_some() {
            return Stream::UNKNOWN;
        }
        let (skipped, mut words) = options.rest.split_at(program.skipped_operands.min(options.rest.len()));
        let option_words = call.args[..call.args.len() - words.len()].iter();
        let may_shift_operands =
            option_words.chain(skipped).any(|arg| arg.splits && arg.unknown_class != Some(ValueClass::Number));
        if options.has_unlisted() && program.kind == Some(Kind::Package) {
            self.mark_call_uncertain(call, "its options hide which package it runs; leave them out".into());
            return Stream::UNKNOWN;
        }
        if may_shift_operands || options.has_unlisted() {
            self.push_unknown_program("its options hide which program it runs; run that program directly".into());
            return Stream::UNKNOWN;
        }
        if program.kind == Some(Kind::Env) && words.first().is_some_and(|first| first.as_literal() == Some("-")) {
            words = &words[1..];
        }
        while program.kind == Some(Kind::Env)
            && let Some((first, rest)) = words.split_first()
            && let Some((name, _)) = first.get_known_prefix().split_once('=').filter(|_| !first.splits)
        {
            let value = first.slice_from(name.len() + 1);
            self.assign(name, value.as_literal(), value.get_class(), true);
            words = rest;
        }
        if words.is_empty() && program.opens_shell {
            self.push_unknown_program("it starts a shell that reads its commands as it runs; give it a command".into());
        }
        self.in_directory(call, |analyzer| match program.kind {
            Some(Kind::Xargs) => analyzer.analyze_xargs(call, words),
            Some(Kind::Joiner) => {
                analyzer.in_subshell(|analyzer| analyzer.analyze_joined_words(words, false, call.input))
            }
            _ if let Some(code) = program.find_python_source(words, options.find_any(&program.module).is_some()) => {
                analyzer.record_code(Some(Language::Python), code, call.step);
                Stream::UNKNOWN
            }
            _ if program.in_shell => analyzer.analyze_call(words, call.input, false),
            kind => {
                analyzer.in_subshell(|analyzer| analyzer.analyze_call(words, call.input, kind == Some(Kind::Package)))
            }
        });
        Stream::UNKNOWN
    }

    /// Runs `analyze` in the working directory that an option of `call` selects, if any.
    pub fn in_directory(&mut self, call: &Invocation, analyze: impl FnOnce(&mut Self) -> Stream) -> Stream {
        let mut directories = call.options.parsed.iter().filter(|(name, _)| call.program.chdir.contains(name));
        let Some((_, first)) = directories.next() else { return analyze(self) };
        let directory = first.as_ref().and_then(Arg::as_literal).filter(|_| directories.next().is_none());
        self.in_subshell(|analyzer| {
            analyzer.shell.directories = analyzer.shell.directories.enter(directory);
            analyzer.shell.possible_directories = analyzer.shell.directories.clone();
            analyze(analyzer)
        })
    }

    /// Analyzes `words` joined by spaces as a shell line, as `eval` does.
    pub fn analyze_joined_words(&mut self, words: &[Arg], is_bash: bool, input: &Stream) -> Stream {
        match words.iter().map(Arg::as_literal).collect::<Option<Vec<_>>>() {
            Some(words) => self.analyze_nested_line(&words.join(" "), is_bash, input),
            None => self
                .push_unknown_program("the code that it runs is not known until then; write the commands out".into()),
        }
        Stream::UNKNOWN
    }

    fn analyze_xargs(&mut self, call: &Invocation, words: &[Arg]) -> Stream {
        let from_file = call.options.contains_any(&["-a", "--arg-file"]);
        // Quotes, backslashes and -d can split an option out of the middle of the input.
        let is_truncated = matches!(call.input, Stream::Text(_)) && call.input.get_class() != ValueClass::Number;
        let class = if from_file || is_truncated { ValueClass::Arbitrary } else { call.input.get_class() };
        let mut words = words.to_vec();
        if let Some((_, marker)) =
            call.options.parsed.iter().rfind(|(name, _)| matches!(&**name, "-I" | "-i" | "--replace"))
        {
            match marker.as_ref().map_or(Some("{}"), Arg::as_literal) {
                Some(marker) if !marker.is_empty() => replace_marker(&mut words, marker, class),
                _ => words = vec![Arg::unknown(ValueClass::Arbitrary, true)],
            }
        }
        // A later -n or -L cancels -I, and the input is then appended.
        let only_replaces = call.options.parsed.last().is_some_and(|(name, _)| name == "-I");
        if !words.is_empty() && !only_replaces {
            words.push(Arg::unknown(class, true));
        }
        let input = if from_file { call.input.to_partial() } else { Stream::Text("".into()) };
        self.in_subshell(|analyzer| analyzer.analyze_call(&words, &input, false))
    }

    /// find's arguments are an expression, in which options neither cluster nor end at `--`.
    pub fn analyze_find(&mut self, call: &Invocation) -> Stream {
        let Invocation { program, input, .. } = call;
        let (mut rest, mut class) = (call.args, ValueClass::Names);
        while let Some(arg) = rest.split_off_first() {
            let name = arg.as_literal().unwrap_or_default();
            if arg.may_hide_option() {
                self.mark_call_uncertain(call, UNKNOWN_OPTION_REASON.into());
            } else if program.actions.contains(name) {
                let is_terminator = |index: &usize| match rest[*index].as_literal() {
                    Some("+") => *index > 0 && rest[*index - 1].as_literal() == Some("{}") && name.starts_with("-exec"),
                    other => other == Some(";"),
                };
                let mut words = rest[..(0..rest.len()).find(is_terminator).unwrap_or(rest.len())].to_vec();
                rest = &rest[words.len()..];
                // An unknown word that expands to `;` would end the command early.
                if words.iter().any(|word| word.unknown_class.is_some() && word.may_equal(";"))
                    && words
                        .iter()
                        .rev()
                        .take_while(|word| word.unknown_class.is_none())
                        .any(|word| program.is_find_action(word))
                    || words.iter().any(|word| word.splits && word.may_hide_option())
                {
                    self.mark_call_uncertain(call, UNKNOWN_OPTION_REASON.into());
                }
                replace_marker(&mut words, "{}", ValueClass::Names);
                self.in_subshell(|analyzer| {
                    if name.ends_with("dir") {
                        (analyzer.shell.directories, analyzer.shell.possible_directories) =
                            (Directories::UNKNOWN, Directories::UNKNOWN);
                    }
                    analyzer.analyze_call(&words, &input.to_partial(), false)
                });
                class = ValueClass::Arbitrary;
            } else if program.is_find_action(arg) {
                self.analysis.steps[call.step].writes = Some(format!("writes with {name}"));
                class = ValueClass::Arbitrary;
            } else if program.values.contains(name) {
                // A glob here only expands to more file names.
                rest.split_off_first().filter(|value| value.splits && value.may_hide_option()).inspect(|_| {
                    self.mark_call_uncertain(call, UNKNOWN_OPTION_REASON.into());
                });
                class = if name == "-printf" { ValueClass::Arbitrary } else { class };
            } else if name.starts_with("--") || name == "-help" {
                class = ValueClass::Arbitrary;
            }
        }
        Stream::Unknown(class)
    }
}

/// Replaces `marker` (such as `{}`) in `words` with an unknown part of `class`.
fn replace_marker(words: &mut [Arg], marker: &str, class: ValueClass) {
    for word in words.iter_mut().filter(|word| word.text.contains(marker)) {
        word.text = word.text.replace(marker, &UNKNOWN_PART.to_string());
        word.unknown_class = word.unknown_class.max(Some(class));
    }
}

impl super::programs::Program {
    /// For `uv run`, which also takes a script or a module in place of a program.
    fn find_python_source(&self, words: &[Arg], is_module: bool) -> Option<CodeSource> {
        let first = words.first().filter(|_| !self.module.is_empty())?.as_literal()?;
        let origin = if is_module { CodeSource::Module } else { CodeSource::File };
        (is_module || first.ends_with(".py")).then(|| origin(first.to_owned()))
    }

    /// Whether `word` is a find action that writes a file or runs a command.
    fn is_find_action(&self, word: &Arg) -> bool {
        word.as_literal().is_some_and(|word| self.actions.contains(word) || self.changes.contains(word))
    }
}

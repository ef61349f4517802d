//! Identification of the code that a shell, Python or Node executes.

use super::command::Invocation;
use super::programs::Kind;
use super::value::{Arg, Stream, ValueClass};
use super::walk::Analyzer;
use super::{Code, CodeSource, Directories};
use crate::scripts::Language;

impl Analyzer {
    pub fn analyze_interpreter(&mut self, call: &Invocation) {
        let Invocation { program, options, .. } = call;
        if options.find_any(&program.inert).is_some() {
            return;
        }
        match program.kind {
            Some(Kind::Python) => self.analyze_python_or_node(call, Language::Python),
            Some(Kind::Node) => self.analyze_python_or_node(call, Language::JavaScript),
            Some(Kind::Source) => {
                self.assign_positional_parameters(options.rest);
                self.analyze_shell_script(call, options.rest.first());
                // A sourced file can set any variable and remove any function.
                self.shell.functions = Default::default();
            }
            _ => drop(self.in_subshell(|analyzer| {
                analyzer.shell.functions = Default::default();
                analyzer.analyze_child_shell(call);
                Stream::UNKNOWN
            })),
        }
    }

    fn analyze_child_shell(&mut self, call: &Invocation) {
        let Invocation { program, options, .. } = call;
        let option_words = &call.args[..call.args.len() - options.rest.len()];
        let modes = options.list_values("-o").chain(options.list_values("+o"));
        if options.has_unlisted()
            || option_words.iter().any(|arg| arg.as_literal().is_none())
            || !modes.into_iter().all(is_safe_shell_option)
        {
            return self.push_unknown_program("its options change how the shell reads its code; leave them out".into());
        }
        // A lone dash ends a shell's options.
        let rest =
            &options.rest[usize::from(options.rest.first().is_some_and(|first| first.as_literal() == Some("-")))..];
        let has_line = options.find_any(&program.code).is_some();
        self.assign_positional_parameters(rest.get(usize::from(has_line)..).unwrap_or_default());
        if has_line {
            self.analyze_joined_words(&rest[..rest.len().min(1)], program.is_bash, call.input);
        } else {
            self.analyze_shell_script(call, rest.first().filter(|_| !options.contains_any(&["-s"])));
        }
    }

    fn analyze_shell_script(&mut self, call: &Invocation, file: Option<&Arg>) {
        match self.get_code_stream(call, file) {
            Stream::Text(text) => self.analyze_nested_line(&text, call.program.is_bash, &Stream::UNKNOWN),
            Stream::File(name, directories) => self.record_script_file(Language::Shell, name, directories, call.step),
            _ if file.is_some_and(|file| !is_descriptor(file)) => {
                self.record_code(Some(Language::Shell), CodeSource::UnknownFile, call.step);
            }
            _ => {
                self.push_unknown_program("the shell reads its commands from a pipe; save them in a file first".into())
            }
        }
    }

    fn analyze_python_or_node(&mut self, call: &Invocation, language: Language) {
        let Invocation { program, options, step, .. } = call;
        let (mut has_code, mut has_pair) = (false, false);
        for (name, value) in &options.parsed {
            let label = name.clone();
            let origin = if program.code.contains(name) {
                let Some(value) = value else { continue };
                has_code = true;
                // `node -pe CODE` and `node -p -e CODE` read as if -p had the value `e` or `-e`.
                let is_pair = name == "-p" && matches!(value.as_literal(), Some("e" | "-e" | "--eval"));
                if is_pair && std::mem::replace(&mut has_pair, true) {
                    continue;
                }
                match options.rest.first().filter(|_| is_pair).unwrap_or(value).to_code() {
                    Some(text) => CodeSource::Inline { label, text },
                    None => CodeSource::UnknownInline { label },
                }
            } else if program.module.contains(name) {
                has_code |= language == Language::Python;
                let module = value.as_ref().and_then(Arg::as_literal);
                if let Some(module) = module.filter(|_| language == Language::Python) {
                    // The rules for `pip install` also apply to `python -m pip install`.
                    let words = [&[Arg::known(module)], options.rest].concat();
                    self.in_subshell(|analyzer| analyzer.analyze_call(&words, call.input, true));
                }
                module.map_or(CodeSource::UnknownFile, |module| CodeSource::Module(module.to_owned()))
            } else {
                continue;
            };
            self.record_code(Some(language), origin, *step);
        }
        let file = options.rest.first();
        let is_interactive = options.contains_any(&["-i", "--interactive"]);
        if options.has_unknown_option && !has_code {
            return self.record_code(Some(language), CodeSource::UnknownInline { label: "an argument".into() }, *step);
        }
        if !has_code && (file.is_some() || options.find_any(&program.lists).is_none()) {
            self.record_main_script(call, language, file);
        }
        if is_interactive && (has_code || file.is_some()) {
            self.record_main_script(call, language, None);
        }
    }

    fn record_main_script(&mut self, call: &Invocation, language: Language, file: Option<&Arg>) {
        let label = "standard input".to_owned();
        let origin = match self.get_code_stream(call, file) {
            Stream::Text(text) if text.is_empty() => return,
            Stream::Text(text) => CodeSource::Inline { label, text: text.to_string() },
            Stream::File(name, directories) => return self.record_script_file(language, name, directories, call.step),
            _ if file.is_some_and(|file| !is_descriptor(file)) => CodeSource::UnknownFile,
            _ => CodeSource::UnknownInline { label },
        };
        self.record_code(Some(language), origin, call.step);
    }

    /// Returns the script `file`, or else standard input.
    fn get_code_stream(&self, call: &Invocation, file: Option<&Arg>) -> Stream {
        let stream = match file {
            Some(file) if !matches!(file.as_literal(), Some("-" | "/dev/stdin" | "/dev/fd/0")) => {
                self.get_file_stream(file)
            }
            _ => call.input.clone(),
        };
        match stream {
            Stream::File(name, _) if is_descriptor(&Arg::known(&name)) => Stream::Unknown(ValueClass::Arbitrary),
            stream => stream,
        }
    }

    fn record_script_file(&mut self, language: Language, name: String, directories: Directories, step: usize) {
        self.analysis.code.push(Code { language: Some(language), origin: CodeSource::File(name), directories, step });
    }
}

/// Whether `path` is a pipe, a device or a `/proc` file, whose content the audit cannot read in advance.
fn is_descriptor(path: &Arg) -> bool {
    let normalized = crate::paths::normalize(path.get_known_prefix().as_ref());
    let is_special =
        normalized.starts_with("/proc") || normalized.starts_with("/dev") && !normalized.starts_with("/dev/shm");
    is_special || path.as_literal() == Some("-")
}

/// Whether the `set -o` option `mode` does not affect how a line is parsed or which commands it runs.
pub(super) fn is_safe_shell_option(mode: &Arg) -> bool {
    const SAFE_OPTIONS: &str = "errexit errtrace functrace noclobber noexec noglob nounset pipefail verbose xtrace";
    mode.as_literal().is_some_and(|mode| SAFE_OPTIONS.split(' ').any(|safe| safe == mode))
}

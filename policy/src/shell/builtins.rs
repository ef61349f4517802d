//! Builtins that change the shell's state, and constructs in which bash evaluates data as code.
//!
//! Bash evaluates an array subscript wherever it reads a variable name or an arithmetic expression, and a subscript may
//! contain `$(...)`. So `x='a[$(id)]'; echo $((x))` runs `id`, and so do `read "$x"` and `test -v "$x"`.

use super::command::Invocation;
use super::interpreters::is_safe_shell_option;
use super::is_name;
use super::programs::Kind;
use super::value::{Arg, Stream, UNKNOWN_PART, ValueClass};
use super::walk::Analyzer;

const UNSAFE_NAME_REASON: &str = "bash may run commands that it finds in a variable's name; use a plain name";

impl Analyzer {
    pub fn analyze_builtin(&mut self, kind: Kind, call: &Invocation) {
        let Invocation { program, options, args, input, .. } = call;
        match kind {
            Kind::Cd => self.change_directory(call),
            Kind::Eval => {
                let reason = "`eval` executes text as commands; write the commands out".into();
                self.analysis.steps[call.step].uncertainty = Some(super::AnalysisUncertainty::Program(reason));
                if options.rest.iter().all(|word| word.as_literal().is_some()) {
                    self.analyze_joined_words(options.rest, true, input);
                }
            }
            // With two or more operands, the first is code that runs when the signal arrives.
            Kind::Trap if options.rest.len() > 1 || options.rest.iter().any(|word| word.splits) => {
                let code = if options.rest[0].as_literal() == Some("-") { &[] } else { &options.rest[..1] };
                self.in_subshell(|analyzer| {
                    (analyzer.shell.directories, analyzer.shell.functions) =
                        (super::Directories::UNKNOWN, Default::default());
                    analyzer.analyze_joined_words(code, true, &Stream::UNKNOWN)
                });
            }
            Kind::Declare | Kind::Export => {
                let exported = kind == Kind::Export || options.contains_any(&["-x"]);
                let accepts_arrays = kind == Kind::Declare || !options.parsed.is_empty();
                options.rest.iter().for_each(|word| self.analyze_declaration(word, exported, accepts_arrays));
            }
            Kind::Assigns => {
                // `read` can split its input anywhere, but whole lines keep the class of the input.
                let reads_whole_lines = options.parsed.iter().all(|(name, _)| matches!(&**name, "-r" | "-d" | "-t"));
                let reads = program.reads_input && reads_whole_lines && matches!(input, Stream::Unknown(_));
                let class = if reads { input.get_class() } else { ValueClass::Arbitrary };
                let named = options.parsed.iter().filter(|(name, _)| program.names.contains(name));
                let operands =
                    options.rest.iter().filter(|_| program.operands_are_names).skip(program.skipped_operands);
                for name in named.filter_map(|(_, value)| value.as_ref()).chain(operands) {
                    self.assign_named(name, class);
                }
                let option_words = &args[..args.len() - options.rest.len()];
                let may_shift_operands =
                    option_words.iter().any(|arg| arg.splits && arg.unknown_class != Some(ValueClass::Number));
                let may_assign = options.rest.len() > 1 || options.rest.iter().any(|word| word.splits);
                if may_shift_operands || options.has_unknown_option && may_assign {
                    self.push_uncertain_step(UNSAFE_NAME_REASON.into());
                }
            }
            Kind::Unset => options.rest.iter().for_each(|name| self.assign_named(name, ValueClass::Number)),
            Kind::Let => args.iter().for_each(|expression| self.analyze_arithmetic(expression)),
            Kind::Test => {
                let is_unsafe_name = |name: &Arg| {
                    name.unknown_class == Some(ValueClass::Arbitrary) || name.text.contains(['$', '`', '['])
                };
                let may_test_unsafe_name = |pair: &[Arg]| {
                    pair[0].may_equal("-v")
                        && (is_unsafe_name(&pair[1])
                            || pair[0].unknown_class.is_none() && !is_literal_without_subscript(&pair[1]))
                };
                if args.windows(2).any(may_test_unsafe_name)
                    || args.iter().any(|arg| arg.splits && arg.may_hide_option())
                {
                    self.push_uncertain_step(
                        "`test` may be given -v and a name that contains commands; quote each variable".into(),
                    );
                }
            }
            Kind::Set => {
                self.assign_positional_parameters(options.rest);
                let mut modes = options.list_values("-o").chain(options.list_values("+o"));
                if options.has_unknown_option || options.has_unlisted() || !modes.all(is_safe_shell_option) {
                    self.push_uncertain_step(
                        "this option changes how bash reads the rest of the line; leave it out".into(),
                    );
                }
            }
            _ => {}
        }
    }

    fn change_directory(&mut self, call: &Invocation) {
        let target = match call.options.rest {
            [target] if call.options.parsed.is_empty() => {
                target.as_literal().filter(|name| !name.starts_with(['-', '+']))
            }
            _ => None,
        };
        self.has_unknown_directory |= self.shell.may_repeat;
        self.shell.directories = self.shell.directories.enter(target);
        self.shell.possible_directories = self.shell.possible_directories.union(&self.shell.directories);
    }

    /// `accepts_arrays` is whether bash parses a value such as `($(id))` again, as an array.
    fn analyze_declaration(&mut self, word: &Arg, exported: bool, accepts_arrays: bool) {
        let (name, value) = match word.get_known_prefix().split_once('=') {
            Some((name, _)) => (name, Some(word.slice_from(name.len() + 1))),
            None => (word.as_literal().unwrap_or_default(), None),
        };
        let appends = name.ends_with('+');
        let name = name.trim_end_matches('+');
        let class = value.as_ref().map_or(ValueClass::Number, Arg::get_class);
        let is_array = |value: &Arg| class == ValueClass::Arbitrary || value.text.starts_with('(');
        if !is_name(name) || accepts_arrays && value.as_ref().is_some_and(is_array) {
            return self.push_uncertain_step(
                "bash may run commands that it finds in this declaration; write `name=value`".into(),
            );
        }
        let class = if appends { ValueClass::Arbitrary } else { class };
        self.assign(name, value.as_ref().and_then(Arg::as_literal), class, exported);
    }

    fn assign_named(&mut self, name: &Arg, class: ValueClass) {
        match name.as_literal().filter(|name| is_name(name)) {
            Some(name) => self.assign(name, None, class, false),
            None => self.push_uncertain_step(UNSAFE_NAME_REASON.into()),
        }
    }

    /// The words of `[[ ]]`.
    pub fn analyze_condition(&mut self, words: &[Arg]) {
        for (index, word) in words.iter().enumerate() {
            match word.as_literal() {
                Some("-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge") => {
                    let sides =
                        [index.checked_sub(1), Some(index + 1)].into_iter().filter_map(|index| words.get(index?));
                    sides.for_each(|side| self.analyze_arithmetic(side));
                }
                Some("-v") if !words.get(index + 1).is_none_or(is_literal_without_subscript) => {
                    self.push_uncertain_step(UNSAFE_NAME_REASON.into())
                }
                _ => {}
            }
        }
    }

    pub fn analyze_arithmetic(&mut self, expression: &Arg) {
        let mut terms = expression.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != UNKNOWN_PART);
        let is_number = |term: &str| match term.trim_matches(UNKNOWN_PART) {
            "" => true,
            rest if rest.len() < term.len() || rest.contains(UNKNOWN_PART) => {
                ValueClass::classify(rest) == ValueClass::Number
            }
            name if is_name(name) => {
                self.variables.get_class(name) == ValueClass::Number
                    && !(expression.text.contains('=') && super::variables::affects_execution(name, None, false))
            }
            _ => true,
        };
        if expression.unknown_class > Some(ValueClass::Number)
            || expression.text.contains(['$', '`', '\\'])
            || !terms.all(is_number)
        {
            let reason = "bash runs commands that it finds in the operands of an arithmetic expression, and one here may not be a number; \
                       use `[ ]`, `expr` or awk";
            self.push_uncertain_step(reason.into());
        }
    }
}

fn is_literal_without_subscript(name: &Arg) -> bool {
    name.as_literal().is_some_and(|name| !name.contains('['))
}

//! Every way in which a program may parse its arguments. `Options` yields the one parse that is certain; this
//! over-approximates, for the rules that restrict a command.

use super::{Kind, Program};
use crate::shell::value::Arg;

/// An option, in the form `-x` or `--name`.
pub(super) struct Flag<'a> {
    pub name: String,
    /// The index of its word. The options of a cluster share one.
    pub index: usize,
    /// The word that holds its value, and the value's byte offset.
    pub value: Option<(&'a Arg, usize)>,
    /// `value` is only a candidate: the catalog does not say whether the option takes one.
    pub is_value_ambiguous: bool,
    /// It has two dashes and is not in the catalog, so it may be an abbreviation.
    pub may_be_abbreviated: bool,
    /// It precedes the subcommand or the script.
    pub is_leading: bool,
}

pub(super) struct Operand<'a> {
    pub arg: &'a Arg,
    /// It may be the value of the preceding option instead.
    pub may_be_value: bool,
}

#[derive(Default)]
pub(crate) struct Arguments<'a> {
    pub(super) flags: Vec<Flag<'a>>,
    pub(super) operands: Vec<Operand<'a>>,
    /// The catalog entries of the program and of the subcommands that were recognized.
    pub(super) programs: Vec<&'static Program>,
    /// How many leading operands select a subcommand or a script by their position.
    pub(super) positional_count: usize,
    /// A word that is unknown until the line runs may be any option.
    pub(super) has_unknown_option: bool,
    /// An option such as `python3 -m` selected what runs.
    has_selecting_option: bool,
}

struct Parser<'a> {
    output: Arguments<'a>,
    /// The entry that describes the next options. `None` when it is not in the catalog, or is ambiguous.
    program: Option<&'static Program>,
    remaining_positionals: usize,
    is_leading: bool,
    options_ended: bool,
    options_may_have_ended: bool,
    /// The previous word is an option that may take the next word as its value.
    may_expect_value: bool,
}

impl<'a> Arguments<'a> {
    pub fn parse(program_name: &str, args: &'a [Arg]) -> Self {
        let mut parser = Parser {
            output: Self::default(),
            program: None,
            remaining_positionals: 0,
            is_leading: true,
            options_ended: false,
            options_may_have_ended: false,
            may_expect_value: false,
        };
        parser.enter_program(super::find_program(program_name.rsplit('/').next().unwrap_or(program_name)));
        let mut index = 0;
        while index < args.len() {
            index += parser.parse_word(args, index);
        }
        parser.output
    }

    /// How many of the arguments select what the program does, as a subcommand, a script or a module does.
    pub fn count_selectors(&self) -> usize {
        self.positional_count + usize::from(self.has_selecting_option)
    }
}

impl<'a> Parser<'a> {
    fn enter_program(&mut self, program: Option<&'static Program>) {
        self.program = program;
        self.output.programs.extend(program);
        self.remaining_positionals = self.remaining_positionals.max(program.map_or(0, Program::count_positionals));
    }

    /// Returns how many words it consumed.
    fn parse_word(&mut self, args: &'a [Arg], index: usize) -> usize {
        let (arg, start) = (&args[index], args[index].get_known_prefix());
        let may_be_value = std::mem::take(&mut self.may_expect_value);
        let takes_toolchain = self.program.is_some_and(|program| program.flags.contains("+TOOLCHAIN"));
        if self.options_ended {
            self.push_operand(arg, may_be_value);
        } else if arg.as_literal() == Some("--") {
            (self.options_ended, self.options_may_have_ended) = (!may_be_value, true);
        } else if start.starts_with('-') && (start.len() > 1 || arg.as_literal().is_none()) {
            // After a `--` that may have been a value, this word is an operand too.
            if self.options_may_have_ended {
                self.output.operands.push(Operand { arg, may_be_value: true });
            }
            let consumed_count = self.parse_option(args, index, may_be_value);
            args[index..index + consumed_count].iter().for_each(|arg| self.record_extra_words(arg));
            return consumed_count;
        } else if start.starts_with('+') && takes_toolchain {
            self.record_extra_words(arg);
        } else if start.starts_with('+') && self.remaining_positionals > 0 {
            self.output.operands.push(Operand { arg, may_be_value: true });
            self.may_expect_value = true;
        } else {
            self.output.has_unknown_option |= arg.may_be_unknown_option();
            self.push_operand(arg, may_be_value);
        }
        1
    }

    fn push_operand(&mut self, arg: &'a Arg, may_be_value: bool) {
        self.output.operands.push(Operand { arg, may_be_value });
        if self.remaining_positionals == 0 {
            self.may_expect_value = arg.may_be_unknown_option();
            return;
        }
        match arg.as_literal().filter(|_| !may_be_value) {
            Some(name) => {
                self.output.positional_count += 1;
                self.remaining_positionals -= 1;
                (self.is_leading, self.options_ended) = (false, false);
                self.enter_program(self.program.and_then(|program| program.subcommands.as_ref()?.get(name)));
            }
            None => {
                (self.program, self.remaining_positionals) = (None, 0);
                self.may_expect_value = arg.may_be_unknown_option();
            }
        }
    }

    /// An unquoted expansion in an option or its value can append operands and options.
    fn record_extra_words(&mut self, arg: &'a Arg) {
        if arg.splits {
            self.output.has_unknown_option |= arg.splits_fields && arg.may_be_any_text();
            if arg.may_add_operands() {
                self.push_operand(arg, true);
            }
        }
    }

    fn parse_option(&mut self, args: &'a [Arg], index: usize, may_be_value: bool) -> usize {
        let (arg, start) = (&args[index], args[index].get_known_prefix());
        let next = args.get(index + 1);
        // If this word is itself a value, the next one is not its value.
        let consumes_next = |takes_value: bool| takes_value && !may_be_value && next.is_some();
        let has_single_dash_names = self.output.programs.first().is_some_and(|program| program.single_dash);
        let (written_name, attached) = match start.split_once('=') {
            Some((name, _)) => (name, Some((arg, name.len() + 1))),
            None => (start, None),
        };
        if start.starts_with("--") || has_single_dash_names {
            self.output.has_unknown_option |= attached.is_none() && arg.as_literal().is_none();
            let takes_value = attached.is_none() && self.is_listed(|program| program.values.contains(written_name));
            let is_switch = self.is_listed(|program| program.takes_no_separate_value(written_name));
            self.may_expect_value = attached.is_none() && !is_switch && !consumes_next(takes_value);
            let value = attached.or(next.filter(|_| !is_switch).map(|next| (next, 0)));
            self.push_flag(format!("--{}", written_name.trim_start_matches('-')), args, index, value);
            return 1 + usize::from(consumes_next(takes_value));
        }
        let mut has_unlisted_letter = false;
        for (offset, letter) in start.char_indices().skip(1) {
            let (name, end) = (format!("-{letter}"), offset + letter.len_utf8());
            if !letter.is_alphanumeric() && offset > 1 {
                break;
            }
            let value_offset = end + usize::from(start[end..].starts_with('='));
            let remainder = (end < start.len() || arg.as_literal().is_none()).then_some((arg, value_offset));
            let takes_value = self.is_listed(|program| program.values.contains(&name));
            let is_switch = self.is_listed(|program| program.takes_no_separate_value(&name));
            let ends_cluster = takes_value || self.is_listed(|program| program.attached.contains(&name));
            let is_last = self.is_listed(|program| program.last.contains(&name));
            let value = remainder.or(next.filter(|_| !is_switch).map(|next| (next, 0)));
            has_unlisted_letter |= !is_switch && !takes_value;
            self.may_expect_value = !is_switch && end == start.len();
            self.push_flag(name, args, index, value.filter(|_| ends_cluster || !is_switch));
            if ends_cluster {
                // An unlisted letter before this one may have taken the rest of the word as its value.
                let consumes = remainder.is_none() && !has_unlisted_letter && consumes_next(takes_value);
                self.may_expect_value &= !consumes;
                if is_last {
                    (self.program, self.remaining_positionals, self.is_leading) = (None, 0, false);
                    self.output.has_selecting_option = true;
                }
                return 1 + usize::from(consumes);
            }
        }
        self.output.has_unknown_option |= arg.may_hide_option() || arg.has_external_variable && attached.is_none();
        if has_unlisted_letter && written_name.len() > 2 {
            // It may be a long option with a single dash.
            self.may_expect_value = attached.is_none();
            self.push_flag(format!("-{written_name}"), args, index, attached.or(next.map(|next| (next, 0))));
        }
        1
    }

    fn push_flag(&mut self, name: String, args: &'a [Arg], index: usize, value: Option<(&'a Arg, usize)>) {
        let start = args[index].get_known_prefix();
        let has_equals_sign = value.is_some_and(|(_, offset)| start.get(..offset).is_some_and(|it| it.ends_with('=')));
        let takes_value = self.is_listed(|program| program.values.contains(&name) || program.attached.contains(&name));
        let requires_full_names = self.output.programs.first().is_some_and(|program| program.exact_names);
        let is_listed = self.is_listed(|program| program.lists_option(&name));
        self.output.flags.push(Flag {
            index,
            value,
            is_value_ambiguous: !has_equals_sign && !takes_value && !self.is_listed(|it| it.values.contains(start)),
            may_be_abbreviated: start.starts_with("--") && name.len() > 2 && !requires_full_names && !is_listed,
            is_leading: self.is_leading,
            name,
        });
    }

    fn is_listed(&self, predicate: impl Fn(&Program) -> bool) -> bool {
        self.program.is_some_and(predicate)
    }
}

impl Program {
    fn takes_no_separate_value(&self, option: &str) -> bool {
        self.flags.contains(option) || self.attached.contains(option)
    }

    fn count_positionals(&self) -> usize {
        let runs_first_operand = match self.kind {
            Some(Kind::Shell | Kind::Source | Kind::Python | Kind::Node | Kind::Package | Kind::Xargs) => true,
            Some(Kind::Wrapper) => self.skipped_operands == 0,
            _ => false,
        };
        self.positionals.unwrap_or(usize::from(runs_first_operand || self.subcommands.is_some()))
    }

    /// Whether an option after the first operand belongs to the subcommand or the script, never to the program.
    pub(super) fn has_separate_leading_options(&self) -> bool {
        self.kind.is_some() && self.count_positionals() > 0
    }
}

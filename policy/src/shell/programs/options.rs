//! getopt-style parsing of a program's arguments.

use super::{Kind, Program, WordList};
use crate::shell::value::{Arg, UNKNOWN_PART};

#[derive(Default)]
pub(in crate::shell) struct Options<'a> {
    /// Each option by its full name, with its value.
    pub parsed: Vec<(String, Option<Arg>)>,
    pub operands: Vec<&'a Arg>,
    /// For a program whose options end at its first operand: that operand and all later words.
    pub rest: &'a [Arg],
    /// A word that is unknown until run time may be an option.
    pub has_unknown_option: bool,
    unlisted: bool,
}

impl<'a> Options<'a> {
    pub fn parse(program: &Program, args: &'a [Arg]) -> Self {
        let mut options = Self::default();
        let permutes = program.subcommands.is_none() && matches!(program.kind, None | Some(Kind::Sed));
        let takes_plus = matches!(program.kind, Some(Kind::Shell | Kind::Set | Kind::Declare))
            || program.flags.contains("+TOOLCHAIN");
        let mut rest = args;
        while let Some((arg, after)) = rest.split_first() {
            let start = arg.get_known_prefix();
            let is_option = start.len() > 1 && (start.starts_with('-') || takes_plus && start.starts_with('+'));
            if !is_option {
                options.has_unknown_option |= arg.may_hide_option();
                if !permutes {
                    break;
                }
                options.operands.push(arg);
            }
            rest = after;
            if arg.as_literal() == Some("--") {
                break;
            } else if is_option && start.starts_with("--") {
                options.parse_long_option(program, arg, &mut rest);
            } else if is_option && !(start.starts_with('+') && program.flags.contains("+TOOLCHAIN")) {
                options.parse_cluster(program, arg, &mut rest);
            }
            if is_option && options.parsed.last().is_some_and(|(name, _)| program.last.contains(name)) {
                break;
            }
        }
        options.operands.extend(rest);
        options.rest = rest;
        options
    }

    fn parse_long_option(&mut self, program: &Program, arg: &Arg, rest: &mut &'a [Arg]) {
        self.has_unknown_option |= arg.may_hide_option();
        let (name, value) = match arg.get_known_prefix().split_once('=') {
            Some((name, _)) => (name, Some(arg.slice_from(name.len() + 1))),
            None => (arg.get_known_prefix(), None),
        };
        if program.lists_option(name) {
            let value = value.or_else(|| program.values.contains(name).then(|| self.take_value(rest)).flatten());
            return self.parsed.push((name.to_owned(), value));
        }
        // With its value attached, an unlisted option cannot shift the words after it.
        self.unlisted |= value.is_none() || program.subcommands.is_none();
        // GNU programs and git accept any prefix of a long option.
        let mut effectful = [&program.runs, &program.writes, &program.code].into_iter().flat_map(|words| &words.0);
        let full = effectful.find(|full| full.starts_with(name)).map_or(name, String::as_str);
        self.parsed.push((full.to_owned(), value));
    }

    fn parse_cluster(&mut self, program: &Program, arg: &Arg, rest: &mut &'a [Arg]) {
        let start = arg.get_known_prefix();
        for (offset, letter) in start.char_indices().skip(1) {
            let (name, end) = (format!("{}{letter}", &start[..1]), offset + letter.len_utf8());
            let takes_value = program.values.contains(&name);
            // A shell's -o takes the next word even from the middle of a cluster.
            if takes_value && matches!(program.kind, Some(Kind::Shell | Kind::Set)) {
                let value = self.take_value(rest);
                self.parsed.push((name, value));
            } else if takes_value || program.attached.contains(&name) {
                let attached = (end < arg.text.len()).then(|| arg.slice_from(end));
                // `-n$x` takes the next word if $x is empty, and more options follow if it splits.
                self.has_unknown_option |=
                    arg.splits && arg.may_hide_option() && arg.unknown_class == Some(super::ValueClass::Arbitrary);
                let value = attached.or_else(|| takes_value.then(|| self.take_value(rest)).flatten());
                return self.parsed.push((name, value));
            } else {
                self.unlisted |= !program.lists_option(&name);
                self.parsed.push((name, None));
            }
        }
        self.has_unknown_option |= arg.may_hide_option();
        self.unlisted |= arg.text.contains(UNKNOWN_PART);
    }

    fn take_value(&mut self, rest: &mut &'a [Arg]) -> Option<Arg> {
        let value = rest.split_off_first()?;
        self.has_unknown_option |= value.splits && value.may_hide_option();
        Some(value.clone())
    }

    /// Returns the first parsed option that is in `names`.
    pub fn find_any(&self, names: &WordList) -> Option<&str> {
        self.parsed.iter().map(|(name, _)| name.as_str()).find(|name| names.contains(name))
    }

    pub fn contains_any(&self, names: &[&str]) -> bool {
        self.parsed.iter().any(|(name, _)| names.contains(&name.as_str()))
    }

    pub fn list_values(&self, option: &str) -> impl Iterator<Item = &Arg> {
        self.parsed.iter().filter(move |(name, _)| name == option).filter_map(|(_, value)| value.as_ref())
    }

    /// Whether an option is not in the catalog, so that its value may have been parsed as an operand.
    pub fn has_unlisted(&self) -> bool {
        self.unlisted
    }
}

impl Program {
    pub(super) fn lists_option(&self, name: &str) -> bool {
        let Self { values, attached, flags, writes, runs, lists, inert, code, module, .. } = self;
        [values, attached, flags, writes, runs, lists, inert, code, module].iter().any(|words| words.contains(name))
    }
}

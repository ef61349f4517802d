//! The output of a command, which another command may receive as input or as arguments.

use super::command::Invocation;
use super::programs::{Kind, OutputRule};
use super::value::{Arg, Stream, ValueClass};
use super::walk::Analyzer;

impl Analyzer {
    /// Returns the output of `echo` or `cat`, which an interpreter may read as code.
    pub fn get_echo_or_cat_output(&self, call: &Invocation) -> Stream {
        let is_echo = call.program.kind == Some(Kind::Echo);
        match call.args {
            args if args.iter().any(|arg| arg.text.starts_with('-') || arg.text.contains('\\')) => Stream::UNKNOWN,
            [] if !is_echo => call.input.clone(),
            [file] if !is_echo => self.get_file_stream(file),
            args if is_echo => match args.iter().map(Arg::as_literal).collect::<Option<Vec<_>>>() {
                Some(words) => Stream::Text((words.join(" ") + "\n").into()),
                None => Stream::Unknown(args.iter().map(Arg::get_class).max().unwrap_or(ValueClass::Number)),
            },
            _ => Stream::UNKNOWN,
        }
    }
}

/// Returns the output according to the first matching `prints` entry of the catalog.
pub(super) fn get_catalog_output(call: &Invocation) -> Stream {
    let Some(prints) = call.program.prints.iter().find(|prints| matches_output_rule(prints, call)) else {
        return Stream::UNKNOWN;
    };
    match (prints.class, prints.numbered, call.input) {
        (Some(class), ..) => Stream::Unknown(class),
        (None, Some(separator), _) => Stream::Numbered(separator),
        (None, None, Stream::Numbered(separator)) if prints.args.is_empty() => Stream::Numbered(*separator),
        (None, None, input) => Stream::Unknown(input.get_class()),
    }
}

fn matches_output_rule(prints: &OutputRule, Invocation { args, options, input, .. }: &Invocation) -> bool {
    let is_listed = |name: &String| {
        prints.with.contains(name)
            || prints.options.contains(name)
            || name[1..].bytes().all(|byte| byte.is_ascii_digit())
    };
    let has_options = match args.split_at_checked(prints.args.len()) {
        Some(([], _)) => options.parsed.iter().all(|(name, _)| is_listed(name)),
        Some((first, rest)) => {
            first.iter().zip(&prints.args).all(|(arg, expected)| arg.as_literal() == Some(expected))
                && rest.iter().all(|arg| !arg.text.starts_with('-'))
        }
        None => false,
    };
    let operands = &options.operands;
    has_options
        && !options.has_unknown_option
        && (prints.with.is_empty() || options.find_any(&prints.with).is_some())
        && prints
            .operands
            .is_none_or(|max_count| operands.len() <= max_count && operands.iter().all(|operand| !operand.splits))
        && (!prints.echoes
            || args.iter().all(|arg| arg.as_literal() != Some("--"))
                && operands.iter().all(|arg| arg.get_class() < ValueClass::Arbitrary))
        && prints
            .after_number
            .is_none_or(|expected| matches!(input, Stream::Numbered(separator) if *separator == expected))
}

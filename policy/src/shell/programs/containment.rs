//! Whether a command's arguments contain those of a rule, in any order and spelling.

use super::WordList;
use super::arguments::{Arguments, Flag, Operand};
use crate::shell::value::Arg;

/// Ordered from the most to the least certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Certainty {
    /// The rule's words are the command's leading words.
    Prefix,
    /// The same arguments in another order or spelling.
    Equivalent,
    /// It depends on how the program parses its arguments, which the catalog does not describe.
    AmbiguousSyntax,
    /// It depends on a word that is unknown until the line runs.
    UnknownWord,
}

use Certainty::{AmbiguousSyntax, Equivalent, UnknownWord};

impl Arguments<'_> {
    /// A quick test that is true whenever `contains` is, for a rule whose first argument is `word`.
    pub fn may_contain_first(&self, word: &str) -> bool {
        let is_synonym =
            || self.programs.first().is_some_and(|it| it.synonyms.iter().any(|group| group.contains(word)));
        word.starts_with(['-', '+'])
            || is_synonym()
            || self.operands.iter().any(|operand| match_word(operand.arg, word).is_some())
    }

    /// `None` if the command cannot be what `rule` names.
    pub fn contains(&self, rule: &Arguments) -> Option<Certainty> {
        let (positionals, others) = rule.operands.split_at(rule.count_leading_positionals());
        let (mut certainty, remaining) = self.match_positionals(rule, positionals)?;
        for expected in others {
            certainty = certainty.max(self.match_operand(rule, expected, remaining)?);
        }
        for cluster in rule.flags.chunk_by(|one, other| one.index == other.index) {
            // `-abc` is either three options or one.
            let (long, letters): (Vec<_>, Vec<_>) = cluster.iter().partition(|flag| flag.name.starts_with("--"));
            let match_all = |flags: Vec<&Flag>| {
                let initial = (!flags.is_empty()).then_some(Equivalent)?;
                flags.into_iter().try_fold(initial, |all, flag| Some(all.max(self.match_flag(rule, flag)?)))
            };
            certainty = certainty.max([long, letters].into_iter().filter_map(match_all).min()?);
        }
        Some(certainty)
    }

    fn count_leading_positionals(&self) -> usize {
        self.operands.iter().take(self.positional_count).take_while(|operand| !operand.may_be_value).count()
    }

    /// Returns the operands after the matched ones.
    fn match_positionals(&self, rule: &Arguments, positionals: &[Operand]) -> Option<(Certainty, &[Operand<'_>])> {
        let (mut certainty, mut remaining) = (Equivalent, &self.operands[..]);
        for expected in positionals {
            loop {
                let (operand, rest) = remaining.split_first()?;
                if let Some(matched) = rule.match_synonyms(operand.arg, expected.arg.get_known_prefix()) {
                    certainty =
                        certainty.max(matched).max(if operand.may_be_value { AmbiguousSyntax } else { matched });
                    // A word that splits can hold the next operands too.
                    remaining = if operand.arg.splits { remaining } else { rest };
                    if operand.may_be_value {
                        // It may have been a value after all, so the later positions are not known.
                        let others = positionals.iter().map(|other| self.match_operand(rule, other, &self.operands));
                        let certainty = others.into_iter().try_fold(certainty, |all, one| Some(all.max(one?)))?;
                        return Some((certainty, &self.operands));
                    }
                    break;
                }
                if operand.arg.splits || operand.arg.may_be_unknown_option() {
                    // It may expand to no word at all, or to an option.
                    certainty = UnknownWord;
                } else if operand.may_be_value {
                    certainty = certainty.max(AmbiguousSyntax);
                } else {
                    return None;
                }
                remaining = rest;
            }
        }
        Some((certainty, remaining))
    }

    fn match_operand(&self, rule: &Arguments, expected: &Operand, operands: &[Operand]) -> Option<Certainty> {
        let word = expected.arg.get_known_prefix();
        let has_refspecs = rule.programs.last().is_some_and(|program| program.refspecs);
        let among_operands = operands.iter().filter_map(|operand| {
            let destination = || match operand.arg.as_literal() {
                Some(refspec) => (get_destination(refspec) == word).then_some(Equivalent),
                None => operand.arg.get_known_prefix().contains([':', '+']).then_some(UnknownWord).filter(|_| {
                    let known = get_destination(operand.arg.get_known_prefix());
                    word.starts_with(known) || "refs/heads/".starts_with(known)
                }),
            };
            let matched = rule.match_synonyms(operand.arg, word).or_else(|| has_refspecs.then(destination)?)?;
            Some(if self.programs.is_empty() || operand.may_be_value { matched.max(AmbiguousSyntax) } else { matched })
        });
        // The rule `tool --env prod` also names `tool --env=prod`.
        let values = self.flags.iter().filter(|_| expected.may_be_value).filter_map(|flag| match_value(flag, word));
        among_operands.chain(values).min()
    }

    fn match_flag(&self, rule: &Arguments, expected: &Flag) -> Option<Certainty> {
        match rule.programs.last().and_then(|program| program.shorthands.get(&expected.name)) {
            Some(WordList(names)) => {
                names.iter().try_fold(Equivalent, |all, name| Some(all.max(self.match_option(rule, expected, name)?)))
            }
            None => self.match_option(rule, expected, &expected.name),
        }
    }

    fn match_option(&self, rule: &Arguments, expected: &Flag, name: &str) -> Option<Certainty> {
        let mut spellings = rule.list_synonyms(name);
        let mut implying = Vec::new();
        if let Some(program) = rule.programs.last() {
            let shorthands = program.shorthands.iter().filter(|(_, full)| spellings.iter().any(|it| full.contains(it)));
            implying.extend(shorthands.map(|(shorthand, _)| shorthand.as_str()));
            let implied = spellings.iter().filter_map(|spelling| program.implied_by.get(*spelling));
            implying.extend(implied.flat_map(|WordList(patterns)| patterns).map(String::as_str));
        }
        let (prefix_patterns, names): (Vec<_>, Vec<_>) = implying.into_iter().partition(|it| it.ends_with('*'));
        spellings.extend(names);
        let must_lead =
            expected.is_leading && rule.programs.first().is_some_and(|it| it.has_separate_leading_options());
        let expected_value = expected.value.filter(|_| !expected.is_value_ambiguous);
        let candidates = self.flags.iter().filter(|flag| (flag.is_leading || !must_lead) && flag.is_any_of(&spellings));
        let written = candidates.filter_map(|flag| match expected_value {
            Some((arg, offset)) => match_value(flag, &arg.get_known_prefix()[offset..]),
            None => Some(Equivalent),
        });
        let implied = prefix_patterns.into_iter().filter_map(|pattern| self.match_prefix(pattern.trim_suffix('*')));
        written.chain(implied).chain(self.has_unknown_option.then_some(UnknownWord)).min()
    }

    /// `pattern` is the prefix of an operand, or `OPTION=PREFIX` for that of a value.
    fn match_prefix(&self, pattern: &str) -> Option<Certainty> {
        let Some((name, prefix)) = pattern.split_once('=') else {
            let matching = self.operands.iter().filter(|operand| operand.arg.may_start_with(pattern));
            return matching
                .map(|it| if it.arg.get_known_prefix().starts_with(pattern) { Equivalent } else { UnknownWord })
                .min();
        };
        let mut values = self.flags.iter().filter(|flag| flag.name == name).filter_map(|flag| flag.value);
        let has_prefix = |(arg, offset): (&Arg, usize)| {
            let known = arg.get_known_prefix()[offset..].to_lowercase();
            known.starts_with(prefix) || arg.as_literal().is_none() && prefix.starts_with(&known)
        };
        values.any(has_prefix).then_some(AmbiguousSyntax)
    }

    fn list_synonyms<'w>(&self, word: &'w str) -> Vec<&'w str> {
        let groups = self.programs.iter().flat_map(|program| &program.synonyms).filter(|group| group.contains(word));
        groups.flat_map(|WordList(words)| words).map(String::as_str).chain([word]).collect()
    }

    fn match_synonyms(&self, arg: &Arg, word: &str) -> Option<Certainty> {
        self.list_synonyms(word).into_iter().filter_map(|synonym| match_word(arg, synonym)).min()
    }
}

impl Flag<'_> {
    fn is_any_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| *name == self.name || self.may_be_abbreviated && name.starts_with(&self.name))
    }
}

fn match_word(arg: &Arg, word: &str) -> Option<Certainty> {
    match arg.as_literal() {
        Some(text) => (trim_path(text) == trim_path(word)).then_some(Equivalent),
        None => {
            let prefixed = || arg.get_known_prefix().starts_with("./") && arg.may_expand_to(&format!("./{word}"));
            (arg.may_expand_to(word) || prefixed()).then_some(UnknownWord)
        }
    }
}

fn match_value(flag: &Flag, expected: &str) -> Option<Certainty> {
    let (arg, offset) = flag.value?;
    let known = &arg.get_known_prefix()[offset..];
    match arg.as_literal() {
        Some(_) => (trim_path(known) == trim_path(expected)).then_some(Equivalent),
        None => expected.starts_with(known).then_some(UnknownWord),
    }
}

/// `./deploy` and `deploy/` name what `deploy` does.
fn trim_path(word: &str) -> &str {
    let trimmed = word.trim_start_matches("./").trim_end_matches('/');
    if trimmed.is_empty() && word.starts_with('.') {
        "."
    } else {
        Some(trimmed).filter(|it| !it.is_empty()).unwrap_or(word)
    }
}

/// `main` for `+topic:refs/heads/main`.
fn get_destination(refspec: &str) -> &str {
    refspec.rsplit(':').next().unwrap_or(refspec).trim_prefix('+').trim_prefix("refs/").trim_prefix("heads/")
}

//! Matching of a call against one layer's command rules.

use std::path::Path;

use super::{is_session_writable, relativize_path};
use crate::format::keys::RuleList;
use crate::format::rules::{MAX_RULE_WORDS, Rule};
use crate::paths::program::{normalize_program_path, strip_minor_version, strip_system_directory};
use crate::resolve::Layer;
use crate::shell::{AnalysisUncertainty, Arg, Arguments, Call, Certainty, Step};

/// A call with its program name normalized for rule lookup.
pub(super) struct NamedCall<'a> {
    pub call: &'a Call,
    /// A name on `PATH`, or a path. `None` for a relative path in an unknown directory.
    pub name: Option<String>,
    /// The file name, if the program is given as a path.
    pub file_name: Option<&'a str>,
    /// The program is in a directory that the session can write.
    pub is_local: bool,
    /// An option may make the program run other code.
    runs_other_code: bool,
}

pub(super) struct Match<'a> {
    pub rule: &'a Rule,
    pub words: Vec<String>,
    pub certainty: Certainty,
    /// The words of a longer rule that also matches, but does not override `rule` for these arguments.
    pub overridden_words: Option<Vec<String>>,
}

impl<'a> NamedCall<'a> {
    pub fn from_step(policy: &crate::Policy, step: &'a Step, workspace: &Path) -> Option<Self> {
        let call = step.call.as_ref()?;
        let runs_other_code = matches!(step.uncertainty, Some(AnalysisUncertainty::Indirect(_)));
        let name = strip_system_directory(&call.program);
        let Some((_, file_name)) = name.rsplit_once('/') else {
            return Some(Self { call, name: Some(name.to_owned()), file_name: None, is_local: false, runs_other_code });
        };
        let paths = call.directories.resolve(name).unwrap_or_default();
        let paths: Vec<_> = paths.iter().map(|path| relativize_path(path, workspace)).collect();
        let name = if let [path] = &paths[..] { Some(normalize_program_path(path)) } else { None };
        let is_local = paths.iter().all(|path| is_session_writable(policy, path));
        Some(Self { call, name, file_name: Some(file_name), is_local, runs_other_code })
    }

    /// The program and its leading literal arguments, without global options. Prefix approvals match these.
    pub fn get_prefix_words(&self) -> Vec<String> {
        self.name
            .as_ref()
            .map_or_default(|name| get_leading_words(name, &self.call.args[self.call.global_option_count..]))
    }

    /// Among the rules that are a prefix of the command, returns a deny rule, or else the longest.
    pub fn find_prefix_rule<'l>(&self, layer: &'l Layer, name: &str) -> Option<Match<'l>> {
        let Call { args, global_option_count: globals, .. } = self.call;
        let offsets = || [0].into_iter().chain(Some(*globals).filter(|count| *count > 0));
        let matches = list_names(name).enumerate().flat_map(|(rank, name)| {
            offsets().filter_map(move |offset| Some((rank, match_prefix(layer, name, &args[offset..])?)))
        });
        let precedence = |(rank, found): &(usize, Match)| {
            (found.rule.list == RuleList::Deny, found.words.len(), *rank == 0, found.rule.get_strictness())
        };
        matches.max_by_key(precedence).map(|(_, found)| found)
    }

    /// The other `ask` and `deny` rules that apply, in any order and spelling of the arguments.
    pub fn find_restrictions<'l>(&self, layer: &'l Layer, name: &str, prefix_match: Option<&Match>) -> Vec<Match<'l>> {
        let arguments = std::cell::LazyCell::new(|| Arguments::parse(name, &self.call.args));
        let mut matches = Vec::new();
        for name in list_names(name) {
            let program = [name.to_owned()];
            let is_candidate = |words: &[String], rule: &Rule| {
                rule.list >= RuleList::Ask && words.get(1).is_none_or(|first| arguments.may_contain_first(first))
            };
            let for_program =
                layer.get_rule(&program).filter(|rule| rule.list >= RuleList::Ask).map(|it| (&program[..], it));
            #[expect(clippy::redundant_slicing, reason = "the reborrow shortens the lifetime to that of `program`")]
            let longer = layer.filter_rules_extending(&program, is_candidate).map(|(words, rule)| (&words[..], rule));
            for (words, rule) in for_program.into_iter().chain(longer) {
                let extending = prefix_match.filter(|found| found.words[1..].starts_with(&words[1..]));
                let certainty = match extending {
                    Some(found) if std::ptr::eq(found.rule, rule) || self.is_exception(found, words, rule) => None,
                    Some(_) => Some(Certainty::Prefix),
                    None => arguments.contains(&Arguments::parse(name, &to_args(words))),
                };
                let overridden_words = extending.map(|found| found.words.clone());
                let words = words.to_vec();
                matches.extend(certainty.map(|certainty| Match { rule, words, certainty, overridden_words }));
            }
        }
        matches
    }

    /// Whether `longer` overrides `rule`, whose `words` are a prefix of it. It removes an approver only if further
    /// arguments cannot select the restricted action again: `make test` must not exempt `make test deploy`.
    fn is_exception(&self, longer: &Match, words: &[String], rule: &Rule) -> bool {
        if rule.approver.is_none() || longer.rule.approver.is_some() || longer.words.len() == words.len() {
            return true;
        }
        let count_selectors = |words: &[String]| Arguments::parse(&words[0], &to_args(words)).count_selectors();
        let is_whole_command = longer.words.len() == 1 + self.call.args.len();
        is_whole_command || !self.runs_other_code && count_selectors(&longer.words) > count_selectors(words)
    }
}

fn list_names(name: &str) -> impl Iterator<Item = &str> {
    [Some(name), strip_minor_version(name)].into_iter().flatten()
}

fn to_args(rule_words: &[String]) -> Vec<Arg> {
    rule_words[1..].iter().map(Arg::known).collect()
}

fn get_leading_words(name: &str, args: &[Arg]) -> Vec<String> {
    let known = args.iter().map_while(Arg::as_literal).take(MAX_RULE_WORDS - 1);
    [name].into_iter().chain(known).map(str::to_owned).collect()
}

fn match_prefix<'l>(layer: &'l Layer, name: &str, args: &[Arg]) -> Option<Match<'l>> {
    let mut words = get_leading_words(name, args);
    let (length, rule) = layer.find_deciding_rule(&words)?;
    words.truncate(length);
    Some(Match { rule, words, certainty: Certainty::Prefix, overridden_words: None })
}

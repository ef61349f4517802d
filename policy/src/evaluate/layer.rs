//! One layer's decision for one step of a line.

use std::cmp::Reverse;

use super::matching::{Match, NamedCall};
use crate::decision::{Access, Decision};
use crate::error::to_excerpt;
use crate::format::keys::{Key, RuleList};
use crate::resolve::{CommandRestriction, Layer};
use crate::shell::{AnalysisUncertainty, Certainty, Step};

pub(super) struct LayerDecision<'a> {
    pub decision: Decision,
    pub access: Access,
    pub rule: &'a str,
    pub rule_words: Vec<String>,
    /// The text after "`COMMAND` is denied: " in the reason.
    pub cause: String,
    pub approver: Option<&'a str>,
    /// The decision depends on something unknown, so no prefix approval may cover the step.
    pub is_uncertain: bool,
    /// An `ask` or `deny` rule that is not a preset's applies.
    pub has_explicit_restriction: bool,
}

impl<'a> LayerDecision<'a> {
    pub fn new((decision, rule): (Decision, &'a str), cause: String) -> Self {
        Self {
            decision,
            access: Access::Write,
            rule,
            rule_words: Vec::new(),
            cause,
            approver: None,
            is_uncertain: false,
            has_explicit_restriction: false,
        }
    }

    pub fn get_strictness(&self) -> (Decision, bool) {
        (self.decision, self.approver.is_some())
    }

    /// Returns the stricter of two decisions of one layer, with the wider access. `later` wins a tie.
    fn merge(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        let (Some(one), Some(other)) = (&earlier, &later) else { return earlier.or(later) };
        let (access, is_uncertain) = (one.access.max(other.access), one.is_uncertain || other.is_uncertain);
        let has_explicit_restriction = one.has_explicit_restriction || other.has_explicit_restriction;
        let stricter = if one.get_strictness() > other.get_strictness() { earlier } else { later };
        stricter.map(|stricter| Self { access, is_uncertain, has_explicit_restriction, ..stricter })
    }
}

impl Layer {
    /// Returns `None` if this layer has no rule or setting for `step`.
    pub(super) fn evaluate_step(&self, step: &Step, named: Option<&NamedCall>) -> Option<LayerDecision<'_>> {
        let primary = match (named, &step.writes) {
            (Some(named), writes) => self.evaluate_call(named, writes.as_deref()),
            (None, Some(writes)) => {
                let (decision, rule) = self.get_decision(Key::Unlisted)?;
                Some(self.evaluate_write((decision.min(Decision::Ask), rule), format!("it {writes}")))
            }
            (None, None) => None,
        };
        let uncertain = step.uncertainty.as_ref().and_then(|it| self.evaluate_uncertainty(it, named.is_some()));
        LayerDecision::merge(primary, uncertain)
    }

    pub(super) fn evaluate_call(&self, named: &NamedCall, writes: Option<&str>) -> Option<LayerDecision<'_>> {
        let prefix_match = named.name.as_ref().and_then(|name| named.find_prefix_rule(self, name));
        let mut restrictions =
            named.name.as_ref().map_or_default(|name| named.find_restrictions(self, name, prefix_match.as_ref()));
        // `./ls` is not `ls`, but `.venv/bin/pip` is restricted wherever `pip` is.
        let mut has_rule_for_file_name = false;
        if let Some(file_name) = named.file_name {
            let found = named.find_prefix_rule(self, file_name);
            has_rule_for_file_name = found.is_some();
            let others = named.find_restrictions(self, file_name, found.as_ref());
            // A rule for the path overrides those for the file name, except a deny or approver rule on other arguments.
            let applies = |found: &Match| match &prefix_match {
                None => found.rule.list >= RuleList::Ask,
                Some(primary) => found.rule.is_mandatory() && !primary.words[1..].starts_with(&found.words[1..]),
            };
            restrictions.extend(others.into_iter().chain(found).filter(applies));
        }
        if self.allows_uncertain {
            restrictions.retain(|found| found.certainty != Certainty::UnknownWord || found.rule.is_mandatory());
        }
        if named.call.is_package {
            // A preset's `ask` rule for `pytest` does not apply to `python3 -m pytest`: the rule for `python3` does.
            restrictions.extend(prefix_match);
            restrictions.retain(|Match { rule, words, .. }| {
                rule.list == RuleList::Deny || rule.list == RuleList::Ask && (!rule.origin.is_preset || words.len() > 1)
            });
            return self.combine_restrictions(&restrictions);
        }
        let primary = match prefix_match {
            Some(found) if found.rule.approver.is_some() => {
                restrictions.push(found);
                None
            }
            Some(found) if writes.is_some() && self.is_write_unlisted(&found) => self.evaluate_unlisted(named, false),
            Some(found) if writes.is_some() => Some(self.evaluate_rule(&self.select_rule_for_write(found), writes)),
            Some(found) => Some(self.evaluate_rule(&found, None)),
            None => self.evaluate_unlisted(named, has_rule_for_file_name),
        };
        let restriction = self.combine_restrictions(&restrictions);
        // On a tie, report the more specific rule, and not `unlisted` or a rule for the whole program.
        let min_words = |decision| if decision == Decision::Deny { 1 } else { 2 };
        match primary.as_ref().is_some_and(|it| it.rule_words.len() >= min_words(it.decision)) {
            true => LayerDecision::merge(restriction, primary),
            false => LayerDecision::merge(primary, restriction),
        }
    }

    /// Returns the decision of the strictest match. Denies the call if two matches need different approvers.
    fn combine_restrictions<'a>(&'a self, matches: &[Match<'a>]) -> Option<LayerDecision<'a>> {
        let is_superseded = |shorter: &Match| {
            let extends =
                |longer: &Match| longer.words.len() > shorter.words.len() && longer.words.starts_with(&shorter.words);
            let is_certain = |longer: &Match| longer.certainty < Certainty::UnknownWord;
            matches.iter().any(|longer| is_certain(longer) && longer.rule.approver.is_some() && extends(longer))
        };
        let precedence = |found: &&Match| (found.rule.get_strictness(), Reverse(found.certainty), found.words.len());
        let effective = || matches.iter().filter(|found| found.rule.approver.is_none() || !is_superseded(found));
        let strictest = effective().max_by_key(precedence)?;
        let mut result = self.evaluate_rule(strictest, None);
        result.is_uncertain |= matches.iter().any(|found| found.certainty == Certainty::UnknownWord);
        result.has_explicit_restriction = matches.iter().any(|found| !found.rule.origin.is_preset);
        let conflicting =
            effective().find(|it| it.rule.approver.is_some() && it.rule.approver != strictest.rule.approver);
        if let Some(conflicting) = conflicting.filter(|_| result.decision == Decision::Ask) {
            let [one, other] = [strictest, conflicting].map(|found| to_excerpt(&found.words.join(" ")));
            let cause =
                format!("it may be both `{one}` and `{other}`, which need different approvers; run them separately");
            return Some(LayerDecision::new((Decision::Deny, &conflicting.rule.origin), cause));
        }
        Some(result)
    }

    /// Where every command is allowed, a preset's `read_only` rule only selects the access of a call that reads.
    fn is_write_unlisted(&self, Match { rule, words, .. }: &Match) -> bool {
        self.allows_uncertain
            && rule.origin.is_preset
            && rule.list == RuleList::ReadOnly
            && (1..words.len()).all(|length| self.get_rule(&words[..length]).is_none_or(|it| it.origin.is_preset))
    }

    /// Selects the rule for a `read_only` command that writes, which may be a shorter one. A preset's `git branch` must
    /// neither exempt `git branch -D` from an approver for `git`, nor restrict it where `git` is allowed.
    fn select_rule_for_write<'a>(&'a self, mut found: Match<'a>) -> Match<'a> {
        let mut shorter = (1..found.words.len()).rev().filter_map(|n| Some((n, self.get_rule(&found.words[..n])?)));
        let nearest = shorter.find(|(_, rule)| rule.list != RuleList::ReadOnly);
        if let Some((length, rule)) = nearest.filter(|_| found.rule.list == RuleList::ReadOnly)
            && (rule.approver.is_some() || rule.list == RuleList::Allow && found.rule.origin.is_preset)
        {
            found.words.truncate(length);
            found.rule = rule;
        }
        found
    }

    fn evaluate_rule<'a>(&'a self, found: &Match<'a>, writes: Option<&str>) -> LayerDecision<'a> {
        let Match { rule, words, certainty, overridden_words } = found;
        let (name, list, decision) = (to_excerpt(&words.join(" ")), rule.list.to_key(), rule.list.to_decision());
        let mut cause = format!("`{name}` is in {list}");
        match (certainty, overridden_words) {
            (Certainty::Prefix, None) => {}
            (Certainty::Prefix, Some(longer)) => {
                cause += &format!(", and the rule `{}` exempts only that exact command", to_excerpt(&longer.join(" ")));
            }
            (Certainty::Equivalent, _) => cause += ", which applies in any order or spelling of the arguments",
            (Certainty::AmbiguousSyntax, _) => {
                cause += ", which applies because the analysis cannot tell how the program parses these arguments";
            }
            (Certainty::UnknownWord, _) => {
                cause = format!(
                    "a word that is not known until it runs could make it `{name}`, which is in {list}; write the word out"
                );
            }
        }
        let is_uncertain = *certainty == Certainty::UnknownWord;
        if let Some(writes) = writes.filter(|_| rule.list == RuleList::ReadOnly) {
            return self.evaluate_write((Decision::Ask, &rule.origin), format!("{cause}, but here it {writes}"));
        } else if let Some(reason) = &rule.reason {
            cause = format!("{cause}; {reason}");
        } else if decision == Decision::Deny && !is_uncertain {
            cause += "; avoid it, or tell the user why it is needed";
        }
        let (access, approver) = (rule.list.to_access(), rule.approver.as_deref());
        LayerDecision {
            access,
            approver,
            rule_words: words.clone(),
            is_uncertain,
            has_explicit_restriction: rule.list >= RuleList::Ask && !rule.origin.is_preset,
            ..LayerDecision::new((decision, &rule.origin), cause)
        }
    }

    fn evaluate_write<'a>(&'a self, (decision, rule): (Decision, &'a str), cause: String) -> LayerDecision<'a> {
        match self.get_read_only_origin().filter(|_| decision == Decision::Ask) {
            Some(rule) => LayerDecision::new(
                (Decision::Deny, rule),
                format!("{cause}, and the workspace is read-only; print the result instead"),
            ),
            None => LayerDecision::new((decision, rule), cause),
        }
    }

    fn evaluate_unlisted(&self, named: &NamedCall, has_rule_for_file_name: bool) -> Option<LayerDecision<'_>> {
        let (decision, rule) = self.get_decision(Key::Unlisted)?;
        let name = to_excerpt(named.name.as_ref().unwrap_or(&named.call.program));
        let cause = format!("no rule lists `{name}`");
        Some(if decision == Decision::Allow {
            LayerDecision::new((decision, rule), format!("{cause}, and commands.unlisted allows the rest"))
        } else if (named.is_local || has_rule_for_file_name) && self.get_read_only_origin().is_none() {
            LayerDecision::new((Decision::Ask, rule), format!("{cause}, a program that is given by its path"))
        } else if decision == Decision::Deny {
            LayerDecision::new(
                (decision, rule),
                format!(
                    "{cause}; use another command or a file tool, give a program of the workspace by its path, or ask the user to add it to the policy"
                ),
            )
        } else {
            LayerDecision::new((decision, rule), cause)
        })
    }

    fn evaluate_uncertainty(&self, uncertainty: &AnalysisUncertainty, is_call: bool) -> Option<LayerDecision<'_>> {
        use AnalysisUncertainty::{Indirect, Program, Write};
        let (Program(cause) | Indirect(cause) | Write(cause)) = uncertainty;
        let is_program = matches!(uncertainty, Program(_));
        // An assignment or an arithmetic expression does not widen the access of the line.
        let access = if is_program || is_call { Access::Write } else { Access::Read };
        let applies = |restriction: &&CommandRestriction| {
            !self.allows_uncertain || is_program && (restriction.denial.is_some() || restriction.approver.is_some())
        };
        let Some(restriction) = self.get_restriction().filter(applies) else {
            let cause =
                if self.allows_uncertain { "commands.uncertain is allow" } else { "the policy restricts no command" };
            let allowed = LayerDecision::new(self.get_decision(Key::Unlisted)?, cause.into());
            return Some(LayerDecision { access, ..allowed });
        };
        let decision = if is_program { self.decide_unknown_program() } else { Decision::Ask };
        if let Some((origin, denial_cause)) =
            restriction.denial.as_ref().filter(|_| is_program && decision != Decision::Deny)
        {
            return Some(LayerDecision {
                is_uncertain: true,
                ..LayerDecision::new((Decision::Deny, origin), format!("{cause} ({denial_cause})"))
            });
        }
        let approver = restriction.approver.as_deref().filter(|_| is_program);
        Some(LayerDecision {
            access,
            approver,
            is_uncertain: true,
            ..LayerDecision::new((decision, &restriction.origin), cause.clone())
        })
    }

    /// An unknown program may be an unlisted one, so an approval must not override `commands.unlisted = "deny"`.
    fn decide_unknown_program(&self) -> Decision {
        self.get_decision(Key::Unlisted).map_or(Decision::Ask, |(decision, _)| decision.max(Decision::Ask))
    }

    fn get_read_only_origin(&self) -> Option<&str> {
        self.get_scalar(Key::Writable).filter(|setting| setting.value == 0).map(|setting| &*setting.origin)
    }
}

//! Evaluation of one step of a line. The strictest layer decides.

use std::path::Path;

use super::layer::LayerDecision;
use super::matching::NamedCall;
use super::{FindingApproval, Part};
use crate::Policy;
use crate::decision::{Access, BUILT_IN, Decision};
use crate::error::{escape_text, to_excerpt};
use crate::shell::Step;

impl Policy {
    pub(super) fn evaluate_step(&self, step: &Step, workspace: &Path) -> Part {
        let named = NamedCall::from_step(self, step, workspace);
        let evaluate = |layer| Some((layer, self.evaluate_in_layer(layer, step, named.as_ref(), workspace)?));
        let (layers, decisions): (Vec<_>, Vec<_>) = self.layers.iter().filter_map(evaluate).unzip();
        let is_uncertain = decisions.iter().any(|it| it.is_uncertain);
        let words = named.as_ref().filter(|_| !is_uncertain).map_or_default(|named| named.get_prefix_words());
        let default_decision = LayerDecision {
            access: Access::Read,
            ..LayerDecision::new((Decision::Allow, BUILT_IN), "no rule names it".into())
        };
        let LayerDecision { decision, rule, rule_words, cause, approver, .. } =
            decisions.iter().rev().max_by_key(|it| it.get_strictness()).unwrap_or(&default_decision);
        let access = decisions.iter().map(|it| it.access).min().unwrap_or(Access::Read);
        // A package gets its access from the step of the program that runs it.
        let is_package = step.call.as_ref().is_some_and(|call| call.is_package);
        let writes = *decision != Decision::Deny && !is_package && self.admit_write().is_ok();
        let exact = if *decision == Decision::Ask { get_exact_words(step, &words) } else { None };
        let asking = layers.into_iter().zip(&decisions).filter(|(_, it)| it.decision == Decision::Ask);
        let groups = (*decision == Decision::Ask).then(|| self.list_command_groups(step, named.as_ref(), asking));
        let mut part = Part {
            groups: groups.flatten().unwrap_or_default(),
            findings: FindingApproval::NotNeeded,
            exact: exact.unwrap_or_default(),
            words,
            rule_words: rule_words.clone(),
            text: step.source.text.clone(),
            decision: *decision,
            access: if writes { access } else { Access::Read },
            rule: (*rule).to_owned(),
            reason: String::new(),
            cause: String::new(),
            has_rule: !decisions.is_empty(),
            approver: approver.filter(|_| *decision == Decision::Ask).map(str::to_owned),
        };
        part.set_reason(cause);
        let conflicting = decisions.iter().find(|other| other.approver.is_some() && other.approver != *approver);
        if let Some(conflicting) = conflicting.filter(|_| part.decision == Decision::Ask) {
            (part.decision, part.access, part.approver) = (Decision::Deny, Access::Read, None);
            part.set_reason(&format!(
                "{} names a different approver; use the same approver in both rules",
                conflicting.rule
            ));
        }
        part
    }

    /// Whether the base layer gives `step` write access. Later layers are ignored, so that they cannot remove a
    /// finding.
    pub(super) fn base_allows_write(&self, step: &Step, workspace: &Path) -> bool {
        let named = NamedCall::from_step(self, step, workspace);
        self.layers[0].evaluate_step(step, named.as_ref()).is_some_and(|it| it.access == Access::Write)
    }

    /// Whether any layer has a rule that starts with `program`.
    pub(super) fn has_rule_for(&self, program: &str) -> bool {
        let words = [program.to_owned()];
        self.layers
            .iter()
            .any(|layer| layer.get_rule(&words).is_some() || layer.list_rules_extending(&words).next().is_some())
    }
}

/// Computes `Part::exact`: `words` if they cover every argument, or else the source text, then the redirect targets.
fn get_exact_words(step: &Step, words: &[String]) -> Option<Vec<String>> {
    let (call, text) = (step.call.as_ref().filter(|_| !words.is_empty())?, &step.source.text);
    let mut exact = match words.len() == 1 + call.args.len() - call.global_option_count {
        true => words.to_vec(),
        false if step.source.is_truncated => return None,
        false => vec![text.clone()],
    };
    for (count, file) in step.redirects.iter().flat_map(|files| &**files).enumerate() {
        exact.extend([">", file.as_literal().filter(|name| count < 8 && name.len() < 1024)?].map(String::from));
    }
    Some(exact)
}

impl Part {
    pub(super) fn set_reason(&mut self, cause: &str) {
        let (command, cause) = (to_excerpt(&self.text), escape_text(cause));
        self.reason = match (self.decision, &self.approver) {
            (Decision::Deny, _) => format!("`{command}` is denied: {cause}"),
            (Decision::Ask, Some(approver)) => format!("`{command}` needs approval from {approver}: {cause}"),
            (Decision::Ask, None) => format!("`{command}` needs approval: {cause}"),
            (Decision::Allow, _) => format!("`{command}` is allowed: {cause}"),
        };
        self.cause = cause;
    }
}

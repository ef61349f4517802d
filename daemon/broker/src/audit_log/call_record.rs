//! A call's two records: `call` before it runs, and `result` after it has ended.

use std::sync::Arc;

use paddock_audit::event::{Answerer, Call, Finding, Outcome, Script};
use paddock_audit::{CallContext, CallEncoder, Identity};
use paddock_policy::{Authorization, CommandEvaluation, Decision, Part, Policy};

use super::{AuditError, AuditLog};

pub struct CallRecord {
    /// Describes the request. The owner can add to it until `record_decision`, which sets the authorization's fields.
    pub call: Call,
    /// The owner fills this in before `record_result`.
    pub outcome: Outcome,
    log: Arc<AuditLog>,
    identity: Identity,
    policy: Arc<Policy>,
    /// Set by `record_decision`.
    encoder: Option<CallEncoder>,
}

impl CallRecord {
    /// `identity` includes the call's number. Nothing is written yet.
    pub fn new(log: Arc<AuditLog>, identity: Identity, policy: Arc<Policy>, call: Call) -> Self {
        Self { call, outcome: Outcome::default(), log, identity, policy, encoder: None }
    }

    /// Writes the `call` record. Call it once; the call must not run unless it succeeds.
    pub fn record_decision(&mut self, authorization: &Authorization) -> Result<(), AuditError> {
        let call = &mut self.call;
        (call.decision, call.access) = (Some(authorization.decision), Some(authorization.access));
        (call.rule, call.reason) = (authorization.rule.clone(), authorization.reason.clone());
        call.required_approver.clone_from(&authorization.approver);
        if let Some(analysis) = &authorization.analysis {
            add_analysis(call, analysis);
        }
        self.record_call(authorization.analysis.as_ref().map_or(&[], |analysis| &analysis.scripts))
    }

    /// Keeps the call's first approval for the `result` record.
    pub fn set_approval(&mut self, approved: bool, answerer: Answerer, approver: Option<String>) {
        let outcome = &mut self.outcome;
        if outcome.approved.is_none() {
            (outcome.approved, outcome.answerer, outcome.approver) = (Some(approved), Some(answerer), approver);
        }
    }

    /// Writes the `result` record, after a `call` record without a decision if the call was never authorized. The call
    /// has already ended, so a failure is only logged and counted.
    pub fn record_result(&mut self) {
        if self.encoder.is_none() {
            let _ = self.record_call(&[]);
        }
        self.log.metrics.count_result(&self.outcome);
        if let Some(encoder) = self.encoder.take() {
            let _ = self.log.append(&encoder.encode_result(std::mem::take(&mut self.outcome)));
        }
    }

    fn record_call(&mut self, scripts: &[paddock_policy::Script]) -> Result<(), AuditError> {
        let call = Call { policy: self.policy.hash(), ..std::mem::take(&mut self.call) };
        self.log.metrics.count_call(&call);
        let context = CallContext { policy: &self.policy, scripts };
        let (entry, encoder) = CallEncoder::encode_call(&self.identity, call, Some(context));
        self.encoder = Some(encoder);
        self.log.append(&entry)
    }
}

fn add_analysis(call: &mut Call, CommandEvaluation { parts, findings, scripts, .. }: &CommandEvaluation) {
    let convert_finding =
        |paddock_policy::Finding { script, line, what, excerpt }| Finding { script, line, what, excerpt };
    let convert_script = |script: &paddock_policy::Script| Script {
        name: script.name.clone(),
        path: script.path.as_ref().map(|path| path.to_string_lossy().into()),
        hash: script.hash.clone(),
    };
    call.findings = findings.iter().cloned().map(convert_finding).collect();
    call.scripts = scripts.iter().map(convert_script).collect();
    let denied_parts = parts.iter().filter(|part| part.decision == Decision::Deny && findings.is_empty());
    call.denied = denied_parts.map(|part| get_permitting_words(part).to_vec()).collect();
}

/// Returns the words of the rule that would permit a denied command: those of the deny rule, since only an equal rule
/// overrides it, or for an unlisted command its program and subcommand.
fn get_permitting_words(Part { words, rule_words, .. }: &Part) -> &[String] {
    // The second word of `jq .name` is not a subcommand.
    let is_subcommand = |word: &String| word.starts_with(char::is_alphabetic) && !word.contains(['.', '/']);
    let prefix = &words[..words.len().min(1 + usize::from(words.get(1).is_some_and(is_subcommand)))];
    if rule_words.is_empty() || words.is_empty() { prefix } else { rule_words }
}

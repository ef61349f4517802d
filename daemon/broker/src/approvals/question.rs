//! The kinds of approval request.

use std::path::Path;

use paddock_audit::event::GrantKind as Kind;
use paddock_policy::{Access, CommandEvaluation, Decision, Part, Policy, Verdict};
use paddock_proto::v1::{Answerer, ApprovalRequest, AskedCommand, Subject};

use crate::approvals::grant::{Grant, Requirement};
use crate::convert::{convert_access, convert_finding};

/// A line that asks about more commands than this neither yields grants nor is covered by them.
const MAX_COVERED_COMMANDS: usize = 100;

pub struct Question {
    pub(super) request: ApprovalRequest,
    grant_source: GrantSource,
}

/// The input from which an approval's grants are derived.
enum GrantSource {
    Commands(Vec<Part>),
    Other(Option<Grant>),
}

impl Question {
    pub fn for_command(line: &str, evaluation: &CommandEvaluation) -> Self {
        let CommandEvaluation { reason, rule, access, .. } = evaluation;
        let parts = evaluation.parts.iter().filter(|part| part.decision == Decision::Ask);
        let asked = parts.clone().map(|part| AskedCommand { words: part.words.clone(), reason: part.reason.clone() });
        // An entry without words, so that no approved prefix matches a script's findings.
        let findings = evaluation.findings_ask.then(|| AskedCommand { words: Vec::new(), reason: reason.clone() });
        let request = ApprovalRequest {
            asked: asked.chain(findings).collect(),
            findings: evaluation.findings.iter().cloned().map(convert_finding).collect(),
            approver: evaluation.approver.clone().unwrap_or_default(),
            ..create_request(Subject::Command, line.into(), reason, rule, *access)
        };
        // Second-person approvals never yield grants.
        let may_last = evaluation.approver.is_none();
        Self { request, grant_source: GrantSource::Commands(parts.filter(|_| may_last).cloned().collect()) }
    }

    pub fn for_host(host: &str, port: u16, verdict: &Verdict) -> Self {
        let request =
            create_request(Subject::Host, format!("{host}:{port}"), &verdict.reason, &verdict.rule, Access::Read);
        Self { grant_source: GrantSource::Other(Grant::new(Kind::Host, &[&request.command])), request }
    }

    /// A call of an MCP server's or a plugin's tool.
    pub fn for_tool(name: &str, arguments: &serde_json::Value, verdict: &Verdict) -> Self {
        let Verdict { reason, rule, access, .. } = verdict;
        let request = create_request(Subject::Tool, format!("{name} {arguments}"), reason, rule, *access);
        Self { request, grant_source: GrantSource::Other(Grant::new(Kind::Tool, &[name])) }
    }

    /// A server or plugin that the workspace defines. `shown` describes what would start, and `hash` covers all of it.
    pub fn for_content(name: &str, shown: &str, hash: &str, access: Access) -> Self {
        let reason = format!("the workspace defines {name}, and you have not approved this content ({hash:.12})");
        let request =
            create_request(Subject::Content, format!("{name}\n{shown}"), &reason, paddock_policy::BUILT_IN, access);
        Self { request, grant_source: GrantSource::Other(Grant::new(Kind::Content, &[name, hash])) }
    }

    /// A change to a path in `workspace.reviewed`. Its approval yields no grant.
    pub fn for_file_change(path: &Path, diff: &str, Verdict { reason, rule, access, .. }: &Verdict) -> Self {
        let shown = format!("{}\n{}", paddock_messages::text::format_path(path), diff.trim_suffix('\n'));
        Self {
            request: create_request(Subject::FileChange, shown, reason, rule, *access),
            grant_source: GrantSource::Other(None),
        }
    }

    /// A call that undo could not revert. Its approval yields no grant.
    pub fn for_irreversible_change(call: &str, Verdict { reason, rule, access, .. }: &Verdict) -> Self {
        Self {
            request: create_request(Subject::IrreversibleChange, call.into(), reason, rule, *access),
            grant_source: GrantSource::Other(None),
        }
    }

    /// Omits a file change's diff: the call's own record has the content, if the policy allows logging it.
    pub(super) fn get_recorded_subject(&self) -> &str {
        let shown = &self.request.command;
        if self.request.subject() == Subject::FileChange { shown.lines().next().unwrap_or(shown) } else { shown }
    }

    /// Returns a requirement for each part of the request, or none if only a single approval is possible.
    pub(super) fn derive_requirements(&self, policy: &Policy, workspace: &Path) -> Vec<Requirement> {
        match &self.grant_source {
            GrantSource::Commands(parts) if parts.len() > MAX_COVERED_COMMANDS => Vec::new(),
            GrantSource::Commands(parts) => {
                parts.iter().map(|part| Requirement::for_command(part, policy, workspace)).collect()
            }
            GrantSource::Other(grant) => {
                grant.iter().map(|grant| Requirement { specific: vec![grant.clone()], groups: Vec::new() }).collect()
            }
        }
    }

    /// Hosts and extension content are approved for the session by default, to avoid a prompt for each use.
    pub(super) fn has_session_scope(&self) -> bool {
        matches!(self.request.subject(), Subject::Host | Subject::Content)
    }

    pub(super) fn describe_reason(&self) -> String {
        format!("{} ({})", self.request.reason, self.request.rule)
    }

    /// Whether an advance approval by the command-line `flag` applies to this kind of request.
    pub(super) fn is_covered_by(&self, flag: Answerer) -> bool {
        matches!(
            (self.request.subject(), flag),
            (Subject::Command | Subject::Tool, Answerer::YesFlag | Answerer::PrefixFlag)
                | (Subject::IrreversibleChange, Answerer::YesFlag)
                | (Subject::Host, Answerer::HostFlag)
        )
    }
}

fn create_request(subject: Subject, command: String, reason: &str, rule: &str, access: Access) -> ApprovalRequest {
    ApprovalRequest {
        subject: subject.into(),
        command,
        reason: reason.into(),
        rule: rule.into(),
        access: convert_access(access).into(),
        ..ApprovalRequest::default()
    }
}

//! Restores the `Action` of a record, and compares the recorded decision with the draft's.

use std::{collections::HashMap, path::Path};

use paddock_audit::event::{Call, CallResult, Connection, Event, SHELL_TOOL};
use paddock_policy::{
    Access, Action, Authorization, BUILT_IN, Context, Decision, EmptyWorkspace, HttpRequest, Policy, SUB_AGENT_TOOL,
    ScriptText, SubAgentProfile, expand_tool_path,
};
use paddock_proto::v1::ErrorCode;

/// The content of each `text` record, by hash.
pub type Texts = HashMap<String, Vec<u8>>;

pub enum Comparison {
    NoDecision,
    /// The log lacks the start of the record's session, or the call's command.
    Unknown,
    Same,
    Changed {
        before: Permission,
        after: Permission,
        rule: String,
        reason: String,
    },
}

/// The parts of a decision that a replay compares.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub decision: Decision,
    /// Set for a shell line that is not denied.
    pub access: Option<Access>,
    /// Set for a shell line that needs a named approver.
    pub approver: Option<String>,
}

impl Permission {
    fn new(decision: Decision, access: Option<Access>, approver: Option<String>) -> Self {
        let access = access.filter(|_| decision != Decision::Deny);
        Self { decision, access, approver: approver.filter(|_| decision == Decision::Ask) }
    }
}

/// `policy` is the draft as resolved for the event's session, if the log holds the session's start.
pub fn compare_event(event: &Event, policy: Option<&Policy>, texts: &Texts) -> Comparison {
    let Some(before) = get_recorded_permission(event) else { return Comparison::NoDecision };
    let Some(policy) = policy else { return Comparison::Unknown };
    let authorization = match event {
        Event::SessionOpened(session) => {
            let action = Action::OpenSession { reserved_paths: Vec::new() };
            policy.authorize(&action, &mut EmptyWorkspace(Path::new(&session.workspace)))
        }
        // The address that the host resolved to was refused, which no rule about the host's name changes.
        Event::Network(connection) if connection.rule == BUILT_IN => return Comparison::Same,
        Event::Network(Connection { host, port, .. }) => {
            policy.authorize(&Action::Connect { host: host.clone(), port: *port }, &mut EmptyWorkspace(Path::new("/")))
        }
        // The request was malformed, which no rule changes.
        Event::Request(request) if request.rule == BUILT_IN => return Comparison::Same,
        Event::Request(Connection { host, port, method: Some(method), path: Some(path), .. }) => {
            let request = HttpRequest { method: method.clone(), host: host.clone(), port: *port, path: path.clone() };
            policy.authorize(&Action::SendRequest(request), &mut EmptyWorkspace(Path::new("/")))
        }
        Event::Call(call) => match restore_action(call) {
            Some(action) => policy.authorize(&action, &mut RecordedScripts { call, texts }),
            None => return Comparison::Unknown,
        },
        Event::Result(result) => match authorize_file_call(result, policy) {
            Some(authorization) => authorization,
            None => return Comparison::Same,
        },
        _ => return Comparison::NoDecision,
    };
    let Authorization { decision, access, rule, reason, approver, .. } = authorization;
    match Permission::new(decision, is_shell_call(event).then_some(access), approver) {
        after if after == before => Comparison::Same,
        after => Comparison::Changed { before, after, rule: if rule.is_empty() { "-".into() } else { rule }, reason },
    }
}

fn is_shell_call(event: &Event) -> bool {
    matches!(event, Event::Call(call) if call.tool == SHELL_TOOL)
}

/// Each decision is taken from exactly one record.
fn get_recorded_permission(event: &Event) -> Option<Permission> {
    let decision = match event {
        Event::SessionOpened(_) => Decision::Allow,
        // A connection that needed an approval and got none is recorded as denied.
        Event::Network(Connection { asked: Some(true), .. }) => Decision::Ask,
        Event::Network(connection) | Event::Request(connection) => connection.decision,
        Event::Call(call) if call.paths.is_empty() => call.decision?,
        // The sandbox checks a file tool's paths, so only the result holds the whole decision.
        Event::Result(result) if result.call.paths.is_empty() => return None,
        Event::Result(result) if result.outcome.is_sandbox_refusal() => Decision::Deny,
        Event::Result(result) => result.call.decision?,
        _ => return None,
    };
    let shell_call = event.as_call().filter(|_| is_shell_call(event));
    let (access, approver) = shell_call.map_or_default(|call| (call.access, call.required_approver.clone()));
    Some(Permission::new(decision, access, approver))
}

/// Returns the action that the daemon authorized. `None` if the record has lost its command to truncation.
fn restore_action(call: &Call) -> Option<Action> {
    let access = call.access.unwrap_or(Access::Read);
    let action = match (call.source, call.tool.as_str(), call.get_command()) {
        (Some(source), ..) => Action::CallProviderTool {
            source: source.into(),
            provider: call.provider.clone()?,
            tool: call.provider_tool.clone(),
            access,
        },
        (None, _, Some(line)) => Action::RunShell { line: line.into() },
        (None, SHELL_TOOL, None) if call.arguments.is_string() => return None,
        (None, SUB_AGENT_TOOL, _) => {
            let profile = &call.arguments["profile"];
            Action::StartSubAgent { profile: profile.as_str().map_or_else(|| profile.to_string(), Into::into), access }
        }
        _ if call.paths.is_empty() => Action::AccessWorkspace(access),
        (None, tool, _) => Action::CallFileTool { tool: tool.into(), paths: call.paths.clone(), access },
    };
    let Some(sub_agent) = &call.sub_agent else { return Some(action) };
    let profile = SubAgentProfile::Named(sub_agent.profile.clone());
    Some(Action::InSubAgent { profile, tool: call.tool.clone(), action: Box::new(action) })
}

/// Authorizes the call as the daemon does, then predicts the sandbox's check of each path from its name. Returns
/// `None` if the sandbox's recorded refusal stands.
fn authorize_file_call(CallResult { call, outcome }: &CallResult, policy: &Policy) -> Option<Authorization> {
    let was_refused = outcome.is_sandbox_refusal();
    // A name does not reveal a symlink or a file's content, so the sandbox's answer outranks the prediction.
    let is_same_policy = || policy.hash() == call.policy;
    if was_refused && is_same_policy() {
        return None;
    }
    let workspace = Path::new(&call.workspace);
    let mut authorization = policy.authorize(&restore_action(call)?, &mut EmptyWorkspace(workspace));
    if authorization.decision == Decision::Deny {
        return Some(authorization);
    }
    // Only a grant makes such a path accessible.
    let has_grant = authorization.decision == Decision::Allow && !authorization.rule.is_empty();
    if outcome.error == ErrorCode::OutsideWorkspace && !has_grant {
        return None;
    }
    // An approval grants write access to a reviewed path.
    let required_access = if authorization.decision == Decision::Ask { Access::Read } else { authorization.access };
    for path in &call.paths {
        let action = Action::PredictPath { path: expand_tool_path(path).to_string_lossy().into() };
        let prediction = policy.authorize(&action, &mut RecordedFile { workspace, was_refused });
        // No grant led to this path. It is in a toolchain, a skill or a symlink, which the policy cannot predict.
        if prediction.decision == Decision::Deny && prediction.rule == BUILT_IN && call.rule.is_empty() {
            continue;
        }
        if prediction.decision == Decision::Deny || prediction.access < required_access {
            let is_disproved = !was_refused && is_same_policy();
            return Some(if is_disproved {
                authorization
            } else {
                Authorization { decision: Decision::Deny, ..prediction }
            });
        }
        if authorization.decision == Decision::Allow {
            authorization = prediction;
        }
    }
    Some(authorization)
}

/// Provides the scripts that were recorded with a shell call.
struct RecordedScripts<'a> {
    call: &'a Call,
    texts: &'a Texts,
}

impl Context for RecordedScripts<'_> {
    fn get_workspace(&self) -> &Path {
        Path::new(&self.call.workspace)
    }

    fn has_input(&self) -> bool {
        self.call.has_input
    }

    fn read_script(&mut self, path: &Path) -> ScriptText {
        let script = self.call.scripts.iter().find(|script| script.path.as_deref().map(Path::new) == Some(path));
        script.and_then(|script| self.texts.get(&script.hash)).cloned().map_or(ScriptText::Missing, ScriptText::Found)
    }
}

/// Reports a file as readable unless the sandbox refused it. A readable secret file was equal to git's copy.
struct RecordedFile<'a> {
    workspace: &'a Path,
    was_refused: bool,
}

impl Context for RecordedFile<'_> {
    fn get_workspace(&self) -> &Path {
        self.workspace
    }

    fn has_input(&self) -> bool {
        false
    }

    fn read_script(&mut self, _: &Path) -> ScriptText {
        if self.was_refused { ScriptText::Missing } else { ScriptText::Found(Vec::new()) }
    }
}

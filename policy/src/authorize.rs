//! The single entry point for policy decisions, shared by the daemon, `explain`, `[[test]]` and `replay`.

use std::path::PathBuf;

use crate::format::keys::Key;
use crate::{
    Access, BUILT_IN, CommandEvaluation, Context, Decision, HttpRequest, Policy, Profile, Refusal, ToolSource, Verdict,
};

/// The file tools that can propose a change to a path in `workspace.reviewed`. The sandbox refuses the others there.
const REVIEWABLE_TOOLS: [&str; 3] = ["write_file", "edit_file", "delete_file"];

/// A request that needs a policy decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Opens a session in the context's workspace. `reserved_paths` are Paddock's own socket, state and settings.
    OpenSession { reserved_paths: Vec<PathBuf> },
    /// Runs `bash -c LINE`.
    RunShell { line: String },
    /// Calls the file tool `tool`. Hidden and protected paths are not checked here: the sandbox enforces them.
    /// If the call is allowed and names a granted path, the rule is that of the grant.
    CallFileTool { tool: String, paths: Vec<String>, access: Access },
    /// Predicts the widest access that the sandbox grants to `path`.
    PredictPath { path: String },
    /// Loads a plugin or starts an MCP server. Allowed if at least one of its tools can be called.
    LoadProvider { source: ToolSource, provider: String, access: Access },
    /// Calls a plugin, or the tool `tool` of an MCP server.
    CallProviderTool { source: ToolSource, provider: String, tool: Option<String>, access: Access },
    /// Connects to a host. The caller checks the addresses that `host` resolves to.
    Connect { host: String, port: u16 },
    /// Predicts the decision for `HOST[:PORT]`, including the address check if `HOST` is a literal.
    PredictEndpoint { endpoint: String },
    /// Publishes the session's `port` on the host's loopback interface.
    PublishPort { port: u16 },
    /// Makes a change that undo cannot revert. `cause` is a clause that says what and why.
    ChangeIrreversibly { cause: String },
    /// Sends an HTTP request on a connection that `Connect` has authorized.
    SendRequest(HttpRequest),
    /// Predicts the decision for `METHOD URL`, as `PredictEndpoint` does for its host.
    PredictRequest { request: String },
    /// Starts a sub-agent. Each of its calls is authorized separately, as `InSubAgent`.
    StartSubAgent { profile: String, access: Access },
    /// Any call that only its workspace access decides, such as `diff`, `undo` or `job_output`.
    AccessWorkspace(Access),
    /// A sub-agent's call of `tool`, which performs `action`.
    InSubAgent { profile: SubAgentProfile, tool: String, action: Box<Action> },
}

/// The profile that restricts a sub-agent's calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SubAgentProfile {
    /// The policy's profile of this name.
    Named(String),
    /// The profile that the sub-agent started with. The policy's current profile of the same name applies too, so a
    /// reload can restrict a running sub-agent but not widen it.
    Initial(Profile),
}

/// The policy's decision about an `Action`.
#[must_use]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorization {
    pub decision: Decision,
    /// The workspace access that the action runs with.
    pub access: Access,
    /// `FILE:LINE` or `BUILT_IN`. Empty if the action is allowed and no rule applies to it.
    pub rule: String,
    pub reason: String,
    /// Who must approve: `group:NAME` or `user:NAME`. `None` if the session's own user can.
    pub approver: Option<String>,
    /// The commands, scripts and findings of a shell line.
    pub analysis: Option<CommandEvaluation>,
}

impl Policy {
    pub fn authorize(&self, action: &Action, context: &mut dyn Context) -> Authorization {
        if let Err(refusal) = self.admit_account() {
            return Authorization::deny(Access::Read, refusal);
        }
        match action {
            Action::OpenSession { reserved_paths } => {
                Authorization::from_check(Access::Read, self.admit_workspace(context.get_workspace(), reserved_paths))
            }
            Action::RunShell { line } => self.evaluate_command(line, context).into(),
            Action::CallFileTool { tool, paths, access } => {
                let mut reviewable_paths = paths.iter().filter(|_| REVIEWABLE_TOOLS.contains(&tool.as_str()));
                let review = reviewable_paths.find_map(|path| self.require_review(path, context.get_workspace()));
                let authorization = review.map_or_else(|| self.authorize_access(*access), Authorization::from);
                let grant = paths.iter().find_map(|path| self.find_grant_rule(path, context.get_workspace()));
                match grant.filter(|_| authorization.decision == Decision::Allow) {
                    Some(rule) => Authorization { rule, ..authorization },
                    None => authorization,
                }
            }
            Action::PredictPath { path } => match self.evaluate_path(path, context) {
                Ok(verdict) => verdict.into(),
                Err(error) => Authorization::deny(Access::Read, Refusal::built_in(error.to_string())),
            },
            Action::LoadProvider { source, provider, access } => self.authorize_provider(*source, provider, *access),
            Action::CallProviderTool { source, provider, tool, access } => {
                let verdict = self.evaluate_tool(*source, provider, tool.as_deref());
                match self.check_access(*access) {
                    Err(Refusal { reason, rule }) if verdict.decision != Decision::Deny => Authorization::deny(
                        *access,
                        Refusal { reason: format!("{provider} may write: {reason}"), rule },
                    ),
                    _ => Verdict { access: *access, ..verdict }.into(),
                }
            }
            Action::Connect { host, port } => self.evaluate_host(host, *port).into(),
            Action::SendRequest(it) => self.evaluate_request(it, self.evaluate_host(&it.host, it.port)).into(),
            Action::PredictRequest { request } => self.predict_request(request).into(),
            Action::PredictEndpoint { endpoint } => self.evaluate_endpoint(endpoint).into(),
            Action::PublishPort { port } => {
                self.authorize_by_setting(Key::Publish, Access::Read, &format!("port {port} would be published"))
            }
            Action::ChangeIrreversibly { cause } => self.authorize_by_setting(Key::Irreversible, Access::Write, cause),
            Action::StartSubAgent { profile, access } => match self.find_profile(profile) {
                Some(profile) => Authorization { rule: profile.rule.clone(), ..Authorization::allow(*access) },
                None => Authorization::deny(*access, Refusal::built_in(format!("there is no profile {profile:.60}"))),
            },
            Action::AccessWorkspace(access) => self.authorize_access(*access),
            Action::InSubAgent { profile, tool, action } => self.authorize_in_sub_agent(profile, tool, action, context),
        }
    }

    fn check_access(&self, access: Access) -> Result<(), Refusal> {
        if access == Access::Write { self.admit_write() } else { Ok(()) }
    }

    fn authorize_access(&self, access: Access) -> Authorization {
        Authorization::from_check(access, self.check_access(access))
    }

    fn authorize_by_setting(&self, key: Key, access: Access, cause: &str) -> Authorization {
        let setting = self.scalars.get(&key);
        let decision = setting.map_or(Decision::Deny, |setting| Decision::from_rank(setting.value));
        let rule = setting.map_or(BUILT_IN, |setting| &setting.origin).to_owned();
        Verdict { decision, access, rule, reason: format!("{cause}, and {key} is {decision}") }.into()
    }

    fn authorize_provider(&self, source: ToolSource, provider: &str, access: Access) -> Authorization {
        if !self.has_callable_tool(source, provider) {
            return self.evaluate_tool(source, provider, None).into();
        }
        let explain = |Refusal { reason, rule }| Refusal { reason: format!("it may write: {reason}"), rule };
        Authorization::from_check(access, self.check_access(access).map_err(explain))
    }

    fn authorize_in_sub_agent(
        &self,
        profile: &SubAgentProfile,
        tool: &str,
        action: &Action,
        context: &mut dyn Context,
    ) -> Authorization {
        let (name, initial) = match profile {
            SubAgentProfile::Named(name) => (name, None),
            SubAgentProfile::Initial(profile) => (&profile.name, Some(profile)),
        };
        let current = self.find_profile(name);
        let profiles = || initial.into_iter().chain(current);
        if current.is_none() || !profiles().all(|profile| profile.has_tool(tool)) {
            let reason = format!("a sub-agent with the profile {name} has no tool {tool:?}; report what needs doing");
            let rule = profiles().next().map_or(BUILT_IN, |profile| &profile.rule).into();
            return Authorization::deny(Access::Read, Refusal { reason, rule });
        }
        match profiles().find(|profile| profile.read_only) {
            Some(profile) if self.admit_write().is_ok() => self.to_read_only(&profile.rule).authorize(action, context),
            _ => self.authorize(action, context),
        }
    }
}

impl Authorization {
    /// Returns the refusal if the decision is `Deny`. `Ok` can still need an approval.
    pub fn into_result(self) -> Result<Self, Refusal> {
        match self.decision {
            Decision::Deny => Err(Refusal { reason: self.reason, rule: self.rule }),
            Decision::Allow | Decision::Ask => Ok(self),
        }
    }

    fn allow(access: Access) -> Self {
        Verdict { decision: Decision::Allow, access, rule: String::new(), reason: String::new() }.into()
    }

    fn deny(access: Access, refusal: Refusal) -> Self {
        Verdict { access, ..refusal.into() }.into()
    }

    fn from_check(access: Access, check: Result<(), Refusal>) -> Self {
        check.map_or_else(|refusal| Self::deny(access, refusal), |()| Self::allow(access))
    }
}

impl Refusal {
    fn built_in(reason: String) -> Self {
        Self { reason, rule: BUILT_IN.into() }
    }
}

impl From<Verdict> for Authorization {
    fn from(Verdict { decision, access, rule, reason }: Verdict) -> Self {
        Self { decision, access, rule, reason, approver: None, analysis: None }
    }
}

impl From<CommandEvaluation> for Authorization {
    fn from(analysis: CommandEvaluation) -> Self {
        Self {
            decision: analysis.decision,
            access: analysis.access,
            rule: analysis.rule.clone(),
            reason: analysis.reason.clone(),
            approver: analysis.approver.clone(),
            analysis: Some(analysis),
        }
    }
}

impl From<Authorization> for Verdict {
    fn from(Authorization { decision, access, rule, reason, .. }: Authorization) -> Self {
        Self { decision, access, rule, reason }
    }
}

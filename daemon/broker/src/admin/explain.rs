//! Reports a policy's decision about a shell line, a path or a host, without running anything.

use std::path::PathBuf;
use std::sync::Arc;

use paddock_policy::{Account, Action, Authorization, Decision, EmptyWorkspace, Policy, Verdict};
use paddock_proto::v1;
use paddock_proto::v1::explain_request::Subject;
use paddock_proto::v1::{ExplainRequest, Explanation, Ruling};

use crate::convert::{convert_access, convert_finding};
use crate::error::{BrokerError, Result};
use crate::identity::resolve_caller_by_name;
use crate::peer::Peer;
use crate::policy_store::PolicyStore;
use crate::process::scripts::evaluate_with_scripts;
use crate::runtime::run_blocking;
use crate::session::Session;
use crate::session_manager::SessionManager;

const MAX_GROUPS: usize = 256;
const MAX_NAME_BYTES: usize = 4096;

pub async fn explain_policy(
    manager: &Arc<SessionManager>,
    peer: &Peer,
    mut request: ExplainRequest,
) -> Result<Explanation> {
    let _count_guard = peer.quota.admit_call()?;
    let session = match request.session_id.as_str() {
        "" => None,
        id => Some(manager.sessions.get_own_session(peer, id)?),
    };
    let mut notices = Vec::new();
    let (policy, workspace) = match (request.opening.take(), &session) {
        (Some(opening), _) => {
            let account = resolve_subject_account(&manager.policy, peer, &request, &mut notices).await?;
            let (planner, session_policy) = manager.resolve_workspace(peer, account, opening, request.alone).await?;
            let policy = session_policy.get_policy();
            let action = Action::OpenSession { reserved_paths: planner.resolved.reserved.clone() };
            let admitted = policy.authorize(&action, &mut EmptyWorkspace(&planner.resolved.workspace)).into_result();
            notices.extend(admitted.err().map(|refusal| format!("no session could open here: {refusal}")));
            (policy, planner.resolved.workspace.clone())
        }
        (None, Some(session)) => (session.get_policy(), session.workspace.clone()),
        (None, None) => return Err(BrokerError::InvalidArgument("name a session or describe one".into())),
    };
    notices.extend_from_slice(policy.notices());
    let mut explanation = match request.subject {
        None => {
            let policy = Arc::clone(&policy);
            Explanation { policy_toml: run_blocking(move || policy.to_toml()).await?, ..Explanation::default() }
        }
        Some(subject) => explain_subject(session.as_deref(), workspace, Arc::clone(&policy), subject).await?,
    };
    (explanation.notices, explanation.policy_hash) = (notices, policy.hash());
    Ok(explanation)
}

/// Returns the account that the request asks about, or `None` for the caller.
async fn resolve_subject_account(
    policy: &PolicyStore,
    peer: &Peer,
    ExplainRequest { as_user, as_groups, alone, .. }: &ExplainRequest,
    notices: &mut Vec<String>,
) -> Result<Option<Account>> {
    let own = &peer.get_caller().await?.account;
    if as_groups.is_empty() && (as_user.is_empty() || *as_user == own.name) {
        return Ok(None);
    }
    if policy.is_binding() && !alone && !peer.credentials.uid.is_root() {
        let message = "only root can ask about another account's policy; to try a file of your own, add --alone";
        return Err(BrokerError::PermissionDenied(message.into()));
    }
    if as_groups.len() > MAX_GROUPS || as_groups.iter().chain([as_user]).any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(BrokerError::InvalidArgument("there are over 256 groups, or a name is too long".into()));
    }
    let name = as_user.clone();
    let find = move || (!name.is_empty()).then(|| resolve_caller_by_name(&name)).transpose();
    let mut account = match run_blocking(find).await? {
        Ok(found) => found.map_or_else(Account::anonymous, |caller| caller.account),
        Err(BrokerError::InvalidArgument(unknown)) => {
            notices.push(format!("{unknown}, so only --as-group gives it groups"));
            Account { name: as_user.clone(), ..Account::anonymous() }
        }
        Err(failure) => return Err(failure),
    };
    account.groups.extend_from_slice(as_groups);
    Ok(Some(account))
}

async fn explain_subject(
    session: Option<&Session>,
    workspace: PathBuf,
    policy: Arc<Policy>,
    subject: Subject,
) -> Result<Explanation> {
    let (Subject::Command(text) | Subject::Path(text) | Subject::Host(text) | Subject::Request(text)) = &subject;
    if text.len() > MAX_NAME_BYTES && !matches!(subject, Subject::Command(_)) {
        return Err(BrokerError::InvalidArgument("the path or host is too long".into()));
    }
    let action = match subject {
        Subject::Command(line) => Action::RunShell { line },
        Subject::Path(path) => Action::PredictPath { path },
        Subject::Request(request) => Action::PredictRequest { request },
        Subject::Host(endpoint) => Action::PredictEndpoint { endpoint },
    };
    let work = move |context: &mut dyn paddock_policy::Context| policy.authorize(&action, context);
    let authorization = match session {
        Some(session) => evaluate_with_scripts(session, false, false, work).await?,
        None => run_blocking(move || work(&mut EmptyWorkspace(&workspace))).await?,
    };
    Ok(convert_authorization(authorization))
}

fn convert_authorization(mut authorization: Authorization) -> Explanation {
    let (parts, findings) =
        authorization.analysis.take().map_or_default(|analysis| (analysis.parts, analysis.findings));
    let parts = parts.into_iter().map(|part| {
        let verdict = Verdict { decision: part.decision, access: part.access, rule: part.rule, reason: part.reason };
        create_ruling(verdict, part.text, part.approver)
    });
    let approver = authorization.approver.take();
    Explanation {
        ruling: Some(create_ruling(authorization.into(), String::new(), approver)),
        parts: parts.collect(),
        findings: findings.into_iter().map(convert_finding).collect(),
        ..Explanation::default()
    }
}

fn create_ruling(
    Verdict { decision, access, rule, reason }: Verdict,
    command: String,
    approver: Option<String>,
) -> Ruling {
    let decision = match decision {
        Decision::Allow => v1::Decision::Allow,
        Decision::Ask => v1::Decision::Ask,
        Decision::Deny => v1::Decision::Deny,
    };
    Ruling {
        decision: decision.into(),
        access: convert_access(access).into(),
        rule,
        reason,
        command,
        approver: approver.unwrap_or_default(),
    }
}

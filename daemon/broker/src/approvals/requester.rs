//! Resolves an approval question and records the outcome.

use std::sync::Arc;

use paddock_audit::event;
use paddock_audit::event::Event;
use paddock_policy::Policy;
use paddock_proto::v1::{Answerer, ApprovalAnswer, Scope};
use tokio_util::sync::CancellationToken;

use crate::approvals::channel::ApprovalChannel;
use crate::approvals::grant::{Grant, Requirement, SessionGrants};
use crate::approvals::pending::PendingApprovals;
use crate::approvals::question::Question;
use crate::approvals::standing::StandingApprovals;
use crate::error::{BrokerError, Result};
use crate::identity::generate_id;
use crate::runtime::run_blocking;
use crate::session_context::SessionContext;

/// An approval yields no more grants than this, because a prompt cannot show them clearly.
const MAX_OFFERED_GRANTS: usize = 12;

/// The approval state that all sessions share.
pub struct Approvals {
    pub standing: StandingApprovals,
    pub waiting: PendingApprovals,
    pub shutdown: CancellationToken,
}

/// Requests approvals on behalf of one call.
#[derive(Clone)]
pub struct ApprovalRequester {
    pub approvals: Arc<Approvals>,
    pub session_grants: Arc<SessionGrants>,
    pub session: Arc<SessionContext>,
    pub call: u64,
    pub channel: ApprovalChannel,
}

/// The outcome of an approval request.
pub struct ApprovalOutcome {
    /// The error is the reason for the refusal.
    pub verdict: Result<(), String>,
    pub answerer: event::Answerer,
    /// The account that answered.
    pub approver: Option<String>,
    scope: Scope,
}

impl ApprovalOutcome {
    fn new(verdict: Result<(), String>, answerer: event::Answerer, approver: Option<&str>) -> Self {
        Self { verdict, answerer, approver: approver.map(str::to_owned), scope: Scope::Unspecified }
    }

    fn unanswered(why: String) -> Self {
        Self::new(Err(why), event::Answerer::Nobody, None)
    }
}

impl ApprovalRequester {
    /// `Ok(Ok(()))` is an approval that the policy accepts and that is in the audit log. `Ok(Err(_))` is a refusal.
    pub async fn request_approval(&self, question: Question) -> Result<Result<(), String>> {
        Ok(self.resolve_question(question).await?.verdict)
    }

    pub async fn resolve_question(&self, mut question: Question) -> Result<ApprovalOutcome> {
        let (policy, session_grants) = (self.session.get_policy(), &self.session_grants);
        let requirements = question.derive_requirements(&policy, &self.session.workspace);
        let specific = collect_grants(&requirements, |requirement| requirement.specific.clone());
        if let Some(outcome) = self.find_earlier_approval(&requirements, &policy) {
            return self.record_outcome(&question, &specific, &outcome).map(|()| outcome);
        }

        let offer = |grants: Vec<Grant>| if policy.approvals().allow_standing { grants } else { Vec::new() };
        let for_workspace = offer(specific.clone());
        let for_session = offer(collect_grants(&requirements, Requirement::list_session_grants));
        question.request.approval_id = generate_id()?[..12].into();
        question.request.standing = for_workspace.iter().map(Grant::to_string).collect();
        question.request.session_coverage = for_session.iter().map(Grant::to_string).collect();
        let mut outcome = self.wait_for_answer(&question, &policy).await?;
        if outcome.verdict.is_ok() && self.session.get_policy().hash() != policy.hash() {
            outcome.verdict = Err("the policy changed while the approval was awaited. Call again.".into());
        }
        outcome.scope = match outcome.scope {
            _ if outcome.verdict.is_err() => Scope::Unspecified,
            Scope::Workspace if !for_workspace.is_empty() => Scope::Workspace,
            Scope::Session if !for_session.is_empty() => Scope::Session,
            Scope::Unspecified if !for_session.is_empty() && question.has_session_scope() => Scope::Session,
            _ => Scope::Unspecified,
        };
        let groups = for_session.iter().filter(|grant| outcome.scope == Scope::Session && !specific.contains(grant));
        self.record_outcome(&question, &specific.iter().chain(groups).cloned().collect::<Vec<_>>(), &outcome)?;
        match outcome.scope {
            Scope::Unspecified => {}
            Scope::Session => session_grants.insert_grants(for_session),
            Scope::Workspace => self.store_grants(for_workspace).await?,
        }
        Ok(outcome)
    }

    fn find_earlier_approval(&self, requirements: &[Requirement], policy: &Policy) -> Option<ApprovalOutcome> {
        let SessionContext { caller, workspace_key, .. } = &*self.session;
        let is_in_session = |grant: &Grant| self.session_grants.covers(grant);
        let is_anywhere = |grant: &Grant| {
            is_in_session(grant) || self.approvals.standing.covers(&caller.account, workspace_key, grant)
        };
        let is_met = |is_granted: &dyn Fn(&Grant) -> bool| {
            requirements.iter().all(|Requirement { specific, groups }| {
                !groups.is_empty() && groups.iter().all(is_in_session)
                    || !specific.is_empty() && specific.iter().all(is_granted)
            })
        };
        if requirements.is_empty() || !policy.approvals().allow_standing || !is_met(&is_anywhere) {
            return None;
        }
        let source = if is_met(&is_in_session) { event::Answerer::EarlierInSession } else { event::Answerer::Standing };
        Some(ApprovalOutcome::new(Ok(()), source, Some(&caller.account.name)))
    }

    async fn wait_for_answer(&self, question: &Question, policy: &Policy) -> Result<ApprovalOutcome> {
        let (request, wait) = (&question.request, policy.approvals().wait);
        let from = if request.approver.is_empty() { String::new() } else { format!(" from {}", request.approver) };
        let refuse_unanswered = |cause: &str| {
            let reason = question.describe_reason();
            ApprovalOutcome::unanswered(format!("it needs an approval{from}, and {cause}. {reason}"))
        };
        let mut pending = self.approvals.waiting.add_request(request, &self.session);
        let from_client = async {
            let answer = self.channel.request_answer(request.clone()).await;
            if !request.approver.is_empty() {
                // A second person must approve, so the client is only notified and its answer is ignored.
                std::future::pending::<()>().await;
            }
            Some((answer?, self.session.caller.account.name.clone()))
        };
        let answered = async {
            let (answer, by) = tokio::select! { biased; it = &mut pending.answer => it.ok()?, it = from_client => it? };
            self.validate_answer(&answer, &by, question, policy)
        };
        Ok(tokio::select! {
            outcome = answered => outcome.unwrap_or_else(|| refuse_unanswered("nobody gave one")),
            () = tokio::time::sleep(wait) => {
                refuse_unanswered(&format!("none came within {wait:?} (approvals.wait)"))
            }
            () = self.approvals.shutdown.cancelled() => refuse_unanswered("the daemon is stopping"),
            reason = self.session.wait_until_ended() => return Err(BrokerError::session_ended(reason)),
        })
    }

    /// Returns `None` if `answer` does not apply to `question`.
    fn validate_answer(
        &self,
        answer: &ApprovalAnswer,
        by: &str,
        question: &Question,
        policy: &Policy,
    ) -> Option<ApprovalOutcome> {
        let (answerer, is_own) = (answer.answerer(), by == self.session.caller.account.name);
        let verdict = match answer.approved {
            true if answerer == Answerer::Person => Ok(()),
            false if answerer == Answerer::Person => {
                Err(describe_rejection(if is_own { "the user" } else { by }, &answer.reason))
            }
            true if !is_own || !question.is_covered_by(answerer) => return None,
            true if policy.approvals().allow_yes => Ok(()),
            true => Err(format!("the policy wants a person to see each request. {}", question.describe_reason())),
            false => return None,
        };
        let scope = if answerer == Answerer::Person { answer.scope() } else { Scope::Unspecified };
        Some(ApprovalOutcome { scope, ..ApprovalOutcome::new(verdict, answerer.into(), Some(by)) })
    }

    fn record_outcome(&self, question: &Question, grants: &[Grant], outcome: &ApprovalOutcome) -> Result<()> {
        let approval = event::Approval {
            approved: outcome.verdict.is_ok(),
            answerer: outcome.answerer,
            approver: outcome.approver.clone(),
            subject: question.get_recorded_subject().into(),
            about: question.request.subject().into(),
            rule: Some(question.request.rule.clone()),
            reason: outcome.verdict.clone().err(),
            covers: grants.iter().map(|grant| event::Grant { kind: grant.kind, words: grant.words.clone() }).collect(),
            scope: Some(outcome.scope.into()),
        };
        Ok(self.session.audit_log.record(&self.session.identity.with_call(self.call), Event::Approval(approval))?)
    }

    /// If the store cannot be written, `grants` still apply for the session.
    async fn store_grants(&self, grants: Vec<Grant>) -> Result<()> {
        let Self { approvals, session_grants, session, .. } = self.clone();
        run_blocking(move || {
            if let Err(error) =
                approvals.standing.add(&session.caller.account, &session.workspace, &session.workspace_key, &grants)
            {
                tracing::error!("cannot store a standing approval: {error}");
                session_grants.insert_grants(grants);
            }
        })
        .await
    }
}

/// Returns the distinct grants that together cover every requirement, or none if `list_grants` cannot.
fn collect_grants(requirements: &[Requirement], list_grants: impl Fn(&Requirement) -> Vec<Grant>) -> Vec<Grant> {
    let mut distinct = Vec::new();
    for grants in requirements.iter().map(list_grants) {
        if grants.is_empty() {
            return Vec::new();
        }
        for grant in grants {
            if !distinct.contains(&grant) {
                distinct.push(grant);
            }
        }
    }
    if distinct.len() > MAX_OFFERED_GRANTS { Vec::new() } else { distinct }
}

fn describe_rejection(who: &str, reason: &str) -> String {
    if reason.is_empty() { format!("{who} said no.") } else { format!("{who} said no: {reason}") }
}

//! Requests an approval for a host whose decision is `Ask`.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use paddock_audit::event::{Answerer, Approval, Event, Grant, GrantKind, Subject};
use paddock_policy::Verdict;

use crate::approvals::question::Question;
use crate::approvals::requester::ApprovalRequester;
use crate::error::{BrokerError, Result};
use crate::lifetime::Gauge;
use crate::network::egress::{Egress, MAX_REFUSED};
use crate::network::target::{Target, describe_blocked_connection};
use crate::runtime::lock;

/// An approval, or the reason for the refusal.
type Answer = Result<(), String>;

#[derive(Default)]
pub struct HostApprovals {
    state: Mutex<State>,
    /// The hosts approved for this command. Longer-lasting grants are in `approvals`.
    approved: Mutex<HashSet<Target>>,
    /// Held during a request, so that concurrent connections to one host cause one prompt.
    request_lock: Arc<tokio::sync::Mutex<()>>,
    open_requests: Gauge,
}

#[derive(Default)]
struct State {
    /// The calls whose clients can be asked.
    requesters: Vec<ApprovalRequester>,
    /// The reason for each host whose approval was refused.
    declined: HashMap<Target, String>,
    /// The hosts that were refused because no call was attached.
    deferred: Vec<(Target, Verdict)>,
}

/// Keeps a call's requester attached until it is dropped.
pub struct RequesterGuard(Arc<Egress>, u64);

impl Drop for RequesterGuard {
    fn drop(&mut self) {
        lock(&self.0.host_approvals.state).requesters.retain(|requester| requester.call != self.1);
    }
}

impl Egress {
    /// The call must keep receiving its client's messages while the guard exists.
    pub fn attach_requester(self: &Arc<Self>, requester: ApprovalRequester) -> RequesterGuard {
        let requester_guard = RequesterGuard(Arc::clone(self), requester.call);
        lock(&self.host_approvals.state).requesters.push(requester);
        requester_guard
    }

    /// Counts the open approval requests.
    pub fn get_open_requests(&self) -> &Gauge {
        &self.host_approvals.open_requests
    }

    /// Requests approvals for the hosts that were refused while no call was attached. Returns true if there were any.
    pub async fn request_deferred_approvals(self: &Arc<Self>) -> Result<bool> {
        let deferred = std::mem::take(&mut lock(&self.host_approvals.state).deferred);
        for (target, verdict) in &deferred {
            lock(&self.host_approvals.state).declined.remove(target);
            self.add_note(match self.request_host_approval(target, verdict).await? {
                Ok(()) => format!("{target} has been approved since, so try again."),
                Err(why) => describe_blocked_connection(target, &why),
            });
        }
        Ok(!deferred.is_empty())
    }

    pub(super) async fn request_host_approval(self: &Arc<Self>, target: &Target, verdict: &Verdict) -> Result<Answer> {
        if self.is_approved(target)? {
            return Ok(Ok(()));
        }
        let (open_requests, request_lock) = (
            self.host_approvals.open_requests.increment(),
            Arc::clone(&self.host_approvals.request_lock).lock_owned().await,
        );
        let (egress, target, verdict) = (Arc::clone(self), target.clone(), verdict.clone());
        // The request runs in its own task, so if the program times out first, the answer applies to its next attempt.
        let ask = tokio::spawn(async move {
            let _held = (open_requests, request_lock);
            tokio::select! {
                answer = egress.ask_attached_call(target, verdict) => answer,
                () = egress.wait_until_closed() => Ok(Err("the command has ended".into())),
            }
        });
        ask.await.map_err(|error| BrokerError::Internal(error.to_string()))?
    }

    pub(super) fn has_declined(&self, target: &Target) -> bool {
        lock(&self.host_approvals.state).declined.contains_key(target)
    }

    /// Whether `target` was approved earlier in this command, or in advance by `--allow-host` or `--credential`.
    fn is_approved(&self, target: &Target) -> Result<bool> {
        let mut approved = lock(&self.host_approvals.approved);
        let credential_hosts = self.credentials.iter().flat_map(|it| &it.definition.hosts).map(|host| &host.pattern);
        if !approved.contains(target)
            && self.allowed.iter().chain(credential_hosts).any(|pattern| pattern.matches(&target.host, target.port))
            && self.session.get_policy().approvals().allow_yes
        {
            let approval = Approval {
                approved: true,
                answerer: Answerer::HostFlag,
                approver: None,
                subject: target.to_string(),
                about: Subject::Host,
                rule: None,
                reason: None,
                covers: vec![Grant { kind: GrantKind::Host, words: vec![target.to_string()] }],
                scope: None,
            };
            self.session.audit_log.record(&self.get_identity(), Event::Approval(approval))?;
            approved.insert(target.clone());
        }
        Ok(approved.contains(target))
    }

    async fn ask_attached_call(&self, target: Target, verdict: Verdict) -> Result<Answer> {
        let attached_requester = {
            let state = lock(&self.host_approvals.state);
            match state.declined.get(&target) {
                _ if self.is_approved(&target)? => return Ok(Ok(())),
                Some(why) => return Ok(Err(why.clone())),
                None if state.declined.len() >= MAX_REFUSED => {
                    return Ok(Err("too many were refused before it".into()));
                }
                None => state.requesters.last().cloned(),
            }
        };
        // The requester of an ended call reaches no client, but it still finds a standing approval.
        let question = Question::for_host(&target.format_url_host(), target.port, &verdict);
        let Err(why) = attached_requester.as_ref().unwrap_or(&self.creator).request_approval(question).await? else {
            lock(&self.host_approvals.approved).insert(target);
            return Ok(Ok(()));
        };
        let mut state = lock(&self.host_approvals.state);
        state.deferred.extend(attached_requester.is_none().then(|| (target.clone(), verdict)));
        state.declined.insert(target, why.clone());
        Ok(Err(why))
    }
}

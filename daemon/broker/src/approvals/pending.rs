//! Approval requests that await an answer, and the rules for who may answer.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use paddock_policy::Account;
use paddock_proto::v1::{ApprovalAnswer, ApprovalRequest, WaitingRequest};
use tokio::sync::oneshot;

use crate::error::{BrokerError, Result};
use crate::runtime::lock;
use crate::session_context::SessionContext;

#[derive(Default)]
pub struct PendingApprovals(Mutex<Vec<Entry>>);

struct Entry {
    request: ApprovalRequest,
    session: Arc<SessionContext>,
    since: Instant,
    answer: oneshot::Sender<Answered>,
}

/// An answer, and the name of the account that gave it.
type Answered = (ApprovalAnswer, String);

/// Removes its request from the list when dropped.
pub struct PendingApprovalGuard<'a> {
    waiting: &'a PendingApprovals,
    id: String,
    pub answer: oneshot::Receiver<Answered>,
}

impl PendingApprovals {
    pub fn add_request(&self, request: &ApprovalRequest, session: &Arc<SessionContext>) -> PendingApprovalGuard<'_> {
        let (answer, answer_senders) = oneshot::channel();
        let entry = Entry { request: request.clone(), session: Arc::clone(session), since: Instant::now(), answer };
        lock(&self.0).push(entry);
        PendingApprovalGuard { waiting: self, id: request.approval_id.clone(), answer: answer_senders }
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn list_visible(&self, account: &Account) -> Vec<WaitingRequest> {
        lock(&self.0)
            .iter()
            .filter(|entry| entry.is_visible_to(account))
            .map(|it| it.describe_request(account))
            .collect()
    }

    pub fn submit_answer(&self, account: &Account, answer: ApprovalAnswer) -> Result<WaitingRequest> {
        let (mut entries, id) = (lock(&self.0), answer.approval_id.clone());
        let index = entries.iter().position(|entry| entry.request.approval_id == id && entry.is_visible_to(account));
        let gone = || {
            BrokerError::NotFound(format!(
                "no request {id:.40} waits for you; it takes the whole id, and may have been answered"
            ))
        };
        let index = index.ok_or_else(gone)?;
        let described = entries[index].describe_request(account);
        // A rejection grants nothing, so the requesting account and root may also send one.
        if answer.approved && !described.may_approve {
            return Err(BrokerError::PermissionDenied(match &*entries[index].request.approver {
                "" => format!("only {} can approve this", described.user),
                approver => {
                    format!("the yes must come from {approver}, and from another account than the one that asks")
                }
            }));
        }
        entries.remove(index).answer.send((answer, account.name.clone())).map(|()| described).map_err(|_| gone())
    }
}

impl Entry {
    fn is_own(&self, account: &Account) -> bool {
        self.session.caller.account.uid == account.uid
    }

    fn may_approve(&self, account: &Account) -> bool {
        match self.request.approver.split_once(':') {
            _ if self.is_own(account) => self.request.approver.is_empty(),
            Some(("user", name)) => account.name == name || name.parse() == Ok(account.uid),
            Some(("group", name)) => account.groups.iter().any(|group| group == name),
            _ => false,
        }
    }

    fn is_visible_to(&self, account: &Account) -> bool {
        // A session can outlive its account, whose uid may have been reassigned.
        let is_former_owner = self.is_own(account) && self.session.caller.account.name != account.name;
        account.uid == 0 || !is_former_owner && (self.is_own(account) || self.may_approve(account))
    }

    fn describe_request(&self, viewer: &Account) -> WaitingRequest {
        WaitingRequest {
            request: Some(self.request.clone()),
            user: self.session.caller.account.name.clone(),
            session_id: self.session.id.clone(),
            workspace: self.session.workspace.to_string_lossy().into(),
            age_seconds: self.since.elapsed().as_secs(),
            may_approve: self.may_approve(viewer),
        }
    }
}

impl Drop for PendingApprovalGuard<'_> {
    fn drop(&mut self) {
        lock(&self.waiting.0).retain(|entry| entry.request.approval_id != self.id);
    }
}

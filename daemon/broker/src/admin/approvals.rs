//! The requests of `paddock approvals`: list, answer and revoke.

use std::io;
use std::sync::Arc;

use paddock_audit::event::{ApprovalRevoked, Event, Identity};
use paddock_policy::Account;
use paddock_proto::v1::{
    ApprovalAnswer, ListApprovalsResponse, RevokeApprovalsRequest, StandingApproval, WaitingRequest,
};

use crate::approvals::requester::Approvals;
use crate::approvals::standing::Entry;
use crate::audit_log::AuditLog;
use crate::error::{BrokerError, Result};
use crate::identity::resolve_caller_by_name;
use crate::peer::Peer;
use crate::policy_store::PolicyStore;
use crate::runtime::run_blocking;

const MAX_REASON_BYTES: usize = 4 << 10;

pub async fn list_approvals(approvals: &Approvals, peer: &Peer, user: &str) -> Result<ListApprovalsResponse> {
    let standing = approvals.standing.list(&resolve_account(peer, user).await?).map_err(convert_store_error)?;
    let waiting = approvals.waiting.list_visible(&peer.get_caller().await?.account);
    Ok(ListApprovalsResponse { waiting, standing: standing.iter().map(describe_standing_approval).collect() })
}

pub async fn answer_approval(
    approvals: &Approvals,
    policy: &PolicyStore,
    peer: &Peer,
    answer: ApprovalAnswer,
) -> Result<WaitingRequest> {
    let caller = peer.get_caller().await?;
    if answer.reason.len() > MAX_REASON_BYTES {
        return Err(BrokerError::InvalidArgument("the reason is longer than 4 KiB".into()));
    }
    if answer.approved && policy.for_account(&caller.account)?.admit_account().is_err() {
        return Err(BrokerError::PermissionDenied("the policy has disabled your account, so it cannot approve".into()));
    }
    approvals.waiting.submit_answer(&caller.account, answer)
}

pub async fn revoke_approvals(
    approvals: &Arc<Approvals>,
    audit_log: &AuditLog,
    peer: &Peer,
    RevokeApprovalsRequest { user, ids, all }: RevokeApprovalsRequest,
) -> Result<Vec<StandingApproval>> {
    let (account, by) = (resolve_account(peer, &user).await?, peer.get_caller().await?.account.name.clone());
    let entries = approvals.standing.list(&account).map_err(convert_store_error)?;
    if let Some(id) = ids.iter().find(|id| entries.iter().all(|entry| entry.id != **id)) {
        return Err(BrokerError::NotFound(format!("there is no standing approval {id:.40}, so none was revoked")));
    }
    let is_meant = move |entry: &Entry| all || ids.contains(&entry.id);
    let (owner, user, uid) = (Arc::clone(approvals), account.name.clone(), account.uid);
    let revoked =
        run_blocking(move || owner.standing.remove(&account, is_meant)).await?.map_err(convert_store_error)?;
    for Entry { workspace, grant, .. } in &revoked {
        let event = ApprovalRevoked { workspace: workspace.clone(), subject: grant.to_string(), approver: by.clone() };
        audit_log.record_or_warn(&Identity::for_account(&user, uid), Event::ApprovalRevoked(event));
    }
    Ok(revoked.iter().map(describe_standing_approval).collect())
}

async fn resolve_account(peer: &Peer, user: &str) -> Result<Account> {
    if user.is_empty() {
        return Ok(peer.get_caller().await?.account.clone());
    }
    let (own_uid, name) = (peer.credentials.uid, user.to_owned());
    let caller = run_blocking(move || resolve_caller_by_name(&name)).await??;
    if caller.credentials.uid != own_uid && !own_uid.is_root() {
        return Err(BrokerError::PermissionDenied("only root can see or revoke another account's approvals".into()));
    }
    Ok(caller.account)
}

fn describe_standing_approval(Entry { id, workspace, grant, since, .. }: &Entry) -> StandingApproval {
    let since = format!("{since:.0}");
    StandingApproval { id: id.clone(), workspace: workspace.clone(), covers: grant.to_string(), since }
}

fn convert_store_error(error: io::Error) -> BrokerError {
    BrokerError::Internal(format!("cannot use the standing approvals: {error}"))
}

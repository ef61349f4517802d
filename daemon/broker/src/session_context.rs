//! What the layers below `session` know about a session, and their only path to its sandbox.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use paddock_audit::Identity;
use paddock_messages::{Endpoint, OpenEndpoint, ResponseFrame, SandboxRequest};
use paddock_policy::Policy;
use paddock_proto::v1::ErrorCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::audit_log::AuditLog;
use crate::error::{BrokerError, Result};
use crate::identity::{Caller, generate_id};
use crate::pipeline::permit::Permit;
use crate::policy_store::SessionPolicy;
use crate::quota::AccountQuota;
use crate::sandbox_client::cgroups::Cgroup;
use crate::sandbox_client::connection::PendingRequest;
use crate::sandbox_client::pool::Sandbox;

/// How long a sandbox has to stop a request before its session is ended.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A request that needs no `Permit`, because it neither runs a program nor changes the workspace's files.
pub trait ControlRequest: SandboxRequest {}

impl ControlRequest for paddock_messages::AbortCheckpoint {}
impl ControlRequest for paddock_messages::BeginCheckpoint {}
impl ControlRequest for paddock_messages::DetachCheckpoint {}
impl ControlRequest for paddock_messages::DiagnoseOutput {}
impl ControlRequest for paddock_messages::EndCheckpoint {}
impl ControlRequest for paddock_messages::EndJob {}
impl ControlRequest for paddock_messages::FindExtensions {}
impl ControlRequest for paddock_messages::FindSocketOwner {}
impl ControlRequest for paddock_messages::FlushJobs {}
impl ControlRequest for paddock_messages::InstallTrust {}
impl ControlRequest for paddock_messages::ListListeningPorts {}
impl ControlRequest for paddock_messages::MeasureUsage {}
impl ControlRequest for paddock_messages::OpenEndpoint {}
impl ControlRequest for paddock_messages::PrepareBaseline {}
impl ControlRequest for paddock_messages::ProposeChange {}
impl ControlRequest for paddock_messages::ReadScript {}
impl ControlRequest for paddock_messages::TakeStaleFiles {}

pub struct SessionContext {
    pub id: String,
    pub caller: Arc<Caller>,
    pub workspace: PathBuf,
    pub workspace_key: String,
    /// The workspace, then each added directory that has its own undo journal.
    pub journal_roots: Vec<PathBuf>,
    pub session_policy: SessionPolicy,
    /// The fields that identify the session in the audit log.
    pub identity: Identity,
    pub audit_log: Arc<AuditLog>,
    pub quota: Arc<AccountQuota>,
    sandbox: Arc<Sandbox>,
    cancellation: CancellationToken,
    end_reason: OnceLock<String>,
}

/// Why a call was stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum StopReason {
    TimedOut,
    Cancelled,
}

impl SessionContext {
    pub fn new(
        caller: Arc<Caller>,
        (workspace, workspace_key, journal_roots): (PathBuf, String, Vec<PathBuf>),
        session_policy: SessionPolicy,
        sandbox: Arc<Sandbox>,
        audit_log: Arc<AuditLog>,
        quota: Arc<AccountQuota>,
    ) -> Result<Self> {
        let id = generate_id()?;
        let identity =
            Identity { session: id.clone(), ..Identity::for_account(&caller.account.name, caller.account.uid) };
        let (cancellation, end_reason) = (CancellationToken::new(), OnceLock::new());
        Ok(Self {
            id,
            caller,
            workspace,
            workspace_key,
            journal_roots,
            session_policy,
            identity,
            audit_log,
            quota,
            sandbox,
            cancellation,
            end_reason,
        })
    }

    /// The policy for a call that starts now.
    pub fn get_policy(&self) -> Arc<Policy> {
        self.session_policy.get_policy()
    }

    pub fn get_protections(&self) -> &[String] {
        &self.sandbox.protections
    }

    pub fn get_cgroup(&self) -> Option<&Cgroup> {
        self.sandbox.cgroup.as_ref()
    }

    /// Sends a request that runs a program or accesses the workspace on a call's behalf. `_permit` proves that the
    /// pipeline authorized the call. The caller must ensure that `request` matches the authorized action.
    pub fn execute_request<R: SandboxRequest>(
        &self,
        _permit: &Permit,
        request: R,
        fds: Vec<OwnedFd>,
    ) -> Result<PendingRequest<R>> {
        self.send_request(0, request, fds)
    }

    pub fn send_control_request<R: ControlRequest>(&self, request: R, fds: Vec<OwnedFd>) -> Result<PendingRequest<R>> {
        self.send_request(0, request, fds)
    }

    /// As `send_control_request`, for the recorder of `journal_roots[root_index]`.
    pub fn send_journal_request<R: ControlRequest>(
        &self,
        root_index: usize,
        request: R,
        fds: Vec<OwnedFd>,
    ) -> Result<PendingRequest<R>> {
        self.send_request(root_index, request, fds)
    }

    /// Fails once the session has ended, because the sandbox may then belong to another session.
    fn send_request<R: SandboxRequest>(
        &self,
        root_index: usize,
        request: R,
        fds: Vec<OwnedFd>,
    ) -> Result<PendingRequest<R>> {
        match self.get_end_reason() {
            Some(reason) => Err(BrokerError::session_ended(reason)),
            None => Ok(self.sandbox.client.send_request_for_root(root_index, request, fds)),
        }
    }

    /// Waits for the response to `pending`. Fails as soon as the session ends.
    pub async fn receive_response<R: SandboxRequest>(
        &self,
        mut pending: PendingRequest<R>,
    ) -> Result<ResponseFrame<R::Response>> {
        tokio::select! {
            biased;
            response = pending.receive_response() => {
                response.ok_or_else(|| BrokerError::session_ended("its sandbox has died"))
            }
            reason = self.wait_until_ended() => Err(BrokerError::session_ended(reason)),
        }
    }

    /// Waits for the response to `pending`. Stops the request first if either future completes or the session ends.
    pub async fn receive_or_stop<R: SandboxRequest>(
        &self,
        pending: &mut PendingRequest<R>,
        timed_out: impl Future<Output = ()>,
        cancelled: impl Future<Output = ()>,
    ) -> Result<(ResponseFrame<R::Response>, Option<StopReason>)> {
        let died = || BrokerError::session_ended("its sandbox has died");
        let stop_reason = tokio::select! {
            biased;
            response = pending.receive_response() => return response.map(|response| (response, None)).ok_or_else(died),
            () = timed_out => StopReason::TimedOut,
            () = cancelled => StopReason::Cancelled,
            _ = self.wait_until_ended() => StopReason::Cancelled,
        };
        pending.stop();
        match timeout(STOP_TIMEOUT, pending.receive_response()).await {
            Ok(response) => response.map(|response| (response, Some(stop_reason))).ok_or_else(died),
            Err(_) => {
                let reason = format!("its supervisor did not respond within {} s", STOP_TIMEOUT.as_secs());
                self.end(&reason);
                Err(BrokerError::session_ended(&reason))
            }
        }
    }

    /// Returns the descriptors of a socket or terminal that the supervisor opens in the session's namespaces.
    pub async fn open_endpoint<const N: usize>(&self, endpoint: Endpoint) -> Result<[OwnedFd; N]> {
        let response = self.receive_response(self.send_control_request(OpenEndpoint { endpoint }, Vec::new())?).await?;
        response.result?;
        response
            .fds
            .try_into()
            .map_err(|_| BrokerError::Internal(format!("unexpected sandbox response: expected {N} descriptors")))
    }

    /// Ends the session. Ignores `reason` if it has already ended.
    pub fn end(&self, reason: &str) {
        self.end_reason.get_or_init(|| reason.into());
        self.cancellation.cancel();
    }

    pub fn get_end_reason(&self) -> Option<&str> {
        self.end_reason.get().map(String::as_str)
    }

    /// Returns the reason why the session has ended.
    pub async fn wait_until_ended(&self) -> &str {
        self.cancellation.cancelled().await;
        self.get_end_reason().unwrap_or_default()
    }

    pub fn describe_cancellation(&self) -> String {
        match self.get_end_reason() {
            Some(reason) => format!("The call was cancelled, because the session has ended: {reason}."),
            None => "The call was cancelled.".into(),
        }
    }

    pub fn create_cancellation_error(&self) -> BrokerError {
        BrokerError::CallFailed(ErrorCode::Cancelled, self.describe_cancellation())
    }
}

//! A command in the sandbox: its start, streams, timeout and exit.

pub mod bulk_connections;
pub mod bulk_output;
pub mod capture;
pub mod client;
pub mod diagnostics;
pub mod environment;
pub mod input;
pub mod output;
pub mod pipe;
pub mod scripts;
pub mod streams;

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use paddock_messages::{Command, Exit, ResponseFrame, RunCommand};
use paddock_policy::Access;
use tokio::time::{sleep, timeout};

use crate::approvals::requester::ApprovalRequester;
use crate::error::Result;
use crate::network::egress::Egress;
use crate::network::{Network, ProxyToken};
use crate::pipeline::permit::Permit;
use crate::sandbox_client::cgroups::LimitEventCounts;
use crate::sandbox_client::connection::PendingRequest;
use crate::session_context::{SessionContext, StopReason};

/// A command that was sent to the sandbox. Dropping it stops the command.
pub struct Process {
    pub access: Access,
    /// `None` for a read-only command.
    pub proxy_token: Option<ProxyToken>,
    pending: PendingRequest<RunCommand>,
    limit_events: Option<LimitEventCounts>,
}

pub struct ProcessExit {
    pub exit: Exit,
    pub stop_reason: Option<StopReason>,
    pub notes: Vec<String>,
    pub blocked_hosts: Vec<String>,
}

impl Process {
    /// `streams` are the command's standard output and error, and its input if it has any.
    pub async fn launch(
        permit: &Permit,
        mut command: Command,
        network: &Network,
        requester: ApprovalRequester,
        streams: Vec<OwnedFd>,
    ) -> Result<Self> {
        let access = permit.get_access();
        let proxy_token = network.admit_command(access, &requester, &mut command.variables).await?;
        let limit_events = requester.session.get_cgroup().map(|cgroup| cgroup.read_limit_events());
        let pending = requester.session.execute_request(permit, RunCommand { access, command }, streams)?;
        proxy_token.iter().for_each(|proxy_token| proxy_token.set_request_id(pending.id));
        Ok(Self { access, proxy_token, limit_events, pending })
    }

    /// Waits for the command to exit. Stops it first if either future completes.
    pub async fn wait_for_exit(
        mut self,
        session: &SessionContext,
        timed_out: impl Future<Output = ()>,
        cancelled: impl Future<Output = ()>,
    ) -> Result<ProcessExit> {
        let (ResponseFrame { result, mut notes, .. }, stop_reason) =
            session.receive_or_stop(&mut self.pending, timed_out, cancelled).await?;
        let mut exit = result?;
        if let (Some(cgroup), Some(before), true) = (session.get_cgroup(), self.limit_events, exit.code != 0) {
            exit.limit = exit.limit.or(cgroup.find_exceeded_limit(before));
        }
        let mut blocked_hosts = Vec::new();
        if let Some(proxy_token) = self.proxy_token {
            proxy_token.finish().await;
            notes.splice(..0, proxy_token.egress.take_notes());
            blocked_hosts = proxy_token.egress.take_blocked_hosts();
        }
        Ok(ProcessExit { exit, stop_reason, notes, blocked_hosts })
    }
}

/// Completes after `command_timeout`, excluding waits for host approvals, and after `max_timeout` at the latest.
pub async fn wait_for_timeout(command_timeout: Duration, max_timeout: Duration, egress: Option<&Egress>) {
    let Some(pending_approvals) = egress.map(Egress::get_open_requests) else { return sleep(command_timeout).await };
    let count_down = async {
        let (mut remaining, mut since) = (command_timeout, Instant::now());
        while timeout(remaining, pending_approvals.wait_until_nonzero()).await.is_ok() {
            remaining = remaining.saturating_sub(since.elapsed());
            pending_approvals.wait_until_zero().await;
            since = Instant::now();
        }
    };
    let _ = timeout(max_timeout.max(command_timeout), count_down).await;
}

//! Creates sandboxes through the launcher, and pools those of ended sessions.
//!
//! Building a sandbox takes a few milliseconds and a walk of the workspace. The next session with the same account and
//! fingerprint reuses a reset sandbox instead. The planner is pooled too, which saves that session an exec.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use paddock_ipc::launcher::{AccountName, Request};
use paddock_ipc::{Credentials, ResultExt, launcher};
use paddock_messages::{
    Fingerprint, PlanDecision, PlannerRequest, Prune, ResetSandbox, ResolveWorkspace, ResolvedWorkspace, RetainState,
    SandboxReady, SandboxSpec, StoredWorkspace,
};
use paddock_policy::Account;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::error::{BrokerError, Result};
use crate::identity::Caller;
use crate::legacy_owners::LegacyOwners;
use crate::peer::Peer;
use crate::runtime::lock;
use crate::sandbox_client::cgroups::{Cgroup, Cgroups};
use crate::sandbox_client::connection::{FramedSocket, PendingRequest, SandboxClient, create_socket_pair};

/// An account name becomes part of a file name.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE_PER_ACCOUNT: usize = 4;
const MAX_IDLE_TOTAL: usize = 128;
/// If a reset takes longer than this, a new sandbox is built.
const RESET_TIMEOUT: Duration = Duration::from_millis(200);

const NO_CGROUP: &str = "the policy sets limits.require_cgroup, and the daemon has no cgroup v2 of its own; run it as a \
    systemd service with Delegate=yes, or give it one with --cgroup";

pub struct Sandbox {
    pub client: SandboxClient,
    pub protections: Vec<String>,
    pub notices: Vec<String>,
    pub cgroup: Option<Cgroup>,
    key: (Credentials, Fingerprint),
}

struct Idle {
    sandbox: Arc<Sandbox>,
    reset: PendingRequest<ResetSandbox>,
    since: Instant,
}

pub struct SandboxPool {
    launcher: UnixStream,
    cgroups: Option<Cgroups>,
    /// The oldest first.
    idle: Arc<Mutex<Vec<Idle>>>,
    planners: Arc<Mutex<HashMap<PlannerKey, (FramedSocket, Instant)>>>,
    /// `None` if the daemon serves one account, which then owns all state.
    legacy_owners: Option<Arc<LegacyOwners>>,
}

/// The caller's ids and account name.
type PlannerKey = (Credentials, String);

/// A planner process with the caller's credentials that has resolved the workspace, and waits for a `SandboxSpec`.
pub struct PlannerSession {
    socket: FramedSocket,
    pub resolved: ResolvedWorkspace,
}

impl SandboxPool {
    pub fn new(
        launcher: std::os::unix::net::UnixStream,
        cgroups: Option<Cgroups>,
        legacy_owners: Option<Arc<LegacyOwners>>,
    ) -> io::Result<Self> {
        launcher.set_nonblocking(true)?;
        let idle: Arc<Mutex<Vec<Idle>>> = Arc::default();
        let planners: Arc<Mutex<HashMap<_, (_, Instant)>>> = Arc::default();
        let (expiring, waiting) = (Arc::clone(&idle), Arc::clone(&planners));
        tokio::spawn(async move {
            loop {
                let oldest = lock(&expiring).first().map_or(Duration::ZERO, |idle| idle.since.elapsed());
                tokio::time::sleep(IDLE_TIMEOUT.saturating_sub(oldest)).await;
                lock(&expiring).retain(|idle| idle.since.elapsed() < IDLE_TIMEOUT);
                lock(&waiting).retain(|_, (_, since)| since.elapsed() < IDLE_TIMEOUT);
            }
        });
        Ok(Self { launcher: UnixStream::from_std(launcher)?, cgroups, idle, planners, legacy_owners })
    }

    pub async fn wait_for_launcher_exit(&self) {
        // The launcher never writes.
        let _ = self.launcher.async_io(Interest::READABLE, || Ok(rustix::io::read(&self.launcher, &mut [0])?)).await;
    }

    pub async fn resolve_workspace(
        &self,
        peer: &Peer,
        caller: &Caller,
        request: ResolveWorkspace,
    ) -> Result<PlannerSession> {
        let (socket, resolved) = self.request_from_planner(peer, caller, &PlannerRequest::Locate(request)).await?;
        Ok(PlannerSession { socket, resolved })
    }

    pub async fn list_storage(
        &self,
        peer: &Peer,
        caller: &Caller,
        prune: Option<Prune>,
    ) -> Result<Vec<StoredWorkspace>> {
        if prune.is_some() {
            // An idle sandbox locks its home.
            for idle in lock(&self.idle).extract_if(.., |idle| idle.sandbox.key.0.uid == peer.credentials.uid) {
                drop(idle.sandbox.client.send_request(RetainState {}, Vec::new()));
            }
        }
        Ok(self.request_from_planner(peer, caller, &PlannerRequest::Storage(prune)).await?.1)
    }

    async fn request_from_planner<T: DeserializeOwned>(
        &self,
        peer: &Peer,
        caller: &Caller,
        request: &PlannerRequest,
    ) -> Result<(FramedSocket, T)> {
        let (connection, Account { name, uid, .. }) = ([peer.connection.as_fd()], &caller.account);
        let kept = lock(&self.planners).remove(&(peer.credentials.clone(), name.clone()));
        // The account may have killed the pooled planner. Any other failure recurs below.
        if let Some((socket, _)) = kept
            && let Ok(response) = exchange_messages(&socket, request, &connection).await
        {
            return Ok((socket, response));
        }
        let (local_end, remote_end) = create_socket_pair().context("create the planner's socket")?;
        self.send_launcher_request(Request::StartPlanner, remote_end, peer).await?;
        let encode = |name| utf8_percent_encode(name, ESCAPED_IN_NAMES).to_string();
        let name = self.legacy_owners.as_ref().map(|owners| AccountName {
            current: encode(name),
            default_owner: encode(owners.get_name(*uid).unwrap_or(name)),
        });
        let socket = FramedSocket(local_end);
        // If the launcher's child has failed, `exchange` reads the cause.
        let _ = socket.send(&name, &[]).await;
        exchange_messages(&socket, request, &connection).await.map(|response| (socket, response))
    }

    async fn send_launcher_request(&self, request: Request, channel: OwnedFd, peer: &Peer) -> Result<()> {
        let send = || launcher::send_request(&self.launcher, request, &[channel.as_fd(), peer.connection.as_fd()]);
        Ok(self.launcher.async_io(Interest::WRITABLE, send).await.context("reach the launcher")?)
    }

    pub async fn acquire_sandbox(
        &self,
        peer: &Peer,
        PlannerSession { socket, .. }: PlannerSession,
        spec: &SandboxSpec,
    ) -> Result<Arc<Sandbox>> {
        if spec.limits.require_cgroup && self.cgroups.is_none() {
            return Err(BrokerError::FailedPrecondition(NO_CGROUP.into()));
        }
        let key = (peer.credentials.clone(), exchange_messages(&socket, spec, &[]).await?);
        if let Some(sandbox) = self.take_idle_sandbox(&key).await {
            if socket.send(&PlanDecision::Wait, &[]).await.is_ok() {
                lock(&self.planners).insert((key.0, spec.names.user.clone()), (socket, Instant::now()));
            }
            return Ok(sandbox);
        }
        let (planner_end, launcher_end) =
            std::os::unix::net::UnixStream::pair().context("create the launcher's channel")?;
        self.send_launcher_request(Request::CreateNamespace, launcher_end.into(), peer).await?;
        let make = |cgroups: &Cgroups| cgroups.create_cgroup(key.0.uid, &peer.quota.get_limits(), &spec.limits);
        let (cgroup, procs) = self.cgroups.as_ref().map(make).transpose().context("make the session's cgroup")?.unzip();
        let fds: Vec<_> = [planner_end.as_fd()].into_iter().chain(procs.as_ref().map(AsFd::as_fd)).collect();
        let SandboxReady { protections, notices } = exchange_messages(&socket, &PlanDecision::Build, &fds).await?;
        Ok(Arc::new(Sandbox { client: SandboxClient::new(socket), protections, notices, cgroup, key }))
    }

    /// Resets the sandbox of an ended session, and adds it to the pool.
    pub fn release_sandbox(&self, sandbox: Arc<Sandbox>) {
        let reset = sandbox.client.send_request(ResetSandbox {}, Vec::new());
        let uid = sandbox.key.0.uid;
        let mut idle = lock(&self.idle);
        let own: Vec<_> = (0..idle.len()).filter(|index| idle[*index].sandbox.key.0.uid == uid).collect();
        if own.len() >= MAX_IDLE_PER_ACCOUNT || idle.len() >= MAX_IDLE_TOTAL {
            idle.remove(own.first().copied().unwrap_or(0));
        }
        idle.push(Idle { sandbox, reset, since: Instant::now() });
    }

    async fn take_idle_sandbox(&self, key: &(Credentials, Fingerprint)) -> Option<Arc<Sandbox>> {
        let Idle { sandbox, mut reset, .. } = {
            let mut idle = lock(&self.idle);
            let index = idle.iter().position(|idle| idle.sandbox.key == *key)?;
            idle.remove(index)
        };
        let is_empty = timeout(RESET_TIMEOUT, reset.receive_response()).await.ok()??.result.is_ok();
        (is_empty && !sandbox.client.is_broken()).then_some(sandbox)
    }

    /// Ends the idle sandboxes, and waits for their cgroups to be removed.
    pub async fn close(&self) {
        lock(&self.idle).clear();
        lock(&self.planners).clear();
        if let Some(cgroups) = &self.cgroups {
            cgroups.close().await;
        }
    }
}

async fn exchange_messages<T: DeserializeOwned>(
    socket: &FramedSocket,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> Result<T> {
    // If the send fails, the peer's error is still readable.
    let _ = socket.send(message, fds).await;
    socket.receive::<paddock_ipc::Result<T>>().await.context("set up the sandbox")?.0.map_err(BrokerError::from)
}

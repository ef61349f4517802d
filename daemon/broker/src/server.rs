//! Composes the broker, and runs it until shutdown. Running calls get time to finish and to be recorded.

use std::fs::File;
use std::future;
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Uid;
use paddock_ipc::ResultExt;
use paddock_ipc::launcher::PolicyFile;
use paddock_policy::Account;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::approvals::pending::PendingApprovals;
use crate::approvals::requester::Approvals;
use crate::approvals::standing::StandingApprovals;
use crate::audit_log::{AuditLog, Gauges, serve_metrics};
use crate::error::{BrokerError, Result};
use crate::grpc::listener::Acceptor;
use crate::grpc::service::Service;
use crate::grpc::spawn_server;
use crate::legacy_owners::LegacyOwners;
use crate::lifetime::{Lifetime, STOPPING};
use crate::pipeline::requests::Pipeline;
use crate::policy_store::PolicyStore;
use crate::process::bulk_connections::BulkConnections;
use crate::quota::Quotas;
use crate::reload::Reloader;
use crate::runtime::{run_blocking, wait_until_empty};
use crate::sandbox_client::cgroups::Cgroups;
use crate::sandbox_client::pool::SandboxPool;
use crate::session_manager::SessionManager;

/// A command can block one thread for each of its pipes, so this must exceed what the account limits allow.
const MAX_THREADS: usize = 1 << 16;

/// How long running calls may go on after a signal. A second signal ends the wait.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// How long stopped calls have to write their audit records.
const RECORDING_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a private daemon waits for the client that started it.
const FIRST_CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

const MEMORY_RELEASE_INTERVAL: Duration = Duration::from_secs(1);

pub struct BrokerConfig {
    pub listener: UnixListener,
    pub metrics: Option<TcpListener>,
    pub launcher: UnixStream,
    /// `None` leaves the policy to the one account that is served.
    pub policy: Option<Vec<PolicyFile>>,
    pub audit_directory: File,
    /// The directory of the standing approvals.
    pub approvals: File,
    pub cgroup: Option<PathBuf>,
    /// The daemon's own socket, state and policy.
    pub reserved: Vec<PathBuf>,
    /// The one account that is served, unless all are.
    pub only: Option<Uid>,
    pub idle_timeout: Option<Duration>,
}

/// Serves until shutdown. Calls `ready` once the signal handlers are installed.
pub fn serve(setup: BrokerConfig, ready: impl FnOnce() -> paddock_ipc::Result<()>) -> paddock_ipc::Result<()> {
    // A single thread, because a thread switch would cost more than a short call. Slow work runs on the blocking pool.
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(MAX_THREADS).enable_all().build();
    let runtime = runtime.context("start the broker")?;
    let result = runtime.block_on(run(setup, ready));
    runtime.shutdown_background();
    result.map_err(|error| paddock_ipc::SetupError::Unavailable(error.to_string()))
}

async fn run(config: BrokerConfig, ready: impl FnOnce() -> paddock_ipc::Result<()>) -> Result<()> {
    let BrokerConfig {
        listener,
        metrics,
        launcher,
        policy,
        audit_directory,
        approvals,
        cgroup,
        reserved,
        only,
        idle_timeout,
    } = config;
    let (policy, cgroups) = (PolicyStore::parse(policy)?, cgroup.map(Cgroups::new));
    let log = paddock_audit::Log::open(audit_directory.into()).context("open the audit log")?;
    let legacy_owners = only.is_none().then(|| LegacyOwners::load(&approvals, &log).map(Arc::new));
    let legacy_owners = legacy_owners.transpose().context("read approvals/owners.json")?;
    let default_policy = policy.for_account(&Account::anonymous())?;
    let lifetime = Arc::new(Lifetime::default());
    let approvals = Approvals {
        standing: StandingApprovals::new(approvals, legacy_owners.clone()),
        waiting: PendingApprovals::default(),
        shutdown: lifetime.shutdown.clone(),
    };
    let reload_channel = launcher.try_clone().context("start the broker")?;
    let manager = Arc::new(SessionManager {
        sessions: Arc::default(),
        policy: Arc::new(policy),
        audit_log: AuditLog::start(log, &default_policy).context("write the audit log")?,
        launcher: Arc::new(launcher.try_clone().context("start the broker")?),
        sandboxes: SandboxPool::new(launcher, cgroups, legacy_owners).context("start the broker")?,
        approvals: Arc::new(approvals),
        lifetime: Arc::clone(&lifetime),
        reserved,
        is_shared: only.is_none(),
    });
    let reloader = Arc::new(Reloader::new(reload_channel, Arc::clone(&manager)));
    let bulk_connections = Arc::new(BulkConnections::default());
    let pipeline = Pipeline {
        sessions: Arc::clone(&manager.sessions),
        lifetime: Arc::clone(&lifetime),
        bulk_connections: Arc::clone(&bulk_connections),
    };

    tokio::spawn(release_unused_memory(lifetime.sessions.subscribe()));
    Arc::clone(&reloader).reload_on_sighup()?;
    if let Some(listener) = metrics {
        let manager = Arc::clone(&manager);
        serve_metrics(listener, move || encode_metrics(&manager)).context("serve the metrics")?;
    }
    let acceptor =
        Acceptor { accounts: Quotas::new(default_policy.limits().clone()), only, lifetime, bulk_connections };
    let service = Service { manager: Arc::clone(&manager), pipeline, reloader, published_ports: Arc::default() };
    spawn_server(listener, acceptor, service).await?;

    let result = wait_for_shutdown(&manager, idle_timeout, ready).await;
    manager.sandboxes.close().await;
    manager.audit_log.stop();
    result
}

fn encode_metrics(manager: &SessionManager) -> String {
    manager.audit_log.encode_metrics(Gauges {
        open_sessions: manager.lifetime.sessions.count(),
        running_calls: manager.lifetime.calls.len(),
        waiting_approvals: manager.approvals.waiting.count(),
    })
}

/// Returns free heap memory to the kernel whenever the session count halves.
async fn release_unused_memory(mut counts: watch::Receiver<usize>) {
    let mut peak = 0;
    while counts.changed().await.is_ok() {
        let count = *counts.borrow_and_update();
        peak = peak.max(count);
        if count < peak / 2 {
            peak = count;
            let _ = run_blocking(paddock_sys::release_free_memory).await;
        }
        tokio::time::sleep(MEMORY_RELEASE_INTERVAL).await;
    }
}

async fn wait_for_shutdown(
    manager: &SessionManager,
    idle_timeout: Option<Duration>,
    ready: impl FnOnce() -> paddock_ipc::Result<()>,
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("listen for signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("listen for signals")?;
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let lifetime = &manager.lifetime;
    let idle = async {
        match idle_timeout {
            Some(command_timeout) => wait_until_idle(lifetime.connections.subscribe(), command_timeout).await,
            None => future::pending().await,
        }
    };
    ready()?;

    let result = tokio::select! {
        () = signalled() => Ok(()),
        () = idle => Ok(()),
        // No session can open without the launcher, and only a restart can regain root's capabilities.
        () = manager.sandboxes.wait_for_launcher_exit() => {
            Err(BrokerError::FailedPrecondition("the launcher has died".into()))
        }
    };
    lifetime.shutdown.cancel();
    if result.is_ok() {
        tokio::select! { _ = timeout(DRAIN_TIMEOUT, wait_until_empty(&lifetime.calls)) => {}, () = signalled() => {} }
    }
    manager.sessions.list_all().iter().for_each(|session| session.end(STOPPING));
    let all_recorded = async { tokio::join!(wait_until_empty(&lifetime.calls), lifetime.sessions.wait_until_zero()) };
    let _ = timeout(RECORDING_TIMEOUT, all_recorded).await;
    // Lets the last responses reach their clients.
    let _ = timeout(Duration::from_millis(50), lifetime.connections.wait_until_zero()).await;
    result
}

/// Completes when there has been no connection for `time`.
async fn wait_until_idle(mut changes: watch::Receiver<usize>, command_timeout: Duration) {
    let is_empty = *changes.borrow_and_update() == 0;
    if is_empty && timeout(command_timeout.max(FIRST_CLIENT_TIMEOUT), changes.changed()).await.is_err() {
        return;
    }
    while changes.wait_for(|count| *count == 0).await.is_ok()
        && timeout(command_timeout, changes.changed()).await.is_ok()
    {}
}

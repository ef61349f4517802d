//! Opens sessions, applies a reloaded policy to them, and closes them.

mod reapply;
mod request;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use paddock_audit::{Identity, event};
use paddock_messages::{ResolveWorkspace, SandboxSpec};
use paddock_policy::{Account, Action, AddedDirectory, Document, EmptyWorkspace, Policy, Refusal};
use paddock_proto::v1::session_event::Event;
use paddock_proto::v1::{self, OpenSessionRequest, SessionEnded, SessionEvent, SessionOpened};
use tokio::sync::mpsc;

pub use self::reapply::reapply_policy;
use self::request::{parse_absolute_path, parse_added_directories};
use crate::approvals::requester::Approvals;
use crate::audit_log::AuditLog;
use crate::error::{BrokerError, Result};
use crate::identity::Caller;
use crate::lifetime::{GaugeGuard, Lifetime};
use crate::network::Network;
use crate::network::target::describe_denied_hosts;
use crate::peer::Peer;
use crate::policy_store::{PolicyLayers, PolicyStore, SessionPolicy};
use crate::process::environment::select_variables;
use crate::runtime::{run_blocking, run_blocking_unless};
use crate::sandbox_client::pool::{PlannerSession, Sandbox, SandboxPool};
use crate::session::catalog::Catalog;
use crate::session::table::SessionTable;
use crate::session::{CallScope, Session};
use crate::session_context::SessionContext;
use crate::tools::registry::list_tools;

/// A hung file system must not occupy an account's session quota forever.
const OPEN_TIMEOUT: Duration = Duration::from_secs(300);

const MAX_GOAL_BYTES: usize = 1 << 20;

const MAX_PATHS: usize = 64;

const SMALL_POLICY_BYTES: usize = 8 << 10;

pub struct SessionManager {
    pub sessions: Arc<SessionTable>,
    pub policy: Arc<PolicyStore>,
    pub sandboxes: SandboxPool,
    pub launcher: Arc<UnixStream>,
    pub approvals: Arc<Approvals>,
    pub audit_log: Arc<AuditLog>,
    pub lifetime: Arc<Lifetime>,
    /// The daemon's own socket, state and policy.
    pub reserved: Vec<PathBuf>,
    /// Whether the daemon serves more than one account.
    pub is_shared: bool,
}

impl SessionManager {
    pub async fn open_session(
        self: &Arc<Self>,
        peer: &Peer,
        request: OpenSessionRequest,
    ) -> Result<mpsc::Receiver<Result<SessionEvent>>> {
        self.lifetime.ensure_running()?;
        let caller = peer.get_caller().await?;
        let (workspace, base) = (request.workspace.clone(), self.policy.get_documents());
        let allowed_hosts = request.allowed_hosts.clone();
        let build = |slot| tokio::time::timeout(OPEN_TIMEOUT, self.build_session(peer, &caller, request.clone(), slot));
        let mut built = build(None).await;
        // A queued session holds no planner, and resolves its workspace and policy again when it has a slot.
        if let Ok(Err(BrokerError::SessionLimit(_))) = built {
            built = match peer.quota.wait_for_session_slot(&self.lifetime).await {
                Ok(slot) => build(Some(slot)).await,
                Err(refusal) => Ok(Err(refusal)),
            };
        }
        let hung = || BrokerError::Unavailable("the workspace did not answer in time; is its file system hung?".into());
        let (session, sandbox, count_guard) = built.unwrap_or_else(|_| Err(hung())).inspect_err(|refusal| {
            let Account { name, uid, .. } = &caller.account;
            let refused = event::SessionRefused { workspace, reason: refusal.to_string() };
            self.audit_log.record_or_warn(&Identity::for_account(name, *uid), event::Event::SessionRefused(refused));
        })?;

        // A reload while the session was opening did not apply to it.
        if !Arc::ptr_eq(&base, &self.policy.get_documents()) && !reapply_policy(&self.policy, &session, None) {
            return Err(BrokerError::Unavailable(
                "the policy changed while the session was being opened; try again".into(),
            ));
        }
        let (policy, session) = (session.get_policy(), Arc::new(session));
        let opened = SessionOpened {
            session_id: session.id.clone(),
            workspace: session.workspace.to_string_lossy().into(),
            tools: list_tools(&CallScope { session: Arc::clone(&session), child: None }),
            protections: session.get_protections().into(),
            notices: policy
                .notices()
                .iter()
                .chain(&sandbox.notices)
                .cloned()
                .chain(describe_denied_hosts("--allow-host", allowed_hosts, &policy))
                .collect(),
            passed_variables: policy.environment().pass.clone(),
            added_directories: policy.added_directories().iter().map(convert_added_directory).collect(),
            enclosing_repository: session
                .enclosing_repository
                .as_ref()
                .map_or_default(|it| it.to_string_lossy().into()),
        };
        self.record_opening(&session)?;
        self.sessions.insert(&session);

        let (events, stream) = mpsc::channel(2);
        let _ = events.try_send(Ok(SessionEvent { event: Some(Event::Opened(opened)) }));
        tokio::spawn(Arc::clone(self).close_when_ended(
            session,
            sandbox,
            events,
            (count_guard, self.lifetime.sessions.increment()),
        ));
        Ok(stream)
    }

    fn record_opening(&self, session: &Session) -> Result<()> {
        let (policy, own_layers, account) =
            (session.get_policy(), session.session_policy.get_layers(), &session.session_policy.account);
        // A private daemon's log settings follow its user's policy, but the flags of a single run must not shorten
        // retention.
        if !self.policy.is_binding() && own_layers.flags.is_empty() {
            self.audit_log.configure(&policy);
        }
        let opened = event::SessionOpened {
            workspace: session.workspace.to_string_lossy().into(),
            goal: session.goal.clone(),
            policy: policy.hash(),
            protections: session.get_protections().into(),
            groups: account.groups.clone(),
            home: account.home.to_string_lossy().into(),
            real_home: account.real_home.as_ref().map(|path| path.to_string_lossy().into()),
            layers: Vec::new(),
            added_directories: policy.added_directories().into(),
        };
        Ok(self.audit_log.record_session(&session.identity, opened, &self.policy.arrange_layers(&own_layers).1)?)
    }

    async fn build_session(
        self: &Arc<Self>,
        peer: &Peer,
        caller: &Arc<Caller>,
        request: OpenSessionRequest,
        slot: Option<GaugeGuard>,
    ) -> Result<(Session, Arc<Sandbox>, GaugeGuard)> {
        // Only the admin's policy sets the account's limits, and they are checked before any other work.
        let base = self.policy.is_binding().then(|| self.policy.for_account(&caller.account)).transpose()?;
        if let Some(base) = &base {
            base.admit_account().map_err(convert_refusal)?;
            peer.quota.set_limits(base.limits());
        }
        let count_guard = slot.map(Ok).or_else(|| base.as_ref().map(|_| peer.quota.admit_session())).transpose()?;

        let network = Network::new(&request.allowed_hosts, Arc::clone(&self.launcher))?;
        let (goal, client_variables) = (request.goal.clone(), select_variables(&request.environment, |_| true)?);
        let (planner, session_policy) = self.resolve_workspace(peer, None, request, false).await?;
        let policy = session_policy.get_policy();
        let count_guard = match count_guard {
            Some(count_guard) => count_guard,
            None => {
                peer.quota.set_limits(policy.limits());
                peer.quota.admit_session()?
            }
        };
        let (workspace, key) = (planner.resolved.workspace.clone(), planner.resolved.workspace_key.clone());
        let action = Action::OpenSession { reserved_paths: planner.resolved.reserved.clone() };
        let _allowed =
            policy.authorize(&action, &mut EmptyWorkspace(&workspace)).into_result().map_err(convert_refusal)?;

        let spec = SandboxSpec {
            names: caller.names.clone(),
            client_variables,
            grants: policy.grants().clone(),
            patterns: policy.path_patterns().clone(),
            limits: policy.limits().clone(),
            undo: policy.undo().clone(),
            is_disk_shared: self.is_shared,
        };
        if self.approvals.standing.needs_migration(&caller.account, &workspace) {
            let (approvals, caller, workspace, key) =
                (Arc::clone(&self.approvals), Arc::clone(caller), workspace.clone(), key.clone());
            if let Err(error) =
                run_blocking(move || approvals.standing.migrate(&caller.account, &workspace, &key)).await?
            {
                tracing::error!("cannot migrate standing approvals: {error}");
            }
        }
        let is_admitted = |path: &PathBuf| policy.authorize(&action, &mut EmptyWorkspace(path)).into_result().is_ok();
        let enclosing_repository = planner.resolved.enclosing_repository.clone().filter(is_admitted);
        let journal_roots = planner.resolved.list_journal_roots();
        let sandbox = self.sandboxes.acquire_sandbox(peer, planner, &spec).await?;
        let context = SessionContext::new(
            Arc::clone(caller),
            (workspace, key, journal_roots),
            session_policy,
            Arc::clone(&sandbox),
            Arc::clone(&self.audit_log),
            Arc::clone(&peer.quota),
        )?;
        let mut session = Session::new(context, goal, network, Arc::clone(&self.approvals));
        session.enclosing_repository = enclosing_repository;
        Ok((session, sandbox, count_guard))
    }

    /// Resolves the workspace as the caller, and the policy of a session there for the caller or for `other`. If
    /// `alone`, only the request's own policy applies.
    pub async fn resolve_workspace(
        self: &Arc<Self>,
        peer: &Peer,
        other: Option<Account>,
        request: OpenSessionRequest,
        alone: bool,
    ) -> Result<(PlannerSession, SessionPolicy)> {
        if request.goal.len() > MAX_GOAL_BYTES || request.reserved_paths.len() > MAX_PATHS {
            return Err(BrokerError::InvalidArgument(
                "the goal is over 1 MiB, or there are over 64 reserved paths".into(),
            ));
        }
        let caller = peer.get_caller().await?;
        let mut account = caller.account.clone();
        // An admin's rule about ~ must not follow a variable that the caller sets.
        if let Some(home) = request.environment.get("HOME").filter(|_| !self.policy.is_binding()) {
            account.home = parse_absolute_path(home).unwrap_or(account.home);
        }
        if let Some(other) = other {
            // A hypothetical account has no home directory, so `~` expands to the caller's.
            let home = if other.uid == Account::anonymous().uid { account.home } else { other.home };
            account = Account { home, ..other };
        }
        let reserved = request
            .reserved_paths
            .iter()
            .map(|path| parse_absolute_path(path))
            .chain(self.reserved.iter().cloned().map(Ok));
        let (workspace, reserved) = (parse_absolute_path(&request.workspace)?, reserved.collect::<Result<_, _>>()?);
        let added_directories = parse_added_directories(&request.added_directories)?;
        let unresolved = ResolveWorkspace { workspace, added_directories, home: account.home.clone(), reserved };
        let mut planner = self.sandboxes.resolve_workspace(peer, &caller, unresolved).await?;
        account.real_home = Some(planner.resolved.home.clone()).filter(|real| *real != account.home);

        let (own, policy_store) = (planner.resolved.policy.take().filter(|_| !alone), Arc::clone(&self.policy));
        let added = planner.resolved.added_directories.iter_mut();
        let added: Vec<_> = added.map(|it| (it.directory.clone(), it.policy.take().filter(|_| !alone))).collect();
        let added_bytes: usize = added.iter().flat_map(|(_, policy)| policy).map(Vec::len).sum();
        let is_small = PolicyLayers::measure_size(&request, own.as_deref()) + added_bytes <= SMALL_POLICY_BYTES;
        let resolve = move || {
            let mut layers = PolicyLayers::parse(&request, own.as_deref())?;
            for (directory, policy) in added {
                let name = format!("{}/.paddock/policy.toml", directory.path.display());
                layers.added_documents.extend(policy.map(|bytes| Document::parse(&name, &bytes)).transpose()?);
                layers.added_directories.push(directory);
            }
            let policy = match alone {
                true => {
                    Policy::resolve(&layers.flags, &[], &account)?.with_added_directories(&layers.added_directories)
                }
                false => policy_store.for_session(&layers, &account)?,
            };
            Result::<_>::Ok(SessionPolicy::new(policy, layers, account))
        };
        Ok((planner, run_blocking_unless(is_small, resolve).await??))
    }

    /// Waits for the session to end, and then releases its resources.
    async fn close_when_ended(
        self: Arc<Self>,
        session: Arc<Session>,
        sandbox: Arc<Sandbox>,
        events: mpsc::Sender<Result<SessionEvent>>,
        _count_guard: (GaugeGuard, GaugeGuard),
    ) {
        let mut is_reusable = false;
        tokio::select! {
            _ = session.wait_until_ended() => {}
            () = sandbox.client.wait_until_broken() => session.end("its sandbox has died"),
            () = events.closed() => {
                session.end("the client has left");
                is_reusable = true;
            }
        }
        let reason = session.wait_until_ended().await.to_owned();
        session.extensions.replace(Catalog::default());
        self.sessions.remove(&session);
        if is_reusable {
            self.sandboxes.release_sandbox(sandbox);
        }
        let closed = event::SessionClosed { reason: reason.clone() };
        self.audit_log.record_or_warn(&session.identity, event::Event::SessionClosed(closed));
        let _ = events.try_send(Ok(SessionEvent { event: Some(Event::Ended(SessionEnded { reason })) }));
    }
}

fn convert_added_directory(directory: &AddedDirectory) -> v1::AddedDirectory {
    v1::AddedDirectory { path: directory.path.to_string_lossy().into(), read_only: directory.is_read_only }
}

fn convert_refusal(refusal: Refusal) -> BrokerError {
    BrokerError::PermissionDenied(refusal.to_string())
}

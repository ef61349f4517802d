//! Authorizes, approves, opens and records the connections of one command, job or MCP server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use paddock_audit::event;
use paddock_audit::event::{Event, Identity};
use paddock_messages::layout::PROXY_ADDRESS;
use paddock_policy::{Action, Decision, EmptyWorkspace, HostPattern, Policy, Proxy, Verdict, canonicalize_host};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::approvals::requester::ApprovalRequester;
use crate::error::{BrokerError, Result};
use crate::network::connection::Connection;
use crate::network::credentials::Credential;
use crate::network::host_approval::HostApprovals;
use crate::network::proxy_process::ProxyProcess;
use crate::network::target::{ConnectError, Target, describe_blocked_connection};
use crate::network::{dial, upstream};
use crate::runtime::lock;
use crate::session_context::SessionContext;

/// After this many refused hosts, a command causes no more approval requests or refusal records.
pub const MAX_REFUSED: usize = 100;
const MAX_NOTES: usize = 10;
const MAX_HOST_BYTES: usize = 255;

/// The DNS timeout behind an upstream proxy. This host may have no DNS, and the proxy resolves the name anyway.
const PROXIED_DNS_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Egress {
    pub(super) session: Arc<SessionContext>,
    /// The hosts that the user has approved in advance.
    pub(super) allowed: Arc<[HostPattern]>,
    /// Those that the session had when the command started.
    pub(super) credentials: Vec<Arc<Credential>>,
    pub(super) proxy: Arc<ProxyProcess>,
    pub(super) connections: TaskTracker,
    /// The requester of the call that created this.
    pub(super) creator: ApprovalRequester,
    is_from_inside: bool,
    pub(super) host_approvals: HostApprovals,
    refusals: Mutex<Refusals>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Refusals {
    recorded: Vec<Target>,
    /// How many of `recorded` a result has already reported.
    reported_count: usize,
    notes: Vec<String>,
}

impl Egress {
    /// Set `is_from_inside` for a sandbox's connections, which may reach the session's loopback.
    pub(super) fn new(
        creator: ApprovalRequester,
        allowed: Arc<[HostPattern]>,
        (credentials, proxy): (Vec<Arc<Credential>>, Arc<ProxyProcess>),
        is_from_inside: bool,
    ) -> Self {
        Self {
            session: Arc::clone(&creator.session),
            allowed,
            credentials,
            proxy,
            connections: TaskTracker::new(),
            creator,
            is_from_inside,
            host_approvals: HostApprovals::default(),
            refusals: Mutex::default(),
            closed: CancellationToken::new(),
        }
    }

    fn track_connection(
        &self,
        stream: TcpStream,
        target: Target,
        record: Option<event::Connection>,
        upstream: Option<Proxy>,
    ) -> Connection {
        let audit = (Arc::clone(&self.session.audit_log), self.get_identity());
        Connection::new(stream, target, audit, self.connections.token(), record, upstream)
    }

    /// Connects to `host` if the policy or an approval allows it. The connection is recorded when it is dropped.
    pub(super) async fn connect(self: &Arc<Self>, host: &str, port: u16) -> Result<Connection, ConnectError> {
        self.pass_upstream_proxy(self.open_connection(host, port).await?).await
    }

    /// Makes `connection` end at its target.
    pub(super) async fn pass_upstream_proxy(&self, mut connection: Connection) -> Result<Connection, ConnectError> {
        match connection.upstream.take() {
            Some(proxy) => {
                upstream::open_tunnel(connection, &proxy).await.inspect_err(|why| self.add_note(why.to_string()))
            }
            None => Ok(connection),
        }
    }

    /// Like `connect`, but the stream may end at the upstream proxy, which `Connection::upstream` then names.
    pub(super) async fn open_connection(self: &Arc<Self>, host: &str, port: u16) -> Result<Connection, ConnectError> {
        let host = canonicalize_host(host).unwrap_or_else(|| host[..host.floor_char_boundary(MAX_HOST_BYTES)].into());
        let (target, policy) = (Target { host, port }, self.session.get_policy());
        let action = Action::Connect { host: target.host.clone(), port };
        let verdict = Verdict::from(policy.authorize(&action, &mut EmptyWorkspace(&self.session.workspace)));
        // In the session, the ports of the proxy and of the host's services lead back to the broker.
        let is_own_port =
            || port == PROXY_ADDRESS.port() || policy.list_loopback_services().iter().any(|it| it.port() == port);
        if self.is_from_inside && verdict.decision != Decision::Allow && !is_own_port() {
            if let Some(stream) = dial::connect_to_session_loopback(&self.session, &target).await {
                return Ok(self.track_connection(stream, target, None, None));
            }
            // No approval opens an unlisted port of the host. Usually the session's own server is still starting.
            if target.host == "localhost" && verdict.decision == Decision::Ask {
                return Err(ConnectError::Failed(format!(
                    "Nothing listens on {target} in the session. A service of the host needs 127.0.0.1:{port} in network.allow."
                )));
            }
        }
        let reached = self.connect_externally(&target, &policy, &verdict).await;
        reached.inspect_err(|why| self.add_note(why.to_string()))
    }

    async fn connect_externally(
        self: &Arc<Self>,
        target: &Target,
        policy: &Policy,
        verdict: &Verdict,
    ) -> Result<Connection, ConnectError> {
        let refuse = |why: String| self.refuse_connection(target, &verdict.rule, why);
        if verdict.decision == Decision::Deny {
            return Err(refuse(format!("{} ({})", verdict.reason, verdict.rule)));
        }
        let refuse_address = |why| self.refuse_connection(target, paddock_policy::BUILT_IN, why);
        dial::check_literal(target, policy).map_err(refuse_address)?;
        // The name is not resolved before the approval, because a DNS query can exfiltrate data.
        if verdict.decision == Decision::Ask {
            self.request_host_approval(target, verdict).await?.map_err(refuse)?;
        }
        let mut record = event::Connection::new(&target.host, target.port, verdict.decision, &verdict.rule);
        self.session
            .audit_log
            .record(&self.get_identity(), Event::Connect(record.clone()))
            .map_err(BrokerError::from)?;

        let upstream = policy.upstream_proxy();
        let lookup_timeout = if upstream.is_some() { PROXIED_DNS_TIMEOUT } else { dial::CONNECT_TIMEOUT };
        let addresses = dial::resolve_target(target, &self.session.quota, lookup_timeout).await;
        let addresses = match addresses.map(|addresses| dial::filter_addresses(&target.host, addresses, policy)) {
            Ok(checked) => Ok(checked.map_err(refuse_address)?),
            Err(error) => Err(error),
        };
        let stream = match &upstream {
            Some(proxy) => upstream::connect_to_proxy(proxy, &self.session.quota).await,
            None => async { dial::connect_to_first(addresses?).await }.await,
        };
        record.address = stream.as_ref().ok().and_then(|stream: &TcpStream| stream.peer_addr().ok());
        match stream {
            Ok(stream) => Ok(self.track_connection(stream, target.clone(), Some(record), upstream)),
            Err(error) => {
                (record.sent, record.received, record.error) = (Some(0), Some(0), Some(error.to_string()));
                self.session.audit_log.record_or_warn(&self.get_identity(), Event::Network(record));
                Err(ConnectError::Failed(format!("{target} is allowed, but cannot be reached: {error}.")))
            }
        }
    }

    /// A command that retries gets one record for each host.
    fn refuse_connection(&self, target: &Target, rule: &str, why: String) -> ConnectError {
        let (asked, recorded) = (self.has_declined(target), &mut lock(&self.refusals).recorded);
        if recorded.len() < MAX_REFUSED && !recorded.contains(target) {
            recorded.push(target.clone());
            let mut record = event::Connection::new(&target.host, target.port, Decision::Deny, rule);
            (record.reason, record.asked, record.sent, record.received) =
                (Some(why.clone()), Some(asked), Some(0), Some(0));
            self.session.audit_log.record_or_warn(&self.get_identity(), Event::Network(record));
        }
        ConnectError::Blocked(describe_blocked_connection(target, &why))
    }

    pub(super) fn get_identity(&self) -> Identity {
        self.session.identity.with_call(self.creator.call)
    }

    pub(super) fn add_note(&self, note: String) {
        let notes = &mut lock(&self.refusals).notes;
        if notes.len() < MAX_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Takes the failure notes that no result has reported yet.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.refusals).notes)
    }

    /// Takes the refused hosts that no result has reported yet.
    pub fn take_blocked_hosts(&self) -> Vec<String> {
        let Refusals { recorded, reported_count, .. } = &mut *lock(&self.refusals);
        recorded[std::mem::replace(reported_count, recorded.len())..].iter().map(Target::to_string).collect()
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub(super) async fn wait_until_closed(&self) {
        self.closed.cancelled().await;
    }
}

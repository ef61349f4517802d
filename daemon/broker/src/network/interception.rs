//! Connections whose requests pass through the proxy process, and the decision about each request.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use paddock_audit::event::{self, Event};
use paddock_policy::{Action, BUILT_IN, Decision, EmptyWorkspace, HttpRequest, Verdict};
use paddock_proxy::protocol::{self, CredentialBinding, Interception, Report, RequestSummary};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;

use crate::error::{BrokerError, Result};
use crate::network::connection::Connection;
use crate::network::credentials::Credential;
use crate::network::egress::Egress;
use crate::network::target::{ConnectError, Target};
use crate::network::tunnel::{FLUSH_TIMEOUT, relay_streams};
use crate::sandbox_client::connection::FramedSocket;

const RATE_LIMIT_DELAY: Duration = Duration::from_millis(20);

/// A stream to a host, directly or through the proxy process.
pub type HostStream = Either<Connection, UnixStream>;

impl Egress {
    /// Whether `target` has a credential or an HTTP rule.
    pub(super) fn is_intercepted(&self, Target { host, port }: &Target) -> bool {
        self.credentials.iter().any(|credential| credential.definition.find_host(host, *port).is_some())
            || self.session.get_policy().has_http_rule_for(host, *port)
    }

    /// A server in the session must never get a credential, even at the address of that credential's host.
    pub(super) fn must_intercept(&self, connection: &Connection) -> bool {
        connection.is_external() && self.is_intercepted(&connection.target)
    }

    /// Joins a command's socket to `connection`. `received` has been read from `client` already.
    pub(super) async fn relay_connection(&self, client: TcpStream, received: Vec<u8>, connection: Connection) {
        if !self.must_intercept(&connection) {
            return relay_streams(client, &received, connection, self).await;
        }
        if let Ok(client) = client.into_std() {
            self.intercept_connection(client.into(), received, connection).await;
        }
    }

    /// Like `connect`, for a request that the broker sends itself.
    pub async fn open_stream(self: &Arc<Self>, host: &str, port: u16) -> Result<HostStream, ConnectError> {
        self.wrap_connection(self.connect(host, port).await?)
    }

    /// `connection` must end at its target, not at an upstream proxy.
    pub(super) fn wrap_connection(self: &Arc<Self>, connection: Connection) -> Result<HostStream, ConnectError> {
        if !self.must_intercept(&connection) {
            return Ok(Either::Left(connection));
        }
        let pair = UnixStream::pair().and_then(|(stream, remote_end)| Ok((stream, remote_end.into_std()?)));
        let (stream, remote_end) =
            pair.map_err(|error| BrokerError::Internal(format!("cannot create a socket pair: {error}")))?;
        let egress = Arc::clone(self);
        tokio::spawn(async move { egress.intercept_connection(remote_end.into(), Vec::new(), connection).await });
        Ok(Either::Right(stream))
    }

    async fn intercept_connection(&self, client: OwnedFd, received: Vec<u8>, connection: Connection) {
        let (target, (server, mut usage)) = (connection.target.clone(), connection.into_parts());
        let Ok(server) = server.into_std() else { return };
        let sockets = Arc::new([client, server.into()]);
        let bind = |credential: &Arc<Credential>| {
            let allows_plain_http = credential.definition.find_host(&target.host, target.port)?.allows_plain_http;
            Some(CredentialBinding { placeholder: credential.placeholder.clone(), allows_plain_http })
        };
        let credentials = self.credentials.iter().filter_map(bind).collect();
        let interception =
            Interception { host: target.host.clone(), port: target.port, credentials, received: received.into() };
        let reports = match self.proxy.intercept_connection(&self.session, interception, Arc::clone(&sockets)).await {
            Ok(reports) => reports,
            Err(error) => return self.add_note(format!("The connection to {target} failed: {error}.")),
        };
        let mut serve = std::pin::pin!(self.serve_reports(&reports, &target));
        let expire = async {
            tokio::select! { () = self.wait_until_closed() => sleep(FLUSH_TIMEOUT).await, _ = self.session.wait_until_ended() => {} }
            let _ = rustix::net::shutdown(&reports.0, rustix::net::Shutdown::Write);
        };
        let byte_counts = tokio::select! {
            byte_counts = &mut serve => byte_counts,
            () = expire => timeout(FLUSH_TIMEOUT, serve).await.ok().flatten(),
        };
        // This holds even if the proxy process keeps its descriptors.
        for socket in &*sockets {
            let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
        }
        let (sent, received) = byte_counts.unwrap_or_default();
        (usage.sent, usage.received) = (usage.sent + sent, usage.received + received);
    }

    /// Returns the bytes that were sent and received, or `None` if the proxy process has died.
    async fn serve_reports(&self, reports: &FramedSocket, target: &Target) -> Option<(u64, u64)> {
        loop {
            let verdict = match reports.receive().await.ok()?.0 {
                Report::Request(summary) => {
                    // A client that reuses a connection does not expect a 429 from a proxy.
                    while self.session.quota.admit_request().is_err() {
                        sleep(RATE_LIMIT_DELAY).await;
                    }
                    self.authorize_request(target, summary).inspect_err(|refusal| self.add_note(refusal.clone()))
                }
                Report::Failed(note) => {
                    self.add_note(note);
                    Ok(())
                }
                Report::Closed { sent, received } => return Some((sent, received)),
            };
            // If the client has left meanwhile, `Closed` follows.
            let _ = reports.send(&verdict, &[]).await;
        }
    }

    /// Decides and records one request. An `Ask` was answered when the connection was opened.
    fn authorize_request(&self, target: &Target, summary: RequestSummary) -> protocol::Verdict {
        let (Target { host, port }, policy) = (target, self.session.get_policy());
        let RequestSummary { method, path, placeholders, has_override_header, defect } = summary;
        let used: Vec<_> = self.credentials.iter().filter(|it| placeholders.contains(&it.placeholder)).collect();
        let revoked = used.iter().find(|credential| credential.is_revoked(&policy, host, *port));
        let defect = defect
            .or(revoked.map(|it| format!("the policy no longer gives the credential {} to this host", it.get_label())))
            .or((has_override_header && policy.has_http_rule_for(host, *port))
                .then(|| "it is ambiguous: a header overrides its method, path or host".into()));
        let request = HttpRequest { method: method.clone(), host: host.clone(), port: *port, path: path.clone() };
        let Verdict { decision, rule, reason, .. } =
            policy.authorize(&Action::SendRequest(request), &mut EmptyWorkspace(&self.session.workspace)).into();
        let (decision, rule, refusal) = match (defect, decision) {
            (Some(defect), _) => (Decision::Deny, BUILT_IN, Some(defect)),
            (None, Decision::Deny) => (decision, &*rule, Some(format!("{reason} ({rule})"))),
            (None, _) => (decision, &*rule, None),
        };
        let record = event::Connection {
            method: Some(method),
            path: Some(path),
            credentials: (!used.is_empty()).then(|| used.iter().map(|it| it.get_label().into()).collect()),
            reason: refusal.clone(),
            ..event::Connection::new(host, *port, decision, rule)
        };
        let recorded = self.session.audit_log.record(&self.get_identity(), Event::Request(record));
        let refusal = refusal.or(recorded.err().map(|error| error.to_string()));
        refusal.map_or(Ok(()), |refusal| Err(format!("A request to {target} was blocked: {refusal}.")))
    }
}

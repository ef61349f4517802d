//! Publishes ports of a session's loopback on the host's loopback, for the session's account only.

mod listeners;
mod relay;
mod socket_owner;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use paddock_audit::event::{Event, Publish};
use paddock_messages::ListListeningPorts;
use paddock_policy::{Action, Authorization, Decision, EmptyWorkspace};
use paddock_proto::v1::{ListPortsResponse, PortMapping};

use self::listeners::Listeners;
use self::relay::Relay;
use crate::error::{BrokerError, Result};
use crate::lifetime::Lifetime;
use crate::peer::Peer;
use crate::runtime::lock;
use crate::session::Session;
use crate::session_context::SessionContext;

const MAX_PORTS_PER_SESSION: usize = 32;

/// The published ports of all sessions, by host port.
#[derive(Default)]
pub struct PublishedPorts(Mutex<HashMap<u16, PublishedPort>>);

struct PublishedPort {
    session_id: String,
    port: u16,
}

impl PublishedPorts {
    /// Returns `mapping` with the host port that the kernel chose, if `host_port` is 0.
    pub fn publish_port(
        self: &Arc<Self>,
        peer: &Peer,
        session: &Arc<SessionContext>,
        lifetime: &Lifetime,
        mapping: PortMapping,
    ) -> Result<PortMapping> {
        lifetime.ensure_running()?;
        let (host_port, port) = (parse_port(mapping.host_port, 0)?, parse_port(mapping.port, 1)?);
        let authorization = authorize_port(session, port);
        let (decision, rule) = (authorization.decision, authorization.rule.clone());
        let record = |host_port| {
            session.audit_log.record(&session.identity, Event::Publish(Publish { host_port, port, decision, rule }))
        };
        if let Err(refusal) = authorization.into_result() {
            record(host_port)?;
            return Err(BrokerError::PermissionDenied(refusal.to_string()));
        }
        let published = self.list_published(&session.id);
        if published.contains(&mapping) {
            return Ok(mapping);
        }
        if published.len() >= MAX_PORTS_PER_SESSION {
            let message = format!("a session can publish at most {MAX_PORTS_PER_SESSION} ports");
            return Err(BrokerError::ResourceExhausted(message));
        }
        let listeners = Listeners::bind(peer, host_port)?;
        let host_port = listeners.port;
        record(host_port)?;

        lock(&self.0).insert(host_port, PublishedPort { session_id: session.id.clone(), port });
        // Counted as a session, so that a stopping daemon waits for the last audit record.
        let (table, session, count_guard) = (Arc::clone(self), Arc::clone(session), lifetime.sessions.increment());
        tokio::spawn(async move {
            let mut relay = Relay::new(Arc::clone(&session), port);
            let reason = tokio::select! {
                biased;
                reason = session.wait_until_ended() => format!("the session has ended: {reason}"),
                reason = wait_until_denied(&session, port) => reason,
                never = relay.serve_connections(listeners) => never,
            };
            lock(&table.0).remove(&host_port);
            let ended = relay.close_connections(host_port, reason).await;
            session.audit_log.record_or_warn(&session.identity, Event::PublishEnded(ended));
            drop(count_guard);
        });
        Ok(PortMapping { host_port: host_port.into(), ..mapping })
    }

    pub async fn list_ports(&self, session: &Session) -> Result<ListPortsResponse> {
        let has_running_jobs = session.jobs.describe_running().next().is_some();
        let mut listening_ports = Vec::new();
        if has_running_jobs {
            let pending = session.send_control_request(ListListeningPorts {}, Vec::new())?;
            listening_ports = session.receive_response(pending).await?.result?;
        }
        let published = self.list_published(&session.id);
        let is_publishable = |port: &u16| {
            published.iter().all(|mapping| mapping.port != u32::from(*port))
                && authorize_port(session, *port).decision == Decision::Allow
        };
        let publishable = listening_ports.into_iter().filter(is_publishable).map(u32::from).collect();
        Ok(ListPortsResponse { published, publishable, has_running_jobs })
    }

    fn list_published(&self, session_id: &str) -> Vec<PortMapping> {
        let table = lock(&self.0);
        let entries = table.iter().filter(|(_, published)| published.session_id == session_id);
        let mut mappings: Vec<_> = entries
            .map(|(host_port, it)| PortMapping { host_port: (*host_port).into(), port: it.port.into() })
            .collect();
        mappings.sort_by_key(|mapping| mapping.host_port);
        mappings
    }
}

fn parse_port(number: u32, min: u16) -> Result<u16> {
    let port = u16::try_from(number).ok().filter(|port| *port >= min);
    port.ok_or_else(|| BrokerError::InvalidArgument(format!("port {number} is not between {min} and 65535")))
}

fn authorize_port(session: &SessionContext, port: u16) -> Authorization {
    session.get_policy().authorize(&Action::PublishPort { port }, &mut EmptyWorkspace(&session.workspace))
}

/// Returns the refusal, once a reloaded policy denies `port`.
async fn wait_until_denied(session: &SessionContext, port: u16) -> String {
    loop {
        let replaced = session.session_policy.replaced.notified();
        if let Err(refusal) = authorize_port(session, port).into_result() {
            return format!("the policy has changed: {refusal}");
        }
        replaced.await;
    }
}

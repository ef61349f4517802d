//! Relays the connections to one published port into the session.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use paddock_audit::event::PublishEnded;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::listeners::Listeners;
use super::socket_owner::find_peer_uid;
use crate::network::dial::connect_to_session_loopback;
use crate::network::target::Target;
use crate::session_context::SessionContext;

/// The delay after a failed `accept`, which would otherwise spin while the broker is out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

const MAX_RECORDED_UIDS: usize = 100;

pub struct Relay {
    session: Arc<SessionContext>,
    port: u16,
    connections: JoinSet<Option<(u64, u64)>>,
    accepted_count: u64,
    refused_count: u64,
    refused_uids: BTreeSet<u32>,
}

impl Relay {
    pub fn new(session: Arc<SessionContext>, port: u16) -> Self {
        let (connections, refused_uids) = Default::default();
        Self { session, port, connections, accepted_count: 0, refused_count: 0, refused_uids }
    }

    /// Dropping the future closes `listeners`.
    pub async fn serve_connections(&mut self, listeners: Listeners) -> ! {
        loop {
            tokio::select! {
                accepted = listeners.accept_connection() => match accepted {
                    Ok(stream) => self.admit_connection(stream),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
                },
                Some(_) = self.connections.join_next() => {}
            }
        }
    }

    /// Checks the uid first, so that another account's connections use none of the session's quota.
    fn admit_connection(&mut self, mut stream: TcpStream) {
        let uid = find_peer_uid(&stream).ok();
        let is_own_account = uid == Some(self.session.caller.account.uid);
        let Some(slot) = is_own_account.then(|| self.session.quota.admit_network_connection().ok()).flatten() else {
            self.refused_count += 1;
            if !is_own_account && self.refused_uids.len() < MAX_RECORDED_UIDS {
                self.refused_uids.extend(uid);
            }
            return;
        };
        self.accepted_count += 1;
        let (session, target) = (Arc::clone(&self.session), Target { host: "localhost".into(), port: self.port });
        self.connections.spawn(async move {
            let _slot = slot;
            let mut server = connect_to_session_loopback(&session, &target).await?;
            stream.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
            tokio::io::copy_bidirectional(&mut stream, &mut server).await.ok()
        });
    }

    /// Returns the audit record, after the open connections are closed.
    pub async fn close_connections(mut self, host_port: u16, reason: String) -> PublishEnded {
        self.connections.shutdown().await;
        PublishEnded {
            host_port,
            port: self.port,
            reason,
            accepted: self.accepted_count,
            refused: self.refused_count,
            refused_uids: self.refused_uids.into_iter().collect(),
        }
    }
}

//! Passes a client's second connection to the call whose input or output it carries.
//!
//! gRPC copies each byte five times. Over a plain connection, `splice` moves pages instead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nix::unistd::Uid;
use tokio::sync::oneshot;

use crate::identity::generate_id;
use crate::peer::Peer;
use crate::runtime::lock;

/// The prefix of an offer. Its first byte differs from that of the HTTP/2 preface.
pub const OFFER_PREFIX: &str = "BYPASS";

/// A client's second connection. Dropping it closes the connection.
pub struct BulkConnection {
    pub peer: Arc<Peer>,
    pub _guard: Box<dyn Send + Sync>,
}

#[derive(PartialEq)]
pub enum Direction {
    Input,
    Output,
}

type Key = (Uid, String);

#[derive(Default)]
pub struct BulkConnections(Mutex<HashMap<Key, (Direction, oneshot::Sender<BulkConnection>)>>);

/// Valid until it is dropped.
pub struct Offer<'a> {
    bulk_connections: &'a BulkConnections,
    key: Key,
    connection: oneshot::Receiver<BulkConnection>,
}

impl BulkConnections {
    pub fn create_offer(&self, account: Uid, direction: Direction) -> Option<Offer<'_>> {
        let key = (account, format!("{OFFER_PREFIX} {}\n", generate_id().ok()?));
        let (sender, connection) = oneshot::channel();
        lock(&self.0).insert(key.clone(), (direction, sender));
        Some(Offer { bulk_connections: self, key, connection })
    }

    /// Closes `connection` unless `line` is an offer made to its own account.
    pub fn accept_connection(&self, line: String, connection: BulkConnection) {
        let Some((direction, call)) = lock(&self.0).remove(&(connection.peer.credentials.uid, line)) else { return };
        // The client waits for this acknowledgement before it sends input on the connection.
        if direction == Direction::Output || rustix::io::write(&connection.peer.connection, b"\n").is_ok() {
            let _ = call.send(connection);
        }
    }
}

impl Offer<'_> {
    pub fn get_line(&self) -> &str {
        &self.key.1
    }

    pub fn take_connection(&mut self) -> Option<BulkConnection> {
        self.connection.try_recv().ok()
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        lock(&self.bulk_connections.0).remove(&self.key);
    }
}

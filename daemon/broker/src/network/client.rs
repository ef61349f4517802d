//! Attributes a connection from the sandbox to a command: by the password in its proxy variables or, for a program
//! that sends none, by the process that holds the socket.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use paddock_messages::FindSocketOwner;
use tokio::sync::OnceCell;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::network::egress::Egress;
use crate::runtime::lock;
use crate::session_context::SessionContext;

/// A session's running commands that may write.
#[derive(Default)]
pub struct CommandTable {
    /// By the hash of their credentials, so that lookup time does not reveal them.
    commands: Mutex<HashMap<blake3::Hash, RunningCommand>>,
    /// Never reset, because a connection can arrive after its process has exited.
    has_run_read_only_command: AtomicBool,
}

struct RunningCommand {
    egress: Arc<Egress>,
    request_id: Option<u64>,
}

impl CommandTable {
    /// Returns the entry's key.
    pub fn insert(&self, credentials: &[u8], egress: Arc<Egress>) -> blake3::Hash {
        let key = blake3::hash(credentials);
        lock(&self.commands).insert(key, RunningCommand { egress, request_id: None });
        key
    }

    pub fn set_request_id(&self, key: &blake3::Hash, request_id: u64) {
        lock(&self.commands).entry(*key).and_modify(|command| command.request_id = Some(request_id));
    }

    pub fn remove(&self, key: &blake3::Hash) {
        lock(&self.commands).remove(key);
    }

    pub fn register_read_only_command(&self) {
        self.has_run_read_only_command.store(true, Ordering::SeqCst);
    }

    /// For a refusal whose command is unknown.
    pub fn add_note_to_all(&self, note: &str) {
        lock(&self.commands).values().for_each(|command| command.egress.add_note(note.into()));
    }

    pub fn find_by_credentials(&self, credentials: &[u8]) -> Option<Arc<Egress>> {
        lock(&self.commands).get(&blake3::hash(credentials)).map(|command| Arc::clone(&command.egress))
    }

    /// Returns the running command, if no other can have opened a connection that has just been accepted.
    fn find_only_candidate(&self) -> Option<Arc<Egress>> {
        let commands = lock(&self.commands);
        let is_unique = commands.len() == 1 && !self.has_run_read_only_command.load(Ordering::SeqCst);
        commands.values().next().filter(|_| is_unique).map(|command| Arc::clone(&command.egress))
    }
}

/// One connection from the sandbox.
pub struct ProxyClient {
    pub session: Arc<SessionContext>,
    pub commands: Arc<CommandTable>,
    client_address: SocketAddr,
    pub listener_address: SocketAddr,
    owner: OnceCell<Option<Arc<Egress>>>,
    _count_guard: TaskTrackerToken,
}

impl ProxyClient {
    pub fn new(
        session: Arc<SessionContext>,
        commands: Arc<CommandTable>,
        (client_address, listener_address): (SocketAddr, SocketAddr),
        _count_guard: TaskTrackerToken,
    ) -> Self {
        let owner = OnceCell::new_with(commands.find_only_candidate().map(Some));
        Self { session, commands, client_address, listener_address, owner, _count_guard }
    }

    /// Returns `None` if a read-only command opened the connection, or if no process holds its socket any more.
    pub async fn find_owner(&self) -> Option<Arc<Egress>> {
        let query_supervisor = async || {
            let request = FindSocketOwner { local: self.client_address, remote: self.listener_address };
            let pending = self.session.send_control_request(request, Vec::new()).ok()?;
            let Some(request_id) = self.session.receive_response(pending).await.ok()?.result.ok()? else {
                let address = self.listener_address;
                self.commands.add_note_to_all(&format!(
                    "A connection to {address} was dropped: it was closed before its command could be identified."
                ));
                return None;
            };
            let commands = lock(&self.commands.commands);
            let command = commands.values().find(|command| command.request_id == Some(request_id))?;
            Some(Arc::clone(&command.egress))
        };
        self.owner.get_or_init(query_supervisor).await.clone()
    }
}

//! The open sessions of all accounts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use paddock_policy::Account;

use crate::error::{BrokerError, Result};
use crate::peer::Peer;
use crate::runtime::lock;
use crate::session::children::SEPARATOR;
use crate::session::{CallScope, Session};

#[derive(Default)]
pub struct SessionTable(Mutex<HashMap<String, Arc<Session>>>);

impl SessionTable {
    pub fn insert(&self, session: &Arc<Session>) {
        lock(&self.0).insert(session.id.clone(), Arc::clone(session));
    }

    pub fn remove(&self, session: &Session) {
        lock(&self.0).remove(&session.id);
    }

    /// The oldest first.
    pub fn list_all(&self) -> Vec<Arc<Session>> {
        let mut all: Vec<_> = lock(&self.0).values().cloned().collect();
        all.sort_by_key(|session| session.opened);
        all
    }

    /// Returns the caller's own session `id`. Not even root may use another account's.
    pub fn get_own_session(&self, peer: &Peer, id: &str) -> Result<Arc<Session>> {
        let session = lock(&self.0).get(id).filter(|it| it.caller.credentials.uid == peer.credentials.uid).cloned();
        session.ok_or_else(|| BrokerError::session_not_found(id))
    }

    /// `id` names one of the caller's sessions, or a sub-agent in one.
    pub fn find_scope(&self, peer: &Peer, id: &str) -> Result<CallScope> {
        let Some((parent, _)) = id.split_once(SEPARATOR) else {
            return Ok(CallScope { session: self.get_own_session(peer, id)?, child: None });
        };
        let session = self.get_own_session(peer, parent)?;
        let child = session.children.find(id).ok_or_else(|| BrokerError::session_not_found(id))?;
        Ok(CallScope { session, child: Some(child) })
    }

    /// Returns the sessions that the caller may list and stop: its own, or all for root.
    pub async fn list_visible(&self, peer: &Peer) -> Result<Vec<Arc<Session>>> {
        let viewer = peer.get_caller().await?;
        let is_visible =
            |Account { uid, name, .. }: &Account| (*uid, name) == (viewer.account.uid, &viewer.account.name);
        Ok(self.list_all().into_iter().filter(|it| viewer.account.uid == 0 || is_visible(&it.caller.account)).collect())
    }
}

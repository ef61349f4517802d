//! `paddock ps` and `paddock kill`.

use std::sync::Arc;

use futures_util::future::join_all;
use paddock_proto::v1::SessionInfo;
use paddock_proto::v1::kill_session_request::Target;

use crate::error::{BrokerError, Result};
use crate::peer::Peer;
use crate::runtime::run_blocking;
use crate::session::Session;
use crate::session::table::SessionTable;

/// An empty `user` selects every session that the caller may see.
pub async fn list_sessions(table: &SessionTable, peer: &Peer, user: &str) -> Result<Vec<SessionInfo>> {
    let sessions =
        if user.is_empty() { table.list_visible(peer).await? } else { find_user_sessions(table, peer, user).await? };
    Ok(join_all(sessions.into_iter().map(Session::describe)).await)
}

/// Returns the ids of the sessions that were ended.
pub async fn kill_sessions(table: &SessionTable, peer: &Peer, target: Option<Target>) -> Result<Vec<String>> {
    let sessions = match target {
        Some(Target::SessionId(id)) => {
            let session = table.list_visible(peer).await?.into_iter().find(|session| session.id == id);
            vec![session.ok_or_else(|| BrokerError::session_not_found(&id))?]
        }
        Some(Target::User(user)) => find_user_sessions(table, peer, &user).await?,
        None => return Err(BrokerError::InvalidArgument("name a session or a user".into())),
    };
    let reason = format!("{} stopped it", peer.get_caller().await?.account.name);
    for session in &sessions {
        session.end(&reason);
        table.remove(session);
    }
    Ok(sessions.iter().map(|session| session.id.clone()).collect())
}

async fn find_user_sessions(table: &SessionTable, peer: &Peer, user: &str) -> Result<Vec<Arc<Session>>> {
    let name = user.to_owned();
    let uid = run_blocking(move || paddock_ipc::find_account(&name)).await??.uid;
    if uid != peer.credentials.uid && !peer.credentials.uid.is_root() {
        return Err(BrokerError::PermissionDenied("only root can see or stop another account's sessions".into()));
    }
    Ok(table.list_visible(peer).await?.into_iter().filter(|session| session.caller.credentials.uid == uid).collect())
}

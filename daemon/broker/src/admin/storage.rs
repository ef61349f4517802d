//! `paddock storage`: the caller's sandbox homes and undo stores.

use paddock_messages::{Prune, StoredWorkspace};
use paddock_proto::v1::{ListStorageRequest, ListStorageResponse, WorkspaceStorage};

use crate::error::{BrokerError, Result};
use crate::peer::Peer;
use crate::policy_store::PolicyStore;
use crate::sandbox_client::pool::SandboxPool;

pub async fn list_storage(
    policy: &PolicyStore,
    sandboxes: &SandboxPool,
    peer: &Peer,
    request: ListStorageRequest,
) -> Result<ListStorageResponse> {
    let (_count_guard, caller) = (peer.quota.admit_call()?, peer.get_caller().await?);
    policy.for_account(&caller.account)?.admit_account().map_err(|it| BrokerError::PermissionDenied(it.to_string()))?;
    let prune = request.prune.then_some(Prune { all_homes: request.all_homes, dry_run: request.dry_run });
    let convert =
        |StoredWorkspace { workspace, is_stale, home_bytes, undo_bytes, is_pruned, is_in_use }| WorkspaceStorage {
            workspace: workspace.map_or_default(|path| path.to_string_lossy().into()),
            stale: is_stale,
            home_bytes,
            undo_bytes,
            pruned: is_pruned,
            in_use: is_in_use,
        };
    let workspaces = sandboxes.list_storage(peer, &caller, prune).await?;
    Ok(ListStorageResponse { workspaces: workspaces.into_iter().map(convert).collect() })
}

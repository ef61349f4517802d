//! The interface through which a session reaches its user.

use futures_util::future::BoxFuture;
use paddock_proto::v1::{ApprovalRequest, CheckpointEvent, Scope};

/// Implementations must escape all text: it may come from a workspace or a model.
pub trait Frontend: Send + Sync {
    fn show_notice(&self, text: &str);

    /// `None` clears the progress. `is_blocking` means that a call is waiting for the checkpoint.
    fn show_checkpoint_progress(&self, progress: Option<&CheckpointEvent>, is_blocking: bool);

    /// Reports that `request` waits for the other account that `request.approver` names.
    fn show_pending_approval(&self, request: &ApprovalRequest);

    /// Returns `None` if the user cannot be prompted. The future is dropped if the daemon ends the call first.
    fn prompt_approval<'a>(&'a self, request: &'a ApprovalRequest) -> BoxFuture<'a, Option<ApprovalReply>>;
}

/// A user's answer to an approval request.
#[derive(Debug, PartialEq)]
pub enum ApprovalReply {
    Approve,
    /// Approves for the session or the workspace.
    ApproveFor(Scope),
    /// Denies, with a reason for the model that may be empty.
    Deny(String),
}

//! `diff` and `undo`, which are audited like tool calls.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use async_trait::async_trait;
use paddock_messages::undo::{AddedDirectoryState, UndoOptions};
use paddock_messages::{FlushJobs, QueryHistory, SandboxError};
use paddock_policy::{Access, Action};
use paddock_proto::v1::{ChangeReport, Conflict, Selection};
use prost::Message;
use serde_json::json;

use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::tools::context::CallContext;
use crate::tools::tool::{CallPlan, Locking, Operation};

const MAX_ID_BYTES: usize = 256;
const MAX_PREFIX_BYTES: usize = 4096;

pub struct HistoryQuery {
    pub selection: Selection,
    /// `None` for a diff.
    pub undo: Option<UndoOptions>,
    /// Receives the patch of a diff.
    pub patch_socket: Option<OwnedFd>,
    /// Precedes each path in the patch.
    pub path_prefix: String,
}

impl HistoryQuery {
    pub fn get_access(&self) -> Access {
        if self.undo.is_some_and(|options| !options.dry_run) { Access::Write } else { Access::Read }
    }

    pub fn validate(&self) -> Result<()> {
        let selection = &self.selection;
        if selection.session_id.len() > MAX_ID_BYTES || selection.span != i32::from(selection.span()) {
            return Err(BrokerError::InvalidArgument(
                "the selection has an unknown span, or a session id of over 256 bytes".into(),
            ));
        }
        if self.path_prefix.len() > MAX_PREFIX_BYTES {
            return Err(BrokerError::InvalidArgument(format!("path_prefix is longer than {MAX_PREFIX_BYTES} bytes")));
        }
        Ok(())
    }
}

#[async_trait]
impl Operation for HistoryQuery {
    type Output = ChangeReport;

    fn describe_action(&self, call: &mut CallContext) -> Result<CallPlan> {
        let (Selection { session_id, turn: turn_number, number, .. }, span) =
            (&self.selection, self.selection.span().as_str_name());
        call.record.call.arguments =
            json!({"session": session_id, "span": span, "turn": turn_number, "number": number, "options": self.undo});
        let locking = if self.undo.is_some() { Locking::Exclusive } else { Locking::None };
        Ok(CallPlan::new(Action::AccessWorkspace(self.get_access()), locking))
    }

    async fn execute(self: Box<Self>, permit: Permit, call: &mut CallContext) -> Result<ChangeReport> {
        let checkpoints = Arc::clone(&call.session.checkpoints);
        // A diff does not wait for the lock, and flushes the changes of background jobs only if the lock is free.
        let guard = call.write_lock.take().or_else(|| checkpoints.try_acquire_write_lock());
        if let Some(guard) = guard.as_ref().filter(|_| checkpoints.get_progress().is_some()) {
            guard.send_to_all(|| FlushJobs {}).await?;
        }
        let _write_lock = guard.filter(|_| self.undo.is_some());
        let undo_lock = checkpoints.get_undo_lock().filter(|_| permit.get_access() == Access::Write);
        let _gate = match &undo_lock {
            Some(undo_lock) => Some(call.run_unless_cancelled(undo_lock.exclude_writers()).await?),
            None => None,
        };
        let Self { selection, undo, patch_socket, path_prefix } = *self;
        let request =
            QueryHistory { access: permit.get_access(), selection: selection.encode_to_vec(), undo, path_prefix };
        let mut pending = call.session.execute_request(&permit, request, patch_socket.into_iter().collect())?;
        // The locks are held until the worker has stopped, even if the session has ended.
        let cancelled = call.client.wait_until_cancelled();
        let (reply, stop_reason) =
            call.session.receive_or_stop(&mut pending, std::future::pending(), cancelled).await?;
        let mut report = match reply.result {
            Ok(Ok(bytes)) => {
                ChangeReport::decode(bytes.as_slice()).map_err(|error| BrokerError::Internal(error.to_string()))?
            }
            Ok(Err(reason)) => return Err(BrokerError::InvalidArgument(reason)),
            Err(_) if stop_reason.is_some() => return Err(call.session.create_cancellation_error()),
            Err(SandboxError::WorkerExited(_)) => {
                return Err(BrokerError::Aborted(
                    "its worker was killed, perhaps at limits.memory; it can be run again".into(),
                ));
            }
            Err(other) => return Err(other.into()),
        };
        // A restored path may have been quarantined.
        report.notes.extend(reply.notes);
        if undo.is_some_and(|options| options.added_directories == AddedDirectoryState::Pending) {
            let reason = "an added directory, which must be undone first";
            let conflicts =
                report.added_directories.iter().map(|path| Conflict { path: path.clone(), reason: reason.into() });
            report.conflicts.extend(conflicts.collect::<Vec<_>>());
        }
        Ok(report)
    }
}

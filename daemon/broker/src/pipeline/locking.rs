//! The lock and checkpoint steps of the pipeline.

use std::time::Instant;

use futures_util::FutureExt;
use paddock_audit::redact_excerpt;
use paddock_messages::AbortCheckpoint;
use paddock_messages::undo::{self, Checkpoint, Scope};
use paddock_policy::Access;
use paddock_policy::secrets::TextKind;
use paddock_proto::v1::CheckpointEvent;
use paddock_proto::v1::call_event::Event;
use tokio::sync::watch;

use crate::checkpoints::format_lost_paths;
use crate::error::Result;
use crate::process::client::Events;
use crate::tools::context::CallContext;
use crate::tools::tool::Locking;

/// How much of a call's summary and goal the undo store keeps.
const EXCERPT_BYTES: usize = 120;

/// Waits for the baseline and then for the write lock, if the call needs it. Returns true if it had to wait.
pub(super) async fn acquire_write_lock(call: &mut CallContext, locking: &Locking, access: Access) -> Result<bool> {
    let (session, events, wait_start) = (&call.session, call.client.events.clone(), Instant::now());
    let progress = match (locking, access) {
        _ if !call.policy.undo().enabled => return Ok(false),
        (Locking::CheckpointWorkspace { .. }, Access::Write) => Some(session.checkpoints.prepare_baseline()),
        // These wait only for a baseline that is already in progress.
        (Locking::CheckpointPaths { .. }, Access::Write) | (Locking::Exclusive, _) => {
            session.checkpoints.get_progress()
        }
        (Locking::None, _) | (_, Access::Read) => return Ok(false),
    };
    let acquire = async {
        let guard = session.checkpoints.acquire_write_lock().await;
        if matches!(locking, Locking::Exclusive) { guard } else { guard.register_writer().await }
    };
    let write_lock = async {
        let (has_waited, mut acquire) = (forward_progress(progress, &events).await, std::pin::pin!(acquire));
        match (&mut acquire).now_or_never() {
            Some(write_lock) => (write_lock, has_waited),
            None => (acquire.await, true),
        }
    };
    let (write_lock, has_waited) = tokio::select! {
        biased;
        write_lock = write_lock => write_lock,
        () = call.client.wait_until_cancelled() => return Err(session.create_cancellation_error()),
        _ = session.wait_until_ended() => return Err(session.create_cancellation_error()),
    };
    call.write_lock = Some(write_lock);
    call.start_time += wait_start.elapsed();
    Ok(has_waited)
}

/// Does nothing without the write lock. Returns why the call could not be undone, if that is so.
pub(super) async fn begin_checkpoint(call: &mut CallContext, locking: &Locking) -> Result<Option<String>> {
    let (write_lock, scope, summary) = match (&call.write_lock, locking) {
        (Some(write_lock), Locking::CheckpointWorkspace { summary }) => (write_lock, &Scope::Workspace, summary),
        (Some(write_lock), Locking::CheckpointPaths { scope, summary }) => (write_lock, scope, summary),
        (None, _) | (_, Locking::None | Locking::Exclusive) => return Ok(None),
    };
    let (start, number) = (&call.start, call.active_call.number);
    let goal = if start.goal.is_empty() { &call.session.goal } else { &start.goal };
    let recorded_call = undo::Call {
        session: call.session.id.clone(),
        number,
        turn: start.turn,
        step: if start.step == 0 { number } else { start.step.into() },
        agent: call.child.as_ref().map_or_default(|child| child.format_label()),
        tool: start.tool.clone(),
        summary: redact_excerpt(summary, TextKind::Code, EXCERPT_BYTES),
        goal: redact_excerpt(goal, TextKind::Data, EXCERPT_BYTES),
        added_directories: Vec::new(),
    };
    let Checkpoint { warning, irreversible, failure } =
        write_lock.begin_checkpoint(&recorded_call, scope, &start.output_files).await?;
    warn_once(call, warning).await;
    Ok(match failure {
        Some(cause) => Some(format!("changes cannot be undone, because no checkpoint could be made: {cause}")),
        None if irreversible.is_empty() => None,
        None => Some(format!("a change to {} cannot be undone", format_lost_paths(&irreversible, irreversible.len()))),
    })
}

/// Releases the write lock of a call that has begun its checkpoint and does not run now.
pub(super) async fn abort_checkpoint(call: &mut CallContext) -> Result<()> {
    match call.write_lock.take() {
        Some(write_lock) => write_lock.send_to_all(|| AbortCheckpoint {}).await,
        None => Ok(()),
    }
}

/// The tool and its command or paths, for an approval request.
pub(super) fn describe_call(call: &CallContext, locking: &Locking) -> String {
    match locking {
        Locking::CheckpointWorkspace { summary } | Locking::CheckpointPaths { summary, .. } => {
            format!("{} {summary}", call.start.tool).trim_end().into()
        }
        Locking::None | Locking::Exclusive => call.start.tool.clone(),
    }
}

pub(super) async fn warn_once(call: &CallContext, warning: Option<String>) {
    call.send_warning(warning.filter(|warning| call.session.checkpoints.is_new_warning(warning))).await;
}

/// Forwards the baseline's progress until it is complete. Returns true if there was any.
async fn forward_progress(progress: Option<watch::Receiver<CheckpointEvent>>, events: &Events) -> bool {
    let (Some(mut progress), mut has_waited) = (progress, false) else { return false };
    while progress.has_changed().is_ok() && progress.changed().await.is_ok() {
        let event = progress.borrow_and_update().clone();
        events.send(Event::Checkpoint(event)).await;
        has_waited = true;
    }
    has_waited
}

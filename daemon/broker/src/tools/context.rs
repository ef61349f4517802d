//! The state of one call, which the pipeline passes to its tool.

use std::sync::Arc;
use std::time::Instant;

use paddock_messages::Variables;
use paddock_messages::undo::RecordedChanges;
use paddock_policy::Policy;
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::{CallResult, CheckpointEvent, ErrorCode, Start};
use serde_json::json;

use crate::approvals::requester::ApprovalRequester;
use crate::audit_log::CallRecord;
use crate::checkpoints::{WriteLockGuard, end_checkpoint};
use crate::error::Result;
use crate::lifetime::Lifetime;
use crate::process::bulk_connections::BulkConnections;
use crate::process::capture::{Capture, truncate_text};
use crate::process::client::CallChannel;
use crate::process::environment::select_variables;
use crate::session::children::Child;
use crate::session::{ActiveCall, CallScope, Session};

pub const READ_OUTPUT_TOOL: &str = "read_output";

const MAX_WARNING_CHARACTERS: usize = 1000;

pub struct CallContext {
    pub session: Arc<Session>,
    /// The sub-agent that makes the call.
    pub child: Option<Arc<Child>>,
    /// The policy at the start of the call.
    pub policy: Arc<Policy>,
    pub active_call: ActiveCall,
    pub start: Start,
    pub client: CallChannel,
    pub record: CallRecord,
    /// Whether a shell line has standard input, which affects its analysis.
    pub has_input: bool,
    /// The command has left a protected file stale, by switching a branch.
    pub has_stale_files: bool,
    /// The variables for a shell line, validated before it is authorized.
    pub variables: Variables,
    /// Held while the call may write.
    pub write_lock: Option<WriteLockGuard>,
    /// The start time, advanced by the time spent waiting for an approval or the write lock.
    pub start_time: Instant,
    pub lifetime: Arc<Lifetime>,
    pub bulk_connections: Arc<BulkConnections>,
}

impl CallContext {
    pub fn get_scope(&self) -> CallScope {
        CallScope { session: Arc::clone(&self.session), child: self.child.clone() }
    }

    /// For approvals that become necessary while the call runs.
    pub fn create_requester(&self) -> ApprovalRequester {
        self.session.create_requester(self.active_call.number, self.client.create_approval_channel())
    }

    /// Returns the client's variables that the policy passes, and those that it sets.
    pub fn build_environment(&self) -> Result<Variables> {
        let environment = self.policy.environment();
        let mut variables = select_variables(&self.start.environment, |name| environment.is_passed(name))?;
        variables.extend(environment.set.clone());
        Ok(variables)
    }

    /// Awaits `work` while receiving the client's messages, so that approval answers are delivered.
    pub async fn run_unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = work => return Ok(done),
            () = self.client.wait_until_cancelled() => {}
            _ = self.session.wait_until_ended() => {}
        }
        Err(self.session.create_cancellation_error())
    }

    pub async fn finish_checkpoint(&mut self) -> RecordedChanges {
        let recorded = end_checkpoint(self.write_lock.take()).await;
        self.send_warning(recorded.warning.clone()).await;
        recorded
    }

    pub async fn send_warning(&self, warning: Option<String>) {
        if let Some(warning) = warning {
            let warning = truncate_text(&warning, MAX_WARNING_CHARACTERS);
            self.client.events.send(Event::Checkpoint(CheckpointEvent { warning, ..CheckpointEvent::default() })).await;
        }
    }

    /// Truncates `text`, and retains all of it for `read_output`.
    pub fn create_paged_result(&self, error: ErrorCode, text: &str) -> CallResult {
        let limit = self.policy.limits().output;
        let mut capture = Capture::new(limit);
        capture.push(text.as_bytes());
        CallResult { text: self.truncate_and_retain(capture, limit), error: error.into(), ..CallResult::default() }
    }

    /// Returns at most `limit` characters. If it truncates, it retains `output`, and the text says how to read the
    /// rest.
    pub fn truncate_and_retain(&self, output: Capture, limit: usize) -> String {
        if self.child.as_ref().is_some_and(|child| !child.has_tool(&self.policy, READ_OUTPUT_TOOL)) {
            return output.format_text(limit);
        }
        if let Some(whole) = output.get_complete_text(limit) {
            return whole;
        }
        let text = output.format_truncated(limit, |offset| {
            format!("; {} shows them", format_continuation(self.active_call.number, offset))
        });
        self.session.outputs.insert(self.active_call.number, output);
        text
    }
}

pub fn format_continuation(id: u64, offset: u64) -> String {
    format!("{READ_OUTPUT_TOOL} {}", json!({"id": id, "offset": offset}))
}

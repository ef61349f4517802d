//! Detects a model that repeats the same failing tool call.

use std::collections::{HashMap, HashSet};

use paddock_client::ToolResult;
use paddock_proto::v1::ErrorCode;
use serde_json::Value;

use crate::{
    error::{Error, Result},
    history::ToolCall,
};

const WARNING_THRESHOLD: u32 = 3;
const STOP_THRESHOLD: u32 = 5;

#[derive(Default)]
pub struct FailureTracker {
    failure_counts: HashMap<String, u32>,
    /// A call counts once per reply, so that the model sees the warning before the run is stopped.
    counted_in_reply: HashSet<String>,
}

impl FailureTracker {
    pub fn begin_reply(&mut self) {
        self.counted_in_reply.clear();
    }

    /// Counts failures of `call` since the last change to the workspace. At the thresholds, appends a warning to
    /// `result` or returns an error.
    pub fn record_result(&mut self, call: &ToolCall, is_read_only: bool, result: &mut ToolResult) -> Result<()> {
        if !result.changed_files.is_empty() || !(result.is_error || is_read_only) {
            self.failure_counts.clear();
        }
        let key = build_call_key(call);
        if !result.is_error {
            self.failure_counts.remove(&key);
        }
        if !result.is_error || result.error == ErrorCode::Cancelled || !self.counted_in_reply.insert(key.clone()) {
            return Ok(());
        }
        let count = *self.failure_counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
        if count >= STOP_THRESHOLD {
            return Err(Error::RepeatedFailure { tool: call.name.clone(), count });
        }
        if count >= WARNING_THRESHOLD {
            result.text += &format!(
                "\n[You have repeated this same call {count} times, and it has failed each time. \
                 Try something else or tell the user; at {STOP_THRESHOLD} the run is stopped.]"
            );
        }
        Ok(())
    }
}

/// Independent of whitespace and key order in the arguments.
fn build_call_key(call: &ToolCall) -> String {
    let mut arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
    arguments.sort_all_objects();
    format!("{} {arguments}", call.name)
}

//! The state of one running instance of a server: its output volume, and why it has stopped.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::runtime::lock;

pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The bytes that a server may send between the starts of two calls.
const OUTPUT_BUDGET_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
const STDERR_TAIL_BYTES: usize = 1500;

#[derive(Default)]
pub struct ServerHealth {
    ended: watch::Sender<Option<String>>,
    /// Tracks the server's process until it has exited.
    pub processes: TaskTracker,
    spent: AtomicUsize,
    log: Mutex<Vec<u8>>,
}

/// Ends the server when dropped.
#[derive(Default)]
pub struct HealthGuard(Arc<ServerHealth>);

impl Drop for HealthGuard {
    fn drop(&mut self) {
        self.0.stop_server("it was stopped".into());
    }
}

impl std::ops::Deref for HealthGuard {
    type Target = Arc<ServerHealth>;

    fn deref(&self) -> &Arc<ServerHealth> {
        &self.0
    }
}

impl ServerHealth {
    /// Stops the server. Ignores `cause` if it has already stopped.
    pub fn stop_server(&self, cause: String) {
        self.ended.send_if_modified(|ended| ended.is_none() && ended.replace(cause).is_none());
    }

    pub fn get_stop_cause(&self) -> Option<String> {
        self.ended.borrow().clone()
    }

    pub async fn wait_until_stopped(&self) {
        let _ = self.ended.subscribe().wait_for(Option::is_some).await;
    }

    /// Adds `cost` to the output count. If that exceeds the budget, stops the server and returns false.
    pub fn charge_output(&self, cost: usize) -> bool {
        let is_within = self.spent.fetch_add(cost, Ordering::Relaxed) + cost <= OUTPUT_BUDGET_BYTES;
        if !is_within {
            self.stop_server("it sent a flood of output".into());
        }
        is_within
    }

    pub fn reset_output_budget(&self) {
        self.spent.store(0, Ordering::Relaxed);
    }

    /// Retains the tail of standard error in whole lines, because a truncated secret could not be redacted.
    pub fn append_stderr(&self, chunk: &[u8]) {
        let mut log = lock(&self.log);
        log.extend(chunk);
        if let Some(from) = log.len().checked_sub(STDERR_TAIL_BYTES) {
            let start = memchr::memchr(b'\n', &log[from..]).map_or(log.len(), |at| from + at + 1);
            log.drain(..start);
        }
    }

    /// Returns a sentence with the tail of standard error, to append to a message. Empty if there is none.
    pub fn format_stderr_tail(&self) -> String {
        match String::from_utf8_lossy(&lock(&self.log)).trim() {
            "" => String::new(),
            words => format!(" Its last output:\n{words}"),
        }
    }
}

/// Returns the innermost error. The outer errors only name the layers of the protocol stack.
pub fn describe_root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

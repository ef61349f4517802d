//! Background jobs: commands that outlive their call, until they exit, are stopped or their session ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use paddock_policy::Access;
use tokio::sync::{Notify, watch};

use crate::error::Result;
use crate::network::egress::Egress;
use crate::process::ProcessExit;
use crate::process::capture::Capture;
use crate::process::streams::Stdin;
use crate::runtime::lock;
use crate::session_context::StopReason;

/// Limits on the ended jobs that a session retains. The oldest is evicted first.
const MAX_ENDED_JOBS: usize = 32;
const MAX_ENDED_BYTES: usize = 8 << 20;

/// A session's jobs.
#[derive(Default)]
pub struct Jobs(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_id: u64,
    jobs: BTreeMap<u64, Arc<Job>>,
}

pub struct Job {
    /// Starts at 1.
    pub id: u64,
    /// The command line, truncated.
    pub summary: String,
    pub access: Access,
    /// The job's timeout.
    pub command_timeout: Duration,
    pub started: Instant,
    pub stdin: tokio::sync::Mutex<Stdin>,
    pub stop: Notify,
    pub state: watch::Sender<State>,
}

pub struct State {
    pub unread: Capture,
    /// The output that the starting call returned. Cleared by the next report.
    pub opening: String,
    /// Set while a job with write access runs.
    pub egress: Option<Arc<Egress>>,
    /// Set when the job has ended: its exit, or the error that prevented observing it.
    pub end: Option<Result<ProcessExit, String>>,
}

impl Jobs {
    pub fn add_job(&self, make: impl FnOnce(u64) -> Job) -> Arc<Job> {
        let Table { last_id, jobs } = &mut *lock(&self.0);
        *last_id += 1;
        Arc::clone(jobs.entry(*last_id).or_insert(Arc::new(make(*last_id))))
    }

    pub fn list_all(&self) -> Vec<Arc<Job>> {
        lock(&self.0).jobs.values().cloned().collect()
    }

    /// Never evicts the job `latest`, which has just ended.
    pub fn evict_ended_jobs(&self, latest: u64) {
        let (mut count, mut bytes) = (1, 0);
        for job in self.list_all().iter().rev().filter(|job| job.id != latest && job.has_ended()) {
            (count, bytes) = (count + 1, bytes + job.state.borrow().unread.get_memory_size());
            if count > MAX_ENDED_JOBS || bytes > MAX_ENDED_BYTES {
                lock(&self.0).jobs.remove(&job.id);
            }
        }
    }

    /// For `ps`.
    pub fn describe_running(&self) -> impl Iterator<Item = String> + use<> {
        self.list_all().into_iter().filter(|job| !job.has_ended()).map(|job| format!("job {}: {}", job.id, job.summary))
    }
}

impl Job {
    pub fn has_ended(&self) -> bool {
        self.state.borrow().end.is_some()
    }

    /// Returns a phrase that completes "The job ...".
    pub fn describe_status(&self) -> String {
        match &self.state.borrow().end {
            None => format!("has been running for {} s", self.started.elapsed().as_secs()),
            Some(Ok(ProcessExit { stop_reason: None, exit, .. })) => format!("ended with exit code {}", exit.code),
            Some(Ok(ProcessExit { stop_reason: Some(StopReason::Cancelled), .. })) => "was stopped".into(),
            Some(Ok(ProcessExit { stop_reason: Some(StopReason::TimedOut), .. })) => {
                format!("timed out after {} s", self.command_timeout.as_secs_f64())
            }
            Some(Err(reason)) => format!("failed: {reason}"),
        }
    }

    /// Waits until the job has ended, or its unread output satisfies `is_complete`.
    pub async fn wait_until(&self, is_complete: impl Fn(&Capture) -> bool) {
        let mut changes = self.state.subscribe();
        loop {
            let start = Instant::now();
            if self.has_ended() || is_complete(&self.state.borrow().unread) {
                return;
            }
            // Limits the time spent searching large output to a twentieth.
            let _ = tokio::join!(tokio::time::sleep(20 * start.elapsed()), changes.changed());
        }
    }
}

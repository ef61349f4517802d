//! The broker's audit log, and the metrics that are counted from its events.

mod call_record;
mod metrics;
mod metrics_server;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_audit::event::{DaemonStarted, SessionOpened};
use paddock_audit::{Directory, Entry, Event, Head, Identity, Log, ShareExceeded, ignore_full_disk};
use paddock_policy::{Document, Policy};

pub use self::call_record::CallRecord;
pub use self::metrics::Gauges;
use self::metrics::Metrics;
pub use self::metrics_server::serve_metrics;
use crate::error::BrokerError;

/// The interval between syncs, which bounds what a power failure can lose.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    ShareExceeded(ShareExceeded),
    #[error("the audit log cannot be written, so nothing runs: {0}")]
    Write(io::Error),
}

impl From<AuditError> for BrokerError {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::ShareExceeded(_) => Self::AuditShareExceeded(error.to_string()),
            AuditError::Write(_) => Self::Internal(error.to_string()),
        }
    }
}

pub struct AuditLog {
    log: Log,
    metrics: Metrics,
}

impl AuditLog {
    /// Records the daemon's start, and spawns the task that syncs the log and deletes expired files.
    pub fn start(log: Log, policy: &Policy) -> io::Result<Arc<Self>> {
        let audit_log = Arc::new(Self { log, metrics: Metrics::new() });
        audit_log.configure(policy);
        let started = DaemonStarted { release: env!("CARGO_PKG_VERSION").into(), policy: policy.hash() };
        // The daemon starts on a full disk, so that it resumes service as soon as there is space.
        if let Err(AuditError::Write(error)) = audit_log.record(&Identity::default(), Event::DaemonStarted(started)) {
            ignore_full_disk(Err(error))?;
        }
        tokio::spawn(Arc::clone(&audit_log).run_maintenance());
        Ok(audit_log)
    }

    /// Records the daemon's stop, and writes the head to standard error, where it can later prove the log's end.
    pub fn stop(&self) {
        self.record_or_warn(&Identity::default(), Event::DaemonStopped);
        match (self.log.sync(), self.log.head()) {
            (Ok(()), head) => tracing::info!("the audit log ends with record {}, hash {}", head.seq, head.hash),
            (Err(error), _) => tracing::error!("cannot write the audit log: {error}"),
        }
    }

    /// Applies the `[audit]` table of `policy`.
    pub fn configure(&self, policy: &Policy) {
        self.log.configure(policy.audit().rotate_size, policy.audit().retention);
    }

    /// For an action that must not happen unless it is recorded. A call's records go through `CallRecord`.
    pub fn record(&self, identity: &Identity, event: Event) -> Result<(), AuditError> {
        self.metrics.count_event(&event);
        self.append(&Entry::encode(identity, event))
    }

    /// For something that has already happened. A failure is logged and counted.
    pub fn record_or_warn(&self, identity: &Identity, event: Event) {
        let _ = self.record(identity, event);
    }

    /// Records a new session with the text of its narrowing policy `layers`.
    pub fn record_session(
        &self,
        identity: &Identity,
        session: SessionOpened,
        layers: &[Vec<Document>],
    ) -> Result<(), AuditError> {
        self.metrics.count_opened_session();
        self.append(&Entry::encode_session(identity, session, layers))
    }

    pub fn get_directory(&self) -> Directory {
        self.log.directory().clone()
    }

    pub fn get_head(&self) -> Head {
        self.log.head()
    }

    /// Returns every metric in the Prometheus text format.
    pub fn encode_metrics(&self, gauges: Gauges) -> String {
        self.metrics.encode(gauges, self.log.head().seq)
    }

    fn append(&self, entry: &Entry) -> Result<(), AuditError> {
        self.log.append(entry).map_err(|error| match error.downcast() {
            Ok(refusal) => {
                self.metrics.audit_refusals.inc();
                AuditError::ShareExceeded(refusal)
            }
            Err(error) => {
                self.metrics.audit_failures.inc();
                tracing::error!("cannot write the audit log: {error}");
                AuditError::Write(error)
            }
        })
    }

    async fn run_maintenance(self: Arc<Self>) {
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            let audit_log = Arc::clone(&self);
            let maintain = move || audit_log.log.expire(jiff::Timestamp::now()).and(audit_log.log.sync());
            if let Ok(Err(error)) = tokio::task::spawn_blocking(maintain).await {
                tracing::error!("cannot sync the audit log or delete its expired files: {error}");
            }
        }
    }
}

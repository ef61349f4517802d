//! Counts of what is open in the daemon, and the shutdown signal.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::{BrokerError, Result};

pub const STOPPING: &str = "the daemon is stopping";

#[derive(Default)]
pub struct Lifetime {
    pub connections: Gauge,
    pub sessions: Gauge,
    pub calls: TaskTracker,
    /// Cancelled when the daemon begins to stop.
    pub shutdown: CancellationToken,
}

impl Lifetime {
    pub fn ensure_running(&self) -> Result<()> {
        if self.shutdown.is_cancelled() { Err(BrokerError::Unavailable(STOPPING.into())) } else { Ok(()) }
    }
}

/// Counts live guards. Unlike a `TaskTracker`, it reports every change of the count.
#[derive(Default)]
pub struct Gauge(watch::Sender<usize>);

pub struct GaugeGuard(watch::Sender<usize>);

impl Gauge {
    pub fn increment(&self) -> GaugeGuard {
        self.0.send_modify(|count| *count += 1);
        GaugeGuard(self.0.clone())
    }

    pub fn count(&self) -> usize {
        *self.0.borrow()
    }

    /// Wakes the subscribers without changing the count.
    pub fn notify_subscribers(&self) {
        self.0.send_modify(|_| {});
    }

    pub async fn wait_until_nonzero(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count > 0).await;
    }

    pub async fn wait_until_zero(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count == 0).await;
    }

    pub fn subscribe(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

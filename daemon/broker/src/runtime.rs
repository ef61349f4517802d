//! Helpers for code that shares the broker's single async thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::task::TaskTracker;

use crate::error::{BrokerError, Result};

/// Locks `mutex` and ignores poisoning, so that a panic in one account's request cannot fail other accounts' requests.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on the blocking thread pool.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| BrokerError::Internal(error.to_string()))
}

/// Runs `work` inline if `is_small`, which avoids a thread switch, and otherwise on the blocking thread pool.
pub async fn run_blocking_unless<T: Send + 'static>(
    is_small: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if is_small { Ok(work()) } else { run_blocking(work).await }
}

/// Waits until `tracker` has no tokens. It can still issue tokens afterwards.
pub async fn wait_until_empty(tracker: &TaskTracker) {
    tracker.close();
    tracker.wait().await;
}

//! Keeps an undo apart from the writing calls of the account's other sessions in the same directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{MutexGuard, OwnedRwLockReadGuard, RwLock};

use crate::runtime::lock;

/// How long an undo waits for running calls. A server that another session runs in the foreground never ends.
const WRITER_TIMEOUT: Duration = Duration::from_secs(5);

/// One account's locks, by directory.
#[derive(Default)]
pub struct UndoLocks(Mutex<HashMap<PathBuf, Weak<UndoLock>>>);

#[derive(Default)]
pub struct UndoLock {
    /// Held by an undo. A writing call only passes through it.
    gate: tokio::sync::Mutex<()>,
    /// Each writing call holds a read lock.
    writers: Arc<RwLock<()>>,
}

pub type WriterGuard = OwnedRwLockReadGuard<()>;

impl UndoLocks {
    pub fn get_lock(&self, directory: &Path) -> Arc<UndoLock> {
        let mut locks = lock(&self.0);
        locks.retain(|_, undo_lock| undo_lock.strong_count() > 0);
        let undo_lock = locks.get(directory).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(directory.to_owned(), Arc::downgrade(&undo_lock));
        undo_lock
    }
}

impl UndoLock {
    /// Waits until no undo runs. Writers do not exclude each other.
    pub async fn register_writer(&self) -> WriterGuard {
        let _gate = self.gate.lock().await;
        Arc::clone(&self.writers).read_owned().await
    }

    /// Blocks new writers and other undos until the guard is dropped, and waits for the running writers.
    pub async fn exclude_writers(&self) -> MutexGuard<'_, ()> {
        let gate = self.gate.lock().await;
        let _ = tokio::time::timeout(WRITER_TIMEOUT, self.writers.write()).await;
        gate
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_undo_waits_for_writers_and_blocks_new_ones_in_its_directory_only() {
        let locks = UndoLocks::default();
        let [first, second, other] = ["/a", "/a", "/b"].map(|directory| locks.get_lock(Path::new(directory)));
        let writers = [first.register_writer().await, second.register_writer().await];
        let mut undo = Box::pin(second.exclude_writers());
        assert!((&mut undo).now_or_never().is_none());
        drop(writers);
        let guard = undo.await;
        assert!(first.register_writer().now_or_never().is_none());
        assert!(other.register_writer().now_or_never().is_some());
        drop(guard);
        assert!(first.register_writer().now_or_never().is_some());
    }
}

//! Lock files that are unlocked as soon as they are dropped.

use std::fs::File;
use std::ops::Deref;

/// Releases its `flock` explicitly on drop. Closing is not enough: the lock belongs to the open file description, and
/// a child that another thread has forked keeps that open until its `exec`.
pub struct LockFile(pub(super) File);

impl Deref for LockFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drop_unlocks_while_a_duplicate_descriptor_is_open() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (lock, other) = (LockFile(file.reopen().unwrap()), file.reopen().unwrap());
        lock.lock_shared().unwrap();
        let _inherited = lock.try_clone().unwrap();
        assert!(other.try_lock().is_err());
        drop(lock);
        other.try_lock().unwrap();
    }
}

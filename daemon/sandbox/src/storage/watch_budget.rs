//! Limits all of an account's sandboxes together to half of its inotify watches, so that its own programs keep the rest.
//!
//! Each byte of the empty file `watches` stands for `WATCHES_PER_SLOT` watches. A sandbox reserves a slot with a lock on
//! that byte, which the kernel releases however the sandbox ends.

use std::collections::BTreeSet;
use std::fs::{self, File};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, c_int, c_short, off_t};

const LOCK_FILE: &str = "watches";
const WATCHES_PER_SLOT: usize = 32;

/// The limit of the initial user namespace, and that of the current one.
const LIMIT_FILES: [&str; 2] = ["/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches"];

/// The account's limit. Call it outside the session's user namespace, which has a limit of its own.
pub fn read_watch_limit() -> usize {
    LIMIT_FILES.iter().filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min().unwrap_or(0)
}

pub struct WatchBudget {
    /// `None` if it cannot be opened, in which case nothing can be reserved.
    file: Option<File>,
    slot_count: usize,
    held_slots: BTreeSet<off_t>,
}

impl WatchBudget {
    pub fn open(watch_limit: usize) -> Self {
        let file = File::options().write(true).create(true).truncate(false).open(LOCK_FILE).ok();
        Self::new(file, watch_limit)
    }

    fn new(file: Option<File>, watch_limit: usize) -> Self {
        Self { file, slot_count: watch_limit / 2 / WATCHES_PER_SLOT, held_slots: BTreeSet::new() }
    }

    /// The number of watches for all of the account's sandboxes.
    pub fn get_total(&self) -> usize {
        self.slot_count * WATCHES_PER_SLOT
    }

    /// Grows the reservation to `watch_count`. Returns false if other sandboxes hold the rest of the budget.
    pub fn reserve(&mut self, watch_count: usize) -> bool {
        while self.held_slots.len() * WATCHES_PER_SLOT < watch_count {
            let next = self.held_slots.last().map_or(0, |last| last + 1);
            let Some(slot) =
                self.lock_free_slot(next, self.slot_count as off_t).or_else(|| self.lock_free_slot(0, next))
            else {
                return false;
            };
            self.held_slots.insert(slot);
        }
        true
    }

    /// Shrinks the reservation to `watch_count`.
    pub fn release_above(&mut self, watch_count: usize) {
        while self.held_slots.len() > watch_count.div_ceil(WATCHES_PER_SLOT)
            && let (Some(slot), Some(file)) = (self.held_slots.pop_last(), &self.file)
        {
            let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&build_lock(libc::F_UNLCK, slot)));
        }
    }

    fn lock_free_slot(&self, mut slot: off_t, end: off_t) -> Option<off_t> {
        let file = self.file.as_ref()?;
        while slot < end {
            let mut lock = build_lock(libc::F_WRLCK, slot);
            if !self.held_slots.contains(&slot) {
                if fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_ok() {
                    return Some(slot);
                }
                // Adjacent locks of one sandbox are merged, so this skips them all.
                fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
            }
            slot = (slot + 1).max(lock.l_start + lock.l_len);
        }
        None
    }
}

fn build_lock(kind: c_int, slot: off_t) -> libc::flock {
    libc::flock { l_type: kind as c_short, l_whence: libc::SEEK_SET as c_short, l_start: slot, l_len: 1, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budgets_share_half_of_the_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [mut first, mut second] = [(); 2].map(|()| WatchBudget::new(Some(file.reopen().unwrap()), 640));
        assert!(first.reserve(200));
        assert!(second.reserve(96));
        assert!(!second.reserve(97));
        first.release_above(64);
        assert!(second.reserve(256));
        assert!(!first.reserve(65));
        second.release_above(0);
        assert!(first.reserve(320));
        assert!(!first.reserve(321));
    }
}

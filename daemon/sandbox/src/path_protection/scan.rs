//! What the index scans, and the limits on a scan.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FileType;

/// The limits on the first scan of a bounded root. An entry costs 1.
const MAX_SCAN_COST: usize = 1_000_000;
const MAX_SCAN_TIME: Duration = Duration::from_secs(10);
/// An inotify watch counts against the account's limit.
pub(super) const WATCHED_DIRECTORY_COST: usize = 20;
/// A directory without a watch takes a `stat` in every call.
pub(super) const POLLED_DIRECTORY_COST: usize = 200;

pub struct IndexRoot {
    pub path: PathBuf,
    /// The tree is left out if its first scan exceeds the limits.
    pub is_bounded: bool,
}

/// The remaining cost and the deadline of one scan. `None` is unlimited.
pub(super) struct ScanBudget(Option<(usize, Instant)>);

impl ScanBudget {
    pub fn new(is_bounded: bool) -> Self {
        Self(is_bounded.then(|| (MAX_SCAN_COST, Instant::now() + MAX_SCAN_TIME)))
    }

    pub fn spend(&mut self, cost: usize) -> io::Result<()> {
        if let Some((remaining, deadline)) = &mut self.0 {
            *remaining = if cost > 1 && Instant::now() > *deadline { 0 } else { remaining.saturating_sub(cost) };
        }
        if self.is_exhausted() { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    }

    pub fn is_exhausted(&self) -> bool {
        matches!(self.0, Some((0, _)))
    }
}

pub enum ScanAction {
    None,
    Record,
    /// Records the entry, and does not scan below it.
    RecordAndSkip,
    /// A directory that cannot contain a match.
    Skip,
}

pub trait EntryFilter {
    fn get_scan_action(&self, path: &Path, kind: FileType) -> ScanAction;
}

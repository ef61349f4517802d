//! Disk space for the log: blocks preallocated past the end of the current file, and the file system's free space.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const MAX_RESERVE_BYTES: u64 = 8 << 20;
/// On a small file system the reserve is this fraction of its size.
const RESERVE_DIVISOR: u64 = 8;
/// This fraction of the reserve is for the daemon's own records.
const DAEMON_DIVISOR: u64 = 16;
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const REFRESH_BYTES: u64 = 64 << 10;
/// `st_blocks` can include metadata, so an allocation starts this much before the end that it implies.
const OVERLAP_BYTES: u64 = 16 << 10;

/// The last measurement for one log file.
pub(crate) struct Space {
    /// `u64::MAX` if the file system reports no size.
    free_bytes: u64,
    reserve_bytes: u64,
    /// The offset up to which the file has blocks.
    allocated_end: u64,
    file_size: u64,
    measured_at: Instant,
}

impl Space {
    /// Measures, and replenishes the reserve as far as the file system allows. One without `fallocate` has no reserve.
    pub fn reserve(file: &File, file_size: u64) -> Self {
        let sizes = fstatvfs(file).ok().filter(|status| status.f_blocks > 0);
        let sizes =
            sizes.map(|status| [status.f_blocks, status.f_bavail].map(|blocks| blocks.saturating_mul(status.f_frsize)));
        let [total_bytes, mut free_bytes] = sizes.unwrap_or([u64::MAX; 2]);
        let reserve_bytes = (total_bytes / RESERVE_DIVISOR).min(MAX_RESERVE_BYTES);
        let mut allocated_end = file.metadata().map_or(0, |metadata| metadata.blocks() * 512).max(file_size);
        // A failed call can release blocks in its range, so no more is requested than is free.
        let length = (file_size + reserve_bytes).saturating_sub(allocated_end).min(free_bytes);
        let start = allocated_end.saturating_sub(OVERLAP_BYTES).max(file_size);
        if length >= REFRESH_BYTES
            && fallocate(file, FallocateFlags::KEEP_SIZE, start, allocated_end + length - start).is_ok()
        {
            allocated_end += length;
            free_bytes -= length;
        }
        Self { free_bytes, reserve_bytes, allocated_end, file_size, measured_at: Instant::now() }
    }

    /// Whether a file that is about to reach `file_size` needs a new measurement.
    pub fn is_stale(&self, file_size: u64) -> bool {
        file_size.abs_diff(self.file_size) >= REFRESH_BYTES || self.measured_at.elapsed() >= REFRESH_INTERVAL
    }

    /// The bytes that accounts' records can still occupy.
    pub fn get_available_bytes(&self, file_size: u64) -> u64 {
        let available = self.free_bytes.saturating_add(self.allocated_end).saturating_sub(file_size);
        available.saturating_sub(self.reserve_bytes / DAEMON_DIVISOR)
    }

    /// Whether a new file can get its reserve before the current file releases its own.
    pub fn can_reserve_again(&self) -> bool {
        self.free_bytes >= self.reserve_bytes
    }
}

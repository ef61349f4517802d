//! The metadata that shows whether an entry has changed. `Stamp` is stored with postcard, so the order of its fields
//! must not change.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, StatxTimestamp};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::undo::state::{Excluded, ExclusionReason, Identity};
use crate::watcher::get_ctime_granularity;

pub const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

/// An entry of an open directory.
pub struct EntryRef<'s> {
    pub directory: &'s OwnedFd,
    pub name: &'s OsStr,
    pub path: &'s Path,
}

/// Times are in nanoseconds. A directory's `mtime`, `ctime` and `size` are 0, because its entries are compared instead.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    /// 0 if the file system has none.
    pub birth_time: i64,
    mtime: i64,
    /// Unlike `mtime`, no program can set this.
    pub ctime: i64,
    pub size: u64,
    pub mode: u16,
    pub is_hard_linked: bool,
    /// The clock has advanced past `ctime`, so a further change would alter it.
    pub is_settled: bool,
}

impl Stamp {
    pub fn read(entry: &EntryRef) -> io::Result<Option<Self>> {
        let now = read_file_clock();
        let mask = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let stat: Statx = match rustix::fs::statx(entry.directory, entry.name, AtFlags::SYMLINK_NOFOLLOW, mask) {
            Err(Errno::NOENT | Errno::NAMETOOLONG | Errno::STALE) => return Ok(None),
            stat => stat?,
        };
        let to_nanoseconds = |time: StatxTimestamp| {
            time.tv_sec.saturating_mul(NANOSECONDS_PER_SECOND).saturating_add(time.tv_nsec.into())
        };
        let birth_time = if stat.stx_mask & StatxFlags::BTIME.bits() == 0 { 0 } else { to_nanoseconds(stat.stx_btime) };
        let stamp = Self { inode: stat.stx_ino, birth_time, mode: stat.stx_mode, is_settled: true, ..Self::default() };
        let granularity = get_ctime_granularity(stat.stx_ctime.tv_nsec.into()).as_nanos() as i64;
        Ok(Some(if stamp.is_dir() {
            stamp
        } else {
            Self {
                mtime: to_nanoseconds(stat.stx_mtime),
                ctime: to_nanoseconds(stat.stx_ctime),
                size: stat.stx_size,
                is_hard_linked: stat.stx_nlink > 1,
                is_settled: to_nanoseconds(stat.stx_ctime).saturating_add(granularity) < now,
                ..stamp
            }
        }))
    }

    pub fn get_identity(&self) -> Identity {
        Identity { inode: self.inode, birth_time: if self.birth_time == 0 { self.mtime } else { self.birth_time } }
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.inode, self.birth_time, self.get_file_type()) == (other.inode, other.birth_time, other.get_file_type())
    }

    /// Whether the metadata shows no change since `old`, other than to the number of hard links.
    pub fn is_unmodified_since(&self, old: &Self) -> bool {
        self.is_same_file(old)
            && (self.mtime, self.size, self.mode) == (old.mtime, old.size, old.mode)
            && (self.ctime == old.ctime || self.is_hard_linked || old.is_hard_linked)
    }

    pub fn get_file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode.into())
    }

    pub fn is_dir(&self) -> bool {
        self.get_file_type() == FileType::Directory
    }

    pub fn to_excluded(self, reason: ExclusionReason) -> Excluded {
        let Self { mode, size, mtime, ctime, .. } = self;
        Excluded { reason, is_dir: self.is_dir(), identity: self.get_identity(), mode, size, mtime, ctime }
    }
}

/// Returns a lower bound for the timestamp of a file that changes now, in nanoseconds.
pub fn read_file_clock() -> i64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec
}

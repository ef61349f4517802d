//! Enforces `limits.home_size` without file system quotas.
//!
//! Walking an account's homes is slow, so the file `usage` holds an upper bound: the last measurement plus every
//! decrease in the disk's free space since. Another program's deletions can cancel a decrease, so the bytes that commands
//! wrote count instead where they are more. The homes are measured again only when the bound exceeds the limit.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::AtFlags;

use super::disk_usage::visit_tree;
use super::state::{list_keys, run_in_directory};
use paddock_sys::paths;

const USAGE_FILE: &str = "usage";
/// However full a shared disk is, an account may use this fraction of it.
const GUARANTEED_SHARE_DIVISOR: u64 = 32;
/// File times come from a clock that lags by up to one timer tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Bytes and inodes. Either can run out.
#[derive(Clone, Copy, Default, PartialEq)]
struct Amount {
    bytes: u64,
    inodes: u64,
}

impl Amount {
    /// Applies `operation` to the bytes of both amounts, and to their inodes.
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self { bytes: operation(self.bytes, other.bytes), inodes: operation(self.inodes, other.inodes) }
    }

    fn is_zero(self) -> bool {
        self == Self::default()
    }
}

#[derive(Clone, Copy)]
struct Usage {
    measured: Amount,
    upper_bound: Amount,
    /// The disk's free space when `upper_bound` was updated.
    free: Amount,
}

pub struct HomeQuota {
    /// A detached mount of the account's directory.
    account_directory: OwnedFd,
    key: String,
    home_size: u64,
    /// Whether other accounts need space on the same disk.
    is_disk_shared: bool,
    /// Used while the disk is too full for the file.
    cached_usage: Option<Usage>,
}

/// The account's homes have grown past their limit through this sandbox.
pub struct Excess {
    amount: Amount,
    /// What has changed in this sandbox's homes, with its size.
    changed: Vec<(PathBuf, u64)>,
    limit_bytes: u64,
}

impl HomeQuota {
    pub fn new(account_directory: OwnedFd, key: String, home_size: u64, is_disk_shared: bool) -> Self {
        Self { account_directory, key, home_size, is_disk_shared, cached_usage: None }
    }

    /// Records the usage before a command that may write starts, if it is not known yet.
    pub fn initialize(&mut self) {
        if self.cached_usage.is_none() {
            self.find_excess(SystemTime::now() + 2 * CLOCK_TICK, 0, &|| 0);
        }
    }

    /// `since` is when the oldest running writer started, and `written_bytes` what commands have written since the last
    /// check. `count_unlinked_bytes` gives the size of the deleted files that its processes hold open in the home.
    pub fn find_excess(
        &mut self,
        since: SystemTime,
        written_bytes: u64,
        count_unlinked_bytes: &dyn Fn() -> u64,
    ) -> Option<Excess> {
        let (free, capacity) = self.get_disk_space()?;
        let path = paths::get_fd_path(&self.account_directory).join(USAGE_FILE);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).ok();
        let stored = file.as_ref().and_then(read_usage).or(self.cached_usage);
        let mut usage = stored.map(|Usage { measured, upper_bound, free: previous_free }| {
            let mut growth = previous_free.combine(free, u64::saturating_sub);
            growth.bytes = growth.bytes.max(written_bytes);
            Usage { measured, upper_bound: upper_bound.combine(growth, u64::saturating_add), free }
        });

        let mut excess = None;
        // The bound says nothing about how much of the decrease is this account's, so it is compared with the least
        // that the limit can be.
        let is_within_limit = |usage: &Usage| {
            let limit = self.get_limit(usage.measured, free, capacity);
            usage.upper_bound.combine(limit.combine(usage.measured, u64::max), u64::saturating_sub).is_zero()
        };
        if !usage.as_ref().is_some_and(is_within_limit) {
            let unlinked_bytes = count_unlinked_bytes();
            let (mut measured, changed) = self.measure(since)?;
            measured.bytes += unlinked_bytes;
            let limit = self.get_limit(measured, free, capacity);
            // Homes that are over a lowered limit may stay, so that commands can run and clean up. They may not grow.
            let allowed = usage.map_or(limit, |usage| limit.combine(usage.measured, u64::max));
            let amount = measured.combine(allowed, u64::saturating_sub);
            if !amount.is_zero() && (unlinked_bytes > 0 || !changed.is_empty()) {
                excess = Some(Excess { amount, changed, limit_bytes: limit.bytes });
            }
            // An excess never becomes the allowed size, even if another sandbox of the account caused it.
            let accepted = if usage.is_some() { measured.combine(allowed, u64::min) } else { measured };
            usage = Some(Usage { measured: accepted, upper_bound: measured, free });
        }
        self.cached_usage = usage;
        // On a full disk the next check uses `cached_usage`.
        let _ = file.zip(usage).map(|(file, usage)| write_usage(&file, usage));
        excess
    }

    /// Deletes changed files, the largest first, until the excess is gone. Returns a note for the call's result.
    pub fn remove_excess(&self, Excess { mut amount, mut changed, limit_bytes }: Excess) -> String {
        // Among entries of one size, a directory's content precedes it.
        changed.sort_by(|(path, bytes), (other_path, other_bytes)| (other_bytes, other_path).cmp(&(bytes, path)));
        let mut removed = Vec::new();
        for (path, bytes) in changed {
            if !amount.is_zero() && self.in_account_directory(|| remove_entry(&path).ok()).is_some() {
                amount = amount.combine(Amount { bytes, inodes: 1 }, u64::saturating_sub);
                removed.push(path);
            }
        }
        let cause = match limit_bytes < self.home_size {
            true => format!(" The daemon's disk has space for only {} MiB of them.", limit_bytes >> 20),
            false => String::new(),
        };
        let deleted = removed.first().map_or_default(|path| {
            let name = paddock_messages::text::format_path(&path.iter().skip(2).collect::<PathBuf>());
            format!(" Paddock deleted ~/{name} and {} other entries that the call had written.", removed.len() - 1)
        });
        format!("The account's sandbox homes are full.{cause}{deleted}")
    }

    /// An account gets at most half of what the others have left, so no number of accounts fills the disk at once.
    fn get_limit(&self, used: Amount, free: Amount, capacity: Amount) -> Amount {
        let get_share = |used: u64, free: u64, capacity: u64| match capacity {
            // btrfs reports no inode counts.
            1.. if self.is_disk_shared => used.midpoint(free).max(capacity / GUARANTEED_SHARE_DIVISOR),
            _ => u64::MAX,
        };
        Amount {
            bytes: get_share(used.bytes, free.bytes, capacity.bytes).min(self.home_size),
            inodes: get_share(used.inodes, free.inodes, capacity.inodes),
        }
    }

    /// The free space and the capacity.
    fn get_disk_space(&self) -> Option<(Amount, Amount)> {
        let disk = rustix::fs::fstatvfs(&self.account_directory).ok()?;
        let to_bytes = |block_count: u64| block_count.saturating_mul(disk.f_frsize);
        let free = Amount { bytes: to_bytes(disk.f_bavail), inodes: disk.f_favail };
        Some((free, Amount { bytes: to_bytes(disk.f_blocks), inodes: disk.f_files }))
    }

    /// The size of all the account's homes, and the entries of this sandbox's that have changed after `since`.
    fn measure(&self, since: SystemTime) -> Option<(Amount, Vec<(PathBuf, u64)>)> {
        let is_changed = |metadata: &Metadata| {
            UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32) + CLOCK_TICK
                >= since
        };
        self.in_account_directory(|| {
            let (mut total, mut changed) = (Amount::default(), Vec::new());
            for key in list_keys(Path::new(".")).ok()? {
                visit_tree(Path::new(&key), |path, metadata| {
                    // Package managers hard-link files from their caches.
                    let bytes = metadata.blocks() * 512 / if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
                    total = total.combine(Amount { bytes, inodes: 1 }, u64::saturating_add);
                    if key == self.key && is_changed(metadata) && path.iter().nth(2).is_some() {
                        changed.push((path.to_owned(), if metadata.is_dir() { 0 } else { bytes }));
                    }
                });
            }
            Some((total, changed))
        })
    }

    fn in_account_directory<T>(&self, operation: impl FnOnce() -> Option<T>) -> Option<T> {
        run_in_directory(&self.account_directory, operation).ok()?
    }
}

/// Makes the next check measure the homes.
pub(super) fn invalidate() -> io::Result<()> {
    paths::ignore_not_found(fs::remove_file(USAGE_FILE))
}

/// The file holds the fields of `Usage` in order, as six little-endian integers.
fn read_usage(file: &File) -> Option<Usage> {
    let mut bytes = [[[0; 8]; 2]; 3];
    file.read_exact_at(bytes.as_flattened_mut().as_flattened_mut(), 0).ok()?;
    let [measured, upper_bound, free] =
        bytes.map(|amount| amount.map(u64::from_le_bytes)).map(|[bytes, inodes]| Amount { bytes, inodes });
    Some(Usage { measured, upper_bound, free })
}

/// Needs no lock: a lost update only restores an older `free`, and the decrease is then counted again.
fn write_usage(file: &File, Usage { measured, upper_bound, free }: Usage) -> io::Result<()> {
    let bytes = [measured, upper_bound, free].map(|amount| [amount.bytes, amount.inodes].map(u64::to_le_bytes));
    file.write_all_at(bytes.as_flattened().as_flattened(), 0)
}

fn remove_entry(path: &Path) -> io::Result<()> {
    let (parent, name) = paths::open_parent(path)?;
    let unlink = |flags| rustix::fs::unlinkat(&parent, name, flags);
    Ok(unlink(AtFlags::empty()).or_else(|_| unlink(AtFlags::REMOVEDIR))?)
}

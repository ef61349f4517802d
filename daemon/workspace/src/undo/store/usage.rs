//! The running total of an account's stores, so that a call's cost does not depend on their number.
//!
//! The file `usage` beside the stores holds the total, and each store's `size` holds its share of that. If `usage` is
//! missing, every store is measured again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files::{get_age, list_entries, measure_store, open_lock_file, open_or_create, serialize};
use super::lock::LockFile;
use super::log::LOG_NAME;

/// Records have a fixed length, so that overwriting one needs no disk space and changes no measured size.
const RECORD_BYTES: usize = 48;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub total_size: u64,
    /// `total_size` after the last pruning.
    pub pruned_size: u64,
    /// No store has been idle since before this time.
    pub oldest_use: SystemTime,
}

impl Usage {
    /// Adds the growth of `store` since the previous update to the total. A write error only delays that.
    pub fn update(store: &Path) -> io::Result<Self> {
        let file = lock_usage_file(store)?;
        let Some(mut usage) = read_record::<Self>(&file) else {
            let usage = measure_all_stores(store, Duration::MAX);
            let _ = write_record(&file, &usage);
            return Ok(usage);
        };
        let size_file = open_or_create(&store.join("size"))?;
        let (old_size, size) = (read_record(&size_file).unwrap_or(0), measure_store(store));
        if size != old_size {
            usage.total_size = usage.total_size.saturating_sub(old_size).saturating_add(size);
            let _ = write_record(&size_file, &size).and_then(|()| write_record(&file, &usage));
        }
        Ok(usage)
    }

    /// Measures every store. One that was idle for longer than `max_idle_time` counts as idle for that time.
    pub fn reset_after_pruning(store: &Path, max_idle_time: Duration) -> io::Result<()> {
        let file = lock_usage_file(store)?;
        let usage = measure_all_stores(store, max_idle_time);
        write_record(&file, &Self { pruned_size: usage.total_size, ..usage })
    }
}

/// All the account's stores, `own_store` included.
pub fn list_stores(own_store: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = own_store.parent().into_iter().flat_map(list_entries);
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// The time since a session wrote to `store`, or `None` if it has been evicted.
pub fn get_idle_time(store: &Path) -> Option<Duration> {
    get_age(&store.join("index"))?;
    // Another store's pruning rewrites the pack and the index. `log` is the change log of version 1.
    let ages = ["lock", LOG_NAME, "log", "call-0"].iter().filter_map(|name| get_age(&store.join(name)));
    Some(ages.min().unwrap_or_default())
}

fn measure_all_stores(own_store: &Path, max_idle_time: Duration) -> Usage {
    let (mut total_size, mut longest_idle_time) = (0, Duration::ZERO);
    for store in list_stores(own_store) {
        let size = measure_store(&store);
        let _ = open_or_create(&store.join("size")).and_then(|file| write_record(&file, &size));
        total_size += size;
        longest_idle_time = longest_idle_time.max(get_idle_time(&store).unwrap_or_default());
    }
    Usage { total_size, pruned_size: 0, oldest_use: SystemTime::now() - longest_idle_time.min(max_idle_time) }
}

fn lock_usage_file(store: &Path) -> io::Result<LockFile> {
    let file = open_lock_file(store.parent().unwrap_or(store), "usage")?;
    file.lock().map(|()| file)
}

fn read_record<T: DeserializeOwned>(file: &File) -> Option<T> {
    let mut bytes = [0; RECORD_BYTES];
    file.read_exact_at(&mut bytes, 0).ok()?;
    postcard::from_bytes(&bytes).ok()
}

fn write_record(file: &File, record: &impl Serialize) -> io::Result<()> {
    let mut bytes = serialize(record)?;
    bytes.resize(RECORD_BYTES, 0);
    file.write_all_at(&bytes, 0)
}

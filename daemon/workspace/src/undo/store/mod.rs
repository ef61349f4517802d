//! The undo store of one workspace. Only the account's journal workers can access its directory.
//!
//! | File | Holds |
//! |---|---|
//! | `index`, `pack-N` | The format's version, and file contents by hash |
//! | `changes` | What each call changed |
//! | `slot-N`, `tree-N`, `call-N` | Each recorder's checkpoint: see [`slot`] |
//! | `size` | The store's share of the account's total: see [`usage`] |
//! | `lock`, `writers`, `undoing`, `pruned` | Lock files, and the time of the last pruning |

pub mod files;
mod lock;
mod log;
mod migration;
mod objects;
mod pack;
mod prune;
mod slot;
mod usage;
mod writers;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use paddock_policy::UndoSettings;

use files::open_lock_file;
use lock::LockFile;
pub use log::{Entry, Kind, Log, UndoneChanges, generate_random_id};
pub use objects::{OBJECT_OVERHEAD_BYTES, Objects, RetainedObjects};
pub use slot::{CallFile, Slot};
use usage::Usage;
pub use writers::WriterRegistration;

/// Fractions of `undo.max_size`, in sixteenths. A baseline leaves capacity for later changes, and contents leave
/// capacity for the log, which must grow even when the store is full.
const BASELINE_SHARE: u64 = 10;
const PRUNING_THRESHOLD_SHARE: u64 = 12;
const CONTENT_SHARE: u64 = 13;
const MIN_HISTORY_SHARE: u64 = 2;

pub struct Store {
    directory: PathBuf,
    settings: UndoSettings,
    pub objects: Objects,
    /// A shared lock that prevents pruning.
    lock: Option<LockFile>,
    usage: Usage,
    /// The free disk space limits the capacity, and not `undo.max_size`.
    pub is_limited_by_disk: bool,
    /// Objects that the baseline refers to were deleted or not written, so the baseline must be rebuilt.
    pub has_missing_objects: bool,
}

impl Store {
    /// Opens the store in `directory` and takes a shared lock on it.
    pub fn open(directory: &Path, settings: UndoSettings) -> io::Result<Self> {
        let directory = Path::new(".").join(directory);
        let mut store = Self {
            lock: Some(acquire_shared_lock(&directory)?),
            objects: open_objects(&directory)?,
            usage: Usage::update(&directory)?,
            directory,
            settings,
            is_limited_by_disk: false,
            has_missing_objects: false,
        };
        store.update_capacity();
        Ok(store)
    }

    /// Takes the shared lock, and loads the changes that other processes have made to the store.
    pub fn lock_and_refresh(&mut self) -> io::Result<()> {
        if self.lock.as_ref().is_none_or(|lock| lock.metadata().is_ok_and(|file| file.nlink() == 0)) {
            self.lock = Some(acquire_shared_lock(&self.directory)?);
        }
        if !self.objects.refresh()? {
            self.has_missing_objects = true;
            self.objects = open_objects(&self.directory)?;
        }
        self.usage = Usage::update(&self.directory)?;
        self.update_capacity();
        Ok(())
    }

    pub fn unlock(&mut self) {
        if self.lock.is_some() {
            // After an error, the next update counts this store's growth.
            let _ = Usage::update(&self.directory);
        }
        self.lock = None;
    }

    /// Writes the buffered objects.
    pub fn flush_objects(&mut self) -> io::Result<()> {
        self.objects.flush().inspect_err(|_| self.has_missing_objects = true)
    }

    pub fn get_log(&self) -> Log<'_> {
        Log(&self.directory)
    }

    pub fn claim_slot(&self) -> io::Result<Slot> {
        Slot::claim(&self.directory)
    }

    pub fn get_tree_path(&self, slot_number: u32) -> PathBuf {
        slot::get_tree_path(&self.directory, slot_number)
    }

    pub fn open_call_file(&self, slot_number: u32) -> io::Result<CallFile> {
        CallFile::open(&self.directory, slot_number)
    }

    pub fn list_call_files(&self) -> io::Result<Vec<CallFile>> {
        CallFile::list(&self.directory)
    }

    pub fn register_writer(&self) -> io::Result<WriterRegistration> {
        WriterRegistration::register(open_lock_file(&self.directory, "writers")?)
    }

    /// Takes the exclusive lock that serializes undo operations in this workspace.
    pub fn lock_for_undo(&self) -> io::Result<LockFile> {
        let file = open_lock_file(&self.directory, "undoing")?;
        file.lock().map(|()| file)
    }

    /// The maximum stored size of a baseline.
    pub fn get_baseline_limit(&self) -> u64 {
        self.get_share(BASELINE_SHARE)
    }

    /// The size of all the account's stores.
    pub fn get_total_size(&self) -> u64 {
        self.usage.total_size
    }

    fn get_share(&self, sixteenths: u64) -> u64 {
        self.settings.max_size / 16 * sixteenths
    }

    fn update_capacity(&mut self) {
        let free_bytes =
            rustix::fs::statvfs(&self.directory).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        // The disk is shared, so the account's stores never exceed the remaining free space.
        let (disk_limit, policy_limit) = (self.usage.total_size.midpoint(free_bytes), self.get_share(CONTENT_SHARE));
        self.is_limited_by_disk = disk_limit < policy_limit;
        self.objects.set_capacity(disk_limit.min(policy_limit).saturating_sub(self.usage.total_size));
    }
}

fn open_objects(directory: &Path) -> io::Result<Objects> {
    migration::migrate_version_1(directory)?;
    files::open_or_create(&directory.join("pruned"))?;
    Objects::open(directory)
}

fn acquire_shared_lock(directory: &Path) -> io::Result<LockFile> {
    loop {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let lock = open_lock_file(directory, "lock")?;
        lock.lock_shared()?;
        // Otherwise the store was deleted while this call waited for the lock.
        if lock.metadata()?.nlink() > 0 {
            return Ok(lock);
        }
    }
}

//! Each recorder owns a numbered slot, whose files let another process finish its work if it is killed.
//!
//! | File | Holds | Is locked |
//! |---|---|---|
//! | `slot-N` | Nothing | While a recorder owns the slot |
//! | `tree-N` | The recorder's baseline, which the slot's next owner starts from | |
//! | `call-N` | The call or the jobs whose changes are not logged yet | While they run, and during a recovery |

use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::files::open_lock_file;
use super::lock::LockFile;

/// The header of `call-N` is the length of its record, and the time of the last heartbeat.
const HEARTBEAT_OFFSET: u64 = 8;
const HEADER_BYTES: usize = 16;

pub struct Slot {
    pub number: u32,
    lock: LockFile,
}

impl Slot {
    /// Takes the first slot that has no owner.
    pub(super) fn claim(store: &Path) -> io::Result<Self> {
        let mut number = 0;
        loop {
            if let Some(slot) = Self::try_claim(store, number)? {
                return Ok(slot);
            }
            number += 1;
        }
    }

    pub(super) fn try_claim(store: &Path, number: u32) -> io::Result<Option<Self>> {
        let lock = open_lock_file(store, &format!("slot-{number}"))?;
        match lock.try_lock() {
            Ok(()) => CallFile::open(store, number).map(|_| Some(Self { number, lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.lock.metadata().map_or(true, |file| file.nlink() == 0)
    }
}

pub fn get_tree_path(store: &Path, slot_number: u32) -> PathBuf {
    store.join(format!("tree-{slot_number}"))
}

/// The file is overwritten and never emptied, so a short record can be written on a full disk.
pub struct CallFile {
    pub slot_number: u32,
    file: LockFile,
}

impl CallFile {
    pub(super) fn open(store: &Path, slot_number: u32) -> io::Result<Self> {
        Ok(Self { slot_number, file: open_lock_file(store, &format!("call-{slot_number}"))? })
    }

    /// Opens the file of every slot.
    pub(super) fn list(store: &Path) -> io::Result<Vec<Self>> {
        let exists = |number: &u32| fs::exists(store.join(format!("call-{number}"))).unwrap_or(false);
        (0..).take_while(exists).map(|number| Self::open(store, number)).collect()
    }

    pub fn lock(&self) -> io::Result<()> {
        self.file.lock()
    }

    pub fn try_lock(&self) -> bool {
        self.file.try_lock().is_ok()
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().map_or(true, |file| file.nlink() == 0)
    }

    pub fn has_record(&self) -> bool {
        self.read_header().is_some()
    }

    /// Returns the record, and the time of the last heartbeat.
    pub fn read_record(&self) -> Option<(Vec<u8>, i64)> {
        let (length, heartbeat) = self.read_header()?;
        let available = self.file.metadata().ok()?.len().saturating_sub(HEADER_BYTES as u64);
        let mut record = vec![0; length.min(available) as usize];
        self.file.read_exact_at(&mut record, HEADER_BYTES as u64).ok().map(|()| (record, heartbeat))
    }

    pub fn write_record(&self, record: &[u8], time: i64) -> io::Result<()> {
        self.file.write_all_at(&[&(record.len() as u64).to_le_bytes(), &time.to_le_bytes(), record].concat(), 0)
    }

    pub fn write_heartbeat(&self, time: i64) -> io::Result<()> {
        self.file.write_all_at(&time.to_le_bytes(), HEARTBEAT_OFFSET)
    }

    pub fn clear_record(&self) -> io::Result<()> {
        self.file.write_all_at(&[0; HEADER_BYTES], 0)?;
        // Frees the space of a large record, and keeps the first block.
        if self.file.metadata()?.len() > 4096 { self.file.set_len(4096) } else { Ok(()) }
    }

    fn read_header(&self) -> Option<(u64, i64)> {
        let mut header = [[0; 8]; 2];
        self.file.read_exact_at(header.as_flattened_mut(), 0).ok()?;
        Some((u64::from_le_bytes(header[0]), i64::from_le_bytes(header[1]))).filter(|(length, _)| *length > 0)
    }
}

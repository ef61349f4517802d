//! How many bytes of the log each account occupies.
//!
//! The totals of a log file are cached beside it, so that opening the log reads only what was appended since.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use memchr::memmem;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::directory::Directory;

const CACHE_VERSION: u32 = 1;
/// Fewer bytes than this are counted again instead of cached.
const MIN_UNCACHED_BYTES: u64 = 64 << 10;

/// An account. The name is part of its identity, because a uid can be reused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub user: String,
}

impl Owner {
    /// Returns the first `uid` and `user` in `json`. A record has its own before any value that a session chooses.
    pub(crate) fn find_in_json(json: &[u8]) -> Option<Self> {
        let find_value = |key: &[u8], is_end: fn(&u8) -> bool| {
            str::from_utf8(json[memmem::find(json, key)? + key.len()..].split(is_end).next()?).ok()
        };
        let uid = find_value(br#","uid":"#, |byte| !byte.is_ascii_digit())?.parse().ok()?;
        Some(Self { uid, user: find_value(br#","user":""#, |&byte| byte == b'"')?.into() })
    }
}

#[derive(Serialize, Deserialize)]
struct Cache {
    version: u32,
    /// The length of the log file's prefix that `accounts` covers.
    size: u64,
    accounts: Vec<(Owner, u64)>,
}

#[derive(Default)]
struct FileUsage {
    size: u64,
    cached_size: u64,
    accounts: HashMap<Owner, u64>,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// By file number.
    files: BTreeMap<u64, FileUsage>,
    totals: HashMap<Owner, u64>,
}

impl Usage {
    pub fn load(directory: &Directory) -> io::Result<Self> {
        let mut usage = Self::default();
        for file_number in directory.list_files()? {
            // An unreadable old file must not keep the daemon from starting.
            let _ = usage.load_file(directory, file_number);
        }
        usage.save_caches(directory);
        Ok(usage)
    }

    fn load_file(&mut self, directory: &Directory, file_number: u64) -> io::Result<()> {
        let mut file = directory.open_file(file_number, OFlags::RDONLY)?;
        let file_size = file.metadata()?.len();
        if let Some(cache) = read_cache(directory, file_number).filter(|cache| cache.size <= file_size) {
            cache.accounts.into_iter().for_each(|(owner, bytes)| self.add_bytes(file_number, Some(owner), bytes));
            let usage = self.files.entry(file_number).or_default();
            (usage.size, usage.cached_size) = (cache.size, cache.size);
            file.seek(SeekFrom::Start(cache.size))?;
        }
        let (mut reader, mut line) = (BufReader::with_capacity(64 << 10, file), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0 {
            self.add_bytes(file_number, Owner::find_in_json(&line), line.len() as u64);
            line.clear();
        }
        Ok(())
    }

    pub fn get_total(&self, owner: &Owner) -> u64 {
        self.totals.get(owner).copied().unwrap_or(0)
    }

    /// Counts `bytes` that were appended to a file.
    pub fn add_bytes(&mut self, file_number: u64, owner: Option<Owner>, bytes: u64) {
        let file = self.files.entry(file_number).or_default();
        file.size += bytes;
        if let Some(owner) = owner {
            *file.accounts.entry(owner.clone()).or_default() += bytes;
            *self.totals.entry(owner).or_default() += bytes;
        }
    }

    /// Subtracts the files that were deleted, by expiry or by an administrator.
    pub fn remove_deleted_files(&mut self, directory: &Directory) -> io::Result<()> {
        let existing = directory.list_files()?;
        for (file_number, file) in self.files.extract_if(.., |number, _| existing.binary_search(number).is_err()) {
            for (owner, bytes) in file.accounts {
                self.totals.entry(owner).and_modify(|total| *total -= bytes);
            }
            directory.remove_usage_cache(file_number);
        }
        Ok(())
    }

    /// A cache that cannot be written only makes the next `load` slower.
    pub fn save_caches(&mut self, directory: &Directory) {
        for (&file_number, file) in
            self.files.iter_mut().filter(|(_, file)| file.size - file.cached_size >= MIN_UNCACHED_BYTES)
        {
            let accounts = file.accounts.iter().map(|(owner, &bytes)| (owner.clone(), bytes)).collect();
            let cache = Cache { version: CACHE_VERSION, size: file.size, accounts };
            if write_cache(directory, file_number, &cache).is_ok() {
                file.cached_size = file.size;
            }
        }
    }
}

/// Returns `None` for a missing or partly written cache.
fn read_cache(directory: &Directory, file_number: u64) -> Option<Cache> {
    let mut json = Vec::new();
    directory.open_usage_cache(file_number, OFlags::RDONLY).ok()?.read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok().filter(|cache: &Cache| cache.version == CACHE_VERSION)
}

fn write_cache(directory: &Directory, file_number: u64, cache: &Cache) -> io::Result<()> {
    let mut file = directory.open_usage_cache(file_number, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
    file.write_all(&serde_json::to_vec(cache)?)
}

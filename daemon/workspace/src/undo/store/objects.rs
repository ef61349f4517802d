//! Content-addressed storage for file contents. Several threads can add objects concurrently.
//!
//! A large file is split into content-defined chunks, so an edit adds only the chunks around it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fastcdc::v2020::StreamCDC;
use zstd::bulk::{Compressor, Decompressor};

use super::pack::{Encoding, Extent, Key, Pack, get_key};
use crate::undo::state::Hash;

/// Objects are buffered and written in batches of this size or number.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_OBJECTS: usize = 3000;
const MIN_CHUNK_BYTES: usize = 8 << 10;
const AVERAGE_CHUNK_BYTES: usize = 16 << 10;
const MAX_CHUNK_BYTES: usize = 64 << 10;
/// Compressing less than this saves too little for its time.
const MIN_COMPRESSED_BYTES: usize = 256;
/// An upper estimate of what an object adds to the index, the log and the baseline.
pub const OBJECT_OVERHEAD_BYTES: u64 = 160;

thread_local! {
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub struct Objects(Mutex<Inner>);

struct Inner {
    pack: Pack,
    batch: Vec<u8>,
    batched: HashMap<Key, Extent>,
    capacity: u64,
    write_error: Option<io::Error>,
}

/// The objects that a pruning keeps.
#[derive(Default)]
pub struct RetainedObjects(HashSet<Key>);

impl Objects {
    pub(super) fn open(directory: &Path) -> io::Result<Self> {
        let pack = Pack::open(directory)?;
        Ok(Self(Mutex::new(Inner { pack, batch: Vec::new(), batched: HashMap::new(), capacity: 0, write_error: None })))
    }

    fn lock_inner(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn refresh(&self) -> io::Result<bool> {
        self.lock_inner().pack.refresh()
    }

    /// How many more bytes may be added.
    pub fn get_capacity(&self) -> u64 {
        self.lock_inner().capacity
    }

    pub fn set_capacity(&self, capacity: u64) {
        let mut inner = self.lock_inner();
        inner.capacity = if inner.write_error.is_none() { capacity } else { 0 };
    }

    /// Growing the index step by step would hold its old and its new table in memory at once.
    pub fn reserve(&self, object_count: usize) {
        let extents = &mut self.lock_inner().pack.extents;
        extents.reserve(object_count.saturating_sub(extents.len()));
    }

    pub fn contains(&self, hash: &Hash) -> bool {
        self.lock_inner().contains(&get_key(hash))
    }

    /// Returns the hash and size of `content`, which is not stored if it exceeds the capacity.
    pub fn add(&self, content: &[u8]) -> (Hash, u64) {
        let hash = *blake3::hash(content).as_bytes();
        if content.len() <= MAX_CHUNK_BYTES {
            self.add_chunk(get_key(&hash), content);
        } else if !self.contains(&hash) {
            // Reading a slice cannot fail.
            let _ = self.add_chunks(content);
        }
        (hash, content.len() as u64)
    }

    /// Like `add`, for the next `size` bytes of `file`. Returns read errors; `flush` returns write errors.
    pub fn add_file(&self, file: &File, size: u64) -> io::Result<(Hash, u64)> {
        if size > MAX_CHUNK_BYTES as u64 {
            return self.add_chunks(file.take(size));
        }
        let mut content = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut content).map(|_| self.add(&content))
    }

    fn add_chunks(&self, reader: impl Read) -> io::Result<(Hash, u64)> {
        let (mut hasher, mut keys, mut is_stored) = (blake3::Hasher::new(), Vec::new(), true);
        for chunk in StreamCDC::new(reader, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES) {
            let chunk = chunk?.data;
            hasher.update(&chunk);
            if is_stored {
                let key = get_key(blake3::hash(&chunk).as_bytes());
                is_stored = self.add_chunk(key, &chunk);
                keys.push(key);
            }
        }
        let hash = *hasher.finalize().as_bytes();
        if is_stored {
            self.lock_inner().insert(get_key(&hash), keys.as_flattened(), Encoding::ChunkList);
        }
        Ok((hash, hasher.count()))
    }

    /// Returns whether the chunk is stored.
    fn add_chunk(&self, key: Key, content: &[u8]) -> bool {
        if self.lock_inner().contains(&key) {
            return true;
        }
        let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(content).ok());
        match (content.len() >= MIN_COMPRESSED_BYTES).then(compress).flatten() {
            Some(bytes) if bytes.len() < content.len() => self.lock_inner().insert(key, &bytes, Encoding::Zstd),
            _ => self.lock_inner().insert(key, content, Encoding::Raw),
        }
    }

    /// Writes the buffered objects. After an error, some objects that were added since the previous call are missing.
    pub fn flush(&self) -> io::Result<()> {
        let mut inner = self.lock_inner();
        inner.write_batch();
        inner.batch = Vec::new();
        inner.write_error.take().map_or(Ok(()), Err)
    }

    /// Writes the object to `output`, and then fails if the written bytes do not match `hash`.
    pub fn copy_to(&self, hash: &Hash, output: &mut impl Write) -> io::Result<()> {
        let create_damage_error = || io::Error::other("its saved content is damaged");
        let (mut inner, mut hasher) = (self.lock_inner(), blake3::Hasher::new());
        if inner.batched.contains_key(&get_key(hash)) {
            inner.write_batch();
        }
        let pack = &inner.pack;
        let extent =
            *pack.extents.get(&get_key(hash)).ok_or_else(|| io::Error::other("its content was never saved"))?;
        let chunks = match extent.get_encoding() {
            Encoding::ChunkList => list_chunks(pack, extent).ok_or_else(create_damage_error)?,
            _ => vec![(get_key(hash), extent)],
        };
        for (_, chunk) in chunks {
            // Version 1 of the store did not split files, so a raw object can have any length.
            for start in (0..chunk.get_length()).step_by(BATCH_BYTES) {
                let length = (chunk.get_length() - start).min(BATCH_BYTES as u64);
                let mut bytes = pack.read_extent(Extent::new(chunk.offset + start, length, Encoding::Raw))?;
                if chunk.get_encoding() == Encoding::Zstd {
                    let decompressed = DECOMPRESSOR.with_borrow_mut(|it| it.decompress(&bytes, MAX_CHUNK_BYTES));
                    bytes = decompressed.map_err(|_| create_damage_error())?;
                }
                hasher.update(&bytes);
                output.write_all(&bytes)?;
            }
        }
        if hasher.finalize() == *hash { Ok(()) } else { Err(create_damage_error()) }
    }

    /// Adds the objects of `hashes` to `retained` and returns the stored size of those that were not in it, unless that
    /// size exceeds `limit`.
    pub fn retain_within(
        &self,
        hashes: impl IntoIterator<Item = Hash>,
        retained: &mut RetainedObjects,
        limit: u64,
    ) -> Option<u64> {
        let (pack, mut added_keys, mut size) = (&self.lock_inner().pack, Vec::new(), 0);
        for key in hashes.into_iter().map(|hash| get_key(&hash)) {
            let Some(extent) = pack.extents.get(&key).filter(|_| !retained.0.contains(&key)) else { continue };
            let chunks = (extent.get_encoding() == Encoding::ChunkList).then(|| list_chunks(pack, *extent));
            for (key, extent) in chunks.flatten().into_iter().flatten().chain([(key, *extent)]) {
                if retained.0.insert(key) {
                    added_keys.push(key);
                    size += extent.get_stored_size();
                }
            }
        }
        if size > limit {
            added_keys.iter().for_each(|key| _ = retained.0.remove(key));
        }
        (size <= limit).then_some(size)
    }

    /// Deletes every object that is not in `retained`.
    pub(super) fn compact(&self, retained: &RetainedObjects) -> io::Result<()> {
        let pack = &self.lock_inner().pack;
        if pack.extents.len() == retained.0.len() { Ok(()) } else { pack.compact(|key| retained.0.contains(key)) }
    }
}

fn list_chunks(pack: &Pack, list: Extent) -> Option<Vec<(Key, Extent)>> {
    let keys = pack.read_extent(list).ok()?;
    keys.as_chunks().0.iter().map(|key| Some((*key, *pack.extents.get(key)?))).collect()
}

impl Inner {
    fn contains(&self, key: &Key) -> bool {
        self.pack.extents.contains_key(key) || self.batched.contains_key(key)
    }

    /// Returns whether the object is stored.
    fn insert(&mut self, key: Key, bytes: &[u8], encoding: Encoding) -> bool {
        if self.contains(&key) {
            return true;
        }
        let Some(capacity) = self.capacity.checked_sub(bytes.len() as u64 + OBJECT_OVERHEAD_BYTES) else {
            return false;
        };
        self.capacity = capacity;
        self.batched.insert(key, Extent::new(self.batch.len() as u64, bytes.len() as u64, encoding));
        self.batch.extend_from_slice(bytes);
        if self.batch.len() >= BATCH_BYTES || self.batched.len() >= BATCH_OBJECTS {
            self.write_batch();
        }
        true
    }

    fn write_batch(&mut self) {
        if !self.batched.is_empty()
            && let Err(error) = self.pack.append(&self.batch, self.batched.drain().collect())
        {
            // Without capacity, no chunk list can be added that refers to the lost chunks.
            (self.write_error, self.capacity) = (Some(error), 0);
        }
        self.batch.clear();
    }
}

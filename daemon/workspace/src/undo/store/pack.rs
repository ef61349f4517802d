//! Two append-only files: the pack holds the concatenated objects, and the index holds the extent of each.
//!
//! One file per object would make a large workspace's baseline several times slower, and exhaust inode quotas.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::files::{list_entries, open_or_create, replace_atomically};

/// The format version of every file in the store. In the index header, the pack's number follows it.
const VERSION: &[u8; 16] = b"paddock undo v2\n";
const VERSION_PREFIX: &[u8] = b"paddock undo v";
pub const HEADER_BYTES: usize = 24;
const RECORD_BYTES: usize = 32;
const ENCODING_SHIFT: u32 = 56;

/// The first half of an object's hash, which keeps the index small. A restore verifies the whole hash.
pub type Key = [u8; 16];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Raw,
    Zstd,
    /// The concatenated keys of the object's chunks.
    ChunkList,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    encoding_and_length: u64,
}

impl Extent {
    pub fn new(offset: u64, length: u64, encoding: Encoding) -> Self {
        Self { offset, encoding_and_length: (encoding as u64) << ENCODING_SHIFT | length }
    }

    pub fn get_length(self) -> u64 {
        self.encoding_and_length & ((1 << ENCODING_SHIFT) - 1)
    }

    /// The bytes that the object occupies in the pack and the index.
    pub fn get_stored_size(self) -> u64 {
        self.get_length() + RECORD_BYTES as u64
    }

    pub fn get_encoding(self) -> Encoding {
        match self.encoding_and_length >> ENCODING_SHIFT {
            1 => Encoding::Zstd,
            2 => Encoding::ChunkList,
            _ => Encoding::Raw,
        }
    }

    fn get_end(self) -> u64 {
        self.offset.saturating_add(self.get_length())
    }
}

pub struct Pack {
    directory: PathBuf,
    number: u64,
    index: File,
    data: File,
    /// How many bytes of the index have been loaded into `extents`.
    indexed_bytes: u64,
    /// Where the last indexed object ends.
    data_end: u64,
    pub extents: HashMap<Key, Extent>,
}

impl Pack {
    /// Starts an empty pack if the index is missing or damaged.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let index = open_or_create(&directory.join("index"))?;
        index.lock()?;
        let mut header = Vec::new();
        (&index).take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        let number = match header.split_first_chunk().and_then(|(version, rest)| Some((version, *rest.first_chunk()?)))
        {
            Some((VERSION, number)) => u64::from_le_bytes(number),
            Some((version, _)) if version.starts_with(VERSION_PREFIX) => {
                return Err(io::Error::other("the undo store was written by another version of Paddock"));
            }
            _ => index.set_len(0).and_then(|()| index.write_all_at(&encode_header(0), 0)).map(|()| 0)?,
        };
        let mut pack = Self {
            directory: directory.to_owned(),
            number,
            index,
            data: open_or_create(&directory.join(format!("pack-{number}")))?,
            indexed_bytes: HEADER_BYTES as u64,
            data_end: 0,
            extents: HashMap::new(),
        };
        pack.with_index_lock(|_| Ok(())).map(|()| pack)
    }

    /// Loads the records that other sessions have added. Returns `false` if the index or the pack has been replaced,
    /// deleted or truncated.
    pub fn refresh(&mut self) -> io::Result<bool> {
        let (index, data) = (self.index.metadata()?, self.data.metadata()?);
        let is_current = fs::metadata(self.directory.join("index")).is_ok_and(|current| current.ino() == index.ino());
        if !is_current || index.len() < self.indexed_bytes || data.nlink() == 0 || data.len() < self.data_end {
            return Ok(false);
        }
        if index.len() > self.indexed_bytes {
            self.with_index_lock(|_| Ok(()))?;
        }
        Ok(true)
    }

    /// Appends `bytes`. The offsets in `extents` are relative to the start of `bytes`.
    pub fn append(&mut self, bytes: &[u8], mut extents: Vec<(Key, Extent)>) -> io::Result<()> {
        self.with_index_lock(|pack| {
            let end = pack.data.metadata()?.len();
            // A chunk list follows its chunks, so a torn index never has a list without them.
            extents.sort_unstable_by_key(|(_, extent)| extent.offset);
            let mut records = Vec::new();
            for (key, extent) in &mut extents {
                extent.offset += end;
                encode_record(&mut records, key, *extent);
            }
            let written = pack.data.write_all_at(bytes, end);
            written.and_then(|()| pack.index.write_all_at(&records, pack.indexed_bytes)).inspect_err(|_| {
                let _ = (pack.index.set_len(pack.indexed_bytes), pack.data.set_len(end));
            })?;
            pack.indexed_bytes += records.len() as u64;
            pack.data_end = end + bytes.len() as u64;
            pack.extents.extend(extents);
            Ok(())
        })
    }

    pub fn open_extent(&self, extent: Extent) -> io::Result<io::Take<&File>> {
        (&self.data).seek(SeekFrom::Start(extent.offset))?;
        Ok((&self.data).take(extent.get_length()))
    }

    pub fn read_extent(&self, extent: Extent) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; extent.get_length() as usize];
        self.data.read_exact_at(&mut bytes, extent.offset).map(|()| bytes)
    }

    /// Rewrites the pack with only the objects that satisfy `is_needed`. The caller must hold the exclusive lock.
    pub fn compact(&self, is_needed: impl Fn(&Key) -> bool) -> io::Result<()> {
        let mut retained: Vec<_> = self.extents.iter().filter(|(key, _)| is_needed(key)).collect();
        retained.sort_unstable_by_key(|(_, extent)| extent.offset);
        let name = format!("pack-{}", self.number + 1);
        let write = || {
            let mut data = open_or_create(&self.directory.join(&name))?;
            data.set_len(0)?;
            let (mut index, mut end) = (encode_header(self.number + 1), 0);
            for run in retained.chunk_by(|(_, a), (_, b)| a.get_end() == b.offset) {
                let (start, length) = (run[0].1.offset, run.iter().map(|(_, extent)| extent.get_length()).sum());
                io::copy(&mut self.open_extent(Extent::new(start, length, Encoding::Raw))?, &mut data)?;
                for (key, extent) in run {
                    encode_record(&mut index, key, Extent { offset: extent.offset - start + end, ..**extent });
                }
                end += length;
            }
            data.sync_data()?;
            replace_atomically(&self.directory.join("index"), &index)
        };
        write().inspect_err(|_| drop(fs::remove_file(self.directory.join(&name))))?;
        let is_old =
            |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|n| n.starts_with("pack-") && n != name);
        list_entries(&self.directory).filter(is_old).try_for_each(|entry| fs::remove_file(entry.path()))
    }

    fn with_index_lock<T>(&mut self, action: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        self.index.lock()?;
        let result = self.read_index().and_then(|()| action(self));
        self.index.unlock()?;
        result
    }

    fn read_index(&mut self) -> io::Result<()> {
        let length = self.index.metadata()?.len();
        if length <= self.indexed_bytes {
            return Ok(());
        }
        let data_length = self.data.metadata()?.len();
        let record_count = (length - self.indexed_bytes) as usize / RECORD_BYTES;
        self.extents.reserve(record_count);
        (&self.index).seek(SeekFrom::Start(self.indexed_bytes))?;
        let mut reader = BufReader::with_capacity(256 << 10, &self.index);
        for _ in 0..record_count {
            let (mut key, mut offset, mut rest) = (Key::default(), [0; 8], [0; 8]);
            [&mut key[..], &mut offset, &mut rest].into_iter().try_for_each(|field| reader.read_exact(field))?;
            let extent = Extent { offset: u64::from_le_bytes(offset), encoding_and_length: u64::from_le_bytes(rest) };
            if extent.get_end() > data_length {
                break;
            }
            self.extents.insert(key, extent);
            self.data_end = self.data_end.max(extent.get_end());
            self.indexed_bytes += RECORD_BYTES as u64;
        }
        // Any remaining bytes are a torn write, or refer to pack data that has been lost.
        if self.indexed_bytes < length { self.index.set_len(self.indexed_bytes) } else { Ok(()) }
    }
}

pub fn get_key(hash: &[u8; 32]) -> Key {
    hash.as_chunks().0[0]
}

pub fn encode_header(number: u64) -> Vec<u8> {
    [VERSION.as_slice(), &number.to_le_bytes()].concat()
}

pub fn encode_record(output: &mut Vec<u8>, key: &Key, extent: Extent) {
    output.extend(key.iter().chain(&extent.offset.to_le_bytes()).chain(&extent.encoding_and_length.to_le_bytes()));
}

//! Finds which objects a repository has, from its loose files and pack indexes (gitformat-pack(5)).

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::directory::GitDirectory;
use crate::git::hex::parse_hex;

const VERSION_2_HEADER: &[u8] = b"\xfftOc\0\0\0\x02";
const FANOUT_BYTES: usize = 256 * 4;
/// Far above what a repository has for one first byte. It bounds the allocation for a corrupt index.
const MAX_BUCKET_BYTES: usize = 64 << 20;

pub type ObjectId = Vec<u8>;

pub enum PackIndex {
    File(File),
    Memory(Vec<u8>),
}

impl PackIndex {
    fn read_range(&self, offset: usize, length: usize) -> Option<Vec<u8>> {
        match self {
            Self::Memory(content) => Some(content.get(offset..)?.get(..length)?.to_vec()),
            Self::File(file) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, offset as u64).ok().map(|()| bytes)
            }
        }
    }

    /// Returns the IDs that start with `first_byte`, or `None` if the index is corrupt.
    pub fn read_bucket(&self, first_byte: u8, hash_size: usize) -> Option<Vec<ObjectId>> {
        let header = self.read_range(0, VERSION_2_HEADER.len() + FANOUT_BYTES)?;
        // Version 1 has no header, and an offset before each ID.
        let (fanout_offset, stride) =
            if header.starts_with(VERSION_2_HEADER) { (8, hash_size) } else { (0, hash_size + 4) };
        let get_count =
            |byte: u8| u32::from_be_bytes(header[fanout_offset..].as_chunks().0[usize::from(byte)]) as usize;
        let start = first_byte.checked_sub(1).map_or(0, get_count);
        let length = Some(get_count(first_byte).checked_sub(start)? * stride).filter(|it| *it <= MAX_BUCKET_BYTES)?;
        let bucket = self.read_range(fanout_offset + FANOUT_BYTES + start * stride, length)?;
        Some(bucket.chunks(stride).map(|record| record[stride - hash_size..].to_vec()).collect())
    }
}

/// Reads one bucket at a time, so that memory use is a fraction of the object count.
pub struct ObjectLookup<'l> {
    directory: &'l GitDirectory<'l>,
    packs: Vec<PackIndex>,
}

impl<'l> ObjectLookup<'l> {
    /// A pack counts only if it has an index and `is_intact` accepts its path below `objects`, without the extension.
    pub fn open(directory: &'l GitDirectory<'l>, is_intact: impl Fn(&[u8]) -> bool) -> Self {
        let entries = directory.list_entries(Path::new("objects/pack"), &|_, _| {});
        let packs = entries.iter().filter_map(|entry| {
            is_intact(&[b"pack/", entry.name.as_bytes().strip_suffix(b".pack")?].concat()).then_some(())?;
            let index_path = Path::new("objects/pack").join(&entry.name).with_extension("idx");
            Some(PackIndex::File(directory.open_file(index_path).ok()?.file))
        });
        Self { directory, packs: packs.collect() }
    }

    pub fn read_bucket(&self, first_byte: u8) -> HashSet<ObjectId> {
        let entries = self.directory.list_entries(Path::new(&format!("objects/{first_byte:02x}")), &|_, _| {});
        let loose =
            entries.iter().filter_map(|entry| Some([vec![first_byte], parse_hex(entry.name.as_bytes())?].concat()));
        let packed = self.packs.iter().filter_map(|pack| pack.read_bucket(first_byte, self.directory.hash_size));
        loose.chain(packed.flatten()).collect()
    }

    /// Returns none for a repository that borrows objects or fetches them on demand.
    pub fn find_missing(&self, mut ids: Vec<ObjectId>) -> HashSet<ObjectId> {
        let pack_files = self.directory.list_entries(Path::new("objects/pack"), &|_, _| {});
        if self.directory.read_metadata("objects/info/alternates").is_ok()
            || self.directory.read_metadata("objects").is_ok_and(|metadata| metadata.is_symlink())
            || pack_files.iter().any(|entry| entry.name.as_bytes().ends_with(b".promisor"))
        {
            return HashSet::new();
        }
        ids.retain(|id| id.len() == self.directory.hash_size && id.iter().any(|byte| *byte != 0));
        ids.sort_unstable();
        let find_in_bucket = |bucket: &[ObjectId]| {
            let present = self.read_bucket(bucket[0][0]);
            bucket.iter().filter(|id| !present.contains(*id)).cloned().collect::<Vec<_>>()
        };
        ids.chunk_by(|left, right| left[0] == right[0]).flat_map(find_in_bucket).collect()
    }
}

//! Reads and writes the entries of git's index (gitformat-index(5)). The input is untrusted.

use std::borrow::Cow;

use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::read_varint;

/// Byte offsets within an entry.
const MODE_OFFSET: usize = 24;
const SIZE_OFFSET: usize = 36;
const ID_OFFSET: usize = 40;

const EXTENDED_FLAG: u16 = 0x4000;
const STAGE_MASK: u16 = 0x3000;
const LENGTH_MASK: u16 = 0x0fff;
const SPARSE_DIRECTORY_MODE: u32 = 0o040000;
const GITLINK_MODE: u32 = 0o160000;
const INTENT_TO_ADD_FLAG: u16 = 0x2000;

#[derive(Clone)]
pub struct Entry<'i> {
    pub path: Cow<'i, [u8]>,
    pub id: &'i [u8],
    pub mode: u32,
    /// The cached `stat` fields, or `None` to make git compare the file's content.
    pub stat: Option<&'i [u8; ID_OFFSET]>,
    /// The stage and the assume-unchanged flag.
    flags: u16,
    extended_flags: u16,
}

impl Entry<'_> {
    /// The index is sorted by this key.
    pub fn get_sort_key(&self) -> (&[u8], u16) {
        (&self.path, self.flags & STAGE_MASK)
    }

    /// The cached size of the file in the worktree.
    pub fn get_size(&self) -> u32 {
        self.stat.and_then(|stat| read_u32(stat, SIZE_OFFSET)).unwrap_or(0)
    }

    pub fn without_stat(self) -> Self {
        Self { stat: None, ..self }
    }

    /// Whether `id` must exist in this repository.
    pub fn has_object(&self) -> bool {
        self.mode != GITLINK_MODE && self.extended_flags & INTENT_TO_ADD_FLAG == 0
    }
}

/// Ignores `stat`, which git refreshes without changing what is staged.
impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.id, self.mode, self.flags, self.extended_flags)
            == (&other.path, other.id, other.mode, other.flags, other.extended_flags)
    }
}

/// Returns the sorted entries, or `None` if `index` is corrupt. For a split index, `read_shared` receives the name of
/// the shared index file and returns its content.
pub fn parse_index<'i>(
    index: &'i [u8],
    hash_size: usize,
    read_shared: impl FnOnce(&str) -> Option<&'i [u8]>,
) -> Option<Vec<Entry<'i>>> {
    let (entries, link) = parse_file(index, hash_size)?;
    let Some((shared_id, mut bitmaps)) =
        link.split_at_checked(hash_size).filter(|(id, _)| *id != &[0; 32][..hash_size])
    else {
        return Some(entries);
    };
    let (shared, _) =
        parse_file(read_shared(&format!("sharedindex.{}", super::hex::format_hex(shared_id)))?, hash_size)?;
    let (deleted, replaced) = (read_bitmap(&mut bitmaps, shared.len())?, read_bitmap(&mut bitmaps, shared.len())?);
    let (mut entries, mut merged) = (entries.into_iter(), Vec::new());
    for (position, entry) in shared.into_iter().enumerate() {
        let entry = if replaced[position] { Entry { path: entry.path, ..entries.next()? } } else { entry };
        merged.extend((!deleted[position]).then_some(entry));
    }
    // The sort is stable, so an added entry precedes the shared entry that it replaces.
    let mut merged: Vec<_> = entries.chain(merged).collect();
    merged.sort_by(|left, right| left.get_sort_key().cmp(&right.get_sort_key()));
    merged.dedup_by(|left, right| left.get_sort_key() == right.get_sort_key());
    Some(merged)
}

/// Returns the entries, and the content of the `link` extension.
fn parse_file(index: &[u8], hash_size: usize) -> Option<(Vec<Entry<'_>>, &[u8])> {
    let version = read_u32(index.strip_prefix(b"DIRC")?, 0).filter(|version| (2..=4).contains(version))?;
    let (mut rest, mut entries) = (index.get(12..index.len().checked_sub(hash_size)?)?, Vec::<Entry>::new());
    let read_u16 = |rest: &mut &[u8]| Some(u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?));
    // Prefix compression lets a small file expand to long paths.
    let mut remaining_path_bytes = index.len().saturating_mul(16);
    for _ in 0..read_u32(index, 8)? {
        let entry_start = rest;
        let (stat, id) = (rest.split_off(..ID_OFFSET)?.first_chunk()?, rest.split_off(..hash_size)?);
        let flags = read_u16(&mut rest)?;
        let extended_flags = if flags & EXTENDED_FLAG == 0 { 0 } else { read_u16(&mut rest)? };
        // Version 4 stores how many bytes to strip from the previous path, and has no padding.
        let strip_count = if version == 4 { Some(read_varint(&mut rest)?) } else { None };
        let suffix = rest.split_off(..memchr::memchr(0, rest)?)?;
        let length = entry_start.len() - rest.len() + 1;
        rest = entry_start.get(if version == 4 { length } else { length.next_multiple_of(8) }..)?;
        let path: Cow<[u8]> = match strip_count.zip(entries.last()) {
            Some((count, last)) => [&last.path[..last.path.len().checked_sub(count)?], suffix].concat().into(),
            None => suffix.into(),
        };
        remaining_path_bytes = remaining_path_bytes.checked_sub(path.len())?;
        let (mode, flags) = (read_u32(stat, MODE_OFFSET)?, flags & !(EXTENDED_FLAG | LENGTH_MASK));
        entries.push(Entry { path, id, mode, stat: Some(stat), flags, extended_flags });
    }
    while let Some(header) = rest.split_off(..8) {
        let content = rest.split_off(..read_u32(header, 4)? as usize)?;
        if header.starts_with(b"link") {
            return Some((entries, content));
        }
    }
    Some((entries, &[]))
}

/// Decodes the first `bit_count` bits of an EWAH bitmap. An omitted bitmap has no set bit.
fn read_bitmap(input: &mut &[u8], bit_count: usize) -> Option<Vec<bool>> {
    let mut bits = Vec::new();
    if let Some(header) = input.split_off(..8) {
        let words = input.split_off(..(read_u32(header, 4)? as usize).checked_mul(8)?)?;
        input.split_off(..4)?;
        let mut words = words.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word));
        while let Some(marker) = words.next() {
            let run_length = (marker >> 1 & 0xffff_ffff) as usize * 64;
            bits.resize(bit_count.min(bits.len() + run_length), marker & 1 == 1);
            for literal in words.by_ref().take((marker >> 33) as usize) {
                bits.extend((0..64).map(|bit| literal >> bit & 1 == 1));
            }
        }
    }
    bits.resize(bit_count, false);
    Some(bits)
}

/// Encodes sorted `entries` as one file without optional extensions, which git rebuilds.
pub fn encode_index(entries: &[Entry], hash_size: usize) -> Vec<u8> {
    let version: u32 = if entries.iter().any(|entry| entry.extended_flags != 0) { 3 } else { 2 };
    let mut index = [*b"DIRC", version.to_be_bytes(), (entries.len() as u32).to_be_bytes()].concat();
    for entry in entries {
        let (start, is_extended) = (index.len(), entry.extended_flags != 0);
        let mut stat = entry.stat.copied().unwrap_or([0; ID_OFFSET]);
        stat[MODE_OFFSET..][..4].copy_from_slice(&entry.mode.to_be_bytes());
        let length = entry.path.len().min(LENGTH_MASK.into()) as u16;
        index.extend_from_slice(&stat);
        index.extend_from_slice(entry.id);
        index.extend((entry.flags | length | if is_extended { EXTENDED_FLAG } else { 0 }).to_be_bytes());
        if is_extended {
            index.extend(entry.extended_flags.to_be_bytes());
        }
        index.extend_from_slice(&entry.path);
        index.resize(start + (index.len() - start + 1).next_multiple_of(8), 0);
    }
    if entries.iter().any(|entry| entry.mode == SPARSE_DIRECTORY_MODE) {
        index.extend(b"sdir\0\0\0\0");
    }
    let checksum = if hash_size == 32 { Sha256::digest(&index).to_vec() } else { Sha1::digest(&index).to_vec() };
    index.extend(checksum);
    index
}

fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

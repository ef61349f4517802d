//! Saves a tree as a snapshot followed by the records of later modifications, so that saving costs what has changed.
//!
//! The file is a random ID and a sequence of frames. Each frame is a length and that many compressed bytes of records.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::directories::{Record, Tree};
use crate::undo::store::files::{compress, replace_with, serialize};
use crate::undo::store::generate_random_id;

const ENTRIES_PER_RECORD: usize = 1024;
const FRAME_BYTES: usize = 256 << 10;
/// A file that exceeds these estimates of twice its snapshot's size is written again.
const MAX_BYTES_PER_ENTRY: u64 = 128;
const MAX_EXTRA_BYTES: u64 = 16 << 10;

/// Identifies the content of a tree's file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TreeVersion {
    file_id: u64,
    length: u64,
}

/// The file that holds a tree, except for its `unsaved_records`.
pub struct TreeFile {
    file: File,
    pub version: TreeVersion,
}

impl TreeFile {
    /// Loads the complete frames of the file at `path`, up to `expected` if that is given.
    pub fn load(path: &Path, expected: Option<TreeVersion>) -> Option<(Self, Tree)> {
        let file = File::options().read(true).write(true).open(path).ok()?;
        let mut reader = BufReader::new(&file).take(expected.map_or(u64::MAX, |version| version.length));
        let mut version = TreeVersion { file_id: read_word(&mut reader)?, length: 8 };
        let mut tree = Tree::default();
        while let Some(length) = read_word(&mut reader)
            && let Ok(records) = zstd::decode_all((&mut reader).take(length))
        {
            tree.apply_records(&records)?;
            version.length += 8 + length;
        }
        tree.unsaved_records = Some(Vec::new());
        expected.is_none_or(|expected| expected == version).then_some((Self { file, version }, tree))
    }

    /// Brings the file at `path` up to date with `tree`. `saved` is that file, if `tree` was loaded from or saved to it.
    pub fn save(saved: Option<Self>, tree: &mut Tree, path: &Path) -> io::Result<Self> {
        let max_length = MAX_BYTES_PER_ENTRY * tree.entry_count as u64 + 2 * tree.git_state.len() as u64;
        let is_intact = |saved: &Self| {
            saved.file.metadata().is_ok_and(|file| file.nlink() > 0 && file.len() == saved.version.length)
        };
        let saved = saved.filter(|saved| saved.version.length < max_length + MAX_EXTRA_BYTES && is_intact(saved));
        let saved = match (saved, tree.unsaved_records.take()) {
            (Some(saved), Some(records)) if records.is_empty() => saved,
            (Some(mut saved), Some(records)) => {
                let frame = encode_frame(&records)?;
                saved.file.write_all_at(&frame, saved.version.length)?;
                saved.version.length += frame.len() as u64;
                saved
            }
            _ => {
                let file_id = generate_random_id();
                let file = replace_with(path, |file| {
                    file.write_all(&file_id.to_le_bytes())?;
                    tree.write_snapshot(|records| file.write_all(&encode_frame(records)?))
                })?;
                Self { version: TreeVersion { file_id, length: file.metadata()?.len() }, file }
            }
        };
        tree.unsaved_records = Some(Vec::new());
        Ok(saved)
    }
}

impl Tree {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_snapshot(|records| compress(records).map(|frame| bytes.extend(frame))).map(|()| bytes)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut tree = Self::default();
        tree.apply_records(&zstd::decode_all(bytes).ok()?).map(|()| tree)
    }

    fn write_snapshot(&self, mut write_records: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut records = serialize(&Record::<()>::GitState(self.git_state.clone()))?;
        for (path, directory) in &self.directories {
            for chunk in directory.entries.chunks(ENTRIES_PER_RECORD) {
                let entries: Vec<_> = chunk.iter().map(|(name, node)| (name, Some(node))).collect();
                records.extend(serialize(&Record::Entries { directory: path.into(), entries })?);
                if records.len() > FRAME_BYTES {
                    write_records(&records)?;
                    records.clear();
                }
            }
        }
        write_records(&records)
    }

    fn apply_records(&mut self, mut records: &[u8]) -> Option<()> {
        while !records.is_empty() {
            let record: Record;
            (record, records) = postcard::take_from_bytes(records).ok()?;
            match record {
                Record::Entries { directory, entries } => {
                    self.update_entries(directory.as_ref(), entries, &mut |_, _, _| {});
                }
                Record::Rename { from, to } => self.rename_directory(from.as_ref(), to.as_ref()),
                Record::GitState(state) => self.git_state = state,
            }
        }
        Some(())
    }
}

fn encode_frame(records: &[u8]) -> io::Result<Vec<u8>> {
    compress(records).map(|bytes| [&(bytes.len() as u64).to_le_bytes(), bytes.as_slice()].concat())
}

fn read_word(reader: &mut impl Read) -> Option<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
}

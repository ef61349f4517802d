//! File operations that the parts of a store share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::lock::LockFile;

pub fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub fn open_lock_file(directory: &Path, name: &str) -> io::Result<LockFile> {
    open_or_create(&directory.join(name)).map(LockFile)
}

/// Atomically and durably replaces the content of `path`. The caller must exclude other writers.
pub fn replace_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_with(path, |file| file.write_all(content).and_then(|()| file.sync_data())).map(drop)
}

/// Atomically replaces `path` with a file that `write` fills, and returns that file.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let temporary_path = path.with_extension("new");
    let mut file = open_or_create(&temporary_path)?;
    let result = file.set_len(0).and_then(|()| write(&mut file)).and_then(|()| fs::rename(&temporary_path, path));
    result.inspect_err(|_| drop(fs::remove_file(&temporary_path))).map(|()| file)
}

pub fn list_entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// The total size of the files in `store`.
pub fn measure_store(store: &Path) -> u64 {
    list_entries(store).flat_map(|entry| entry.metadata()).map(|file| file.len()).sum()
}

/// The time since `path` was modified.
pub fn get_age(path: &Path) -> Option<Duration> {
    Some(fs::metadata(path).ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

pub fn serialize(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_vec(value).map_err(io::Error::other)
}

/// Returns a zstd frame with a checksum. Concatenated frames decompress as one stream.
pub fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    compressor.compress(bytes)
}

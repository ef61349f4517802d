//! Overwrites a file in place, for when a replacement would lose its owner, attributes or hard links.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::check_unchanged;
use crate::files::directory::EntryLocation;
use crate::files::resolve::{RegularFile, open_beneath};
use crate::files::{FileToolError, Result, text};

pub fn overwrite_file(location: &EntryLocation, current: &RegularFile, content: &[u8]) -> Result<()> {
    let map_error = |error: io::Error| FileToolError::from_io("write", location.path, error);
    let file = File::from(
        open_beneath(&location.directory, location.name, OFlags::RDWR).map_err(|errno| map_error(errno.into()))?,
    );
    check_unchanged(location, current, &file)?;

    let old_length = current.metadata.len();
    let mut old = vec![0; old_length.min(content.len() as u64) as usize];
    file.read_exact_at(&mut old, 0).map_err(map_error)?;
    let (start, _) = text::count_common_affixes(&old, content);
    reserve_space(&file, start as u64, content.len() as u64).map_err(|errno| map_error(errno.into()))?;

    // Not every file system supports `fallocate`, so the file is extended before any old byte is overwritten.
    let (overlap, growth) = content.split_at(old.len());
    if let Err(error) = file.write_all_at(growth, old_length).and_then(|()| file.sync_data()) {
        let _ = file.set_len(old_length);
        return Err(map_error(error));
    }
    let write_overlap = |bytes: &[u8], length: u64| {
        file.write_all_at(&bytes[start..], start as u64)?;
        file.sync_data()?;
        file.set_len(length)
    };
    write_overlap(overlap, content.len() as u64).map_err(|error| {
        let mut error = map_error(error);
        if write_overlap(&old, old_length).is_err() {
            error.text.push_str(" Its old content could not be put back, so it may be partly written.");
        }
        error
    })
}

fn reserve_space(file: &File, start: u64, end: u64) -> Result<(), Errno> {
    // `RLIMIT_FSIZE` fails a write past that offset even if the file is already longer.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| end > limit) {
        return Err(Errno::FBIG);
    }
    if start == end {
        return Ok(());
    }
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, end - start) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        reserved => reserved,
    }
}

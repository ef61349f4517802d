//! JSON files in a directory that the broker reaches only by descriptor.

use std::fs::File;
use std::io;
use std::io::Write;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `None` if the file does not exist.
pub fn read<T: DeserializeOwned>(directory: &File, name: &str) -> io::Result<Option<T>> {
    match open(directory, name, OFlags::RDONLY).and_then(io::read_to_string) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => Ok(Some(serde_json::from_str(&text?)?)),
    }
}

/// Replaces the file atomically and waits for the disk. The caller excludes other writers.
pub fn write(directory: &File, name: &str, value: &impl Serialize) -> io::Result<()> {
    let temporary = format!("{name}.new");
    let mut file = open(directory, &temporary, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
    file.write_all(&serde_json::to_vec_pretty(value)?)?;
    file.sync_data()?;
    rustix::fs::renameat(directory, temporary, directory, name)?;
    directory.sync_all()
}

fn open(directory: &File, name: &str, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

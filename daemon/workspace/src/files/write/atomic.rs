//! Atomic writes: the content goes to a temporary file, which is then linked or renamed to the target.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{attributes, check_unchanged};
use crate::files::directory::EntryLocation;
use crate::files::resolve::{RegularFile, open_beneath};
use crate::files::{FileToolError, Result};

/// Creates a file that does not exist yet. The umask applies to `mode`.
pub fn create_file(location: &EntryLocation, mut content: impl Read, mode: u32) -> Result<()> {
    let mut create = || -> io::Result<()> {
        let mut temporary = TemporaryFile::new(&location.directory, mode)?;
        io::copy(&mut content, &mut temporary.file)?;
        let Some(name) = &temporary.name else { return Ok(temporary.link_as(location.name)?) };
        // NFS reports a full disk only on sync.
        temporary.file.sync_data()?;
        Ok(location.rename_from(&location.directory, name)?)
    };
    create().map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => FileToolError::concurrent_change(location.path),
        _ => FileToolError::from_io("write", location.path, error),
    })
}

/// Replaces `current`. Returns `false` and changes nothing if a replacement would lose its hard links or attributes, or
/// is not permitted.
pub fn replace_file(location: &EntryLocation, current: &RegularFile, content: &[u8]) -> Result<bool> {
    let map_error = |error: io::Error| FileToolError::from_io("write", location.path, error);
    if current.metadata.nlink() > 1 {
        return Ok(false);
    }
    let mut temporary = match TemporaryFile::new(&location.directory, 0o600) {
        Err(Errno::ACCESS | Errno::PERM | Errno::ROFS) => return Ok(false),
        temporary => temporary.map_err(|errno| map_error(errno.into()))?,
    };
    if attributes::copy_attributes(current, &temporary.file).is_err() {
        return Ok(false);
    }
    temporary.file.write_all(content).map_err(map_error)?;
    // Without this, a crash soon after the rename can leave neither the old content nor the new.
    temporary.file.sync_all().map_err(map_error)?;
    if temporary.file.metadata().map_err(map_error)?.mode() != current.metadata.mode() {
        return Ok(false);
    }
    let reopened =
        open_beneath(&location.directory, location.name, OFlags::PATH).map_err(|errno| map_error(errno.into()))?;
    check_unchanged(location, current, &reopened.into())?;
    match temporary.rename_over(location.name) {
        // The file is a mount point, or belongs to another user in a sticky directory.
        Err(Errno::BUSY | Errno::PERM) => Ok(false),
        renamed => renamed.map(|()| true).map_err(|errno| map_error(errno.into())),
    }
}

/// Uses `O_TMPFILE` where the file system supports it, so that a killed process leaves no file behind.
struct TemporaryFile<'f> {
    directory: &'f OwnedFd,
    file: File,
    name: Option<OsString>,
}

impl<'f> TemporaryFile<'f> {
    fn new(directory: &'f OwnedFd, mode: u32) -> Result<Self, Errno> {
        let (flags, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
        match fs::openat(directory, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                let name = generate_temporary_name();
                let file = fs::openat(directory, &name, flags | OFlags::CREATE | OFlags::EXCL, mode)?;
                Ok(Self { directory, file: file.into(), name: Some(name) })
            }
            file => Ok(Self { directory, file: file?.into(), name: None }),
        }
    }

    fn link_as(&self, name: &OsStr) -> Result<(), Errno> {
        // AT_EMPTY_PATH would need a capability before Linux 6.10.
        let fd_path = paddock_sys::paths::get_fd_path(&self.file);
        fs::linkat(fs::CWD, fd_path, self.directory, name, AtFlags::SYMLINK_FOLLOW)
    }

    fn rename_over(&mut self, target: &OsStr) -> Result<(), Errno> {
        let name = self.name.clone().unwrap_or_else(generate_temporary_name);
        if self.name.is_none() {
            self.link_as(&name)?;
            self.name = Some(name.clone());
        }
        fs::renameat(self.directory, &name, self.directory, target)?;
        self.name = None;
        Ok(())
    }
}

impl Drop for TemporaryFile<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(self.directory, name, AtFlags::empty());
        }
    }
}

fn generate_temporary_name() -> OsString {
    format!(".paddock-{:016x}.tmp", RandomState::new().hash_one(())).into()
}

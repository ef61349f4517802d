//! Lists directories, and locks a directory while one of its entries changes.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, RawDir, RenameFlags};
use rustix::io::Errno;

use super::{FileToolError, Result, Workspace};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
}

impl AsRef<Path> for Entry {
    fn as_ref(&self) -> &Path {
        self.name.as_ref()
    }
}

/// The open parent directory of `path`, and the final component of `path`.
pub struct EntryLocation<'p> {
    pub directory: OwnedFd,
    pub name: &'p OsStr,
    pub path: &'p Path,
}

impl Workspace<'_> {
    /// Opens a directory and reads its entries.
    pub(crate) fn read_directory(&self, path: &Path) -> Result<(OwnedFd, Vec<Entry>), Errno> {
        let directory = self.open_path(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        read_entries(&directory).map(|entries| (directory, entries))
    }

    pub(crate) fn open_parent<'p>(&self, path: &'p Path) -> Result<EntryLocation<'p>> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(FileToolError::for_path(path, "is the workspace itself"));
        };
        let directory = match self.open_path(parent, OFlags::RDONLY | OFlags::DIRECTORY) {
            // A directory may be writable without being readable.
            Err(Errno::ACCESS) => self.open_path(parent, OFlags::PATH | OFlags::DIRECTORY),
            opened => opened,
        };
        Ok(EntryLocation {
            directory: directory.map_err(|errno| FileToolError::from_io("open", parent, errno))?,
            name,
            path,
        })
    }

    /// Creates the missing ancestors of `path` and runs `action`. Removes them again on an error.
    pub(super) fn with_parent_directories<T>(&self, path: &Path, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_missing = |directory: &&Path| self.open_path(directory, OFlags::PATH).err() == Some(Errno::NOENT);
        let missing: Vec<&Path> = path.ancestors().skip(1).take_while(is_missing).collect();
        missing.iter().try_for_each(|directory| self.check_writable(directory, true))?;

        let mut created = Vec::new();
        let result = missing.into_iter().rev().try_for_each(|directory| {
            let location = self.open_parent(directory)?;
            match fs::mkdirat(&location.directory, location.name, Mode::from_raw_mode(0o777)) {
                Ok(()) => created.push(directory),
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(FileToolError::from_io("create", directory, errno)),
            }
            Ok(())
        });
        result.and_then(|()| action()).inspect_err(|_| {
            for location in created.into_iter().rev().flat_map(|directory| self.open_parent(directory)) {
                let _ = fs::unlinkat(&location.directory, location.name, AtFlags::REMOVEDIR);
            }
        })
    }
}

impl EntryLocation<'_> {
    /// Locks the directory against other sessions' file tools until `self` is dropped.
    ///
    /// The file itself cannot be locked, because a write replaces its inode.
    pub fn lock_directory(self) -> Result<Self> {
        let start = Instant::now();
        // Any other error means that the directory does not support locking, so the write proceeds unlocked.
        while fs::flock(&self.directory, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(FileToolError::for_path(
                    self.path,
                    "is in a directory that another process keeps locked; try again",
                ));
            }
            std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(10)));
        }
        Ok(self)
    }

    pub fn get_file_type(&self) -> Result<FileType, Errno> {
        get_file_type_at(&self.directory, self.name)
    }

    /// Renames `name` in `directory` to this location. Fails with `EEXIST` if the location is occupied.
    pub fn rename_from(&self, directory: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        rename_no_replace(directory, name, &self.directory, self.name)
    }
}

/// Renames `old_name` in `old_directory` to `new_name` in `new_directory`. Fails with `EEXIST` if the latter exists.
pub fn rename_no_replace(
    old_directory: &OwnedFd,
    old_name: &OsStr,
    new_directory: &OwnedFd,
    new_name: &OsStr,
) -> Result<(), Errno> {
    match fs::renameat_with(old_directory, old_name, new_directory, new_name, RenameFlags::NOREPLACE) {
        // NFS does not support the flag, but creating a hard link never replaces a file either.
        Err(Errno::INVAL) => match fs::linkat(old_directory, old_name, new_directory, new_name, AtFlags::empty()) {
            Ok(()) => fs::unlinkat(old_directory, old_name, AtFlags::empty()),
            // A directory, for example, cannot have hard links.
            Err(_) if get_file_type_at(new_directory, new_name) == Err(Errno::NOENT) => {
                fs::renameat(old_directory, old_name, new_directory, new_name)
            }
            Err(errno) => Err(errno),
        },
        result => result,
    }
}

/// Returns the entries of a newly opened `directory`, sorted by name.
pub fn read_entries(directory: &OwnedFd) -> Result<Vec<Entry>, Errno> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut reader = RawDir::new(directory, &mut buffer);
    let mut entries = Vec::new();
    while let Some(entry) = reader.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => get_file_type_at(directory, name).unwrap_or(FileType::Unknown),
            known => known,
        };
        entries.push(Entry { name: name.to_owned(), kind });
    }
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

pub(super) fn get_file_type_at(directory: impl AsFd, name: &OsStr) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
}

//! Reads and writes the files of a git directory, without following symlinks.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use paddock_policy::PathKind;
use paddock_sys::paths;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::change::Location;
use crate::files::directory::{Entry, read_entries};
use crate::files::resolve::{RegularFile, open_beneath};
use crate::git::config;
use crate::undo::JournalContext;
use crate::undo::tree::read_file_clock;
use crate::watcher::get_ctime_granularity;

/// The temporary name of a restored file. It is constant, so that a rerun replaces what an interrupted undo left.
pub const STAGING_NAME: &str = "paddock-undo.tmp";

/// Receives each directory before it is listed, with its path.
pub type WatchCallback<'w> = &'w dyn Fn(&OwnedFd, &Path);

pub struct GitDirectory<'d> {
    context: &'d JournalContext<'d>,
    handle: OwnedFd,
    /// Relative to the workspace, or absolute.
    pub path: PathBuf,
    pub hash_size: usize,
    pub uses_reftable: bool,
}

/// Changes whenever a file's content does.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    ctime: i64,
    /// The clock has advanced past `ctime`, so a further change would alter it.
    is_settled: bool,
}

impl Stamp {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        let ctime = metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec());
        let granularity = get_ctime_granularity(metadata.ctime_nsec()).as_nanos() as i64;
        let is_settled = ctime.saturating_add(granularity) < read_file_clock();
        Self { inode: metadata.ino(), size: metadata.len(), ctime, is_settled }
    }

    pub fn proves_unchanged(&self, current: &Self) -> bool {
        self.is_settled && self == current
    }

    pub fn to_hash(self) -> [u8; 32] {
        *blake3::hash([self.inode, self.size, self.ctime as u64].map(u64::to_le_bytes).as_flattened()).as_bytes()
    }
}

pub fn to_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

pub fn open_directory(context: &JournalContext, path: &Path) -> io::Result<OwnedFd> {
    paths::open_without_symlinks(&context.workspace.root_path.join(path), OFlags::RDONLY | OFlags::DIRECTORY)
}

impl<'d> GitDirectory<'d> {
    pub fn open(context: &'d JournalContext<'d>, location: &Location) -> io::Result<Self> {
        let path = PathBuf::from(&location.git_dir);
        let entries = config::read(&context.workspace.root_path.join(&location.common_dir).join("config"));
        let has_extension = |key, expected: &str| {
            let entry = entries.iter().rfind(|entry| entry.has_name("extensions", key));
            entry.is_some_and(|entry| entry.value.starts_with(expected.as_bytes()))
        };
        Ok(Self {
            context,
            handle: open_directory(context, &path)?,
            path,
            hash_size: if has_extension("objectformat", "sha256") { 32 } else { 20 },
            uses_reftable: has_extension("refstorage", "reftable"),
        })
    }

    /// Opens the directory that has the objects of `location`.
    pub fn open_common(context: &'d JournalContext<'d>, location: &Location) -> io::Result<Self> {
        Self::open(context, &Location { git_dir: location.common_dir.clone(), ..location.clone() })
    }

    pub fn get_absolute_path(&self, path: &Path) -> PathBuf {
        self.context.workspace.root_path.join(&self.path).join(path)
    }

    pub fn open_subdirectory(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(open_beneath(&self.handle, Path::new(".").join(path), OFlags::RDONLY | OFlags::DIRECTORY)?)
    }

    /// A directory that cannot be read has no entries.
    pub fn list_entries(&self, path: &Path, add_watch: WatchCallback) -> Vec<Entry> {
        let Ok(directory) = self.open_subdirectory(path) else { return Vec::new() };
        add_watch(&directory, &self.path.join(path));
        read_entries(&directory).unwrap_or_default()
    }

    pub fn read_metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        File::from(open_beneath(&self.handle, path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?).metadata()
    }

    pub fn open_file(&self, path: impl AsRef<Path>) -> io::Result<RegularFile> {
        RegularFile::open(&self.handle, path.as_ref().as_os_str())
    }

    pub fn read_file(&self, path: impl AsRef<Path>, limit: usize) -> io::Result<Vec<u8>> {
        self.open_file(path)?.read_content(limit as u64)?.ok_or(io::ErrorKind::FileTooLarge.into())
    }

    pub fn is_hidden(&self, path: &Path, is_dir: bool) -> bool {
        let path = self.path.join(path);
        path.is_relative() && is_hidden(self.context, &path, is_dir)
    }

    /// Fails if `path` is protected, or if a git process holds its lock.
    fn check_writable(&self, path: &Path) -> io::Result<()> {
        let lock_path = path.with_added_extension("lock");
        if self.read_metadata(&lock_path).is_ok() {
            return Err(io::Error::other(format!(
                "{} exists; remove it if no git process is running",
                crate::files::text::format_path(&self.path.join(lock_path))
            )));
        }
        // Outside the workspace, only the mounts protect paths.
        if self.path.is_absolute() {
            return Ok(());
        }
        self.context.workspace.check_writable(&self.path.join(path), false).map_err(io::Error::other)
    }

    /// New entries get the git directory's permissions, which reflect `core.sharedRepository`.
    fn get_mode(&self) -> io::Result<u32> {
        Ok(fs::fstat(&self.handle)?.st_mode & 0o777)
    }

    /// Creates `path` and its ancestors if they are missing, and opens it.
    pub fn create_directories(&self, path: &Path) -> io::Result<OwnedFd> {
        let mut directory = self.open_subdirectory(Path::new(""))?;
        for name in path {
            let is_new = match fs::mkdirat(&directory, name, Mode::RWXU) {
                Err(Errno::EXIST) => false,
                created => created.map(|()| true)?,
            };
            directory = open_beneath(&directory, name, OFlags::RDONLY | OFlags::DIRECTORY)?;
            if is_new {
                let set_gid_bit = fs::fstat(&directory)?.st_mode & 0o2000;
                // The sandbox of a root caller forbids setting the set-gid bit.
                let (mode, chmod) = (self.get_mode()?, |mode| fs::fchmod(&directory, Mode::from_raw_mode(mode)));
                chmod(mode | set_gid_bit).or_else(|_| chmod(mode))?;
            }
        }
        Ok(directory)
    }

    /// Replaces `path` by one rename.
    pub fn write_file(&self, path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let _ = fs::unlinkat(&self.handle, STAGING_NAME, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.handle, STAGING_NAME, flags, Mode::RUSR | Mode::WUSR)?);
        let result = write(&mut file).and_then(|()| {
            file.set_permissions(Permissions::from_mode(self.get_mode()? & 0o666))?;
            self.check_writable(path)?;
            let parent = self.create_directories(parent)?;
            // git leaves the empty directory of a deleted `a/b`, which would block the ref `a`.
            let _ = fs::unlinkat(&parent, name, AtFlags::REMOVEDIR);
            Ok(fs::renameat(&self.handle, STAGING_NAME, &parent, name)?)
        });
        result.inspect_err(|_| _ = fs::unlinkat(&self.handle, STAGING_NAME, AtFlags::empty()))
    }

    /// Also removes the ancestors that become empty, because git detects a rebase by its directory.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.check_writable(path)?;
        let remove = |path: &Path, flags| {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            io::Result::Ok(fs::unlinkat(self.open_subdirectory(parent)?, name, flags)?)
        };
        match remove(path, AtFlags::empty()) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {}
            removed => paths::ignore_not_found(removed)?,
        }
        let kept_depth = if path.starts_with("refs") || path.starts_with("objects") { 2 } else { 0 };
        let mut ancestors = path.ancestors().skip(1).take_while(|ancestor| ancestor.iter().count() > kept_depth);
        let _ = ancestors.try_for_each(|ancestor| remove(ancestor, AtFlags::REMOVEDIR));
        Ok(())
    }
}

/// `path` is relative to the workspace.
pub fn is_hidden(context: &JournalContext, path: &Path, is_dir: bool) -> bool {
    context.rules.classify(path, is_dir).is_some_and(|found| matches!(found.kind, PathKind::Hidden | PathKind::Secret))
        || context.workspace.guard.get_hidden_reason(path, is_dir).is_some()
}

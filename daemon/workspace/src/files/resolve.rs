//! Resolves a path from a tool call, and opens the result.
//!
//! Symlinks are expanded here, so that the guard checks the real path. Every open is an `openat2` that refuses to follow
//! a symlink, so a concurrent change cannot redirect it from the checked path.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use paddock_messages::layout::HOME;
use paddock_proto::v1::ErrorCode;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::{FileToolError, Result, Workspace};

/// The kernel's limit on symlinks in one path lookup.
const MAX_SYMLINKS: usize = 40;

pub struct ResolvedPath {
    /// Without symlinks, `.` or `..`. Relative to the workspace if it is in it, and empty for the workspace itself.
    pub path: PathBuf,
    /// The file type, or the error of the lookup.
    pub kind: Result<FileType, Errno>,
    /// The other spellings, such as paths with symlinks, that resolved to `path`. Their rules apply to it too.
    aliases: Vec<PathBuf>,
}

impl ResolvedPath {
    pub fn is_dir(&self) -> bool {
        self.kind == Ok(FileType::Directory)
    }

    pub fn is_missing(&self) -> bool {
        self.kind == Err(Errno::NOENT)
    }

    /// Returns the file type, or the lookup error with `action` as its verb.
    pub fn require_existing(&self, action: &str) -> Result<FileType> {
        self.kind.map_err(|errno| FileToolError::from_io(action, &self.path, errno))
    }

    pub fn has_aliases(&self) -> bool {
        !self.aliases.is_empty()
    }

    fn list_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.aliases.iter().chain([&self.path]).filter(|path| !path.is_empty())
    }
}

/// Whether a symlink in the last component of a path is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum FinalSymlink {
    Follow,
    NoFollow,
}

impl Workspace<'_> {
    /// Resolves a path that is to be read.
    pub(super) fn resolve_readable(&self, input_path: impl AsRef<Path>) -> Result<ResolvedPath> {
        let target = self.resolve_visible(input_path.as_ref())?;
        self.check_location(input_path.as_ref(), &target.path, false)?;
        Ok(target)
    }

    /// Resolves a path that is not hidden, whatever its location.
    pub(super) fn resolve_visible(&self, input_path: &Path) -> Result<ResolvedPath> {
        let target = self.resolve_unchecked(input_path, FinalSymlink::Follow)?;
        target.list_paths().try_for_each(|path| self.check_visible(path, target.is_dir()))?;
        Ok(target)
    }

    /// Resolves a path that is to be created, changed or removed.
    pub(super) fn resolve_writable(
        &self,
        input_path: impl AsRef<Path>,
        final_symlink: FinalSymlink,
    ) -> Result<ResolvedPath> {
        let target = self.resolve_unchecked(input_path.as_ref(), final_symlink)?;
        self.check_location(input_path.as_ref(), &target.path, true)?;
        target.list_paths().try_for_each(|path| self.check_writable(path, target.is_dir()))?;
        Ok(target)
    }

    /// Resolves a path that is to be moved or deleted. `action` is the verb for an error message.
    pub(super) fn resolve_removable(&self, input_path: &str, action: &str) -> Result<(ResolvedPath, FileType)> {
        let target = self.resolve_writable(input_path, FinalSymlink::NoFollow)?;
        let kind = target.require_existing(action)?;
        if self.root_path.starts_with(self.root_path.join(&target.path)) {
            let relation = if target.path.is_empty() { "is the workspace itself" } else { "contains the workspace" };
            return Err(FileToolError::for_path(&target.path, relation));
        }
        if matches!(kind, FileType::Directory | FileType::Symlink) {
            self.check_unpinned(&target.path)?;
        }
        Ok((target, kind))
    }

    fn check_visible(&self, path: &Path, is_dir: bool) -> Result<()> {
        check_denial(ErrorCode::HiddenPath, self.guard.get_hidden_reason(path, is_dir))
    }

    pub(crate) fn check_writable(&self, path: &Path, is_dir: bool) -> Result<()> {
        self.check_visible(path, is_dir)?;
        check_denial(ErrorCode::ProtectedPath, self.guard.get_unwritable_reason(path, is_dir))
    }

    pub(super) fn check_unpinned(&self, path: &Path) -> Result<()> {
        check_denial(ErrorCode::ProtectedPath, self.guard.get_pinned_reason(path))
    }

    pub(crate) fn open_path(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        if path.is_relative() {
            return open_beneath(&self.root, if path.is_empty() { Path::new(".") } else { path }, flags);
        }
        let handle = open_without_symlinks(rustix::fs::CWD, path, flags, ResolveFlags::empty())?;
        // A procfs, wherever it is mounted, would expose this process's own memory and descriptors.
        if rustix::fs::fstatfs(&handle)?.f_type == rustix::fs::PROC_SUPER_MAGIC { Err(Errno::PERM) } else { Ok(handle) }
    }

    pub(super) fn open_file(&self, target: &ResolvedPath) -> Result<RegularFile> {
        // Checked before the open, because opening a FIFO or a device has side effects.
        require_regular(&target.path, target.require_existing("read")?)?;
        let opened = self.open_path(&target.path, OFlags::RDONLY).map_err(io::Error::from);
        opened.and_then(RegularFile::from_fd).map_err(|error| FileToolError::from_io("read", &target.path, error))
    }

    /// Resolves a path as the tools do, without checking it with the guard. Fails if it leads out of the workspace.
    pub(crate) fn resolve(&self, input_path: &Path, final_symlink: FinalSymlink) -> Result<ResolvedPath> {
        let target = self.resolve_unchecked(input_path, final_symlink)?;
        if target.path.is_relative() { Ok(target) } else { Err(FileToolError::outside_workspace(input_path)) }
    }

    pub(super) fn resolve_unchecked(&self, input_path: &Path, final_symlink: FinalSymlink) -> Result<ResolvedPath> {
        let input_path = &*expand_tilde(input_path);
        // Fast path: one lookup suffices for a path without symlinks and `..`.
        if let Some(path) = normalize_simple_path(input_path.trim_prefix(&self.root_path)) {
            let kind = self.look_up_path(&path).map(|(_, kind)| kind);
            let may_have_other_form = kind == Err(Errno::NOENT) && !path.as_os_str().is_ascii();
            if !may_have_other_form && !matches!(kind, Ok(FileType::Symlink) | Err(Errno::LOOP)) {
                return Ok(ResolvedPath { path, kind, aliases: Vec::new() });
            }
        }
        let (path, aliases) = self.expand_symlinks(input_path, final_symlink)?;
        let kind = match self.look_up_path(&path) {
            Ok((_, FileType::Symlink)) if final_symlink == FinalSymlink::Follow => Err(Errno::LOOP),
            result => result.map(|(_, kind)| kind),
        };
        Ok(ResolvedPath { path, kind, aliases })
    }

    /// Resolves `input_path` one component at a time. Returns the resolved path and its aliases.
    fn expand_symlinks(&self, input_path: &Path, final_symlink: FinalSymlink) -> Result<(PathBuf, Vec<PathBuf>)> {
        let mut current = self.root_path.clone();
        let mut rest = input_path.to_owned();
        let mut aliases = Vec::new();
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { break };
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = current.pop(),
                other => current.push(other),
            }
            rest = components.as_path().to_owned();
            let path = current.trim_prefix(&self.root_path).to_owned();
            // The component to resolve in place of this one. Any other lookup error recurs in the final lookup, where it
            // is reported after the guard's check.
            let replacement = match self.look_up_path(&path) {
                Ok((link, FileType::Symlink)) if final_symlink == FinalSymlink::Follow || !rest.is_empty() => {
                    read_link(&link, OsStr::new("")).map_err(|errno| FileToolError::from_io("follow", &path, errno))?
                }
                Err(Errno::NOENT) if let Some(name) = self.find_equivalent_name(&path) => name.into(),
                _ => continue,
            };
            if aliases.len() == MAX_SYMLINKS {
                return Err(FileToolError::for_path(input_path, "leads into a loop of links"));
            }
            aliases
                .push(path.components().chain(normalize_simple_path(&rest).unwrap_or_default().components()).collect());
            rest = replacement.join(rest);
            current.pop();
        }
        Ok((current.trim_prefix(&self.root_path).to_owned(), aliases))
    }

    fn look_up_path(&self, path: &Path) -> Result<(OwnedFd, FileType), Errno> {
        let handle = self.open_path(path, OFlags::PATH | OFlags::NOFOLLOW)?;
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
        Ok((handle, kind))
    }
}

/// A model that writes `~` means the home directory, not a new directory of that name.
pub(super) fn expand_tilde(path: &Path) -> Cow<'_, Path> {
    path.strip_prefix("~").map_or(path.into(), |rest| Path::new(HOME).join(rest).into())
}

fn check_denial(code: ErrorCode, reason: Option<String>) -> Result<()> {
    reason.map_or(Ok(()), |reason| Err(FileToolError::new(code, reason)))
}

/// Returns `path` without `.` and repeated slashes, or `None` if it is absolute or contains `..`.
fn normalize_simple_path(path: &Path) -> Option<PathBuf> {
    let components = path.components().filter(|component| *component != Component::CurDir);
    components.map(|component| matches!(component, Component::Normal(_)).then_some(component)).collect()
}

/// Opens `path` beneath `directory` without following symlinks. Mount points may be crossed, because path protection is
/// implemented with mounts.
pub fn open_beneath(directory: impl AsFd, path: impl rustix::path::Arg, flags: OFlags) -> Result<OwnedFd, Errno> {
    open_without_symlinks(directory, path, flags, ResolveFlags::BENEATH)
}

fn open_without_symlinks(
    directory: impl AsFd,
    path: impl rustix::path::Arg,
    flags: OFlags,
    resolve_flags: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    // Without `O_NONBLOCK`, the open blocks if a FIFO has replaced the file. `O_PATH` accepts neither flag.
    let extra_flags = if flags.contains(OFlags::PATH) { OFlags::empty() } else { OFlags::NONBLOCK | OFlags::NOCTTY };
    let resolve = resolve_flags | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(directory, path, flags | extra_flags | OFlags::CLOEXEC, Mode::empty(), resolve)
}

pub fn read_link(directory: impl AsFd, name: &OsStr) -> Result<PathBuf, Errno> {
    Ok(OsString::from_vec(rustix::fs::readlinkat(directory, name, Vec::new())?.into_bytes()).into())
}

pub fn require_regular(path: &Path, kind: FileType) -> Result<()> {
    match kind {
        FileType::RegularFile => Ok(()),
        other => Err(FileToolError::for_path(path, &format!("is a {}, not a regular file", describe_file_type(other)))),
    }
}

pub fn describe_file_type(kind: FileType) -> &'static str {
    match kind {
        FileType::RegularFile => "file",
        FileType::Directory => "directory",
        FileType::Symlink => "link",
        FileType::Fifo => "named pipe",
        FileType::Socket => "socket",
        FileType::CharacterDevice | FileType::BlockDevice | FileType::Unknown => "device",
    }
}

/// A regular file, open for reading.
pub struct RegularFile {
    pub file: File,
    pub metadata: Metadata,
}

impl RegularFile {
    pub fn open(directory: impl AsFd, path: &OsStr) -> io::Result<Self> {
        Self::from_fd(open_beneath(directory, path, OFlags::RDONLY)?)
    }

    fn from_fd(fd: OwnedFd) -> io::Result<Self> {
        let file = File::from(fd);
        let metadata = file.metadata()?;
        if metadata.is_file() { Ok(Self { file, metadata }) } else { Err(io::Error::other("it is not a regular file")) }
    }

    /// Returns the whole content, or `None` if it exceeds `limit` bytes.
    pub fn read_content(&self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        if self.metadata.len() > limit {
            return Ok(None);
        }
        let mut content = Vec::new();
        content.try_reserve_exact(self.metadata.len() as usize)?;
        (&self.file).take(limit.saturating_add(1)).read_to_end(&mut content)?;
        Ok((content.len() as u64 <= limit).then_some(content))
    }
}

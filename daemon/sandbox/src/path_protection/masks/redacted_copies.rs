//! Bind-mounts a copy without credentials over each file of git metadata that has one.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use paddock_policy::Access;
use rustix::fs::OFlags;
use rustix::mount::UnmountFlags;

use crate::path_protection::restrictions::PathRestrictions;
use crate::rootfs::{DIRECTORY_MASK, mounts};
use paddock_ipc::{Result, ResultExt};
use paddock_sys::paths;
use paddock_workspace::git::redact::{self, Format};

/// The writable copy of a reflog. What git appends to it is appended to the real file, which is never rewritten.
pub(super) struct LogCopy {
    original: File,
    copy: File,
    /// The content of `copy` when it was last flushed.
    flushed: Vec<u8>,
}

impl LogCopy {
    pub fn flush(&mut self) -> io::Result<()> {
        let mut content = Vec::new();
        self.copy.seek(SeekFrom::Start(0))?;
        (&self.copy)
            .take(self.flushed.len() as u64 + paddock_workspace::git::MAX_FILE_BYTES as u64)
            .read_to_end(&mut content)?;
        self.original.write_all(content.strip_prefix(self.flushed.as_slice()).unwrap_or_default())?;
        self.flushed = content;
        Ok(())
    }
}

impl PathRestrictions {
    /// Reads each file as the worker sees it now, so a copy that is in place is left alone. With `is_repair`, configs
    /// that had no credential when the set was collected are read too.
    pub(super) fn mount_redacted_copies(
        &self,
        access: Access,
        is_exempt: &dyn Fn(&Path) -> bool,
        is_repair: bool,
    ) -> Result<Vec<LogCopy>> {
        let mut logs = Vec::new();
        let redactions = self.redactions.iter().filter(|(_, it)| is_repair || it.version.is_some());
        for (path, redaction) in redactions.filter(|(path, _)| !is_exempt(path)) {
            // With the size that the index has, git runs the clean filter, and so finds the file unchanged.
            let padded_size = self.hidden.get(path).and_then(|hidden| hidden.tracked).map(|entry| entry.size as usize);
            let is_appendable = redaction.format == Format::Log && access == Access::Write;
            let mounted = mounts::retry_if_replaced(|| mount_copy(path, redaction.format, padded_size, is_appendable));
            logs.extend(mounted.context(format_args!("redact the credentials in {}", path.display()))?);
        }
        Ok(logs)
    }
}

fn mount_copy(
    path: &Path,
    format: Format,
    padded_size: Option<usize>,
    is_appendable: bool,
) -> io::Result<Option<LogCopy>> {
    let Some(file) = redact::open_regular_file(path)? else { return Ok(None) };
    let Some(redacted) = redact::read_redacted(&file, format, padded_size)? else { return Ok(None) };
    // Fails for a protected file, whose copy is then read-only as well.
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK;
    let original = is_appendable.then(|| paths::open_without_symlinks(path, flags).ok()).flatten().map(File::from);
    let (mount, copy) = create_file_mount(&redacted.content, file.metadata()?.permissions().mode() & 0o777)?;
    if original.is_none() {
        mounts::make_read_only(&mount, false)?;
    }
    mounts::attach(mount, &file)?;
    Ok(original.map(|original| LogCopy { original, copy, flushed: redacted.content }))
}

/// Returns a detached mount of a new file, and the file.
fn create_file_mount(content: &[u8], mode: u32) -> io::Result<(OwnedFd, File)> {
    // Before Linux 6.15 only an attached mount can be cloned. Any directory serves as the temporary mount point.
    let size = (content.len() + paddock_workspace::git::MAX_FILE_BYTES).to_string();
    mounts::attach_at(mounts::create_file_system("tmpfs", &[("mode", "0700"), ("size", &size)])?, DIRECTORY_MASK)?;
    let path = Path::new(DIRECTORY_MASK).join("redacted");
    let created = File::create_new(&path).and_then(|file| {
        file.write_all_at(content, 0)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        Ok((mounts::clone_path(&path)?, file))
    });
    rustix::mount::unmount(DIRECTORY_MASK, UnmountFlags::DETACH)?;
    created
}

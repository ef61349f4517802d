//! A generated file that is bind-mounted over a host file, such as /etc/passwd.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::mounts;

pub struct FileOverride {
    source: PathBuf,
    /// The device number of the file system that contains `source`.
    device: u64,
    path: PathBuf,
}

impl FileOverride {
    pub(super) fn new(source: PathBuf, path: PathBuf) -> io::Result<Self> {
        let file_override = Self { device: source.metadata()?.dev(), source, path };
        file_override.restore().map(|_| file_override)
    }

    /// Mounts `source` again if the host has replaced `path`, which detaches the mount. Returns whether it did.
    pub fn restore(&self) -> io::Result<bool> {
        if !self.path.symlink_metadata().is_ok_and(|status| status.is_file() && status.dev() != self.device) {
            return Ok(false);
        }
        let mount = mounts::clone_path(&self.source)?;
        mounts::make_read_only(&mount, false)?;
        mounts::attach_at(mount, &self.path).map(|()| true)
    }
}

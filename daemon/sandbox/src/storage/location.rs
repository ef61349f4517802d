//! Where a workspace was when it was last opened: the content of `KEY/location`.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::workspace_key::get_workspace_key;
use crate::rootfs::mounts::is_mount_point;
use paddock_sys::paths;

const LOCATION_FILE: &str = "location";
const FORMAT_VERSION: u8 = 1;
const TMPFS: u32 = 0x0102_1994;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Location {
    version: u8,
    pub inode: u64,
    pub birth_time: Option<SystemTime>,
    pub mount: Mount,
    /// Set for a tmpfs, whose content ends with this boot.
    boot_id: Option<String>,
}

/// Identifies a mount by what survives a reboot.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Mount {
    pub mount_point: OsString,
    /// The workspace key of its root directory.
    root_key: String,
}

impl Location {
    pub fn examine(workspace: &Path) -> io::Result<Self> {
        let metadata = workspace.symlink_metadata()?;
        let is_tmpfs = rustix::fs::statfs(workspace)?.f_type as u32 == TMPFS;
        Ok(Self {
            version: FORMAT_VERSION,
            inode: metadata.ino(),
            birth_time: metadata.created().ok(),
            mount: Mount::find(workspace)?,
            boot_id: is_tmpfs.then(|| fs::read_to_string(BOOT_ID)).transpose()?,
        })
    }

    pub fn read(key: &str) -> Option<Self> {
        let bytes = fs::read(Path::new(key).join(LOCATION_FILE)).ok()?;
        postcard::from_bytes_exact(&bytes).ok().filter(|location: &Self| location.version == FORMAT_VERSION)
    }

    pub fn write(&self, key: &str) -> io::Result<()> {
        fs::write(Path::new(key).join(LOCATION_FILE), postcard::to_vec(self).map_err(io::Error::other)?)
    }

    /// Whether the workspace was on a tmpfs of an earlier boot.
    pub fn has_expired(&self) -> bool {
        self.boot_id.as_ref().is_some_and(|boot_id| fs::read_to_string(BOOT_ID).is_ok_and(|now| now != *boot_id))
    }
}

impl Mount {
    /// The mount that contains `path`, or that would contain it if it existed.
    pub fn find(path: &Path) -> io::Result<Self> {
        for ancestor in path.ancestors() {
            if paths::open_entry(ancestor).and_then(is_mount_point).unwrap_or(false) {
                return Ok(Self { mount_point: ancestor.into(), root_key: get_workspace_key(ancestor)? });
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }
}

//! Notices when the host renames a root or one of its ancestors.
//!
//! A bind mount follows its directory, so inside the sandbox nothing seems to change, while calls would write to what
//! may now be a backup. Only mountinfo shows the directory's current path in its file system.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use rustix::fs::{AtFlags, CWD, StatxFlags};

use crate::plan::{Plan, Root};
use paddock_ipc::{Result, ResultExt};

/// The kernel generates only as many lines as a read asks for, and the roots' mounts are among the first.
const READ_BYTES: usize = 1024;

pub struct RootMonitor<'a> {
    plan: &'a Plan,
    /// Each root, the id of its mount in decimal, and that mount's path in its file system.
    mounts: Vec<(&'a Root, String, Vec<u8>)>,
}

impl<'a> RootMonitor<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let examine = |root: &'a Root| -> io::Result<_> {
            let mount_id = rustix::fs::statx(CWD, &root.path, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id;
            read_source_path(&mount_id.to_string()).map(|source| (root, mount_id.to_string(), source))
        };
        let mounts = plan.roots.iter().map(examine).collect::<io::Result<_>>();
        Ok(Self { plan, mounts: mounts.context("find the workspace's mount")? })
    }

    /// Fails if a root is no longer at its path on the host.
    pub fn verify_roots(&self) -> Result<()> {
        for (root, mount_id, source) in &self.mounts {
            if !root.is_present() || read_source_path(mount_id).context("read /proc/self/mountinfo")? != *source {
                return Err(root.create_moved_error(self.plan));
            }
        }
        Ok(())
    }
}

/// The fourth field of the mount's line. Empty if the mount has been detached.
fn read_source_path(mount_id: &str) -> io::Result<Vec<u8>> {
    for line in BufReader::with_capacity(READ_BYTES, File::open("/proc/self/mountinfo")?).split(b'\n') {
        let line = line?;
        let mut fields = line.split(|byte| *byte == b' ');
        if fields.next() == Some(mount_id.as_bytes()) {
            return Ok(fields.nth(2).unwrap_or_default().into());
        }
    }
    Ok(Vec::new())
}

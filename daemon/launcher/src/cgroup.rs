//! Hands a delegated cgroup v2 subtree to the broker's account.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::{fs, io};

use paddock_ipc::{Credentials, Result, ResultExt, SetupError};

const CGROUP2_MAGIC: u32 = 0x6367_7270;

/// Moves this process into `root/daemon`, so that `root` can distribute its controllers. Returns `root` without symlinks.
pub(crate) fn adopt(root: &Path, service: Option<&Credentials>) -> Result<PathBuf> {
    if !rustix::fs::statfs(root).is_ok_and(|status| status.f_type as u32 == CGROUP2_MAGIC) {
        return Err(SetupError::Invalid(format!("{} is not a cgroup v2 directory", root.display())));
    }
    let adopt = || -> io::Result<_> {
        fs::create_dir_all(root.join("daemon"))?;
        fs::write(root.join("daemon/cgroup.procs"), "0")?;
        fs::write(root.join("cgroup.subtree_control"), "+cpu +memory +pids")?;
        if let Some(service) = service {
            [root, &root.join("cgroup.procs")]
                .iter()
                .try_for_each(|path| chown(path, Some(service.uid.as_raw()), None))?;
        }
        root.canonicalize()
    };
    let remedy = "it needs the cpu, memory and pids controllers, and no other process (systemd: Delegate=yes)";
    adopt().context_with_remedy(format_args!("use the cgroup {}", root.display()), remedy)
}

/// This process's cgroup, if systemd has delegated it to this process alone.
pub(crate) fn find_delegated() -> Option<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let cgroup = Path::new("/sys/fs/cgroup").join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let has_attribute = |name| rustix::fs::getxattr(&cgroup, name, &mut [0; 8]).is_ok();
    // A login session may be delegated too, but it has other processes.
    let is_alone = || fs::read_to_string(cgroup.join("cgroup.procs")).is_ok_and(|procs| procs.lines().count() == 1);
    ((has_attribute("trusted.delegate") || has_attribute("user.delegate")) && is_alone()).then_some(cgroup)
}

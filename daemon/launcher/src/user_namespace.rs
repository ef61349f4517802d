//! User namespaces: a session's own, and those that describe the id map of a mount.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;

use paddock_ipc::Channel;
use paddock_ipc::Credentials;

/// The kernel's limits on one map.
const MAX_LINES: usize = 340;
const MAX_BYTES: usize = 4095;

/// A namespace whose processes see themselves as `inside` while the host sees `host`.
pub(super) fn create_for_session(inside: &Credentials, host: &Credentials, is_privileged: bool) -> io::Result<OwnedFd> {
    let mut gid_map = format!("{} {} 1\n", inside.gid, host.gid);
    // An unmapped group still grants access; it only shows as "nogroup". Mapping takes privilege.
    let other_groups = host.list_groups().into_iter().filter(|gid| is_privileged && *gid != host.gid);
    for line in other_groups.take(MAX_LINES - 1).map(|gid| format!("{gid} {gid} 1\n")) {
        if gid_map.len() + line.len() <= MAX_BYTES {
            gid_map += &line;
        }
    }
    create(&format!("{} {} 1\n", inside.uid, host.uid), &gid_map)
}

/// An id map under which the files of `uid` and `gid` belong to `host`, and the reverse.
pub(super) fn create_for_mount(uid: u32, gid: u32, host: &Credentials) -> io::Result<OwnedFd> {
    create(&redirect(uid, host.uid.as_raw()), &redirect(gid, host.gid.as_raw()))
}

/// Only a process can create a namespace, and only one outside it can write arbitrary maps.
fn create(uid_map: &str, gid_map: &str) -> io::Result<OwnedFd> {
    let (parent_end, child_end) = Channel::pair()?;
    let pid = paddock_sys::fork(CloneFlags::CLONE_NEWUSER, &[child_end.as_fd()], || {
        // The parent would need CAP_SYS_PTRACE to open this.
        let namespace = File::open("/proc/self/ns/user");
        let _ = namespace.and_then(|it| child_end.send(&(), &[it.as_fd()])).and_then(|()| child_end.receive::<()>());
    })?;
    drop(child_end);
    // Dropping a group can gain access, where a file's mode excludes that group.
    fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
    fs::write(format!("/proc/{pid}/uid_map"), uid_map)?;
    fs::write(format!("/proc/{pid}/gid_map"), gid_map)?;
    parent_end.receive::<()>()?.1.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Maps `from` to `to` and other ids to themselves, since a file with an unmapped id is unwritable.
fn redirect(from: u32, to: u32) -> String {
    let (low, high) = (from.min(to), from.max(to));
    let unchanged = [(0, low), (low.saturating_add(1), high), (high.saturating_add(1), u32::MAX)];
    let ranges = unchanged.into_iter().filter(|(start, end)| start < end);
    ranges.fold(format!("{from} {to} 1\n"), |map, (start, end)| map + &format!("{start} {start} {}\n", end - start))
}

#[cfg(test)]
mod tests {
    use super::redirect;

    #[test]
    fn redirect_leaves_out_only_the_two_ids() {
        assert_eq!(redirect(0, 10), "0 10 1\n1 1 9\n11 11 4294967284\n");
        assert_eq!(redirect(20, 10), "20 10 1\n0 0 10\n11 11 9\n21 21 4294967274\n");
        assert_eq!(redirect(10, 10), "10 10 1\n0 0 10\n11 11 4294967284\n");
    }
}

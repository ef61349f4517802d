//! Detached mounts for root's sessions. Only `CAP_SYS_ADMIN` on the host can id-map a mount.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use paddock_ipc::launcher::MountRequest;

use super::user_namespace;
use paddock_ipc::Channel;
use paddock_ipc::Credentials;
use paddock_ipc::{Result, SetupError};
use paddock_sys::MountChange;

/// Answers requests until the channel closes.
pub(super) fn serve(channel: &Channel, host: &Credentials) {
    while let Ok((request, fds)) = channel.receive() {
        let Some(source) = fds.first() else { return };
        match clone_mount(request, source, host) {
            Ok(mount) => drop(channel.send(&Result::<()>::Ok(()), &[mount.as_fd()])),
            Err(error) => channel.report_failure(Err(SetupError::Unavailable(error.to_string()))),
        }
    }
}

fn clone_mount(request: MountRequest, source: &OwnedFd, host: &Credentials) -> io::Result<OwnedFd> {
    let MountRequest { read_only, no_devices, is_id_mapped } = request;
    let (mount, owner) = (paddock_sys::clone_mount(source)?, rustix::fs::fstat(source)?);
    let id_map =
        is_id_mapped.then(|| user_namespace::create_for_mount(owner.st_uid, owner.st_gid, host)).transpose()?;
    MountChange { read_only, no_devices, id_map: id_map.as_ref().map(AsFd::as_fd), recursive: true }.apply(&mount)?;
    Ok(mount)
}

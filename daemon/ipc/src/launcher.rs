//! What the broker and a planner ask of the launcher.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::channel::{Channel, send_with_fds};
use crate::error::{Result, ResultExt};

pub const NAMESPACE_REMEDY: &str = "Paddock needs user namespaces: install the system daemon, or have an admin set \
    kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu) and user.max_user_namespaces above 0; in a container, \
    allow it to create namespaces and mounts";

/// The first descriptor of a request is the channel that the launcher's child answers on.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Request {
    /// Start a planner as the peer of the second descriptor. The channel carries an `AccountName` first.
    StartPlanner = b'S',
    /// Create a user namespace for the peer of the second descriptor. For root, then serve `MountRequest`s.
    CreateNamespace = b'N',
    /// Send the policy files' bytes.
    ReadPolicy = b'P',
    /// Open a credential's file or `network.ca_file`. The channel carries its path first.
    OpenFile = b'F',
}

/// Both names are percent-encoded.
#[derive(Serialize, Deserialize)]
pub struct AccountName {
    pub current: String,
    /// The owner of a directory that has no `UID.owner` yet.
    pub default_owner: String,
}

/// A policy file's path and its bytes.
pub type PolicyFile = (String, Vec<u8>);

/// Sent with a descriptor of the path to clone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MountRequest {
    pub read_only: bool,
    pub no_devices: bool,
    /// Present the files of the path's owner as the session's own.
    pub is_id_mapped: bool,
}

/// Asks for a detached copy of the mount at `source`, for a session of root's.
pub fn request_mount(launcher: &Channel, request: MountRequest, source: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    launcher.send(&request, &[source])?;
    let (result, mut fds) = launcher.receive::<Result<()>>()?;
    result.map_err(io::Error::other)?;
    fds.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Sends a request from the broker.
pub fn send_request(launcher: impl AsFd, request: Request, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    send_with_fds(launcher, &[request as u8], fds).map(drop)
}

/// Has the policy files read again, and blocks until they arrive.
pub fn request_policy(launcher: impl AsFd) -> Result<Vec<PolicyFile>> {
    let request = || open_request_channel(launcher, Request::ReadPolicy)?.receive::<Result<_>>();
    request().context("request the policy files from the launcher")?.0
}

/// Has a file that the policy names opened, and blocks until it arrives.
pub fn request_file(launcher: impl AsFd, path: &Path) -> Result<File> {
    let request = || {
        let channel = open_request_channel(launcher, Request::OpenFile)?;
        channel.send(&path, &[])?;
        channel.receive::<Result<()>>()
    };
    let (result, mut fds) = request().context("request a file from the launcher")?;
    result.and(fds.pop().map(File::from).ok_or("it sent no descriptor").context("request a file from the launcher"))
}

fn open_request_channel(launcher: impl AsFd, request: Request) -> io::Result<Channel> {
    let (broker_end, launcher_end) = Channel::pair()?;
    send_request(launcher, request, &[launcher_end.as_fd()]).map(|()| broker_end)
}

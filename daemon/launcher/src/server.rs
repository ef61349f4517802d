//! The only process that keeps any of root's capabilities. It has one thread and forks a child for each request, so a
//! hung file system stalls one session at most. A request is one byte and its descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::account_directory;
use crate::mounts;
use crate::policy_files;
use crate::user_namespace;
use paddock_ipc::launcher::{NAMESPACE_REMEDY, Request};
use paddock_ipc::{Channel, Credentials, Result, ResultExt, Role, SetupError};

/// Each capability that a launcher started by root keeps, with its use.
const CAPABILITIES: CapabilitySet = CapabilitySet::SETUID // become the caller; write uid maps
    .union(CapabilitySet::SETGID) // the same for groups
    .union(CapabilitySet::SETFCAP) // write a uid map that includes uid 0
    .union(CapabilitySet::SYS_ADMIN) // create user namespaces on hosts that restrict them; id-map root's mounts
    .union(CapabilitySet::CHOWN) // give an account its state directory
    .union(CapabilitySet::DAC_OVERRIDE) // enter that directory; open a child's id map files; read the policy
    .union(CapabilitySet::DAC_READ_SEARCH); // pass on to the planner of root's own sessions

/// The launcher's first message, sent with the `homes` directory.
#[derive(Serialize, Deserialize)]
pub struct Config {
    /// Fixed at start-up, so that the broker cannot have another file read.
    pub policy_file: Option<PathBuf>,
    /// The unused host id that root's sessions run as. `None` if the daemon was not started by root.
    pub root_session_id: Option<Result<u32>>,
}

/// Starts the launcher and returns the broker's end of its socket. The launcher exits when that closes.
pub fn start(config: &Config, homes: BorrowedFd<'_>) -> Result<UnixStream> {
    let (broker_end, launcher_end) = UnixStream::pair().context("create the launcher's socket")?;
    // If exec fails, the broker sees the socket close and reports it.
    paddock_sys::fork(CloneFlags::empty(), &[launcher_end.as_fd()], || drop(Role::Launcher.exec(launcher_end.as_fd())))
        .context("start the launcher")?;
    let channel = Channel::from(OwnedFd::from(broker_end.try_clone().context("start the launcher")?));
    channel.send(config, &[homes]).context("configure the launcher")?;
    Ok(broker_end)
}

/// The launcher process.
pub fn run(broker: &Channel) -> io::Result<()> {
    // Sessions descend from here and must not share the daemon's terminal.
    nix::unistd::setsid()?;
    // A service manager signals every process. Sessions should end in order, when the broker does.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    // The kernel then reaps the children.
    paddock_sys::ignore_signal(Signal::SIGCHLD);
    let (config, mut fds) = broker.receive::<Config>()?;
    let homes = fds.pop().ok_or(io::ErrorKind::InvalidData)?;
    if config.root_session_id.is_some() {
        set_capabilities(CAPABILITIES & thread::capabilities(None)?.permitted, CapabilitySet::empty())?;
    }
    thread::set_no_new_privs(true)?;

    loop {
        let mut request = [0];
        let (_, fds) = paddock_ipc::receive_with_fds(broker, &mut request)?;
        let mut fds = fds.into_iter();
        let (Some(channel), connection) = (fds.next().map(Channel::from), fds.next()) else { return Ok(()) };
        let handle_request = || match (request, &connection) {
            ([byte], Some(peer)) if byte == Request::StartPlanner as u8 => {
                start_planner(&channel, &Caller::identify(peer, &config)?, homes.as_fd())
            }
            ([byte], Some(peer)) if byte == Request::CreateNamespace as u8 => {
                create_namespace(&channel, &Caller::identify(peer, &config)?)
            }
            ([byte], None) if byte == Request::ReadPolicy as u8 => {
                let file = config
                    .policy_file
                    .as_deref()
                    .ok_or_else(|| SetupError::Invalid("the daemon has no policy file".into()))?;
                channel.send(&policy_files::read_policy(file), &[]).context("send the policy files")
            }
            ([byte], None) if byte == Request::OpenFile as u8 => {
                let (path, _) = channel.receive::<PathBuf>().context("receive the file's path")?;
                let file = policy_files::open_named_file(config.policy_file.as_deref(), &path)?;
                channel.send(&Result::<()>::Ok(()), &[file.as_fd()]).context("send the file")
            }
            ([byte], _) => Err(SetupError::Invalid(format!("unknown launcher request {byte}"))),
        };
        let keep: Vec<_> =
            [channel.as_fd(), homes.as_fd()].into_iter().chain(connection.iter().map(AsFd::as_fd)).collect();
        let child = paddock_sys::fork(CloneFlags::empty(), &keep, || channel.report_failure(handle_request()));
        channel.report_failure(child.context("fork the launcher").map(drop));
    }
}

/// The peer of a client connection, as the kernel reports it.
struct Caller {
    /// The ids that the session sees.
    inside: Credentials,
    /// The ids that the session has on the host. They differ only for root.
    host: Credentials,
    is_launcher_privileged: bool,
}

impl Caller {
    fn identify(connection: &OwnedFd, config: &Config) -> Result<Self> {
        let mut inside = Credentials::from_peer(connection)?;
        let host = match &config.root_session_id {
            None if inside.uid != geteuid() => {
                return Err(SetupError::Invalid("this daemon serves only the account that started it".into()));
            }
            None => {
                inside.gid = getegid();
                inside.clone()
            }
            // Uid 0 would read root-only files even with no capability.
            Some(id) if inside.uid.is_root() => id.clone().map(|id| Credentials::without_groups(id, id))?,
            Some(_) => inside.clone(),
        };
        Ok(Self { inside, host, is_launcher_privileged: config.root_session_id.is_some() })
    }

    /// Switches this process to the host ids and keeps its capabilities.
    fn assume_host_ids(&self) -> Result<()> {
        if self.is_launcher_privileged {
            let capabilities = thread::capabilities(None).context("read capabilities")?;
            thread::set_keep_capabilities(true).context("keep capabilities")?;
            self.host.set_process_ids()?;
            thread::set_capabilities(None, capabilities).context("keep capabilities")?;
        }
        Ok(())
    }
}

/// Returns only on failure.
fn start_planner(channel: &Channel, caller: &Caller, homes: BorrowedFd<'_>) -> Result<()> {
    let (name, _) = channel.receive().context("receive the account's name")?;
    // The working directory is the one handle that follows a process into a new mount namespace.
    account_directory::enter(homes, &caller.host, name)
        .context("open the account's directory in the daemon's state")?;
    caller.assume_host_ids()?;
    // Root's planner must find whatever root can read. No other capability survives the exec.
    let kept = if caller.inside.uid.is_root() { CapabilitySet::DAC_READ_SEARCH } else { CapabilitySet::empty() };
    set_capabilities(kept, kept).context("drop capabilities")?;
    thread::clear_ambient_capability_set().context("drop capabilities")?;
    if !kept.is_empty() {
        thread::configure_capability_in_ambient_set(kept, true).context("keep CAP_DAC_READ_SEARCH")?;
    }
    Role::Planner
        .exec(channel.as_fd())
        .context_with_remedy("start the planner", "paddockd must be executable by every account")
}

fn create_namespace(channel: &Channel, caller: &Caller) -> Result<()> {
    // The namespace is owned by the host uid, so it counts against that account's limits and the planner may join it.
    caller.assume_host_ids()?;
    let namespace = user_namespace::create_for_session(&caller.inside, &caller.host, caller.is_launcher_privileged)
        .context_with_remedy("create the session's user namespace", NAMESPACE_REMEDY)?;
    channel.send(&Result::<()>::Ok(()), &[namespace.as_fd()]).context("send the user namespace")?;
    if caller.inside.uid.is_root() {
        mounts::serve(channel, &caller.host);
    }
    Ok(())
}

fn set_capabilities(kept: CapabilitySet, inheritable: CapabilitySet) -> io::Result<()> {
    Ok(thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?)
}

//! A worker runs one request at a time. It has its own mount and PID namespaces with the current path restrictions, an
//! init process, and below that one confined process that waits for the request.

mod children;
mod command;
mod confinement;
mod file_tools;
mod init;
mod journal;
pub mod landlock;
mod message;
mod probes;
mod seccomp;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use paddock_policy::Access;
use serde::Serialize;

pub use confinement::{Confinement, forbid_gaining_capabilities};

use crate::path_protection::{PathRestrictions, ProtectionRules};
use message::send_report;
pub use message::{RecorderRequest, WorkerMessage};
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkerRole {
    /// Executes shell commands, each in a new process.
    Command,
    /// Executes an MCP server, with the home directory that has this id.
    Server(u128),
    /// Serves file tool requests until it is retired.
    FileWorker,
    /// A `FileWorker` for one request, which may write the paths in `workspace.reviewed`.
    Reviewer,
    /// Records the changes of each call in the undo journal of the root with this index. It lives as long as the sandbox.
    Recorder(usize),
    /// Shows or reverts the changes in the undo journal of the root with this index.
    History(usize),
}

impl WorkerRole {
    pub fn executes_command(self) -> bool {
        matches!(self, Self::Command | Self::Server(_))
    }

    /// Installing a seccomp filter is half the cost of preparing a process, so the init installs it once for all
    /// commands.
    fn inherits_seccomp_filter(self) -> bool {
        self == Self::Command
    }

    pub fn uses_undo_stores(self) -> bool {
        matches!(self, Self::Recorder(_) | Self::History(_))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WorkerKind {
    pub role: WorkerRole,
    pub access: Access,
}

impl WorkerKind {
    pub fn can_write_home(self) -> bool {
        self.role.executes_command() && self.access == Access::Write
    }

    fn is_read_only_command(self) -> bool {
        (self.role, self.access) == (WorkerRole::Command, Access::Read)
    }
}

/// The configuration that all workers of a sandbox share.
pub struct WorkerConfig<'a> {
    pub rules: &'a ProtectionRules<'a>,
    pub confinement: Confinement<'a>,
}

/// The supervisor's handle on a worker.
pub struct Worker {
    pub kind: WorkerKind,
    /// The restrictions that were mounted when it was spawned.
    pub restrictions: Rc<PathRestrictions>,
    pub init: Pid,
    channel: Channel,
}

impl Worker {
    pub fn spawn(config: &WorkerConfig<'_>, restrictions: &Rc<PathRestrictions>, kind: WorkerKind) -> Result<Self> {
        let (channel, worker_end) = Channel::pair().context("create the worker's socket pair")?;
        let kept_fds = config.confinement.list_required_fds(kind, worker_end.as_fd())?;
        let init = paddock_sys::fork(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID, &kept_fds, || {
            if let Err(error) = init::run_init(config, restrictions, kind, &worker_end) {
                send_report(&worker_end, Err(error));
            }
        })
        .context("create the worker's namespaces")?;
        Ok(Self { kind, restrictions: Rc::clone(restrictions), init, channel })
    }

    /// If the worker has died, `receive_message` reports that.
    pub fn send_request(&self, request: &impl Serialize, fds: &[OwnedFd]) {
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        if self.channel.send(request, &fds).is_err() {
            self.send_signal(Signal::SIGKILL);
        }
    }

    /// Call this only after `poll` has reported the worker as readable.
    pub fn receive_message(&self) -> io::Result<(WorkerMessage, Vec<OwnedFd>)> {
        self.channel.receive_now()
    }

    /// Signals the init. SIGTERM cancels the request, SIGUSR1 repairs the mounts, and SIGKILL kills all of its
    /// processes.
    pub fn send_signal(&self, signal: Signal) {
        // Cannot fail: the init is our child and has not been reaped.
        let _ = kill(self.init, signal);
    }

    /// Kills the worker and waits until all of its processes have exited.
    pub fn destroy(self) {
        self.send_signal(Signal::SIGKILL);
        let _ = waitpid(self.init, None);
    }

    /// Reaps the init if it has exited. After `true`, the handle must be dropped.
    pub fn try_reap(&self) -> bool {
        waitpid(self.init, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

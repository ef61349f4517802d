//! The supervisor's event loop: requests from the broker, messages from workers, and periodic monitoring.

mod lifecycle;
mod monitor;
mod tasks;

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use paddock_policy::Access;
use serde_bytes::ByteBuf;

use self::tasks::Task;
use super::root_monitor::RootMonitor;
use super::state_mounts::StateMounts;
use super::worker_pool::WorkerPool;
use super::{diagnostics, endpoints, listeners, socket_owner, watchdog};
use crate::path_protection::{PathProtection, PathRestrictions};
use crate::rootfs::FileOverride;
use crate::storage::HomeQuota;
use crate::worker::{WorkerConfig, WorkerKind, WorkerRole};
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt};
use paddock_messages::{
    DiagnoseOutput, FindSocketOwner, InstallExtensions, InstallTrust, ListListeningPorts, MeasureUsage, OpenEndpoint,
    Request, RequestFrame, ResetSandbox, ResponseFrame, SandboxError, SandboxRequest, TakeStaleFiles,
};

/// The kind of worker that the first call most likely needs.
const INITIAL_WORKER: WorkerKind = WorkerKind { role: WorkerRole::Command, access: Access::Read };

/// Waking for each inotify event would slow the command that causes them.
const EVENT_READ_DELAY: Duration = Duration::from_millis(10);

pub struct Supervisor<'a> {
    broker: &'a Channel,
    worker_config: Rc<WorkerConfig<'a>>,
    protection: PathProtection<'a>,
    file_overrides: Vec<FileOverride>,
    root_monitor: RootMonitor<'a>,
    state: StateMounts,
    /// Set if the state of a deleted root must outlive the sandbox, for `paddock storage prune` to report.
    retains_state: bool,
    quota: HomeQuota,
    /// The bytes that the running processes had written to disk at the last monitor cycle.
    written_bytes: u64,
    workers: WorkerPool<'a>,
    tasks: Vec<Task>,
    sigchld_fd: SignalFd,
    next_monitor_time: Instant,
    /// When the queued inotify events are read.
    event_read_time: Option<Instant>,
    /// When the sandbox, which has been reset and has had no request since, releases its inotify watches.
    watch_release_time: Option<Instant>,
    /// The path restrictions at the last monitor cycle. Calls refresh them too.
    monitored_restrictions: Rc<PathRestrictions>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        broker: &'a Channel,
        worker_config: WorkerConfig<'a>,
        protection: PathProtection<'a>,
        file_overrides: Vec<FileOverride>,
        state: StateMounts,
    ) -> Result<Self> {
        let (plan, worker_config) = (worker_config.rules.plan, Rc::new(worker_config));
        let account_directory = state.account_directory.try_clone().context("open the account's directory")?;
        let storage_key = plan.roots[0].storage_key.clone();
        let quota = HomeQuota::new(account_directory, storage_key, plan.limits.home_size, plan.is_disk_shared);
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let sigchld_fd =
            SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags).context("create a signalfd for SIGCHLD")?;
        let mut workers = WorkerPool::new(Rc::clone(&worker_config));
        workers.prespawn(INITIAL_WORKER, protection.get_restrictions());
        Ok(Self {
            broker,
            worker_config,
            protection,
            file_overrides,
            root_monitor: RootMonitor::new(plan)?,
            state,
            retains_state: false,
            quota,
            written_bytes: 0,
            workers,
            tasks: Vec::new(),
            sigchld_fd,
            next_monitor_time: Instant::now(),
            event_read_time: None,
            watch_release_time: None,
            monitored_restrictions: Rc::default(),
        })
    }

    pub fn run_event_loop(mut self) {
        while self.poll_once(true).is_some() {}
        self.shut_down_tasks();
        if !self.retains_state {
            self.state.remove_deleted_state(self.worker_config.rules.plan);
        }
    }

    /// Waits for events and handles them. Returns `None` once the broker has closed the channel.
    fn poll_once(&mut self, accepts_requests: bool) -> Option<()> {
        let monitor_time = (!self.tasks.is_empty()).then_some(self.next_monitor_time);
        let deadline = [monitor_time, self.event_read_time, self.watch_release_time].into_iter().flatten().min();
        let wait = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout =
            wait.map(|wait| PollTimeout::try_from(wait + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
        let watched_fds = self.tasks.iter().map(|task| task.worker.as_fd()).chain([self.sigchld_fd.as_fd()]);
        let watched_fds = watched_fds.chain(accepts_requests.then(|| self.broker.as_fd()));
        let event_fd = self.protection.get_event_fd().filter(|_| self.event_read_time.is_none());
        let mut fds: Vec<_> = watched_fds.chain(event_fd).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        // After `EINTR`, no descriptor is marked as ready.
        let _ = poll(&mut fds, timeout.unwrap_or(PollTimeout::NONE));
        let mut ready: Vec<bool> = fds.iter().map(|fd| fd.any() == Some(true)).collect();
        if event_fd.is_some() && ready.pop()? {
            self.event_read_time = Some(Instant::now() + EVENT_READ_DELAY);
        }
        let (has_request, has_exited_child) = (accepts_requests && ready.pop()?, ready.pop()?);

        for index in (0..ready.len()).rev().filter(|index| ready[*index]) {
            self.handle_worker_message(index);
        }
        if has_request {
            let (request, fds) = self.broker.receive_now().ok()?;
            self.watch_release_time = None;
            self.handle_request(request, &fds);
        }
        if has_exited_child {
            let _ = self.sigchld_fd.read_signal();
            self.workers.reap();
        }
        if self.event_read_time.take_if(|time| Instant::now() >= *time).is_some() {
            self.protection.read_events();
        }
        if self.watch_release_time.take_if(|time| Instant::now() >= *time).is_some() {
            self.protection.release_idle_watches();
        }
        if !self.tasks.is_empty() && Instant::now() >= self.next_monitor_time {
            self.run_monitor_cycle();
        }
        Some(())
    }

    fn handle_request(&mut self, RequestFrame { id, root_index, request }: RequestFrame, fds: &[OwnedFd]) {
        if !self.worker_config.rules.plan.roots.get(root_index).is_some_and(|root| root.has_journal) {
            return self.send(build_frame(id, Err(SandboxError::Failed(format!("root {root_index} has no journal")))));
        }
        let mut start = |role, access| self.start_task(id, WorkerKind { role, access }, &request, fds);
        let started = match &request {
            Request::Cancel => return self.cancel_tasks(|task| task.id == id),
            Request::RunCommand(it) => {
                start(it.command.server_home_id.map_or(WorkerRole::Command, WorkerRole::Server), it.access)
            }
            Request::RunFileTool(it) if it.request.writes() => start(WorkerRole::FileWorker, Access::Write),
            Request::RunFileTool(_) | Request::ReadScript(_) | Request::FindExtensions(_) => {
                start(WorkerRole::FileWorker, Access::Read)
            }
            Request::RunProbe(it) => start(WorkerRole::FileWorker, it.access),
            Request::ProposeChange(_) => start(WorkerRole::Reviewer, Access::Read),
            Request::ApplyChange(_) => start(WorkerRole::Reviewer, Access::Write),
            Request::QueryHistory(it) => start(WorkerRole::History(root_index), it.access),
            Request::PrepareBaseline(_)
            | Request::BeginCheckpoint(_)
            | Request::EndCheckpoint(_)
            | Request::DetachCheckpoint(_)
            | Request::EndJob(_)
            | Request::FlushJobs(_)
            | Request::AbortCheckpoint(_)
            | Request::FinishRecording(_) => self.start_recorder_task(id, root_index, request, fds),
            Request::DiagnoseOutput(it) => {
                let (limit, notes) =
                    diagnostics::diagnose_output(it, self.worker_config.rules, self.protection.get_restrictions());
                return self.send(ResponseFrame { notes, ..build_frame(id, DiagnoseOutput::encode_response(&limit)) });
            }
            Request::ListListeningPorts(_) => {
                return self.respond::<ListListeningPorts>(id, &listeners::list_listening_ports());
            }
            Request::TakeStaleFiles(_) => {
                let stale_files = self.protection.take_stale_files();
                return self.respond::<TakeStaleFiles>(id, &stale_files);
            }
            Request::MeasureUsage(_) => {
                return self.respond::<MeasureUsage>(id, &watchdog::measure_usage(self.count_internal_processes()));
            }
            Request::OpenEndpoint(it) => endpoints::open_endpoint(it.endpoint).map(|fds| {
                self.send(ResponseFrame { fds, ..build_frame(id, OpenEndpoint::encode_response(&())) });
            }),
            Request::FindSocketOwner(it) => {
                let init_pids: Vec<_> = self.tasks.iter().map(|task| task.worker.init).collect();
                let holders = socket_owner::find_holding_workers(it.local, it.remote, &init_pids);
                let tasks = self.tasks.iter().filter(|task| holders.contains(&task.worker.init));
                let owner = tasks.min_by_key(|task| task.worker.kind.access).map(|task| task.id);
                return self.respond::<FindSocketOwner>(id, &owner);
            }
            Request::InstallExtensions(it) => {
                self.install_extensions(&it.files).map(|()| self.respond::<InstallExtensions>(id, &()))
            }
            Request::InstallTrust(it) => {
                self.install_trust(Some(&it.files)).map(|()| self.respond::<InstallTrust>(id, &()))
            }
            Request::RetainState(_) => return self.retains_state = true,
            Request::ResetSandbox(_) => self.reset_sandbox().map(|()| self.respond::<ResetSandbox>(id, &())),
        };
        if let Err(error) = started {
            self.send(build_frame(id, Err(SandboxError::Failed(error.to_string()))));
        }
    }

    fn count_internal_processes(&self) -> usize {
        1 + self.tasks.len() + self.workers.count_processes()
    }

    fn respond<R: SandboxRequest>(&self, id: u64, response: &R::Response) {
        self.send(build_frame(id, R::encode_response(response)));
    }

    fn send(&self, frame: ResponseFrame) {
        // If the broker has closed the channel, the next `poll` reports it.
        let _ = self.broker.send(&frame, &frame.fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    }
}

fn build_frame(id: u64, result: Result<ByteBuf, SandboxError>) -> ResponseFrame {
    ResponseFrame { id, result, notes: Vec::new(), fds: Vec::new() }
}

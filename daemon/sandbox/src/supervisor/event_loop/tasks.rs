//! A task is a request that a worker is handling, from its dispatch to its response.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::Signal;
use paddock_policy::Access;

use super::Supervisor;
use super::monitor::MIN_MONITOR_INTERVAL;
use crate::path_protection::{PathProtection, PathRestrictions};
use crate::rootfs::mounts;
use crate::storage::HomeQuota;
use crate::worker::{RecorderRequest, Worker, WorkerKind, WorkerMessage, WorkerRole};
use paddock_ipc::{Result, ResultExt};
use paddock_messages::{Exit, Limit, Request, ResponseFrame, RunCommand, RunFileTool, SandboxError, SandboxRequest};

const FILE_WRITER: WorkerKind = WorkerKind { role: WorkerRole::FileWorker, access: Access::Write };

/// A limit applies to the whole session. A failure is attributed to it only if it was exceeded this recently.
const LIMIT_ATTRIBUTION_WINDOW: Duration = Duration::from_secs(10);

pub(super) struct Task {
    pub id: u64,
    pub worker: Worker,
    pub notes: Vec<String>,
    /// The limit that was last exceeded, and when.
    pub limit: Option<(Limit, Instant)>,
    /// The worker must not be reused after this task.
    pub retires_worker: bool,
    /// False if a cancellation would lose an entry of the undo journal.
    is_cancellable: bool,
    pub start_time: SystemTime,
    /// False for a foreground writer, which may have made the secret itself, as `terraform apply` does.
    pub masks_new_secrets: bool,
}

pub(super) fn get_recorder_kind(root_index: usize) -> WorkerKind {
    WorkerKind { role: WorkerRole::Recorder(root_index), access: Access::Read }
}

impl Task {
    fn new(id: u64, worker: Worker, is_cancellable: bool, start_time: SystemTime) -> Self {
        Self {
            id,
            worker,
            notes: Vec::new(),
            limit: None,
            retires_worker: false,
            is_cancellable,
            start_time,
            masks_new_secrets: false,
        }
    }

    /// Restores the worker's mounts in `namespace`. Kills the worker if that fails.
    fn repair_mounts(&mut self, namespace: &[OwnedFd], protection: &PathProtection<'_>) {
        let Worker { restrictions, kind, .. } = &self.worker;
        let entered = match namespace {
            [namespace] => mounts::run_in_namespace(namespace, || {
                restrictions.repair(kind.access)?;
                if self.masks_new_secrets { protection.mask_new_secrets(restrictions) } else { Ok(()) }
            }),
            _ => Err(io::ErrorKind::InvalidData.into()),
        };
        if let Err(error) = entered.context("enter the command's namespace").flatten() {
            self.notes.push(format!("The command was stopped, because a hidden or protected path changed: {error}."));
            self.retires_worker = true;
            self.worker.send_signal(Signal::SIGKILL);
        }
    }
}

impl Supervisor<'_> {
    /// Sends `request` to a worker. `finish_task` sends the response.
    pub(super) fn start_task(&mut self, id: u64, kind: WorkerKind, request: &Request, fds: &[OwnedFd]) -> Result<()> {
        self.root_monitor.verify_roots()?;
        self.quarantine_during_calls()?;
        if kind.role.executes_command() || kind.role.uses_undo_stores() {
            self.restore_state()?;
        }
        if kind.role.executes_command() {
            self.restore_file_overrides()?;
        }
        let worker = match kind.role {
            WorkerRole::Reviewer => {
                Worker::spawn(&self.worker_config, &Rc::new(self.protection.collect_without_reviewed()?), kind)?
            }
            _ => self.workers.take_or_spawn(kind, self.protection.get_restrictions())?,
        };
        if kind.can_write_home() || kind == FILE_WRITER {
            self.quota.initialize();
        }
        let start_time = SystemTime::now();
        worker.send_request(request, fds);
        let masks_new_secrets =
            matches!(request, Request::RunCommand(it) if it.command.is_background || it.access == Access::Read);
        self.add_task(Task { masks_new_secrets, ..Task::new(id, worker, true, start_time) });
        Ok(())
    }

    pub(super) fn start_recorder_task(
        &mut self,
        id: u64,
        root_index: usize,
        request: Request,
        fds: &[OwnedFd],
    ) -> Result<()> {
        if matches!(request, Request::PrepareBaseline(_) | Request::BeginCheckpoint(_)) {
            self.restore_state()?;
        }
        // No quarantine here, because its notes belong to a writer. After an error, the previous hidden paths are used.
        let changes = self.protection.take_changes(root_index);
        let restrictions = self.protection.get_restrictions();
        let roots = &self.worker_config.rules.plan.roots;
        let root = &roots[root_index].path;
        // A change in a nested root belongs to that root's journal alone.
        let nested = roots.iter().filter(|it| it.has_journal).filter_map(|it| it.path.strip_prefix(root).ok());
        let hidden = restrictions.list_hidden_below(root).chain(nested.filter(|path| !path.is_empty()));
        let hidden = hidden.map(Into::into).collect();
        let worker = self.workers.take_or_spawn(get_recorder_kind(root_index), restrictions)?;
        let is_cancellable = matches!(request, Request::PrepareBaseline(_));
        worker.send_request(&RecorderRequest { request, hidden, changes }, fds);
        self.add_task(Task::new(id, worker, is_cancellable, SystemTime::now()));
        Ok(())
    }

    fn add_task(&mut self, task: Task) {
        if self.tasks.is_empty() {
            self.next_monitor_time = Instant::now() + MIN_MONITOR_INTERVAL;
        }
        self.tasks.push(task);
    }

    pub(super) fn handle_worker_message(&mut self, index: usize) {
        match self.tasks[index].worker.receive_message() {
            Ok((WorkerMessage::NeedsRepair, fds)) => self.tasks[index].repair_mounts(&fds, &self.protection),
            received => self.finish_task(index, received.map(|(message, _)| message)),
        }
    }

    fn finish_task(&mut self, index: usize, message: io::Result<WorkerMessage>) {
        let writers = self.list_writer_restrictions();
        let Task { id, worker, mut notes, limit, retires_worker, start_time, .. } = self.tasks.swap_remove(index);
        let (kind, restrictions) = (worker.kind, Rc::clone(&worker.restrictions));
        let limit = limit.filter(|(_, since)| since.elapsed() < LIMIT_ATTRIBUTION_WINDOW).map(|(limit, _)| limit);
        let is_reusable = !retires_worker
            && match &message {
                Ok(WorkerMessage::Response(_)) => matches!(kind.role, WorkerRole::FileWorker | WorkerRole::Recorder(_)),
                // Only the init can have sent this, because a command does not inherit the channel.
                Ok(WorkerMessage::Exited { exit, .. }) => {
                    exit.is_worker_reusable && kind.role == WorkerRole::Command && limit.is_none()
                }
                _ => false,
            };
        match &message {
            _ if is_reusable => self.workers.release_worker(worker),
            Ok(WorkerMessage::Response(_) | WorkerMessage::Exited { .. }) => self.workers.discard(worker),
            // Its processes may still be running.
            _ => worker.destroy(),
        }
        let (quarantine_notes, has_stale_files) = match kind.access {
            Access::Write => self.protection.finish_writer(&writers, &restrictions),
            Access::Read => Ok(Default::default()),
        }
        .unwrap_or_else(|error| (vec![format!("The scan for new protected paths failed: {error}.")], false));
        let mut report_exit = |quota: &mut HomeQuota, mut exit: Exit, note: Option<String>| {
            notes.extend(note);
            exit.has_stale_files = has_stale_files;
            exit.limit = limit.filter(|_| exit.code != 0).or(exit.limit);
            if kind.can_write_home()
                && let Some(excess) = quota.find_excess(start_time, exit.written_bytes, &|| 0)
            {
                notes.push(quota.remove_excess(excess));
                // The command's output is incomplete now, whatever it reported.
                (exit.limit, exit.code) = (Some(Limit::HomeSize), exit.code.max(1));
            }
            // An exit is a command's response. Any other worker should have responded before it exited.
            if kind.role.executes_command() {
                RunCommand::encode_response(&exit)
            } else {
                Err(SandboxError::WorkerExited(exit))
            }
        };
        let result = match message {
            Ok(WorkerMessage::Response(Ok(response)))
                if kind == FILE_WRITER
                    && let Some(bytes) = RunFileTool::decode_response(&response).ok().and_then(|it| it.home_bytes)
                    && let Some(excess) = self.quota.find_excess(start_time, bytes, &|| 0) =>
            {
                self.quota.remove_excess(excess);
                Err(SandboxError::WorkerExited(Exit { code: 1, limit: Some(Limit::HomeSize), ..Exit::default() }))
            }
            Ok(WorkerMessage::Response(result)) => result,
            Ok(WorkerMessage::Failed(error)) => Err(error),
            Ok(WorkerMessage::Exited { exit, note }) => report_exit(&mut self.quota, exit, note),
            Ok(WorkerMessage::NeedsRepair) | Err(_) => {
                report_exit(&mut self.quota, Exit { code: 128 + Signal::SIGKILL as i32, ..Exit::default() }, None)
            }
        };
        notes.extend(quarantine_notes);
        self.send(ResponseFrame { id, result, notes, fds: Vec::new() });
        if kind.role == WorkerRole::Command {
            self.workers.prespawn(kind, self.protection.get_restrictions());
        }
    }

    pub(super) fn cancel_tasks(&mut self, predicate: impl Fn(&Task) -> bool) {
        for task in self.tasks.iter_mut().filter(|task| task.is_cancellable && predicate(task)) {
            task.retires_worker = true;
            task.worker.send_signal(Signal::SIGTERM);
        }
    }

    pub(super) fn list_writer_restrictions(&self) -> Vec<Rc<PathRestrictions>> {
        // A reviewer writes one approved file, which must not be quarantined.
        let is_writer =
            |worker: &&Worker| worker.kind.access == Access::Write && worker.kind.role != WorkerRole::Reviewer;
        self.tasks
            .iter()
            .map(|task| &task.worker)
            .filter(is_writer)
            .map(|worker| Rc::clone(&worker.restrictions))
            .collect()
    }
}

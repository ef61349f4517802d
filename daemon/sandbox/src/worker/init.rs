//! PID 1 of a worker. It mounts the path restrictions, and starts one confined process at a time.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::AsFd;

use nix::sched::CloneFlags;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::children::{self, Children};
use super::command;
use super::{WorkerConfig, WorkerKind, WorkerMessage, WorkerRole, file_tools, journal, send_report};
use crate::path_protection::{MaskedProcess, PathRestrictions};
use crate::rootfs::{extensions, mounts};
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt, SetupError};

pub(super) fn run_init(
    config: &WorkerConfig<'_>,
    restrictions: &PathRestrictions,
    kind: WorkerKind,
    channel: &Channel,
) -> Result<()> {
    // `hidepid` hides this init from its children, which may not trace it.
    let proc = mounts::create_file_system("proc", &[("hidepid", "ptraceable")]);
    proc.and_then(|proc| mounts::attach_at(proc, "/proc")).context("mount /proc")?;
    if let WorkerRole::Server(home_id) = kind.role {
        extensions::enter_home(home_id).context("mount the server's home")?;
    }
    let process = match kind.role {
        role if role.executes_command() => MaskedProcess::Command,
        role if role.uses_undo_stores() => MaskedProcess::History,
        _ => MaskedProcess::FileWorker,
    };
    let write_back = RefCell::new(restrictions.apply(config.rules.plan, kind.access, process)?);
    set_oom_score().context("write 1000 to /proc/self/oom_score_adj")?;

    let kept_fds = config.confinement.list_required_fds(kind, channel.as_fd())?;
    let mut stack = paddock_sys::Stack::new().context("start a process")?;
    let signals = children::create_signal_fd()?;
    if kind.role.executes_command() {
        paddock_sys::reset_ignored_signals();
    }
    if kind.role.inherits_seccomp_filter() {
        config.confinement.install_seccomp_filter(kind)?;
    }
    let repair = || {
        if kind.role.inherits_seccomp_filter() {
            request_mount_repair(channel)?;
        } else if process != MaskedProcess::History {
            restrictions.repair(kind.access)?;
        }
        // A commit changes the path restrictions, so this publishes a job's commits while it runs.
        write_back.borrow_mut().flush(config.rules);
        Ok(())
    };
    loop {
        let (pid, exec_result) = if kind.role.executes_command() {
            // `prepare` runs in the child, and blocks on `channel` until a command arrives. The init stays in `spawn`
            // until the child has called `execve` or exited.
            let prepare = || {
                let confined = confine_process(config, kind).map_err(Into::into);
                let request = confined.and_then(|()| command::receive_command(config.rules.plan, channel));
                request.map_err(|error| send_report(channel, Ok(WorkerMessage::Failed(error)))).ok()
            };
            // If the child is killed while it waits, the init exits in `spawn` and the supervisor replaces the worker.
            let child =
                paddock_sys::spawn(&mut stack, &kept_fds, signals.as_fd(), prepare).context("start a process")?;
            (child.pid, child.exec_result)
        } else {
            let serve = || {
                serve_requests(config, restrictions, kind, channel)
                    .unwrap_or_else(|error| send_report(channel, Err(error)))
            };
            (paddock_sys::fork(CloneFlags::empty(), &kept_fds, serve).context("start a process")?, None)
        };
        let has_run = exec_result.transpose().context("start the command")?.is_some();
        let mut exit = Children::new(pid, &signals).wait_for_children(repair)?;
        let report = write_back.borrow_mut().finish(config.rules);
        if report.has_failed {
            exit.code = exit.code.max(1);
        }
        exit.is_worker_reusable &= has_run && kind.role == WorkerRole::Command && !report.is_outdated;
        send_report(channel, Ok(WorkerMessage::Exited { exit, note: report.note }));
        if !exit.is_worker_reusable {
            return Ok(());
        }
    }
}

/// An init that has installed the seccomp filter cannot mount, so it asks the supervisor.
fn request_mount_repair(channel: &Channel) -> Result<()> {
    let send_namespace = |namespace: File| channel.send(&WorkerMessage::NeedsRepair, &[namespace.as_fd()]);
    mounts::open_current_namespace().and_then(send_namespace).context("request a repair of the mounts")
}

/// Makes the OOM killer prefer a worker to the supervisor and to processes outside the sandbox.
fn set_oom_score() -> std::io::Result<()> {
    // The file is not writable for a non-dumpable process. No other process is in this PID namespace yet to trace it.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    std::fs::write("/proc/self/oom_score_adj", "1000")?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

fn confine_process(config: &WorkerConfig<'_>, kind: WorkerKind) -> Result<()> {
    if !kind.role.executes_command() {
        // `execve` would do the same. The watchdog cannot read the /proc files of a non-dumpable process.
        set_dumpable_behavior(DumpableBehavior::Dumpable).context("make the process dumpable")?;
    }
    nix::unistd::setsid().context("call setsid")?;
    config.confinement.apply(kind)?;
    if !kind.role.uses_undo_stores() {
        nix::unistd::chdir(&config.rules.plan.workspace).context("enter the workspace")?;
    }
    Ok(())
}

fn serve_requests(
    config: &WorkerConfig<'_>,
    restrictions: &PathRestrictions,
    kind: WorkerKind,
    channel: &Channel,
) -> Result<()> {
    confine_process(config, kind)?;
    match kind.role {
        WorkerRole::Command | WorkerRole::Server(_) => {
            Err(SetupError::Invalid("a command's worker serves no requests".into()))
        }
        WorkerRole::FileWorker => file_tools::serve_requests(config.rules, restrictions, channel),
        WorkerRole::Reviewer => file_tools::serve_requests(&config.rules.without_reviewed()?, restrictions, channel),
        WorkerRole::Recorder(index) => {
            journal::serve_recorder_requests(config.rules, &config.rules.plan.roots[index], channel)
        }
        WorkerRole::History(index) => {
            journal::serve_history_requests(config.rules, &config.rules.plan.roots[index], restrictions, channel)
        }
    }
}

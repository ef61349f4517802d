//! Waits for the process that the init has started, and terminates any other process that outlives it.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use paddock_ipc::{Result, ResultExt};
use paddock_messages::{Exit, Limit};

/// How long processes may outlive the main one, so that the last stage of `cmd | tee >(other)` can finish.
const EXIT_TIMEOUT: Duration = Duration::from_millis(50);
/// Between SIGTERM and SIGKILL: enough to remove a lock file, or to finish a write.
const CANCEL_GRACE_PERIOD: Duration = Duration::from_secs(1);
const LEFTOVER_GRACE_PERIOD: Duration = Duration::from_millis(200);

const ALL_PROCESSES: Pid = Pid::from_raw(-1);

/// The signals that an init waits for. The supervisor blocked them before the fork, so none is lost.
pub(super) fn create_signal_fd() -> Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGUSR1]);
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC).context("create the init's signalfd")
}

pub(super) struct Children<'a> {
    signals: &'a SignalFd,
    main_pid: Pid,
    /// The exit code of `main_pid`, once it has exited.
    code: Option<i32>,
    cpu: Duration,
    peak_memory: u64,
    written_bytes: u64,
}

impl<'a> Children<'a> {
    pub fn new(main_pid: Pid, signals: &'a SignalFd) -> Self {
        Self { signals, main_pid, code: None, cpu: Duration::ZERO, peak_memory: 0, written_bytes: 0 }
    }

    /// Returns once the init is alone in its PID namespace, or if `repair` fails.
    pub fn wait_for_children(mut self, repair: impl Fn() -> Result<()>) -> Result<Exit> {
        let mut is_cancelled = false;
        while !is_cancelled && self.reap_children() && self.code.is_none() {
            match self.read_signal(None) {
                Some(Signal::SIGTERM) => is_cancelled = true,
                Some(Signal::SIGUSR1) => repair()?,
                _ => {}
            }
        }

        let had_leftover_processes = !is_cancelled && !self.wait_for_all(EXIT_TIMEOUT);
        if is_cancelled || had_leftover_processes {
            // These fail only if no process is left.
            let _ = (kill(ALL_PROCESSES, Signal::SIGTERM), kill(ALL_PROCESSES, Signal::SIGCONT));
            let mut timeout = if is_cancelled { CANCEL_GRACE_PERIOD } else { LEFTOVER_GRACE_PERIOD };
            while !self.wait_for_all(timeout) {
                let _ = kill(ALL_PROCESSES, Signal::SIGKILL);
                timeout = EXIT_TIMEOUT;
            }
        }
        // A signal that was sent while this command ran must not stop the next.
        while self.read_signal(Some(Duration::ZERO)).is_some() {}

        let code = self.code.unwrap_or(128 + Signal::SIGKILL as i32);
        let limit = match Signal::try_from(code - 128) {
            Ok(Signal::SIGXCPU) => Some(Limit::CpuTime),
            Ok(Signal::SIGXFSZ) => Some(Limit::FileSize),
            _ => None,
        };
        let is_worker_reusable = !is_cancelled && !had_leftover_processes;
        Ok(Exit {
            code,
            had_leftover_processes,
            limit,
            cpu: self.cpu,
            peak_memory: self.peak_memory,
            written_bytes: self.written_bytes,
            is_worker_reusable,
            has_stale_files: false,
        })
    }

    /// Reaps the children that have exited. Returns whether any is still running.
    fn reap_children(&mut self) -> bool {
        loop {
            let child = match paddock_sys::reap_child() {
                Ok(Some(child)) => child,
                Ok(None) => return true,
                Err(_) => return false,
            };
            self.cpu += child.cpu;
            self.written_bytes += child.written_bytes;
            self.peak_memory = self.peak_memory.max(child.peak_memory);
            if child.pid == self.main_pid {
                self.code = child.status.code().or(child.status.signal().map(|signal| 128 + signal));
            }
        }
    }

    fn wait_for_all(&mut self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        while self.reap_children() {
            let Some(remaining) = deadline.checked_duration_since(Instant::now()) else { return false };
            self.read_signal(Some(remaining + Duration::from_millis(1)));
        }
        true
    }

    fn read_signal(&mut self, timeout: Option<Duration>) -> Option<Signal> {
        if let Some(timeout) = timeout {
            let mut fds = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
            poll(&mut fds, PollTimeout::try_from(timeout).ok()?).ok().filter(|ready| *ready > 0)?;
        }
        Signal::try_from(self.signals.read_signal().ok()??.ssi_signo as i32).ok()
    }
}

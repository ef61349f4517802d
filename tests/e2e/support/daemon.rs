//! A `paddockd` that belongs to one test.

use std::{
    io::{BufRead, BufReader},
    os::unix::{net::UnixStream, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::Pid,
};

use super::process::is_alive;

/// Stopped on drop.
pub struct Daemon {
    /// The listening process. A private daemon detaches, so this may differ from `child`.
    pub pid: Pid,
    child: Child,
}

impl Daemon {
    /// Runs `paddockd --socket SOCKET --state-dir STATE_DIR ARGS` and waits for its `ready` line.
    pub fn start(socket: &Path, state_dir: &Path, args: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paddockd"));
        command.arg("--socket").arg(socket).arg("--state-dir").arg(state_dir).args(args);
        command.env_clear().current_dir("/").process_group(0);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        if line != "ready\n" {
            let output = child.wait_with_output().unwrap();
            panic!("paddockd did not start ({}): {line}{}", output.status, String::from_utf8_lossy(&output.stderr));
        }
        Self { pid: Self::find_listener(socket).expect("paddockd is ready but does not listen"), child }
    }

    /// Returns the pid that listens on `socket`, if any.
    pub fn find_listener(socket: &Path) -> Option<Pid> {
        Some(Pid::from_raw(getsockopt(&UnixStream::connect(socket).ok()?, PeerCredentials).ok()?.pid()))
    }

    /// Terminates a daemon that the test started, directly or through `paddock`.
    pub fn stop(pid: Pid) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if is_alive(pid) && kill(pid, signal).is_ok() {
                let start = Instant::now();
                while is_alive(pid) && start.elapsed() < Duration::from_secs(5) {
                    thread::sleep(Duration::from_millis(2));
                }
            }
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        Self::stop(self.pid);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! Runs processes to completion, and finds processes in /proc.

use std::{
    fmt, fs,
    io::Read,
    os::unix::process::ExitStatusExt,
    process::{self, Child, Command},
    sync::atomic::{AtomicU32, Ordering},
    thread::{self, JoinHandle},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use super::{parse_json_lines, wait_until};

pub trait RunCommand {
    fn start(&mut self) -> ChildProcess;

    #[track_caller]
    fn run(&mut self) -> CommandOutput {
        self.start().wait_for_output()
    }
}

impl RunCommand for Command {
    fn start(&mut self) -> ChildProcess {
        ChildProcess { child: self.spawn().unwrap() }
    }
}

/// Killed on drop, so that a failed test leaks no process.
pub struct ChildProcess {
    pub child: Child,
}

impl ChildProcess {
    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for the exit and reads the pipes that the test has not taken. Stdin stays open until then.
    #[track_caller]
    pub fn wait_for_output(mut self) -> CommandOutput {
        let (stdout, stderr) = (spawn_reader(self.child.stdout.take()), spawn_reader(self.child.stderr.take()));
        wait_until("the process ends and its pipes close", || {
            self.child.try_wait().unwrap().is_some() && stdout.is_finished() && stderr.is_finished()
        });
        let status = self.child.wait().unwrap();
        let stdout_bytes = stdout.join().unwrap();
        CommandOutput {
            exit_code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&stdout_bytes).into(),
            stderr: String::from_utf8_lossy(&stderr.join().unwrap()).into(),
            stdout_bytes,
        }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn spawn_reader(pipe: Option<impl Read + Send + 'static>) -> JoinHandle<Vec<u8>> {
    thread::spawn(|| {
        let mut bytes = Vec::new();
        if let Some(mut pipe) = pipe {
            pipe.read_to_end(&mut bytes).unwrap();
        }
        bytes
    })
}

pub struct CommandOutput {
    /// The exit code, or minus the signal that killed the process.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_exit(self, code: i32) -> Self {
        assert_eq!(self.exit_code, code, "{self:?}");
        self
    }

    #[track_caller]
    pub fn assert_ok(self) -> Self {
        self.assert_exit(0)
    }

    #[track_caller]
    pub fn assert_in_stdout(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} on stdout: {self:?}");
        self
    }

    /// Asserts that standard error has one line, which contains `expected`.
    #[track_caller]
    pub fn assert_only_note(self, expected: &str) -> Self {
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        self.assert_in_stderr(expected)
    }

    #[track_caller]
    pub fn assert_in_stderr(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} on stderr: {self:?}");
        self
    }

    /// Parses stdout as one JSON value.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON ({error}): {self:?}"))
    }

    /// Returns the events of `run --json` whose type is `event_type`.
    pub fn get_events(&self, event_type: &str) -> Vec<Value> {
        parse_json_lines(&self.stdout).into_iter().filter(|cmdline| cmdline["type"] == event_type).collect()
    }

    /// Returns the last event of `run --json`.
    pub fn get_outcome(&self) -> Value {
        parse_json_lines(&self.stdout).pop().unwrap()
    }
}

impl fmt::Debug for CommandOutput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "exit {}\n--- stdout\n{:.4000}\n--- stderr\n{:.4000}", self.exit_code, self.stdout, self.stderr)
    }
}

/// Returns a unique duration in seconds, so that `sleep MARKER` can be found by its command line.
pub fn create_marker() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("600.{:07}{:04}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Returns the live processes that have `argument` on their command line.
pub fn find_processes(argument: &str) -> Vec<Pid> {
    let has_argument = |pid: &Pid| {
        let cmdline = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        cmdline.split(|&byte| byte == 0).any(|entry| entry == argument.as_bytes())
    };
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.map(Pid::from_raw).filter(has_argument).collect()
}

/// Waits until a process has `marker` on its command line.
#[track_caller]
pub fn wait_for_process(marker: &str) {
    wait_until("the command starts", || !find_processes(marker).is_empty());
}

/// Waits until no process has `marker` on its command line.
#[track_caller]
pub fn wait_for_process_exit(marker: &str) {
    wait_until("the command exits", || find_processes(marker).is_empty());
}

/// Returns false for a zombie, which a container's init may never reap.
pub fn is_alive(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|cmdline| !cmdline.is_empty())
}

/// Returns the descendants of `pid` with their depths (1 for a child), parents before their children.
pub fn list_descendants(pid: Pid) -> Vec<(Pid, usize)> {
    list_subtree(pid, 0).split_off(1)
}

fn list_subtree(pid: Pid, depth: usize) -> Vec<(Pid, usize)> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        tasks.map(|task| fs::read_to_string(task.path().join("children")).unwrap_or_default()).collect();
    let children = lists.split_whitespace().map(|child| Pid::from_raw(child.parse().unwrap()));
    [(pid, depth)].into_iter().chain(children.flat_map(|child| list_subtree(child, depth + 1))).collect()
}

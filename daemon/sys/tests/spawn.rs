//! `spawn` needs a process with one thread, so this test has no harness.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};
use paddock_sys::{ExecRequest, Program, SpawnedChild, Stack};

fn spawn(prepare: impl Fn() -> Option<ExecRequest>) -> nix::Result<SpawnedChild> {
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    paddock_sys::spawn(&mut Stack::new()?, &[], SignalFd::new(&signals)?.as_fd(), prepare)
}

fn build_request(paths: &[&std::ffi::CStr]) -> ExecRequest {
    let arguments = || [c"sh", c"-c", c"exit $CODE"].map(Into::into).to_vec().into();
    let programs = paths.iter().map(|&path| Program { path: path.into(), arguments: arguments() }).collect();
    ExecRequest { programs, environment: vec![c"CODE=7".into()].into() }
}

fn assert_exit_code(pid: Pid, expected: i32) {
    assert_eq!(waitpid(pid, None), Ok(WaitStatus::Exited(pid, expected)));
}

fn main() -> nix::Result<()> {
    let child = spawn(|| Some(build_request(&[c"/missing", c"/bin/sh"])))?;
    assert_eq!(child.exec_result, Some(Ok(())));
    assert_exit_code(child.pid, 7);

    let child = spawn(|| Some(build_request(&[c"/missing"])))?;
    assert_eq!(child.exec_result, Some(Err(Errno::ENOENT)));
    assert_exit_code(child.pid, 1);

    let child = spawn(|| None)?;
    assert_eq!(child.exec_result, None);
    assert_exit_code(child.pid, 1);

    // The parent would exit with 0 if `spawn` returned after its child was killed inside `prepare`.
    let kill_self = || kill(getpid(), Signal::SIGKILL).ok().and(None);
    assert_exit_code(paddock_sys::fork(CloneFlags::empty(), &[], || drop(spawn(kill_self)))?, 1);
    Ok(())
}

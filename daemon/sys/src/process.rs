//! Forking, with or without new namespaces, reaping, and signal dispositions.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_uint, c_ulong};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// None of these makes the child share memory or a descriptor table with its parent.
const ALLOWED_FORK_FLAGS: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_PARENT);

/// Runs `child` in a new process that has only standard I/O and `kept_fds`, which must list every descriptor that
/// `child` uses. Fails in a process with more than one thread.
///
/// If `flags` is not empty, `child` must start no thread: glibc still caches the parent's thread id.
pub fn fork(flags: CloneFlags, kept_fds: &[BorrowedFd<'_>], child: impl FnOnce()) -> nix::Result<Pid> {
    if !ALLOWED_FORK_FLAGS.contains(flags) {
        return Err(Errno::EINVAL);
    }
    // Changes nothing, and fails exactly when another thread shares this address space.
    unshare(CloneFlags::CLONE_VM)?;

    let pid = Errno::result(if flags.is_empty() {
        // SAFETY: this is the only thread, so the child inherits no lock that another one holds.
        unsafe { libc::fork() }
    } else {
        let flags = (flags.bits() | libc::SIGCHLD) as c_ulong;
        // SAFETY: this is the only thread, as for `fork`. With a null stack and no sharing flag, the child continues
        // here in a copy of this address space. The other arguments are unused and null.
        unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) as libc::pid_t }
    })?;
    if pid != 0 {
        return Ok(Pid::from_raw(pid));
    }

    let result = run_child(&kept_fds.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>(), child);
    exit_immediately(result.is_none().into())
}

/// A child that has exited. Its resource usage includes that of the children that it waited for.
pub struct ReapedChild {
    pub pid: Pid,
    pub status: ExitStatus,
    pub cpu: Duration,
    /// The largest resident size of any one process, in bytes.
    pub peak_memory: u64,
    /// Bytes written to any block device.
    pub written_bytes: u64,
}

/// Reaps any one exited child, without blocking. `ECHILD` means that this process has no children.
pub fn reap_child() -> nix::Result<Option<ReapedChild>> {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers, so zeros are a value of it. The kernel writes one of each type.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (Errno::result(libc::wait4(-1, &raw mut status, libc::WNOHANG | libc::__WALL, &raw mut usage))?, usage)
    };
    let time = |it: libc::timeval| Duration::from_secs(it.tv_sec as u64) + Duration::from_micros(it.tv_usec as u64);
    Ok((pid != 0).then(|| ReapedChild {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        peak_memory: usage.ru_maxrss as u64 * 1024,
        written_bytes: usage.ru_oublock as u64 * 512,
    }))
}

/// Closes every descriptor but standard I/O and `kept_fds`, and calls `child`. `None` if that fails or panics. The
/// caller must then `execve` or exit, because the closed descriptors still have owners in the parent's frames.
pub(crate) fn run_child<T>(kept_fds: &[RawFd], child: impl FnOnce() -> T) -> Option<T> {
    close_fds_except(kept_fds).ok()?;
    catch_unwind(AssertUnwindSafe(child)).ok()
}

pub(crate) fn exit_immediately(code: c_int) -> ! {
    // SAFETY: `_exit` runs no destructor or exit handler, and accesses no memory.
    unsafe { libc::_exit(code) }
}

fn close_fds_except(kept_fds: &[RawFd]) -> nix::Result<()> {
    let mut kept: Vec<c_uint> = kept_fds.iter().map(|fd| *fd as c_uint).collect();
    kept.push(c_uint::MAX);
    kept.sort_unstable();
    let mut first = 3;
    for fd in kept {
        if fd > first {
            // SAFETY: the owners of these descriptors are in frames that the child never returns
            // to, by unwinding or otherwise, so none is used or closed again.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, fd - 1, 0) })?;
        }
        first = first.max(fd.saturating_add(1));
    }
    Ok(())
}

pub fn ignore_signal(signal: Signal) {
    // SAFETY: SIG_IGN is not a handler, so no code of ours runs in signal context.
    unsafe { libc::signal(signal as i32, libc::SIG_IGN) };
}

/// Restores the default disposition of every signal, because `SIG_IGN` survives `execve`.
pub fn reset_ignored_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: SIG_DFL is not a handler. Signals that cannot be set only return an error.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

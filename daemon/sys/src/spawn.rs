//! Starts a program from a child that shares the parent's memory until `execve`, as `posix_spawn` does. That avoids
//! copying the page tables at `fork` and tearing them down at `execve`.

use std::cell::OnceCell;
use std::ffi::CString;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, c_char, c_int, c_void};
use nix::sched::{CloneFlags, unshare};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};

use crate::process::{exit_immediately, run_child};

/// A null-terminated array of strings, such as `argv`.
pub struct CStringArray {
    pointers: Vec<*const c_char>,
    /// Owns the heap buffers that `pointers` refers to.
    _strings: Vec<CString>,
}

impl From<Vec<CString>> for CStringArray {
    fn from(strings: Vec<CString>) -> Self {
        Self { pointers: strings.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect(), _strings: strings }
    }
}

pub struct Program {
    pub path: CString,
    pub arguments: CStringArray,
}

pub struct ExecRequest {
    /// Tried in order until one `execve` succeeds.
    pub programs: Vec<Program>,
    pub environment: CStringArray,
}

pub struct SpawnedChild {
    pub pid: Pid,
    /// `None` if `prepare` returned no request. An error is that of the last program.
    pub exec_result: Option<nix::Result<()>>,
}

/// Lives in the frame of `spawn`, and is used by the child.
struct SharedState<'a> {
    kept_fds: Vec<RawFd>,
    prepare: &'a dyn Fn() -> Option<ExecRequest>,
    request: OnceCell<ExecRequest>,
    /// Set once the child has stopped using the heap.
    is_memory_consistent: AtomicBool,
    /// Nonzero if every `execve` failed.
    exec_errno: AtomicI32,
}

/// Runs `prepare` in a child that has only standard I/O and `kept_fds`, and executes what it returns. `prepare` must
/// not open or close a descriptor whose owner outlives it, because the descriptor tables are separate. Fails in a
/// process with more than one thread.
///
/// Returns once the child has called `execve` or exited, and `wake_fd` is readable. `wake_fd` must become readable
/// when the child exits, as a signalfd for `SIGCHLD` does.
///
/// If the child is killed before `prepare` returns, it may have been inside `malloc`. **The calling process then exits**
/// with code 1, without unwinding or using the heap.
pub fn spawn(
    stack: &mut Stack,
    kept_fds: &[BorrowedFd<'_>],
    wake_fd: BorrowedFd<'_>,
    prepare: impl Fn() -> Option<ExecRequest>,
) -> nix::Result<SpawnedChild> {
    // Changes nothing, and fails if another thread or process shares this address space.
    unshare(CloneFlags::CLONE_VM)?;
    // In both `execve` and `exit`, the kernel closes the child's `writer` only after it has released the address space.
    // `CLONE_VFORK` would do the same, but its uninterruptible wait counts towards the host's load average.
    let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    let state = SharedState {
        kept_fds: kept_fds.iter().map(AsRawFd::as_raw_fd).chain([writer.as_raw_fd()]).collect(),
        prepare: &prepare,
        request: OnceCell::new(),
        is_memory_consistent: AtomicBool::new(false),
        exec_errno: AtomicI32::new(0),
    };

    // SAFETY: `stack` is borrowed exclusively and `state` outlives the child's use of this address space, because
    // nothing below returns or unwinds before the pipe reports end of file. The child also shares this thread's
    // thread-local storage. Until end of file this thread, the only one, uses neither that nor the heap: `close` of a
    // valid pipe does not set `errno`, and rustix makes raw system calls. So a child that finishes `prepare` has changed
    // memory exactly as a function call would have. If it does not finish, this process exits without reading any more.
    let pid = Errno::result(unsafe {
        libc::clone(run_spawned_child, stack.top, libc::CLONE_VM | libc::SIGCHLD, (&raw const state).cast_mut().cast())
    })?;
    drop(writer);
    // Waiting on the pipe first would wake this process at `execve`, where it would compete with the program for a CPU.
    let _ = rustix::event::poll(&mut [PollFd::new(&wake_fd, PollFlags::IN)], None);
    while rustix::io::read(&reader, &mut [0]) != Ok(0) {}

    if !state.is_memory_consistent.load(Ordering::Acquire) {
        exit_immediately(1);
    }
    let exec_result = state.request.get().map(|_| match state.exec_errno.load(Ordering::Acquire) {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno)),
    });
    Ok(SpawnedChild { pid: Pid::from_raw(pid), exec_result })
}

extern "C" fn run_spawned_child(state: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `SharedState`, which it neither drops nor accesses while this child shares its memory.
    let state = unsafe { &*state.cast::<SharedState<'_>>() };
    let request = run_child(&state.kept_fds, state.prepare).flatten().map(|it| state.request.get_or_init(|| it));
    // Changes nothing, and fails if `prepare` left a thread running, which `execve` could kill inside `malloc`.
    if unshare(CloneFlags::CLONE_THREAD).is_err() {
        exit_immediately(1);
    }
    // From here on the child writes only its own stack, `errno` and `exec_errno`, so it can be killed at any point.
    state.is_memory_consistent.store(true, Ordering::Release);
    if let Some(ExecRequest { programs, environment }) = request {
        let mut errno = libc::ENOENT;
        for Program { path, arguments } in programs {
            // SAFETY: `path` is null-terminated, and so are both arrays and their strings, which `state` owns.
            unsafe { libc::execve(path.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr()) };
            errno = Errno::last_raw();
        }
        state.exec_errno.store(errno, Ordering::Release);
    }
    exit_immediately(1)
}

/// A stack with a guard region at its low end. It is never unmapped.
pub struct Stack {
    top: *mut c_void,
}

impl Stack {
    pub fn new() -> nix::Result<Self> {
        const STACK_BYTES: NonZeroUsize = NonZeroUsize::new(1 << 20).unwrap();
        /// The largest page size of any supported system.
        const GUARD_BYTES: usize = 64 << 10;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks an unused address, so nothing refers to the memory that is mapped and protected.
        let bottom = unsafe {
            let bottom = mmap_anonymous(None, STACK_BYTES, protection, MapFlags::MAP_PRIVATE | MapFlags::MAP_STACK)?;
            mprotect(bottom, GUARD_BYTES, ProtFlags::PROT_NONE)?;
            bottom
        };
        Ok(Self { top: bottom.as_ptr().wrapping_byte_add(STACK_BYTES.get()) })
    }
}

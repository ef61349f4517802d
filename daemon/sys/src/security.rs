//! seccomp and Landlock.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;

/// Adds a filter to the calling thread, which must have set `no_new_privs`.
pub fn install_seccomp(program: &[libc::sock_filter]) -> nix::Result<()> {
    let len = u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel copies `len` instructions from the borrowed slice and, despite the
    // pointer's type, writes none.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) }).map(drop)
}

/// The running kernel's Landlock ABI version. The landlock crate reports it only after enforcing a ruleset.
pub fn get_landlock_abi() -> nix::Result<i32> {
    const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the kernel takes no pointer and makes no descriptor.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION) };
    Errno::result(abi).map(|abi| abi as i32)
}

/// Enforces `ruleset` on the calling thread, which must have set `no_new_privs`. The landlock crate would consume the
/// ruleset, which many processes share.
pub fn enforce_landlock(ruleset: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: takes an open descriptor and flags, and touches no memory of ours.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

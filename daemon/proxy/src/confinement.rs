//! Limits the proxy to the descriptors that it is sent.

use std::io;
use std::mem::offset_of;

use nix::libc::{self, *};
use rustix::process::{DumpableBehavior, Rlimit};

/// `AUDIT_ARCH_*`.
#[cfg(target_arch = "x86_64")]
const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCH: u32 = 0xc000_00b7;

const MAX_MEMORY_BYTES: u64 = 1 << 30;

/// None of these opens a file or a socket, starts a process or reaches another. The frequent ones come first.
const ALLOWED_SYSCALLS: &[c_long] = &[
    SYS_recvfrom,
    SYS_writev,
    SYS_sendto,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
    SYS_epoll_pwait,
    SYS_read,
    SYS_write,
    SYS_recvmsg,
    SYS_sendmsg,
    SYS_epoll_ctl,
    SYS_shutdown,
    SYS_close,
    SYS_fcntl,
    SYS_futex,
    SYS_brk,
    SYS_mmap,
    SYS_mremap,
    SYS_munmap,
    SYS_madvise,
    SYS_getrandom,
    SYS_clock_gettime,
    SYS_sigaltstack,
    SYS_rt_sigreturn,
    SYS_exit_group,
];

pub fn confine_process() -> io::Result<()> {
    // The account's other processes then cannot read this one's memory, and it leaves no core file.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let resource = rustix::process::Resource::Data;
    let limit = rustix::process::getrlimit(resource).current.map_or(MAX_MEMORY_BYTES, |it| it.min(MAX_MEMORY_BYTES));
    rustix::process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    rustix::thread::set_no_new_privs(true)?;

    let emit = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let emit_load = |offset: usize| emit(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let mut program = vec![
        emit_load(offset_of!(seccomp_data, arch)),
        emit(BPF_JMP | BPF_JEQ, NATIVE_ARCH, 1, 0),
        emit(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0, 0),
        emit_load(offset_of!(seccomp_data, nr)),
    ];
    for syscall in ALLOWED_SYSCALLS {
        program.extend([emit(BPF_JMP | BPF_JEQ, *syscall as u32, 0, 1), emit(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0)]);
    }
    program.push(emit(BPF_RET, libc::SECCOMP_RET_ERRNO | EPERM as u32, 0, 0));
    Ok(paddock_sys::install_seccomp(&program)?)
}

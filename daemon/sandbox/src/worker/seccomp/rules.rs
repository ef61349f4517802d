//! The system calls that a sandbox refuses, each with its reason.

use nix::libc::{self, *};

pub struct Rule {
    pub syscall: c_long,
    pub condition: Condition,
    pub errno: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Condition {
    Always,
    /// The argument at this index has any of these bits.
    HasBits(u32, u32),
    OneOf(u32, &'static [u32]),
    NoneOf(u32, &'static [u32]),
    /// The argument at this index, under this mask, equals one of these values.
    MaskedOneOf(u32, u32, &'static [u32]),
}

#[derive(Clone, Copy, PartialEq)]
pub enum FilterProfile {
    Command,
    ReadOnlyCommand,
    /// Paddock's own code: the file worker and the journal.
    Worker,
}

/// The newest system call that has been reviewed for these rules (`file_setattr`, Linux 6.17). Later ones, and those of
/// the x32 ABI, fail with `ENOSYS`.
pub const LAST_KNOWN_SYSCALL: u32 = 469;

// The same on every architecture, but not in the libc crate for all of them.
const SYS_FCHMODAT2: c_long = 452;
const SYS_OPEN_TREE_ATTR: c_long = 467;

const NAMESPACE_FLAGS: u32 =
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) as u32;

/// Calls that fail with `EPERM`, as they would for any unprivileged process on a hardened host.
const FORBIDDEN: &[c_long] = &[
    // These would change the rootfs or the namespaces.
    SYS_mount,
    SYS_umount2,
    SYS_pivot_root,
    SYS_chroot,
    SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    SYS_move_mount,
    SYS_fsopen,
    SYS_fsconfig,
    SYS_fsmount,
    SYS_fspick,
    SYS_mount_setattr,
    SYS_setns,
    // These reach files by something other than a path in the rootfs.
    SYS_open_by_handle_at,
    SYS_fanotify_init,
    SYS_quotactl,
    SYS_quotactl_fd,
    // Large attack surface in the kernel, and no ordinary use in a build or a test.
    SYS_bpf,
    SYS_perf_event_open,
    SYS_userfaultfd,
    // The host's administration and log.
    SYS_acct,
    SYS_init_module,
    SYS_finit_module,
    SYS_delete_module,
    SYS_kexec_load,
    SYS_kexec_file_load,
    SYS_reboot,
    SYS_swapon,
    SYS_swapoff,
    SYS_syslog,
];

/// Calls that fail with `ENOSYS`, so that programs fall back to an older call.
const UNIMPLEMENTED: &[c_long] = &[
    // Its flags are in memory, where a filter cannot see them.
    SYS_clone3,
    // io_uring operations bypass seccomp.
    SYS_io_uring_setup,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    // Keyrings hold the caller's Kerberos tickets and disk keys, and are not namespaced.
    SYS_add_key,
    SYS_keyctl,
    SYS_request_key,
    // Memory that no limit counts.
    SYS_memfd_secret,
];

/// Calls that give a file its mode, and the index of that argument.
const MODE_ARGUMENTS: &[(c_long, u32)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_mknod, 1),
    (SYS_fchmod, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 2),
    (SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (SYS_mknodat, 2),
    (SYS_openat, 3),
];

/// Calls that open a file, and the index of their flags.
const OPEN_FLAG_ARGUMENTS: &[(c_long, u32)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
    (SYS_openat, 2),
];

/// Flags that truncate a file without opening it for writing.
const READ_ONLY_TRUNCATION_FLAGS: &[u32] = &[(O_TRUNC | O_RDONLY) as u32, (O_TRUNC | O_ACCMODE) as u32];

/// The address families that a network namespace isolates. Others, such as vsock, bypass it.
const SOCKET_FAMILIES: &[u32] = &[AF_UNIX as u32, AF_INET as u32, AF_INET6 as u32, AF_NETLINK as u32];

/// These ioctls inject input into a terminal, for the next process that reads it.
const TERMINAL_INJECTION: &[u32] = &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32];

pub fn list_rules(caller_is_root: bool, profile: FilterProfile) -> Vec<Rule> {
    // `nosuid` applies only in the sandbox: the bit would take effect on the host. A caller other than root needs
    // set-gid for shared directories, and can only set it for its own groups.
    let set_id = if caller_is_root { S_ISUID | S_ISGID } else { S_ISUID };
    let rule = |syscall, condition, errno| Rule { syscall, condition, errno };

    let mut rules = vec![
        // A new user namespace would grant capabilities again.
        rule(SYS_clone, Condition::HasBits(0, NAMESPACE_FLAGS), EPERM),
        rule(SYS_unshare, Condition::HasBits(0, NAMESPACE_FLAGS), EPERM),
        rule(SYS_socket, Condition::NoneOf(0, SOCKET_FAMILIES), EAFNOSUPPORT),
        rule(SYS_socketpair, Condition::NoneOf(0, SOCKET_FAMILIES), EAFNOSUPPORT),
        // The next command would inherit a limit that this one put on the worker's init.
        rule(SYS_prlimit64, Condition::OneOf(0, &[1]), EPERM),
        rule(SYS_ioctl, Condition::OneOf(1, TERMINAL_INJECTION), EPERM),
    ];
    rules.extend(MODE_ARGUMENTS.iter().map(|&(syscall, mode)| rule(syscall, Condition::HasBits(mode, set_id), EPERM)));
    rules.extend(FORBIDDEN.iter().map(|&syscall| rule(syscall, Condition::Always, EPERM)));
    rules.extend(UNIMPLEMENTED.iter().map(|&syscall| rule(syscall, Condition::Always, ENOSYS)));
    // Its mode argument is in memory, where a filter cannot read it. Paddock's own workers resolve paths with it.
    if profile != FilterProfile::Worker {
        rules.push(rule(SYS_openat2, Condition::Always, ENOSYS));
    }
    // The read-only mounts deny these too. Any other truncation needs a file that Landlock allowed to be opened for
    // writing.
    if profile == FilterProfile::ReadOnlyCommand {
        let truncates = |flags| Condition::MaskedOneOf(flags, (O_TRUNC | O_ACCMODE) as u32, READ_ONLY_TRUNCATION_FLAGS);
        rules.extend(OPEN_FLAG_ARGUMENTS.iter().map(|&(syscall, flags)| rule(syscall, truncates(flags), EROFS)));
        rules.push(rule(SYS_truncate, Condition::Always, EROFS));
    }
    rules
}

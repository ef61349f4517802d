//! Confines a worker's process: drops capabilities, lowers rlimits, and applies Landlock and seccomp.

use std::cell::OnceCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::libc::sock_filter;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use paddock_policy::Access;
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use super::seccomp::{self, FilterProfile};
use super::{WorkerKind, WorkerRole, landlock};
use crate::plan::Plan;
use paddock_ipc::{Result, ResultExt, SetupError};

use paddock_messages::layout::OWN_PROCESSES;

/// The Landlock ruleset for each kind of worker. Those of commands are built with the sandbox, the others on first use.
#[derive(Default)]
struct Rulesets {
    read_only_command: OnceCell<OwnedFd>,
    read: OnceCell<OwnedFd>,
    write: OnceCell<OwnedFd>,
    read_with_undo_stores: OnceCell<OwnedFd>,
    write_with_undo_stores: OnceCell<OwnedFd>,
}

pub struct Confinement<'a> {
    abi: i32,
    plan: &'a Plan,
    /// Whether a cgroup bounds the session's memory and CPU share.
    pub has_cgroup: bool,
    /// The account's undo stores.
    undo_stores: OwnedFd,
    rulesets: Rulesets,
    read_only_command_filter: Vec<sock_filter>,
    command_filter: Vec<sock_filter>,
    worker_filter: Vec<sock_filter>,
}

impl<'a> Confinement<'a> {
    pub fn new(abi: i32, plan: &'a Plan, has_cgroup: bool, undo_stores: OwnedFd) -> Result<Self> {
        let filter = |profile| seccomp::compile_filter(plan.caller_is_root, profile);
        let confinement = Self {
            abi,
            plan,
            undo_stores,
            rulesets: Default::default(),
            has_cgroup,
            read_only_command_filter: filter(FilterProfile::ReadOnlyCommand),
            command_filter: filter(FilterProfile::Command),
            worker_filter: filter(FilterProfile::Worker),
        };
        for access in [Access::Read, Access::Write] {
            confinement.get_ruleset(WorkerKind { role: WorkerRole::Command, access })?;
        }
        Ok(confinement)
    }

    /// The descriptors that a worker of this `kind` must keep open.
    pub(super) fn list_required_fds<'s>(
        &'s self,
        kind: WorkerKind,
        channel: BorrowedFd<'s>,
    ) -> Result<Vec<BorrowedFd<'s>>> {
        let undo_stores = kind.role.uses_undo_stores().then(|| self.undo_stores.as_fd());
        Ok([channel, self.get_ruleset(kind)?].into_iter().chain(undo_stores).collect())
    }

    fn get_ruleset(&self, kind: WorkerKind) -> Result<BorrowedFd<'_>> {
        let undo_stores = kind.role.uses_undo_stores().then(|| self.undo_stores.as_fd());
        let ruleset = match (undo_stores, kind.access) {
            _ if kind.is_read_only_command() => &self.rulesets.read_only_command,
            (None, Access::Read) => &self.rulesets.read,
            (None, Access::Write) => &self.rulesets.write,
            (Some(_), Access::Read) => &self.rulesets.read_with_undo_stores,
            (Some(_), Access::Write) => &self.rulesets.write_with_undo_stores,
        };
        if let Some(ruleset) = ruleset.get() {
            return Ok(ruleset.as_fd());
        }
        let new_ruleset = landlock::build_ruleset(self.abi, self.plan, kind, undo_stores)?;
        Ok(ruleset.get_or_init(|| new_ruleset).as_fd())
    }

    pub(super) fn apply(&self, kind @ WorkerKind { role, .. }: WorkerKind) -> Result<()> {
        if role.uses_undo_stores() {
            rustix::process::fchdir(&self.undo_stores).context("enter the undo stores")?;
            // A command may `chmod 000` the caller's files. In this user namespace, the capability covers no others.
            set_capabilities_to(CapabilitySet::DAC_OVERRIDE)?;
        } else {
            set_capabilities_to(CapabilitySet::empty())?;
        }
        self.limit_resources(role)?;
        match role {
            // The shared rulesets have no rule for a server's home.
            WorkerRole::Server(_) => {
                landlock::enforce_ruleset(landlock::build_ruleset(self.abi, self.plan, kind, None)?.as_fd())?
            }
            _ => landlock::enforce_ruleset(self.get_ruleset(kind)?)?,
        }
        if role.inherits_seccomp_filter() { Ok(()) } else { self.install_seccomp_filter(kind) }
    }

    pub(super) fn install_seccomp_filter(&self, kind: WorkerKind) -> Result<()> {
        let filter = match kind.role {
            _ if kind.is_read_only_command() => &self.read_only_command_filter,
            WorkerRole::Command | WorkerRole::Server(_) => &self.command_filter,
            WorkerRole::FileWorker | WorkerRole::Reviewer | WorkerRole::Recorder(_) | WorkerRole::History(_) => {
                &self.worker_filter
            }
        };
        paddock_sys::install_seccomp(filter)
            .context_with_remedy("apply seccomp", "Paddock needs a kernel with CONFIG_SECCOMP_FILTER")
    }

    fn limit_resources(&self, role: WorkerRole) -> Result<()> {
        let limits = &self.plan.limits;
        lower_rlimit(Resource::RLIMIT_CORE, 0, 0)?;
        // The undo journal has its own size limits, and its files grow for a whole session.
        if !role.uses_undo_stores() {
            lower_rlimit(Resource::RLIMIT_FSIZE, limits.file_size, 0)?;
        }
        if role.executes_command() {
            lower_rlimit(Resource::RLIMIT_NOFILE, limits.open_files, 0)?;
        }
        // Counts the session's user namespace alone, not the account's other processes.
        lower_rlimit(Resource::RLIMIT_NPROC, limits.processes.saturating_add(OWN_PROCESSES), 0)?;
        // A file worker's CPU time would accumulate over its requests, each of which has a timeout.
        if let Some(time) = limits.cpu_time.filter(|_| role.executes_command()) {
            // SIGXCPU, which names the cause, comes a second before SIGKILL.
            lower_rlimit(Resource::RLIMIT_CPU, time.as_secs_f64().ceil() as u64, 1)?;
        }
        if !self.has_cgroup {
            // Not RLIMIT_AS: the JVM and V8 reserve far more address space than they use.
            // A command may raise the soft limit, as a sanitizer's shadow memory requires. It makes a single large
            // allocation fail early, but the bound is the watchdog, because shared mappings are exempt from it anyway.
            lower_rlimit(Resource::RLIMIT_DATA, limits.memory, u64::MAX)?;
            // Each nice level reduces the CPU share by 20%; the thresholds lie halfway between levels. A logarithm
            // would link libm into every executable.
            let shares = std::iter::successors(Some(100.0 / 1.25_f64.sqrt()), |share| Some(share * 0.8));
            let niceness = shares.take(19).take_while(|share| *share > limits.cpu_weight as f64).count() as i32;
            if niceness > 0 {
                rustix::process::nice(niceness).context("lower the CPU share")?;
            }
        }
        Ok(())
    }
}

fn lower_rlimit(resource: Resource, limit: u64, hard_limit_margin: u64) -> Result<()> {
    getrlimit(resource)
        .and_then(|(_, hard_limit)| {
            setrlimit(resource, limit.min(hard_limit), limit.saturating_add(hard_limit_margin).min(hard_limit))
        })
        .context(format_args!("set {resource:?}"))
}

/// Prevents `execve` from granting capabilities to this process's descendants, even for uid 0.
pub fn forbid_gaining_capabilities() -> Result<()> {
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)
        .context("drop capabilities")?;
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the kernel's last capability.
            Err(rustix::io::Errno::INVAL) => break,
            other => other.context("drop capabilities")?,
        }
    }
    Ok(())
}

fn set_capabilities_to(kept: CapabilitySet) -> Result<()> {
    let expected = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, expected).context("drop capabilities")?;
    if thread::capabilities(None).context("read capabilities")? != expected {
        return Err(SetupError::Unavailable("cannot drop capabilities: some remain".into()));
    }
    Ok(())
}

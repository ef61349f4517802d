//! PID 1 of a session's namespaces. It builds the rootfs once, then keeps the path restrictions current and dispatches
//! each request to a worker. It has one thread, and executes no command itself.

mod diagnostics;
mod endpoints;
mod event_loop;
mod home_mirrors;
mod listeners;
mod root_monitor;
mod socket_owner;
mod state_mounts;
mod watchdog;
mod worker_pool;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};

use self::state_mounts::{StateDirectories, StateMounts};
use crate::path_protection::{PathProtection, ProtectionRules};
use crate::plan::Plan;
use crate::rootfs::{self, BindMounts};
use crate::storage::WatchBudget;
use crate::worker::{self, Confinement, WorkerConfig, landlock};
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt};
use paddock_messages::SandboxReady;

pub struct SupervisorConfig<'a> {
    pub plan: &'a Plan,
    /// Set if the caller is root, whose mounts the launcher clones.
    pub bind_mounts: Option<&'a BindMounts>,
    pub has_cgroup: bool,
    /// The account's limit on inotify watches.
    pub watch_limit: usize,
}

/// Returns when the broker closes the channel. An error means that the sandbox could not be built.
pub fn run(broker: &Channel, config: SupervisorConfig<'_>) -> Result<()> {
    let SupervisorConfig { plan, bind_mounts, has_cgroup, watch_limit } = config;
    let abi = landlock::get_supported_abi()?;
    worker::forbid_gaining_capabilities()?;
    // The launcher ignores SIGCHLD, but the supervisor must reap its workers itself.
    paddock_sys::reset_ignored_signals();
    paddock_sys::ignore_signal(Signal::SIGXFSZ);
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGUSR1]).thread_block().context("block signals")?;

    rootfs::make_mounts_private()?;
    let (state, StateDirectories { homes, undo_stores }) = StateMounts::open(plan)
        .context_with_remedy("create the sandbox's home directory", "see `paddock storage list`")?;
    let watch_budget = WatchBudget::open(watch_limit);
    let file_overrides = match bind_mounts {
        Some(bind_mounts) => rootfs::setup_rootfs(plan, bind_mounts, homes)?,
        None => rootfs::setup_rootfs(plan, &BindMounts::open(plan, None)?, homes)?,
    };
    paddock_sys::bring_up_loopback().context("bring up the session's loopback")?;
    home_mirrors::update_home_mirrors(plan);
    umask(Mode::from_bits_truncate(plan.umask));

    let rules = ProtectionRules::new(plan, !landlock::confines_sockets(abi))?;
    let protection = PathProtection::new(&rules, watch_budget);
    let worker_config =
        WorkerConfig { rules: &rules, confinement: Confinement::new(abi, plan, has_cgroup, undo_stores)? };
    let supervisor = event_loop::Supervisor::new(broker, worker_config, protection, file_overrides, state)?;

    let limits = if has_cgroup { "cgroup v2" } else { "watchdog" };
    let protections = ["namespaces", &format!("landlock abi {abi}"), "seccomp", "rlimits", limits].map(String::from);
    broker
        .send(&Result::<_>::Ok(SandboxReady { protections: protections.into(), notices: plan.notices.clone() }), &[])
        .context("send the response to the broker")?;
    supervisor.run_event_loop();
    Ok(())
}

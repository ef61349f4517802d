//! The unprivileged process that acts for one account outside any sandbox. It resolves workspaces and plans sandboxes
//! until one has to be built; then it joins the launcher's user namespace, starts the supervisor and exits.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{getegid, geteuid};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::plan::{self, Plan};
use crate::rootfs::BindMounts;
use crate::storage;
use crate::supervisor;
use paddock_ipc::Channel;
use paddock_ipc::Credentials;
use paddock_ipc::launcher::NAMESPACE_REMEDY;
use paddock_ipc::{Result, ResultExt, SetupError};
use paddock_messages::{PlanDecision, PlannerRequest, ResolveWorkspace, SandboxSpec};

/// The supervisor is the first process of its PID namespace, so its exit ends the whole session.
const SESSION_NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWNS
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_PARENT);

const DEFAULT_UMASK: u32 = 0o022;
const BROKER_STEP: &str = "exchange messages with the broker";

/// The working directory is the account's directory in the daemon's state.
pub fn run(broker: &Channel) -> Result<()> {
    // The supervisor inherits this.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("forbid tracing")?;
    loop {
        let request = broker.receive().context(BROKER_STEP)?;
        // The broker replaces a pooled planner that fails, and the launcher then creates the directory again.
        storage::identify_account_directory().context("open the account's state directory")?;
        match request {
            (PlannerRequest::Locate(request), fds) => {
                let connection =
                    fds.first().ok_or_else(|| SetupError::Invalid("the client's connection is missing".into()))?;
                let plan = plan_sandbox(broker, &request, connection)?;
                drop(fds);
                if let (PlanDecision::Build, fds) = broker.receive().context(BROKER_STEP)? {
                    return start_supervisor(broker, &plan, fds);
                }
            }
            (PlannerRequest::Storage(prune), _) => {
                broker
                    .send(&storage::list_workspaces(prune).context("read the account's storage"), &[])
                    .context(BROKER_STEP)?;
            }
        }
    }
}

fn plan_sandbox(broker: &Channel, request: &ResolveWorkspace, connection: &OwnedFd) -> Result<Plan> {
    let resolved = plan::resolve_workspace(request)?;
    broker.send(&Result::<_>::Ok(&resolved), &[]).context(BROKER_STEP)?;
    // This overlaps with the broker's resolution of the policy.
    let mut caller = Credentials::from_peer(connection)?;
    if caller.uid == geteuid() {
        // A private daemon cannot switch to the primary group of its client.
        caller.gid = getegid();
    }
    let umask = read_peer_umask(connection).unwrap_or(DEFAULT_UMASK);
    let mounts = plan::list_mounts_below(&resolved);
    let (spec, _) = broker.receive::<SandboxSpec>().context(BROKER_STEP)?;
    let client_directory = spec.client_variables.get("PWD").map(std::path::PathBuf::from);
    let mut plan = Plan::new(&resolved, spec, &caller, umask, mounts?)?;
    plan.add_workspace_aliases(client_directory.iter().chain([&request.workspace]));
    broker.send(&plan.compute_fingerprint(), &[]).context(BROKER_STEP)?;
    Ok(plan)
}

fn start_supervisor(broker: &Channel, plan: &Plan, fds: Vec<OwnedFd>) -> Result<()> {
    // A session does not depend on it, and the next one tries again.
    let _ = storage::start_collection();
    let watch_limit = storage::read_watch_limit();
    let mut fds = fds.into_iter();
    let launcher =
        Channel::from(fds.next().ok_or_else(|| SetupError::Invalid("the launcher's channel is missing".into()))?);
    let cgroup_procs = fds.next();
    let (created, namespace) = launcher.receive::<Result<()>>().context("receive the user namespace")?;
    created?;
    let namespace = namespace.first().ok_or_else(|| SetupError::Invalid("the user namespace is missing".into()))?;

    // Any other account's mounts are cloned by the supervisor, without privilege.
    let bind_mounts = plan.caller_is_root.then(|| BindMounts::open(plan, Some(&launcher))).transpose()?;
    drop(launcher);
    if let Some(procs) = &cgroup_procs {
        // The kernel checks the credentials of the broker, which opened the file.
        rustix::io::write(procs, b"0").context("enter the session's cgroup")?;
    }
    setns(namespace, CloneFlags::CLONE_NEWUSER)
        .context_with_remedy("enter the session's user namespace", NAMESPACE_REMEDY)?;

    let kept_fds: Vec<_> =
        [broker.as_fd()].into_iter().chain(bind_mounts.iter().flat_map(BindMounts::iter_fds)).collect();
    let config = supervisor::SupervisorConfig {
        plan,
        bind_mounts: bind_mounts.as_ref(),
        has_cgroup: cgroup_procs.is_some(),
        watch_limit,
    };
    paddock_sys::fork(SESSION_NAMESPACES, &kept_fds, || broker.report_failure(supervisor::run(broker, config)))
        .context_with_remedy("create the session's namespaces", NAMESPACE_REMEDY)
        .map(drop)
}

/// The client's umask, which the sandbox uses so that new files get the modes that the caller expects.
fn read_peer_umask(connection: &OwnedFd) -> Option<u32> {
    let pid = getsockopt(connection, PeerCredentials).ok()?.pid();
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8).ok()
}

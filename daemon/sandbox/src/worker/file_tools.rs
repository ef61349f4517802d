//! The confined process that runs the file tools.

use std::path::Path;

use nix::sys::signal::{SigSet, Signal};
use paddock_policy::MAX_SCRIPT_BYTES;
use paddock_proto::extensions;
use prost::Message;

use super::WorkerMessage;
use crate::path_protection::{PathRestrictions, ProtectionRules, WorkspaceGuard};
use crate::plan::Plan;
use crate::rootfs::SCRATCH_DIRECTORIES;
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt};
use paddock_messages::Request;
use paddock_messages::layout::{EXTENSIONS, HOME};
use paddock_workspace::files::{Location, Workspace};

pub(super) fn serve_requests(
    rules: &ProtectionRules<'_>,
    restrictions: &PathRestrictions,
    channel: &Channel,
) -> Result<()> {
    let guard = WorkspaceGuard::new(rules, restrictions, &rules.plan.workspace);
    let plan = rules.plan;
    let workspace = Workspace::open(&plan.workspace, &guard, plan.limits.output).context("open the workspace")?;
    let locate = |path: &Path| locate_path(plan, path);
    let workspace = workspace.with_locations(&locate);
    while let Ok((request, _)) = channel.receive::<Request>() {
        // Blocks SIGTERM so that a cancellation does not interrupt a write.
        let writes = matches!(&request, Request::RunFileTool(it) if it.request.writes())
            || matches!(request, Request::ApplyChange(_));
        let blocked = if writes { SigSet::from(Signal::SIGTERM) } else { SigSet::empty() };
        blocked.thread_set_mask().context("mask signals")?;
        let response = match request {
            Request::RunFileTool(it) => WorkerMessage::respond(it, |it| workspace.run_tool(it.request)),
            Request::ProposeChange(it) => WorkerMessage::respond(it, |it| workspace.propose_change(&it.request)),
            Request::ApplyChange(it) => WorkerMessage::respond(it, |it| workspace.apply_change(&it.change)),
            Request::RunProbe(it) => WorkerMessage::respond(it, |it| super::probes::run_probe(it.attempt, &it.target)),
            Request::ReadScript(it) => {
                WorkerMessage::respond(it, |it| workspace.read_script(&it.path, MAX_SCRIPT_BYTES))
            }
            Request::FindExtensions(it) => {
                WorkerMessage::respond(it, |_| extensions::of_workspace(&plan.workspace).encode_to_vec().into())
            }
            _ => WorkerMessage::reject_request(),
        };
        channel.send(&response, &[]).context("send the response to the supervisor")?;
    }
    Ok(())
}

/// Classifies an absolute `path` without symlinks that is outside the workspace.
pub(super) fn locate_path(plan: &Plan, path: &Path) -> Location {
    // The guard explains why an added directory is read-only.
    if plan.find_root(path).is_some() {
        return Location::Journalled;
    }
    if let Some((_, purpose)) = plan.find_bind(path) {
        return if purpose.is_writable() { Location::HostWritable } else { Location::ReadOnly };
    }
    // An entry of a scratch directory that leads to a planned path is generated, and lacks the host's other entries.
    let is_generated = |entry: &Path| {
        let mut planned = plan.binds.keys().chain(plan.symlinks.keys()).chain(plan.files.keys());
        planned.any(|planned| planned.starts_with(entry))
    };
    let is_scratch = |directory: &Path| SCRATCH_DIRECTORIES.iter().any(|scratch| directory == Path::new(scratch));
    let scratch_entry = path.ancestors().find(|ancestor| ancestor.parent().is_some_and(is_scratch));
    if path.starts_with(HOME) || is_scratch(path) || scratch_entry.is_some_and(|entry| !is_generated(entry)) {
        Location::Private
    } else if path.starts_with(EXTENSIONS) || plan.files.contains_key(path) {
        Location::ReadOnly
    } else if path.starts_with("/proc") || path.starts_with("/dev") {
        Location::Kernel
    } else {
        Location::Unmounted
    }
}

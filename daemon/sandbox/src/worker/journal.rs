//! The confined processes that use the undo journal. Their working directory is a detached mount of the account's undo
//! stores, so no other process can reach those by path.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use paddock_proto::v1::{ChangeReport, Selection};
use prost::Message;

use super::file_tools::locate_path;
use super::{RecorderRequest, WorkerMessage};
use crate::path_protection::{PathRestrictions, ProtectionRules, WorkspaceGuard};
use crate::plan::Root;
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt};
use paddock_messages::{QueryHistory, Request, SandboxError};
use paddock_workspace::files::{Guard, Workspace};
use paddock_workspace::undo::{HEARTBEAT_INTERVAL, History, JournalContext, Progress, Recorder};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// The recorder outlives any set of path restrictions, so it mounts none. Each request lists the hidden paths instead.
#[derive(Default)]
struct HiddenPaths(RwLock<HashSet<PathBuf>>);

impl Guard for HiddenPaths {
    fn get_hidden_reason(&self, path: &Path, _: bool) -> Option<String> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(path).then(String::new)
    }

    fn get_unwritable_reason(&self, _: &Path, _: bool) -> Option<String> {
        Some("The recorder only reads.".into())
    }

    fn get_pinned_reason(&self, path: &Path) -> Option<String> {
        self.get_unwritable_reason(path, true)
    }
}

fn build_context<'s>(
    rules: &'s ProtectionRules<'s>,
    root: &'s Root,
    workspace: &'s Workspace<'s>,
) -> JournalContext<'s> {
    JournalContext {
        workspace,
        rules: &rules.patterns,
        store: Path::new(&root.storage_key),
        settings: &rules.plan.undo,
    }
}

pub(super) fn serve_recorder_requests(rules: &ProtectionRules<'_>, root: &Root, channel: &Channel) -> Result<()> {
    let guard = HiddenPaths::default();
    let workspace = Workspace::open(&root.path, &guard, 0).context("open the workspace")?;
    // Resolves paths as the file tools do, so that nobody is asked about a write that the patterns refuse.
    let (no_restrictions, locate) = (PathRestrictions::default(), |path: &Path| locate_path(rules.plan, path));
    let pattern_guard = WorkspaceGuard::new(rules, &no_restrictions, &root.path);
    let resolver =
        Workspace::open(&root.path, &pattern_guard, 0).context("open the workspace")?.with_locations(&locate);
    let mut recorder = Recorder::new(build_context(rules, root, &workspace));
    loop {
        wait_for_request(channel, &recorder);
        let Ok((RecorderRequest { request, hidden, changes }, fds)) = channel.receive() else { return Ok(()) };
        *guard.0.write().unwrap_or_else(PoisonError::into_inner) = hidden.into_iter().map(PathBuf::from).collect();
        recorder.note_changes(changes);
        let response = match request {
            Request::PrepareBaseline(it) => WorkerMessage::respond(it, |_| prepare_baseline(&mut recorder, fds)),
            Request::BeginCheckpoint(it) => WorkerMessage::respond(it, |it| {
                recorder.output_files = it.output_files;
                let mut checkpoint = recorder.begin_call(it.call, &it.scope);
                // An added directory's recorder gets the same paths.
                if root.path == rules.plan.workspace {
                    checkpoint.irreversible.extend(resolver.list_unjournalled_paths(&it.scope));
                }
                checkpoint
            }),
            Request::EndCheckpoint(it) => WorkerMessage::respond(it, |it| {
                recorder.set_added_directories(it.added_directories);
                recorder.end_call()
            }),
            Request::AbortCheckpoint(it) => WorkerMessage::respond(it, |_| recorder.abort_call()),
            Request::DetachCheckpoint(it) => WorkerMessage::respond(it, |_| recorder.detach_call()),
            Request::EndJob(it) => WorkerMessage::respond(it, |_| recorder.end_job()),
            Request::FlushJobs(it) => WorkerMessage::respond(it, |_| recorder.flush_jobs()),
            Request::FinishRecording(it) => WorkerMessage::respond(it, |_| recorder.finish_session()),
            _ => WorkerMessage::reject_request(),
        };
        channel.send(&response, &[]).context("send the response to the supervisor")?;
    }
}

fn wait_for_request(channel: &Channel, recorder: &Recorder) {
    let timeout = PollTimeout::try_from(HEARTBEAT_INTERVAL).unwrap_or(PollTimeout::NONE);
    while recorder.needs_heartbeat() && poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], timeout) == Ok(0) {
        recorder.write_heartbeat();
    }
}

/// Reports progress on the socket in `fds` as two big-endian `u64`s: the count done, and the total or 0 if unknown.
fn prepare_baseline(recorder: &mut Recorder, fds: Vec<OwnedFd>) {
    let (socket, last_report_time) = (fds.into_iter().next().map(File::from), Mutex::new(Instant::now()));
    recorder.prepare_baseline(&|Progress { done, total }| {
        if let (Some(mut socket), Ok(mut last_report_time)) = (socket.as_ref(), last_report_time.try_lock())
            && last_report_time.elapsed() > PROGRESS_INTERVAL
        {
            *last_report_time = Instant::now();
            let _ = socket.write_all([done.to_be_bytes(), total.unwrap_or(0).to_be_bytes()].as_flattened());
        }
    });
}

pub(super) fn serve_history_requests(
    rules: &ProtectionRules<'_>,
    root: &Root,
    restrictions: &PathRestrictions,
    channel: &Channel,
) -> Result<()> {
    let guard = WorkspaceGuard::new(rules, restrictions, &root.path);
    let workspace = Workspace::open(&root.path, &guard, 0).context("open the workspace")?;
    while let Ok((Request::QueryHistory(query), fds)) = channel.receive() {
        let response = match query_history(build_context(rules, root, &workspace), &query, fds) {
            Ok(report) => WorkerMessage::respond(query, |_| Ok(report.encode_to_vec())),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                WorkerMessage::respond(query, |_| Err(error.to_string()))
            }
            Err(error) => {
                WorkerMessage::Response(Err(SandboxError::Failed(format!("cannot use the undo store: {error}"))))
            }
        };
        channel.send(&response, &[]).context("send the response to the supervisor")?;
    }
    Ok(())
}

fn query_history(
    context: JournalContext<'_>,
    QueryHistory { selection, undo, path_prefix, .. }: &QueryHistory,
    fds: Vec<OwnedFd>,
) -> io::Result<ChangeReport> {
    // An undo handles SIGTERM between two paths, so that its response says whether it has finished.
    let signals = SigSet::from(Signal::SIGTERM);
    let cancellation = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    if undo.is_some() { signals.thread_block() } else { signals.thread_unblock() }?;
    let is_cancelled = || poll(&mut [PollFd::new(cancellation.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
    let (mut history, selection) = (History::open(context)?, Selection::decode(selection.as_slice())?);
    history.is_cancelled = &is_cancelled;
    history.path_prefix = Path::new(path_prefix);
    match (*undo, fds.into_iter().next()) {
        (Some(options), _) => history.undo(&selection, options),
        (None, None) => history.diff(&selection, &mut io::sink()),
        (None, Some(socket)) => {
            let mut patch = BufWriter::with_capacity(64 << 10, File::from(socket));
            history.diff(&selection, &mut patch).and_then(|report| patch.flush().map(|()| report))
        }
    }
}

//! A session's requests to its recorders, one for the workspace and one for each writable added directory. The write
//! lock serializes writers, so each change belongs to one call.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::{join_all, try_join_all};
use paddock_messages::text::format_path;
use paddock_messages::undo::{Call, Checkpoint, LostPath, RecordedChanges, Scope};
use paddock_messages::{BeginCheckpoint, DetachCheckpoint, EndCheckpoint, EndJob, PrepareBaseline, SandboxError};
use paddock_proto::v1::CheckpointEvent;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::error::{BrokerError, Result};
use crate::runtime::lock;
use crate::session_context::{ControlRequest, SessionContext};
use crate::undo_locks::{UndoLock, WriterGuard};

const MAX_NAMED_PATHS: usize = 5;

pub struct Checkpoints {
    session: Arc<SessionContext>,
    write_mutex: Arc<tokio::sync::Mutex<()>>,
    /// One for each of the session's `journal_roots`.
    undo_locks: Vec<Arc<UndoLock>>,
    undo_cancellation: Mutex<CancellationToken>,
    /// The channel closes when the baseline is complete.
    progress: OnceLock<watch::Receiver<CheckpointEvent>>,
    warnings: Mutex<HashSet<String>>,
}

/// Exclusive lock for workspace writes and recorder requests.
pub struct WriteLockGuard {
    checkpoints: Arc<Checkpoints>,
    _guard: OwnedMutexGuard<()>,
    writer_guards: Vec<WriterGuard>,
}

/// While this exists, a background job may write, so changes cannot be attributed to a call.
pub struct WritingJob(Arc<Checkpoints>);

impl Drop for WritingJob {
    fn drop(&mut self) {
        let checkpoints = Arc::clone(&self.0);
        // If the session has ended, its supervisor ends the job's checkpoint.
        tokio::spawn(async move { drop(checkpoints.acquire_write_lock().await.send_to_all(|| EndJob {}).await) });
    }
}

impl Checkpoints {
    pub fn new(session: Arc<SessionContext>) -> Self {
        Self {
            undo_locks: session.journal_roots.iter().map(|root| session.quota.undo_locks.get_lock(root)).collect(),
            session,
            write_mutex: Arc::default(),
            undo_cancellation: Mutex::default(),
            progress: OnceLock::new(),
            warnings: Mutex::default(),
        }
    }

    /// Returns false if `warning` has already been shown in this session.
    pub fn is_new_warning(&self, warning: &str) -> bool {
        lock(&self.warnings).insert(warning.into())
    }

    pub fn get_progress(&self) -> Option<watch::Receiver<CheckpointEvent>> {
        self.progress.get().cloned()
    }

    /// The workspace's lock, which the account's other sessions there share.
    pub fn get_undo_lock(&self) -> Option<Arc<UndoLock>> {
        self.undo_locks.first().cloned()
    }

    pub fn create_undo_token(&self) -> CancellationToken {
        lock(&self.undo_cancellation).child_token()
    }

    /// Cancels the undos that have started, and no later one.
    pub fn cancel_undos(&self) {
        std::mem::take(&mut *lock(&self.undo_cancellation)).cancel();
    }

    pub async fn acquire_write_lock(self: &Arc<Self>) -> WriteLockGuard {
        self.create_guard(Arc::clone(&self.write_mutex).lock_owned().await)
    }

    pub fn try_acquire_write_lock(self: &Arc<Self>) -> Option<WriteLockGuard> {
        Some(self.create_guard(Arc::clone(&self.write_mutex).try_lock_owned().ok()?))
    }

    fn create_guard(self: &Arc<Self>, guard: OwnedMutexGuard<()>) -> WriteLockGuard {
        WriteLockGuard { checkpoints: Arc::clone(self), _guard: guard, writer_guards: Vec::new() }
    }

    /// Starts building the baseline on the first call, and returns its progress.
    pub fn prepare_baseline(self: &Arc<Self>) -> watch::Receiver<CheckpointEvent> {
        let start = || {
            let (progress, receiver) = watch::channel(CheckpointEvent::default());
            let checkpoints = Arc::clone(self);
            // A failure recurs in the first call's checkpoint, which reports it.
            tokio::spawn(async move { checkpoints.acquire_write_lock().await.build_baseline(progress).await });
            receiver
        };
        self.progress.get_or_init(start).clone()
    }
}

impl WriteLockGuard {
    fn get_roots(&self) -> &[std::path::PathBuf] {
        &self.checkpoints.session.journal_roots
    }

    /// Waits for other sessions' undos in the journalled directories.
    pub async fn register_writer(mut self) -> Self {
        self.writer_guards = join_all(self.checkpoints.undo_locks.iter().map(|it| it.register_writer())).await;
        self
    }

    /// Waits for the response even if the call is cancelled, because the recorder must not be interrupted.
    async fn send_request<R: ControlRequest>(
        &self,
        root_index: usize,
        request: R,
        fds: Vec<OwnedFd>,
    ) -> Result<Result<R::Response, SandboxError>> {
        let reply = self.checkpoints.session.send_journal_request(root_index, request, fds)?.receive_response().await;
        Ok(reply.ok_or_else(|| BrokerError::session_ended("its sandbox has died"))?.result)
    }

    /// If the recorder has died, a new one gets the request, and reconciles the directory with the last checkpoint.
    /// The inner error is the cause of a failure.
    async fn send_with_retry<R: ControlRequest>(
        &self,
        root_index: usize,
        build_request: impl Fn() -> R,
    ) -> Result<Result<R::Response, String>> {
        let mut response = self.send_request(root_index, build_request(), Vec::new()).await?;
        if matches!(response, Err(SandboxError::WorkerExited(_))) {
            response = self.send_request(root_index, build_request(), Vec::new()).await?;
        }
        Ok(response.map_err(|error| match error {
            SandboxError::Failed(reason) => reason,
            _ => "the recorder has died, perhaps at limits.memory".into(),
        }))
    }

    /// Ignores a recorder's failure, which recurs in the next checkpoint.
    pub async fn send_to_all<R: ControlRequest>(&self, build_request: impl Fn() -> R) -> Result<()> {
        try_join_all((0..self.get_roots().len()).map(|index| self.send_with_retry(index, &build_request)))
            .await
            .map(drop)
    }

    /// Saves `scope` in every journal. `scope` and `output_files` are relative to the workspace.
    pub async fn begin_checkpoint(&self, call: &Call, scope: &Scope, output_files: &[String]) -> Result<Checkpoint> {
        let workspace = &self.checkpoints.session.workspace;
        let to_absolute =
            |path: &str| if path.starts_with('~') { path.into() } else { workspace.join(path).display().to_string() };
        let added: Vec<_> = self.get_roots().iter().skip(1).map(|root| root.display().to_string()).collect();
        let build_request = |root_index| match root_index {
            0 => BeginCheckpoint {
                call: Call { added_directories: added.clone(), ..call.clone() },
                scope: scope.clone(),
                output_files: output_files.to_vec(),
            },
            _ => BeginCheckpoint { call: call.clone(), scope: scope.map_paths(to_absolute), output_files: Vec::new() },
        };
        let requests =
            (0..self.get_roots().len()).map(|index| self.send_with_retry(index, move || build_request(index)));
        let mut merged = Checkpoint::default();
        for (index, response) in try_join_all(requests).await?.into_iter().enumerate() {
            let part = response.unwrap_or_else(|cause| Checkpoint { failure: Some(cause), ..Checkpoint::default() });
            merged.warning = merged.warning.or(part.warning.map(|warning| self.qualify_message(index, warning)));
            merged.failure = merged.failure.or(part.failure.map(|cause| self.qualify_message(index, cause)));
            merged.irreversible.extend(part.irreversible.into_iter().map(|lost| self.qualify_lost_path(index, lost)));
        }
        Ok(merged)
    }

    /// The workspace's journal comes last, because it records which added directories the call changed.
    async fn record_changes(&self) -> RecordedChanges {
        let end_in_root = async |root_index, added_directories: Vec<String>| {
            match self
                .send_with_retry(root_index, || EndCheckpoint { added_directories: added_directories.clone() })
                .await
            {
                Ok(Ok(recorded)) => recorded,
                Ok(Err(cause)) => {
                    let lost =
                        LostPath { path: ".".into(), reason: format!("the changes were not journalled: {cause}") };
                    RecordedChanges { lost: vec![lost], lost_total: 1, has_changes: true, ..RecordedChanges::default() }
                }
                // The supervisor of an ended session records the changes, or else the next recorder does.
                Err(_) => RecordedChanges::default(),
            }
        };
        let added = join_all((1..self.get_roots().len()).map(|index| end_in_root(index, Vec::new()))).await;
        let changed = added.iter().zip(self.get_roots().iter().skip(1)).filter(|(recorded, _)| recorded.has_changes);
        let mut merged = end_in_root(0, changed.map(|(_, root)| root.display().to_string()).collect()).await;
        for (part, index) in added.into_iter().zip(1..) {
            merged.paths.extend(part.paths.into_iter().map(|path| self.qualify_path(index, path)));
            merged.lost.extend(part.lost.into_iter().map(|lost| self.qualify_lost_path(index, lost)));
            (merged.total, merged.lost_total) = (merged.total + part.total, merged.lost_total + part.lost_total);
            merged.warning = merged.warning.or(part.warning.map(|warning| self.qualify_message(index, warning)));
        }
        merged
    }

    /// Paths in an added directory are absolute.
    fn qualify_path(&self, root_index: usize, path: String) -> String {
        if root_index == 0 { path } else { self.get_roots()[root_index].join(path).display().to_string() }
    }

    fn qualify_lost_path(&self, root_index: usize, lost: LostPath) -> LostPath {
        LostPath { path: self.qualify_path(root_index, lost.path), ..lost }
    }

    fn qualify_message(&self, root_index: usize, message: String) -> String {
        if root_index == 0 { message } else { format!("in {}, {message}", format_path(&self.get_roots()[root_index])) }
    }

    /// Releases the lock of a call that continues as a background job.
    pub async fn detach_job(self) -> Result<WritingJob> {
        self.send_to_all(|| DetachCheckpoint {}).await.map(|()| WritingJob(self.checkpoints))
    }

    async fn build_baseline(self, progress: watch::Sender<CheckpointEvent>) -> Option<()> {
        let (remote_end, mut local_end) = UnixStream::pair().ok()?;
        let relay = async {
            while let (Ok(done), Ok(total)) = (local_end.read_u64().await, local_end.read_u64().await) {
                progress.send_replace(CheckpointEvent { done, total, warning: String::new() });
            }
            std::future::pending().await
        };
        // Only the workspace's recorder reports progress.
        let mut fds = vec![remote_end.into_std().ok()?.into()];
        let requests = (0..self.get_roots().len())
            .map(|index| self.send_request(index, PrepareBaseline {}, std::mem::take(&mut fds)));
        tokio::select! {
            _ = join_all(requests) => {}
            () = relay => {}
            _ = self.checkpoints.session.wait_until_ended() => {}
        }
        // Releases the lock before `progress` closes, so that a call waiting for the baseline finds it free.
        drop(self);
        Some(())
    }
}

/// Records the call's changes and releases the lock.
pub async fn end_checkpoint(guard: Option<WriteLockGuard>) -> RecordedChanges {
    match guard {
        Some(guard) => guard.record_changes().await,
        None => RecordedChanges::default(),
    }
}

/// The note for a call's result that names the changes which undo cannot revert.
pub fn describe_lost_changes(RecordedChanges { lost, lost_total, .. }: &RecordedChanges) -> Option<String> {
    (!lost.is_empty()).then(|| format!("Cannot be undone: {}.", format_lost_paths(lost, *lost_total)))
}

/// Formats `lost`, which is the start of `total` paths, as "a, b (reason); c (reason) and 4 more".
pub fn format_lost_paths(lost: &[LostPath], total: usize) -> String {
    let named = &lost[..lost.len().min(MAX_NAMED_PATHS)];
    let format_group = |group: &[LostPath]| {
        let paths: Vec<_> = group.iter().map(|it| format_path(Path::new(&it.path))).collect();
        format!("{} ({})", paths.join(", "), group[0].reason)
    };
    let groups: Vec<_> = named.chunk_by(|left, right| left.reason == right.reason).map(format_group).collect();
    match total.saturating_sub(named.len()) {
        0 => groups.join("; "),
        remaining_count => format!("{} and {remaining_count} more", groups.join("; ")),
    }
}

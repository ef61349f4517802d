//! Journals the writing calls of one session, which run one at a time.

mod checkpoint;
mod summary;

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use paddock_messages::undo::{Call, Checkpoint, RecordedChanges, Scope};

use super::baseline::Baseline;
use super::context::JournalContext;
use super::path_snapshot::PathSnapshot;
use super::recovery::{PendingCall, SavedCheckpoint};
use super::state::{Change, ExclusionReason};
use super::store::{CallFile, Entry, Kind, Slot, Store, WriterRegistration};
use super::tree::{Marks, ProgressCallback, read_file_clock};
use crate::files::error::describe_io_error;
use crate::watcher::ChangedPaths;
use summary::summarize_entries;

/// How often `write_heartbeat` must be called while `needs_heartbeat` is true.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

pub struct Recorder<'r> {
    context: JournalContext<'r>,
    store: Option<Store>,
    slot: Option<Slot>,
    baseline: Option<Baseline>,
    /// The paths that may differ from the baseline.
    marks: Marks,
    /// These two are held while a call or a job may write.
    registration: Option<WriterRegistration>,
    call_file: Option<CallFile>,
    /// The record in `call_file`.
    pending_call: Option<PendingCall>,
    active_call: Option<ActiveCall>,
    /// Calls that ran while the store could not be opened.
    unlogged_entries: Vec<Entry>,
    /// Background jobs that may write.
    job_count: usize,
    /// The files that the client's own output is redirected to.
    pub output_files: Vec<String>,
    /// Disabled in tests of change tracking, whose bugs a full scan would mask.
    pub(super) allows_full_scan: bool,
}

enum ActiveCall {
    Command { start_time: Instant, overlaps_jobs: bool },
    FileTool(Box<PathSnapshot>),
    WithoutCheckpoint(Call),
}

impl<'r> Recorder<'r> {
    /// Does no I/O.
    pub fn new(context: JournalContext<'r>) -> Self {
        Self {
            context,
            store: None,
            slot: None,
            baseline: None,
            marks: Marks::default(),
            registration: None,
            call_file: None,
            pending_call: None,
            active_call: None,
            unlogged_entries: Vec::new(),
            job_count: 0,
            output_files: Vec::new(),
            allows_full_scan: true,
        }
    }

    /// Must precede each other method, with the paths that have changed since the previous call.
    pub fn note_changes(&mut self, changed: ChangedPaths) {
        if self.baseline.is_some() {
            self.marks.add_changed_paths(changed);
        }
    }

    /// Builds the baseline ahead of the first command.
    pub fn prepare_baseline(&mut self, progress: ProgressCallback) {
        if self.baseline.is_none() && self.active_call.is_none() {
            // An error recurs when the next call starts, and is reported then.
            let _ = self.with_store(|recorder, store| {
                recorder.recover_and_lock(store, false)?;
                recorder.save_checkpoint(store, None, progress)?;
                recorder.save_baseline(store)
            });
        }
    }

    /// Must precede a call that may write. `end_call` or `abort_call` must follow.
    pub fn begin_call(&mut self, call: Call, scope: &Scope) -> Checkpoint {
        let result = self.with_store(|recorder, store| {
            recorder.recover_and_lock(store, false)?;
            // Without the reserve, a recovery logs the call when there is space again.
            let _ = store.get_log().reserve_space();
            let mut path_snapshot = PathSnapshot::new(&recorder.context, scope);
            let checkpoint = recorder.save_checkpoint(store, path_snapshot.as_mut(), &|_| {})?;
            if recorder.registration.is_none() {
                recorder.registration = Some(store.register_writer()?);
            }
            let overlaps_jobs = recorder.job_count > 0;
            let saved = match path_snapshot.as_ref().filter(|it| !(overlaps_jobs || it.needs_baseline())) {
                Some(PathSnapshot { scope, tree }) => {
                    SavedCheckpoint::Paths { scope: scope.clone(), tree: tree.encode()? }
                }
                None => recorder.save_baseline(store)?,
            };
            recorder.write_pending_call(recorder.build_pending_call(store, call.clone(), saved))?;
            let command = ActiveCall::Command { start_time: Instant::now(), overlaps_jobs };
            recorder.active_call = Some(path_snapshot.map_or(command, |it| ActiveCall::FileTool(Box::new(it))));
            Ok(checkpoint)
        });
        result.unwrap_or_else(|error| {
            self.active_call = Some(ActiveCall::WithoutCheckpoint(call.clone()));
            // Lets a recovery report the call even if the log cannot grow. After an error, `end_call` remembers it.
            let _ = self.with_store(|recorder, store| {
                recorder.lock_call_file(store).inspect_err(|_| recorder.mark_unlogged_record(store))?;
                recorder.write_pending_call(recorder.build_pending_call(store, call, SavedCheckpoint::Missing))
            });
            Checkpoint { failure: Some(describe_io_error(&error)), ..Checkpoint::default() }
        })
    }

    /// Ends the active call, which has not run.
    pub fn abort_call(&mut self) {
        if self.active_call.take().is_some() && self.pending_call.is_some() {
            // After an error, a recovery compares the workspace with the checkpoint.
            let _ = self.with_store(|recorder, store| recorder.finish_pending_call(store));
        }
    }

    /// Replaces the active call's added directories, which it may have changed, with those that it did change.
    pub fn set_added_directories(&mut self, directories: Vec<String>) {
        if let Some(pending) = &mut self.pending_call {
            pending.call.added_directories = directories;
        }
    }

    /// Must follow the exit of the call's last process. If another recorder began the call and was killed, this returns
    /// the call's changes too.
    pub fn end_call(&mut self) -> RecordedChanges {
        let active_call = self.active_call.take();
        if let Some(ActiveCall::WithoutCheckpoint(call)) = &active_call
            && self.pending_call.is_none()
        {
            let changes = vec![Change::unknown(ExclusionReason::NoCheckpoint)];
            self.unlogged_entries.push(Entry::new(Kind::Interrupted, call.clone(), changes));
        }
        let mut summary = None;
        let result = self.with_store(|recorder, store| {
            let entry = match active_call {
                Some(ActiveCall::Command { start_time, overlaps_jobs }) => {
                    recorder.record_command(store, start_time, overlaps_jobs)?
                }
                Some(ActiveCall::FileTool(path_snapshot)) => recorder.record_file_tool(store, *path_snapshot)?,
                Some(ActiveCall::WithoutCheckpoint(_)) | None => {
                    (recorder.call_file, recorder.pending_call) = (None, None);
                    summary = Some(summarize_entries(&recorder.recover_and_lock(store, true)?, &store.objects));
                    return Ok(());
                }
            };
            // Unsaved content is still in the workspace, and the next checkpoint retries it.
            let _ = store.flush_objects();
            let entries = [entry];
            summary = Some(summarize_entries(&entries, &store.objects));
            store.get_log().append(&entries)?;
            recorder.finish_pending_call(store)
        });
        let warning = result
            .err()
            .map(|error| format!("this call's changes could not be journalled yet: {}", describe_io_error(&error)));
        RecordedChanges { warning, ..summary.unwrap_or_default() }
    }

    /// Ends the active call, whose command continues as a background job.
    pub fn detach_call(&mut self) {
        self.job_count += 1;
        self.end_call();
    }

    /// Journals the remaining changes of a background job that has exited.
    pub fn end_job(&mut self) {
        self.update_jobs(self.job_count.saturating_sub(1));
    }

    /// Journals what jobs have changed so far.
    pub fn flush_jobs(&mut self) {
        self.update_jobs(self.job_count);
    }

    /// Journals whatever is still unrecorded after the client has disconnected and all processes have exited.
    pub fn finish_session(&mut self) {
        if self.active_call.is_some() {
            self.end_call();
        }
        self.update_jobs(0);
        if self.baseline.is_some() || !self.unlogged_entries.is_empty() {
            // The saved baseline is only a cache for the next session.
            let _ = self.with_store(|recorder, store| {
                recorder.recover_and_lock(store, false)?;
                recorder.save_baseline(store)
            });
        }
    }

    pub fn needs_heartbeat(&self) -> bool {
        self.pending_call.is_some()
    }

    /// Records that the call or the jobs are still running, so that a recovery can tell later changes from theirs.
    pub fn write_heartbeat(&self) {
        self.call_file.iter().for_each(|file| drop(file.write_heartbeat(read_file_clock())));
    }

    fn update_jobs(&mut self, remaining_job_count: usize) {
        if self.job_count > 0 && self.active_call.is_none() {
            // After an error, a recovery finds the changes.
            let _ = self.with_store(|recorder, store| {
                recorder.recover_and_lock(store, true)?;
                recorder.update_baseline(store, &|_| {})?;
                let _ = store.flush_objects();
                recorder.job_count = remaining_job_count;
                recorder.finish_pending_call(store)
            });
        }
        self.job_count = remaining_job_count;
        self.release_locks_if_idle();
    }

    fn record_file_tool(&mut self, store: &mut Store, mut path_snapshot: PathSnapshot) -> io::Result<Entry> {
        let needs_baseline = path_snapshot.needs_baseline();
        let mut changes = path_snapshot.scan_after_call(&self.context, store)?;
        // While a job runs, this keeps the next scan from attributing the tool's changes to the job.
        if let Some(baseline) = self.baseline.as_mut().filter(|_| needs_baseline || self.job_count > 0) {
            let mut delta = baseline.scan_changes(&self.context, store, std::mem::take(&mut self.marks))?;
            let written_state = changes.iter().find(|change| change.in_place).map(|change| change.after.clone());
            let mut own: HashMap<_, _> =
                changes.iter_mut().map(|change| (&change.path, &mut change.link_peer)).collect();
            delta
                .changes
                .retain_mut(|change| own.get_mut(&change.path).map(|peer| **peer = change.link_peer.take()).is_none());
            changes.extend(delta.changes.extract_if(.., |it| it.in_place && written_state.as_ref() == Some(&it.after)));
            self.log_job_changes(store, delta)?;
        }
        let call = self.get_pending_call()?.call.clone();
        Ok(Entry::new(Kind::Finished, call, changes))
    }

    fn record_command(&mut self, store: &Store, start_time: Instant, overlaps_jobs: bool) -> io::Result<Entry> {
        let baseline = self.baseline.as_mut().ok_or_else(|| io::Error::other("the baseline was lost"))?;
        let mut marks = std::mem::take(&mut self.marks);
        marks.all.is_recursive |= self.allows_full_scan && baseline.can_afford_full_scan(start_time.elapsed());
        let delta = baseline.scan_changes(&self.context, store, marks)?;

        let pending = self.get_pending_call()?;
        let was_only_writer = self.registration.as_ref().is_some_and(WriterRegistration::was_only_writer);
        let concurrent_entries =
            if was_only_writer { Vec::new() } else { store.get_log().read_from(pending.log_end)? };
        let kind = if was_only_writer && !overlaps_jobs { Kind::Finished } else { Kind::Overlapped };
        Ok(pending.build_entry(kind, delta, &concurrent_entries))
    }

    fn get_pending_call(&self) -> io::Result<&PendingCall> {
        self.pending_call.as_ref().ok_or_else(|| io::Error::other("the checkpoint was lost"))
    }

    /// After an error, the baseline is dropped and the call file is unlocked, so that a recovery takes over.
    fn with_store<T>(&mut self, action: impl FnOnce(&mut Self, &mut Store) -> io::Result<T>) -> io::Result<T> {
        let mut store = match self.store.take() {
            Some(store) => store,
            None => self.context.open_store()?,
        };
        let result = store.lock_and_refresh().and_then(|()| action(self, &mut store));
        self.store = Some(store);
        if result.is_err() {
            (self.baseline, self.call_file, self.pending_call) = (None, None, None);
        }
        self.release_locks_if_idle();
        result
    }

    /// Releases the locks if no call or job is active, so that other sessions can prune the store and count as the only
    /// writer.
    fn release_locks_if_idle(&mut self) {
        if self.active_call.is_none() && self.job_count == 0 {
            (self.registration, self.call_file, self.pending_call) = (None, None, None);
            self.store.iter_mut().for_each(Store::unlock);
        }
    }
}

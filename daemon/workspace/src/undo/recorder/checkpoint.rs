//! Saves the state that a call starts from.

use std::io;

use paddock_messages::undo::{Call, Checkpoint};

use super::Recorder;
use crate::files::error::describe_io_error;
use crate::files::text::format_count;
use crate::undo::baseline::{Baseline, ScanDelta};
use crate::undo::path_snapshot::PathSnapshot;
use crate::undo::recovery::{OVERRUN_HEARTBEAT, PendingCall, Recovery, SavedCheckpoint};
use crate::undo::state::Hash;
use crate::undo::store::files::serialize;
use crate::undo::store::{Entry, Kind, Store};
use crate::undo::tree::{ProgressCallback, read_file_clock};

impl Recorder<'_> {
    /// Logs the changes of interrupted calls, and returns them. Then locks this recorder's call file.
    pub(super) fn recover_and_lock(&mut self, store: &mut Store, has_just_ended: bool) -> io::Result<Vec<Entry>> {
        let recovered = Recovery::run(&self.context, store, has_just_ended)?.commit(store)?;
        store.get_log().append(&self.unlogged_entries)?;
        self.unlogged_entries.clear();
        self.lock_call_file(store).map(|()| recovered)
    }

    /// Fails if the slot has the record of an earlier call, which must not be overwritten.
    pub(super) fn lock_call_file(&mut self, store: &Store) -> io::Result<()> {
        if self.slot.take_if(|slot| slot.is_deleted()).is_some() {
            self.call_file = None;
            self.baseline = self.baseline.take().map(Baseline::detach_file);
        }
        let slot = match self.slot.take() {
            Some(slot) => slot,
            None => store.claim_slot()?,
        };
        let slot_number = self.slot.insert(slot).number;
        if self.call_file.as_ref().is_none_or(|file| file.is_deleted()) {
            let file = store.open_call_file(slot_number)?;
            file.lock()?;
            if file.has_record() {
                return Err(io::Error::other("the changes of an earlier call are not logged yet"));
            }
            self.call_file = Some(file);
        }
        Ok(())
    }

    /// Tells a recovery that the slot's unlogged call is not the only one that has written since its checkpoint.
    pub(super) fn mark_unlogged_record(&self, store: &Store) {
        let file = self.slot.as_ref().and_then(|slot| store.open_call_file(slot.number).ok());
        file.iter().for_each(|file| drop(file.write_heartbeat(OVERRUN_HEARTBEAT)));
    }

    /// Saves the paths of `path_snapshot`, or the whole workspace.
    pub(super) fn save_checkpoint(
        &mut self,
        store: &mut Store,
        mut path_snapshot: Option<&mut PathSnapshot>,
        progress: ProgressCallback,
    ) -> io::Result<Checkpoint> {
        let mut write_error = None;
        for is_retry in [false, true] {
            if let Some(path_snapshot) = &mut path_snapshot {
                path_snapshot.scan_before_call(&self.context, store)?;
            }
            if path_snapshot.as_deref().is_none_or(PathSnapshot::needs_baseline) || self.job_count > 0 {
                self.update_baseline(store, progress)?;
            }
            write_error = store.flush_objects().err();
            let is_full = write_error.is_some()
                || match &path_snapshot {
                    Some(path_snapshot) => path_snapshot.tree.unsaved_count > 0,
                    None => self.baseline.as_ref().is_some_and(Baseline::has_newly_unsaved_files),
                };
            store.lock_and_refresh()?;
            if is_retry || !store.needs_pruning(is_full) {
                break;
            }
            // A failed pruning leaves the store unchanged, and the result reports the unsaved files.
            let _ = store.prune(self.list_objects(store, path_snapshot.as_deref()), 0);
            store.has_missing_objects |= is_full;
            if !store.has_missing_objects {
                break;
            }
        }
        if let Some(path_snapshot) = path_snapshot {
            return Ok(Checkpoint {
                irreversible: path_snapshot.list_irreversible_paths(store),
                ..Checkpoint::default()
            });
        }
        let (unsaved_count, unsaved_source_count) =
            self.baseline.as_ref().map_or_default(|it| (it.tree.unsaved_count, it.tree.unsaved_source_count));
        let is_disk_full = store.is_limited_by_disk && unsaved_source_count > 0;
        let files = format_count(unsaved_count as u64, "file");
        let warning = format!(
            "changes to {files} cannot be undone, because the undo store has no room on its disk or within undo.max_size"
        );
        let failure = write_error.map(|error| describe_io_error(&error));
        let failure =
            failure.or_else(|| is_disk_full.then(|| format!("the undo store's disk has no space for {files}")));
        Ok(Checkpoint {
            warning: (unsaved_count > 0 && failure.is_none()).then_some(warning),
            failure,
            irreversible: Vec::new(),
        })
    }

    /// The objects that are known to be in the workspace, the most important first.
    fn list_objects(&self, store: &Store, path_snapshot: Option<&PathSnapshot>) -> Vec<Hash> {
        let mut objects = path_snapshot.map_or_default(|it| it.tree.list_objects());
        objects.append(&mut match &self.baseline {
            Some(baseline) => baseline.list_objects(),
            None => self.load_baseline(store).list_objects(),
        });
        objects
    }

    /// The slot's saved baseline is only a cache here. Another slot's serves if this one has none yet.
    fn load_baseline(&self, store: &Store) -> Baseline {
        let load = |slot_number| Baseline::load(&store.get_tree_path(slot_number), None);
        let load_first = || load(0).map(Baseline::detach_file);
        self.slot.as_ref().and_then(|slot| load(slot.number)).or_else(load_first).unwrap_or_default()
    }

    /// Changes between calls are logged only while a job runs. Otherwise they are the user's.
    pub(super) fn update_baseline(&mut self, store: &mut Store, progress: ProgressCallback) -> io::Result<()> {
        let (marks, mut needs_rebuild) = (std::mem::take(&mut self.marks), store.has_missing_objects);
        let mut baseline = match self.baseline.take() {
            Some(mut baseline) if self.job_count > 0 => {
                let delta = baseline.scan_changes(&self.context, store, marks)?;
                self.log_job_changes(store, delta)?;
                baseline
            }
            Some(mut baseline) => baseline.refresh(&self.context, store, marks).map(|()| baseline)?,
            None => {
                needs_rebuild = true;
                self.load_baseline(store)
            }
        };
        // The rebuild may prune objects that it has just validated.
        for _ in 0..2 {
            if needs_rebuild {
                store.has_missing_objects = false;
                baseline.rebuild(&self.context, store, progress)?;
                needs_rebuild = store.has_missing_objects;
            }
        }
        self.baseline = Some(baseline);
        Ok(())
    }

    pub(super) fn log_job_changes(&self, store: &mut Store, delta: ScanDelta) -> io::Result<()> {
        let Some(pending) = self.pending_call.as_ref().filter(|_| self.job_count > 0) else { return Ok(()) };
        // Only a patch and a redo need the new content.
        let _ = store.flush_objects();
        store.get_log().append(&[pending.build_entry(Kind::BetweenCalls, delta, &[])])
    }

    pub(super) fn save_baseline(&mut self, store: &Store) -> io::Result<SavedCheckpoint> {
        let (Some(baseline), Some(slot)) = (&mut self.baseline, &self.slot) else {
            return Ok(SavedCheckpoint::Missing);
        };
        let version = baseline.save(&store.get_tree_path(slot.number))?;
        Ok(SavedCheckpoint::Baseline { version, scan_time: baseline.scan_time })
    }

    pub(super) fn build_pending_call(&self, store: &Store, call: Call, checkpoint: SavedCheckpoint) -> PendingCall {
        let (log_end, output_files) = (store.get_log().get_end(), self.output_files.clone());
        PendingCall { call, is_between_calls: false, checkpoint, log_end, output_files }
    }

    pub(super) fn write_pending_call(&mut self, pending: PendingCall) -> io::Result<()> {
        let file = self.call_file.as_ref().ok_or_else(|| io::Error::other("the call file is not open"))?;
        file.write_record(&serialize(&pending)?, read_file_clock()).inspect_err(|_| drop(file.clear_record()))?;
        self.pending_call = Some(pending);
        Ok(())
    }

    /// Replaces the record of a call whose changes are logged: with the record of the running jobs, or with none.
    pub(super) fn finish_pending_call(&mut self, store: &Store) -> io::Result<()> {
        match self.pending_call.as_ref().filter(|_| self.job_count > 0).map(|pending| pending.call.clone()) {
            Some(call) => {
                let checkpoint = self.save_baseline(store)?;
                let pending =
                    self.build_pending_call(store, Call { added_directories: Vec::new(), ..call }, checkpoint);
                self.write_pending_call(PendingCall { is_between_calls: true, ..pending })
            }
            None => {
                self.pending_call = None;
                self.call_file.as_ref().map_or(Ok(()), |file| file.clear_record())
            }
        }
    }
}

//! Completes the log after a recorder was killed, or could not write it.
//!
//! Before a call writes, its recorder stores a [`PendingCall`] in its slot, and it clears that after it has logged the
//! changes. If the record is there and nobody holds its lock, the changes are the difference between the workspace and
//! the record's checkpoint.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use paddock_messages::undo::Call;
use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, ScanDelta};
use super::context::JournalContext;
use super::git_state::GitChange;
use super::path_snapshot::{PathSnapshot, SnapshotScope};
use super::state::{Change, ExclusionReason, State};
use super::store::{CallFile, Entry, Kind, Store};
use super::tree::{Marks, NANOSECONDS_PER_SECOND, Tree, TreeVersion};

/// A change that is this much newer than the last heartbeat was made after the call had been killed.
const HEARTBEAT_TOLERANCE: i64 = NANOSECONDS_PER_SECOND;

/// Replaces the heartbeat of a record if a later call has run before the record could be recovered.
pub const OVERRUN_HEARTBEAT: i64 = 0;

/// It is stored with postcard, so the order of its fields and variants must not change.
#[derive(Serialize, Deserialize)]
pub struct PendingCall {
    pub call: Call,
    /// `call` has ended, and only jobs run.
    pub is_between_calls: bool,
    pub checkpoint: SavedCheckpoint,
    /// The length of the log when the checkpoint was made.
    pub log_end: u64,
    /// The files that the client's own output is redirected to.
    pub output_files: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum SavedCheckpoint {
    Missing,
    Baseline { version: TreeVersion, scan_time: i64 },
    Paths { scope: SnapshotScope, tree: Vec<u8> },
}

impl PendingCall {
    /// Builds the entry for `delta`, without the changes that are known to have another author. `concurrent_entries` are
    /// those that were logged since the checkpoint.
    pub fn build_entry(&self, kind: Kind, mut delta: ScanDelta, concurrent_entries: &[Entry]) -> Entry {
        let attributed = concurrent_entries.iter().filter(|entry| entry.kind == Kind::Finished || entry.is_undo());
        let foreign_states: HashMap<_, _> =
            attributed.flat_map(|entry| &entry.changes).map(|change| (&change.path, &change.after)).collect();
        delta.changes.retain(|Change { path, before, after, .. }| {
            let has_grown = *before != State::Absent && after.get_size() > before.get_size();
            let is_client_output = has_grown && self.output_files.iter().any(|file| path == file);
            !is_client_output && foreign_states.get(path) != Some(&after)
        });
        Entry { git_changes: delta.git_changes, ..Entry::new(kind, self.call.clone(), delta.changes) }
    }
}

#[derive(Default)]
pub struct Recovery {
    /// The changes of the interrupted calls. They are not in the log until `commit` succeeds.
    pub entries: Vec<Entry>,
    /// The calls that are still running.
    pub running_calls: Vec<Call>,
    call_files: Vec<CallFile>,
}

impl Recovery {
    /// `has_just_ended` means that the interrupted call outlived its recorder, so its last heartbeat says nothing.
    pub fn run(context: &JournalContext, store: &Store, has_just_ended: bool) -> io::Result<Self> {
        let mut recovery = Self::default();
        for file in store.list_call_files()?.into_iter().filter(CallFile::has_record) {
            let is_interrupted = file.try_lock();
            let Some((record, heartbeat)) = file.read_record() else { continue };
            // A record is torn only if it was being written, and then its call has not started.
            match postcard::from_bytes::<PendingCall>(&record) {
                Ok(pending) if is_interrupted && heartbeat == OVERRUN_HEARTBEAT => {
                    recovery.entries.append(&mut recover_call(context, store, &pending, file.slot_number, i64::MAX)?);
                    let changes = vec![Change::unknown(ExclusionReason::NoCheckpoint)];
                    recovery.entries.push(Entry::new(Kind::Interrupted, pending.call, changes));
                }
                Ok(pending) if is_interrupted => {
                    let end_time = if has_just_ended { i64::MAX } else { heartbeat + HEARTBEAT_TOLERANCE };
                    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(heartbeat.unsigned_abs());
                    let entries = recover_call(context, store, &pending, file.slot_number, end_time)?;
                    recovery
                        .entries
                        .extend(entries.into_iter().filter(|it| !it.is_empty()).map(|it| Entry { time, ..it }));
                }
                Ok(pending) if !pending.is_between_calls => recovery.running_calls.push(pending.call),
                _ => {}
            }
            recovery.call_files.extend(is_interrupted.then_some(file));
        }
        recovery.entries.sort_by_key(|entry| entry.time);
        Ok(recovery)
    }

    /// Logs and returns the entries. After an error it can be called again.
    pub fn commit(&mut self, store: &mut Store) -> io::Result<Vec<Entry>> {
        // Only a patch and a redo need the new content.
        let _ = store.flush_objects();
        store.get_log().append(&self.entries)?;
        // If a record stays, the next recovery finds its entry in the log.
        self.call_files.drain(..).for_each(|file| drop(file.clear_record()));
        Ok(std::mem::take(&mut self.entries))
    }
}

fn recover_call(
    context: &JournalContext,
    store: &Store,
    pending: &PendingCall,
    slot_number: u32,
    end_time: i64,
) -> io::Result<Vec<Entry>> {
    let concurrent_entries = store.get_log().read_from(pending.log_end)?;
    let is_own =
        |entry: &Entry| (&entry.call.session, entry.call.number) == (&pending.call.session, pending.call.number);
    if concurrent_entries.iter().any(is_own) {
        return Ok(Vec::new());
    }
    let kind = if pending.is_between_calls { Kind::BetweenCalls } else { Kind::Interrupted };
    let Some((tree, mut delta)) = compare_with_checkpoint(context, store, &pending.checkpoint, slot_number)? else {
        return Ok(vec![Entry::new(kind, pending.call.clone(), vec![Change::unknown(ExclusionReason::NoCheckpoint)])]);
    };
    let get_stamp = |change: &Change| tree.get_node(&change.path).map_or_default(|node| node.stamp);
    delta.changes.retain(|change| {
        let is_created_later = change.before == State::Absent && get_stamp(change).birth_time > end_time;
        // A history worker sees the mount that masks a hidden path, and not the file.
        let is_masked = change.before.is_excluded_for(ExclusionReason::Hidden)
            && context.workspace.guard.get_hidden_reason(&change.path, change.before.is_dir()).is_some();
        !(is_created_later || is_masked)
    });
    let root = &context.workspace.root_path;
    let later = ScanDelta {
        changes: (delta.changes)
            .extract_if(.., |change| {
                get_stamp(change).ctime > end_time && !change.is_excluded_for(ExclusionReason::Regenerable)
            })
            .collect(),
        git_changes: delta.git_changes.extract_if(.., |change| read_ctime(root, change) > end_time).collect(),
    };
    let later_kind = if pending.is_between_calls { kind } else { Kind::AfterInterruption };
    Ok([(kind, delta), (later_kind, later)].map(|(kind, it)| pending.build_entry(kind, it, &concurrent_entries)).into())
}

/// Returns the current tree and the changes, or `None` if the checkpoint is lost.
fn compare_with_checkpoint(
    context: &JournalContext,
    store: &Store,
    checkpoint: &SavedCheckpoint,
    slot_number: u32,
) -> io::Result<Option<(Tree, ScanDelta)>> {
    match checkpoint {
        SavedCheckpoint::Missing => Ok(None),
        SavedCheckpoint::Baseline { version, scan_time } => {
            let Some(mut baseline) = Baseline::load(&store.get_tree_path(slot_number), Some(*version)) else {
                return Ok(None);
            };
            baseline.scan_time = *scan_time;
            let delta = baseline.scan_changes(context, store, Marks::recursive_root())?;
            Ok(Some((baseline.tree, delta)))
        }
        SavedCheckpoint::Paths { scope, tree } => {
            let Some(tree) = Tree::decode(tree) else { return Ok(None) };
            let mut snapshot = PathSnapshot { scope: scope.clone(), tree };
            let changes = snapshot.scan_after_call(context, store)?;
            Ok(Some((snapshot.tree, ScanDelta { changes, git_changes: Vec::new() })))
        }
    }
}

/// The ctime of the file that holds `change`, or 0. A repository with a reftable has one file for all its refs.
fn read_ctime(root: &Path, change: &GitChange) -> i64 {
    let path = root.join(change.get_path());
    let reftables = path.ancestors().take_while(|it| *it != root).map(|it| it.join("reftable/tables.list"));
    let file = reftables
        .filter(|_| !path.ends_with("index"))
        .chain([path.clone()])
        .find_map(|it| fs::symlink_metadata(it).ok());
    file.map_or(0, |file| file.ctime().saturating_mul(NANOSECONDS_PER_SECOND).saturating_add(file.ctime_nsec()))
}

//! The change log: one entry for each call that changed something, appended by all sessions of a workspace. Entries are
//! stored with postcard, so the order of fields and variants must not change.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use paddock_messages::undo::Call;
use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

use super::files::{compress, open_lock_file, replace_atomically, serialize};
use crate::undo::git_state::GitChange;
use crate::undo::state::{Change, ChangeId, ExclusionReason, Hash};

pub const LOG_NAME: &str = "changes";
const RESERVED_BYTES: u64 = 16 << 10;
/// For how many sessions the log remembers that their history was evicted.
const MAX_EVICTION_MARKERS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    pub time: SystemTime,
    pub kind: Kind,
    /// The entries of one undo share a random `call.number`.
    pub call: Call,
    /// In the order in which they apply.
    pub changes: Vec<Change>,
    pub git_changes: Vec<GitChange>,
    /// What version 1 of the store knew about the changes that it did not journal.
    pub notes: Vec<String>,
    /// For an undo: it had more to do when this entry was logged.
    pub is_partial: bool,
    /// For an undo: the IDs of the entries that no longer count as the last turn.
    pub skipped_ids: Vec<u64>,
    /// For an undo: the IDs of the entries whose added directories were restored.
    pub restored_directory_ids: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Finished,
    /// A command finished that overlapped a job or another session, which may have made the changes.
    Overlapped,
    /// Changes made while only jobs ran. `call` is the preceding call.
    BetweenCalls,
    /// The difference between the workspace and the checkpoint of a call whose recorder was killed.
    Interrupted,
    /// The part of that difference that is newer than the interruption.
    AfterInterruption,
    Undo,
    /// An undo of an undo.
    Redo,
    /// Replaces entries that were pruned or are damaged.
    Marker,
}

impl Entry {
    pub fn new(kind: Kind, call: Call, changes: Vec<Change>) -> Self {
        let (id, time, git_changes, notes) = (generate_random_id(), SystemTime::now(), Vec::new(), Vec::new());
        Self {
            id,
            time,
            kind,
            call,
            changes,
            git_changes,
            notes,
            is_partial: false,
            skipped_ids: Vec::new(),
            restored_directory_ids: Vec::new(),
        }
    }

    pub fn get_age(&self) -> Duration {
        self.time.elapsed().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
            && self.git_changes.is_empty()
            && self.skipped_ids.is_empty()
            && self.call.added_directories.is_empty()
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.kind, Kind::Undo | Kind::Redo)
    }

    pub fn list_changes(&self) -> impl DoubleEndedIterator<Item = (ChangeId, &Change)> {
        self.changes.iter().enumerate().map(|(index, change)| ((self.id, index as u32), change))
    }

    /// The objects that reverting this entry needs, and the listings of its renames.
    pub fn list_required_objects(&self) -> impl Iterator<Item = Hash> {
        let listings = self.changes.iter().filter_map(|change| Some(change.rename.as_ref()?.listing));
        let git_objects = self.git_changes.iter().flat_map(|change| change.list_objects()).map(|(hash, _)| hash);
        self.changes.iter().filter_map(|change| change.before.get_hash().copied()).chain(listings).chain(git_objects)
    }

    /// The objects that only a patch and a redo need.
    pub fn list_new_objects(&self) -> impl Iterator<Item = Hash> {
        self.changes.iter().filter_map(|change| change.after.get_hash().copied())
    }

    /// Entries are COBS-encoded and delimited by zero bytes, so a torn write corrupts no other entry.
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        Ok([vec![0], cobs::encode_vec(&compress(&serialize(self)?)?), vec![0]].concat())
    }
}

/// The changes that an undo has reverted, and no redo has applied again.
#[derive(Default)]
pub struct UndoneChanges {
    changes: HashSet<ChangeId>,
    git_changes: HashSet<(u64, PathBuf)>,
    restored_directory_ids: HashSet<u64>,
}

impl UndoneChanges {
    pub fn new(entries: &[Entry]) -> Self {
        let mut undone = Self::default();
        for entry in entries.iter().rev().filter(|entry| entry.is_undo()) {
            let reverted: Vec<_> = undone.filter_changes(entry).flat_map(|(_, change)| &change.reverts).collect();
            undone.changes.extend(reverted);
            if !undone.restored_directory_ids.contains(&entry.id) {
                undone.restored_directory_ids.extend(&entry.restored_directory_ids);
            }
            for change in undone.filter_git_changes(entry).collect::<Vec<_>>() {
                undone.git_changes.extend(change.reverts.iter().map(|id| (*id, change.get_path())));
            }
        }
        undone
    }

    /// The changes of `entry` that are in effect.
    pub fn filter_changes<'e>(&self, entry: &'e Entry) -> impl DoubleEndedIterator<Item = (ChangeId, &'e Change)> {
        entry.list_changes().filter(|(id, _)| !self.changes.contains(id))
    }

    pub fn filter_git_changes<'e>(&self, entry: &'e Entry) -> impl Iterator<Item = &'e GitChange> {
        let is_undone = |change: &GitChange| self.git_changes.contains(&(entry.id, change.get_path()));
        entry.git_changes.iter().filter(move |change| !change.is_housekeeping() && !is_undone(change))
    }

    /// The added directories in which the changes of `entry` are in effect.
    pub fn filter_added_directories<'e>(&self, entry: &'e Entry) -> &'e [String] {
        if self.restored_directory_ids.contains(&entry.id) { &[] } else { &entry.call.added_directories }
    }

    pub fn is_in_effect(&self, entry: &Entry) -> bool {
        !self.filter_added_directories(entry).is_empty()
            || self.filter_changes(entry).next().is_some()
            || self.filter_git_changes(entry).next().is_some()
    }

    /// Returns the markers that replace `evicted`: one for each session that had changes in effect.
    pub fn build_eviction_markers(&self, evicted: &[Entry]) -> Vec<Entry> {
        let mut sessions = HashSet::new();
        let last_entries = evicted
            .iter()
            .rev()
            .filter(|entry| !entry.is_undo() && self.is_in_effect(entry) && sessions.insert(&entry.call.session));
        let build_marker = |last: &Entry| {
            let Call { number, turn, step, .. } = last.call;
            let call = Call { session: last.call.session.clone(), number, turn, step, ..Call::default() };
            let marker = Entry::new(Kind::Marker, call, vec![Change::unknown(ExclusionReason::Evicted)]);
            // The ID is reproducible, so that an undo can refer to a marker that is not logged yet.
            Entry { id: if last.kind == Kind::Marker { last.id } else { !last.id }, time: last.time, ..marker }
        };
        let mut markers: Vec<_> = last_entries.take(MAX_EVICTION_MARKERS).map(build_marker).collect();
        markers.reverse();
        markers
    }
}

/// The log of the store in this directory.
pub struct Log<'l>(pub(super) &'l Path);

impl Log<'_> {
    /// Appends the `entries` that are not empty. After an error, none is appended.
    pub fn append(&self, entries: &[Entry]) -> io::Result<()> {
        let bytes = encode_entries(entries.iter().filter(|entry| !entry.is_empty()))?;
        if bytes.is_empty() {
            return Ok(());
        }
        let file = open_lock_file(self.0, LOG_NAME)?;
        file.lock()?;
        let end = file.metadata()?.len();
        file.write_all_at(&bytes, end).inspect_err(|_| drop(file.set_len(end)))
    }

    /// Allocates disk space past the log's end, so that a call that fills the disk can still be logged.
    pub fn reserve_space(&self) -> io::Result<()> {
        let file = open_lock_file(self.0, LOG_NAME)?;
        Ok(fallocate(&*file, FallocateFlags::KEEP_SIZE, file.metadata()?.len(), RESERVED_BYTES)?)
    }

    /// The caller must exclude every other user of the store.
    pub(super) fn replace<'e>(&self, entries: impl IntoIterator<Item = &'e Entry>) -> io::Result<()> {
        replace_atomically(&self.0.join(LOG_NAME), &encode_entries(entries)?)
    }

    /// The offset at which later entries start.
    pub fn get_end(&self) -> u64 {
        fs::metadata(self.0.join(LOG_NAME)).map_or(0, |file| file.len())
    }

    /// Returns the entries from `offset` on, oldest first. A damaged entry becomes a marker.
    pub fn read_from(&self, offset: u64) -> io::Result<Vec<Entry>> {
        let mut file = match File::open(self.0.join(LOG_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?,
        };
        let mut bytes = Vec::new();
        file.lock_shared()?;
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_to_end(&mut bytes)).and(file.unlock())?;
        let decode = |frame| postcard::from_bytes_exact(&zstd::decode_all(&*cobs::decode_vec(frame).ok()?).ok()?).ok();
        let mut entries: Vec<Entry> = Vec::new();
        for frame in bytes.split(|byte| *byte == 0).filter(|frame| !frame.is_empty()) {
            entries.push(decode(frame).unwrap_or_else(|| {
                let id = u64::from_le_bytes(blake3::hash(frame).as_bytes().as_chunks().0[0]);
                let call = Call { session: format!("{id:016x}"), ..Call::default() };
                let time = entries.last().map_or(SystemTime::UNIX_EPOCH, |previous| previous.time);
                Entry { id, time, ..Entry::new(Kind::Marker, call, vec![Change::unknown(ExclusionReason::Corrupt)]) }
            }));
        }
        Ok(entries)
    }
}

fn encode_entries<'e>(entries: impl IntoIterator<Item = &'e Entry>) -> io::Result<Vec<u8>> {
    entries.into_iter().map(Entry::encode).collect::<io::Result<Vec<_>>>().map(|frames| frames.concat())
}

pub fn generate_random_id() -> u64 {
    // Includes the time, because a forked process inherits the hasher's keys.
    RandomState::new().hash_one(SystemTime::now())
}

//! Converts a store of version 1. Its pack stays as it is, because its objects are valid raw objects.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use paddock_messages::undo::Call;
use serde::Deserialize;

use super::files::{open_lock_file, replace_atomically};
use super::log::{Entry, Kind, Log};
use super::pack::{Encoding, Extent, HEADER_BYTES, encode_header, encode_record, get_key};
use crate::files::text::format_path;
use crate::undo::state::{Change, ChangeId, Excluded, ExclusionReason, Hash, Identity, State, os_path};

const VERSION_1: &[u8; 16] = b"paddock undo v1\n";

#[derive(Deserialize)]
struct OldEntry {
    id: u64,
    time: SystemTime,
    kind: OldKind,
    /// The session, number, turn, step, agent, tool and summary.
    call: (String, u64, u32, u64, String, String, String),
    changes: Vec<OldChange>,
    commits: Vec<String>,
    unwatched: Vec<OsString>,
}

#[derive(Deserialize, PartialEq)]
enum OldKind {
    Started,
    Finished,
    Overlapped,
    BetweenCalls,
    Undo,
    Redo,
    Expired,
}

#[derive(Deserialize)]
struct OldChange {
    #[serde(with = "os_path")]
    path: PathBuf,
    before: OldState,
    after: OldState,
    link_peer: Option<OsString>,
    in_place: bool,
    reverts: Vec<u64>,
}

#[derive(Deserialize)]
enum OldState {
    Absent,
    File { hash: Hash, size: u64, mode: u32 },
    Link { target: OsString },
    Directory { mode: u32 },
    Excluded { reason: ExclusionReason, is_dir: bool, identity: Identity, ctime: i64 },
}

impl From<OldState> for State {
    fn from(state: OldState) -> Self {
        match state {
            OldState::Absent => Self::Absent,
            OldState::File { hash, size, mode } => Self::File { hash, size, mode },
            OldState::Link { target } => Self::Link { target },
            OldState::Directory { mode } => Self::Directory { mode },
            OldState::Excluded { reason, is_dir, identity, ctime } => {
                Self::Excluded(Excluded { identity, ctime, ..Excluded::new(reason, is_dir) })
            }
        }
    }
}

/// Does nothing for a store of another version. The index is replaced last, so an interrupted migration runs again.
pub fn migrate_version_1(store: &Path) -> io::Result<()> {
    let index_path = store.join("index");
    let is_version_1 = || {
        let mut header = [0; HEADER_BYTES];
        File::open(&index_path).and_then(|index| index.read_exact_at(&mut header, 0)).is_ok()
            && header.starts_with(VERSION_1)
    };
    if !is_version_1() {
        return Ok(());
    }
    let lock = open_lock_file(store, "index")?;
    lock.lock()?;
    if !is_version_1() {
        return Ok(());
    }
    let log = match fs::read(store.join("log")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        log => log?,
    };
    let decode = |frame| postcard::from_bytes_exact(&cobs::decode_vec(frame).ok()?).ok();
    Log(store).replace(&convert_entries(log.split(|byte| *byte == 0).filter_map(decode).collect()))?;
    replace_atomically(&index_path, &convert_index(&fs::read(&index_path)?))?;
    // The old tree is only a cache. `log` and `tree` may not exist.
    let _ = (fs::remove_file(store.join("log")), fs::remove_file(store.join("tree")));
    Ok(())
}

/// After the header, each record is six words: the hash, the offset and the length.
fn convert_index(old_index: &[u8]) -> Vec<u8> {
    let (header, records) = old_index.as_chunks::<8>().0.split_at(HEADER_BYTES / 8);
    let mut index = encode_header(u64::from_le_bytes(header[2]));
    for [hash @ .., offset, length] in records.as_chunks::<6>().0 {
        let extent = Extent::new(u64::from_le_bytes(*offset), u64::from_le_bytes(*length), Encoding::Raw);
        encode_record(&mut index, &get_key(&hash.as_flattened().as_chunks().0[0]), extent);
    }
    index
}

fn convert_entries(old_entries: Vec<OldEntry>) -> Vec<Entry> {
    let ends = old_entries.iter().filter(|entry| matches!(entry.kind, OldKind::Finished | OldKind::Overlapped));
    let ended_calls: HashSet<_> = ends.map(|entry| (entry.call.0.clone(), entry.call.1)).collect();
    let (mut entries, mut change_ids) = (Vec::new(), HashMap::<(u64, PathBuf), ChangeId>::new());
    for old in old_entries {
        let (session, number, turn, step, agent, tool, summary) = old.call;
        let mut call = Call { session, number, turn, step, agent, tool, summary, ..Call::default() };
        let (kind, unknown_reason) = match old.kind {
            OldKind::Started if ended_calls.contains(&(call.session.clone(), number)) => continue,
            OldKind::Started => (Kind::Interrupted, Some(ExclusionReason::NoCheckpoint)),
            OldKind::Expired => (Kind::Marker, Some(ExclusionReason::Evicted)),
            OldKind::Finished => (Kind::Finished, None),
            OldKind::Overlapped => (Kind::Overlapped, None),
            OldKind::BetweenCalls => (Kind::BetweenCalls, None),
            OldKind::Undo => (Kind::Undo, None),
            OldKind::Redo => (Kind::Redo, None),
        };
        if matches!(kind, Kind::Undo | Kind::Redo) {
            call.number = old.id;
        }
        let mut changes = Vec::from_iter(unknown_reason.map(Change::unknown));
        for (index, OldChange { path, before, after, link_peer, in_place, reverts }) in (0..).zip(old.changes) {
            let reverts = reverts.iter().filter_map(|id| change_ids.get(&(*id, path.clone())).copied()).collect();
            change_ids.insert((old.id, path.clone()), (old.id, index));
            let (before, after) = (State::from(before), State::from(after));
            let is_ignored = [&before, &after]
                .iter()
                .all(|it| **it == State::Absent || it.is_excluded_for(ExclusionReason::Ignored));
            changes.push(Change { path, before, after, link_peer, in_place, is_ignored, rename: None, reverts });
        }
        let commits = old.commits.iter().map(|commit| format!("HEAD moved, which was not journalled: {commit}"));
        let unwatched = old.unwatched.iter().map(|directory| {
            format!(
                "an ignored directory may have changed, which was not journalled: {}",
                format_path(directory.as_ref())
            )
        });
        let notes = commits.chain(unwatched).collect();
        entries.push(Entry { id: old.id, time: old.time, notes, ..Entry::new(kind, call, changes) });
    }
    entries
}

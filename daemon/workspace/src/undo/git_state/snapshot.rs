//! The state of one git directory, without its objects.

use std::collections::BTreeMap;
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use paddock_policy::secrets::holds_credential;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::change::{Item, Value};
use super::directory::{GitDirectory, STAGING_NAME, Stamp, WatchCallback};
use super::reftable_refs::{self, REFTABLE_DIRECTORY};
use super::{index, refs};
use crate::git::MAX_FILE_BYTES;
use crate::git::config_update::read_snapshot;
use crate::git::redact::{Format, read_redacted};
use crate::undo::store::Objects;

const SCANNED_DIRECTORIES: &[&str] =
    &["branches", "info", "logs", "rebase-apply", "rebase-merge", "refs", "remotes", "sequencer"];
/// Directories that are protected, or that other modules scan.
const SKIPPED_DIRECTORIES: &[&str] = &["hooks", "modules", REFTABLE_DIRECTORY, "worktrees"];
const REQUIRED_DIRECTORIES: &[&str] = &["objects", "refs"];
/// Caches and scratch files.
const SKIPPED_FILES: &[&str] =
    &["COMMIT_EDITMSG", "FETCH_HEAD", "TAG_EDITMSG", "gc.log", "gc.pid", "info/refs", "packed-refs", STAGING_NAME];
const MAX_REF_BYTES: usize = 4096;
const MAX_REFLOG_BYTES: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub items: BTreeMap<Item, Value>,
    /// The stamp of each file when its item was read.
    stamps: BTreeMap<Item, Stamp>,
}

impl Snapshot {
    /// Reads only the files that have changed since `previous`, and saves their content in `objects`.
    pub fn scan(directory: &GitDirectory, objects: &Objects, previous: &Self, add_watch: WatchCallback) -> Self {
        let (mut snapshot, mut pending) = (Self::default(), vec![PathBuf::new()]);
        let mut files = Vec::new();
        while let Some(parent) = pending.pop() {
            for entry in directory.list_entries(&parent, add_watch) {
                let (path, is_dir) = (parent.join(&entry.name), entry.kind == FileType::Directory);
                let is_in = |names: &[&str]| names.iter().any(|name| path == Path::new(name));
                if is_in(SKIPPED_DIRECTORIES) || is_in(SKIPPED_FILES) || directory.is_hidden(&path, is_dir) {
                    continue;
                }
                let is_scanned = !parent.is_empty() || is_in(SCANNED_DIRECTORIES);
                if is_dir && (is_in(REQUIRED_DIRECTORIES) || !is_scanned) {
                    let value =
                        if is_in(REQUIRED_DIRECTORIES) { Value::Inline("".into()) } else { Value::Unsaved([0; 32]) };
                    snapshot.items.insert(Item::Directory(entry.name.as_bytes().into()), value);
                }
                if !is_dir {
                    files.push(path);
                } else if is_scanned {
                    pending.push(path);
                }
            }
        }
        // Listed only to watch them.
        directory.list_entries(Path::new("objects/info"), add_watch);
        directory.list_entries(Path::new(REFTABLE_DIRECTORY), add_watch);
        for path in files.iter().map(PathBuf::as_path).chain([Path::new("objects/info/alternates")]) {
            snapshot.scan_file(directory, objects, previous, path);
        }
        // Read after the loose refs, because `git pack-refs` writes this file before it deletes them.
        for (name, id) in refs::read_packed_refs(directory) {
            snapshot.items.entry(Item::Ref(name)).or_insert(Value::Inline(id));
        }
        if let Some(Ok(items)) = directory.uses_reftable.then(|| reftable_refs::read_items(directory, objects)) {
            snapshot.items.extend(items);
            snapshot.items.insert(Item::Directory(REFTABLE_DIRECTORY.into()), Value::Inline("".into()));
        }
        snapshot
    }

    fn scan_file(&mut self, directory: &GitDirectory, objects: &Objects, previous: &Self, path: &Path) {
        let name = path.as_os_str().as_bytes();
        let Ok(metadata) = directory.read_metadata(path) else { return };
        // Path protection creates an empty `info/attributes` as a mount point.
        if name.starts_with(b"sharedindex.") || (name == b"info/attributes" && metadata.len() == 0) {
            return;
        }
        let (item, stamp) = (classify_file(name, directory.uses_reftable), Stamp::from_metadata(&metadata));
        let is_unchanged = previous.stamps.get(&item).is_some_and(|known| known.proves_unchanged(&stamp));
        let value = match previous.items.get(&item).filter(|known| is_unchanged && known.is_restorable(objects)) {
            Some(known) => known.clone(),
            None => match read_value(directory, objects, &item, path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return,
                value => value.unwrap_or_else(|_| Value::Unsaved(stamp.to_hash())),
            },
        };
        self.stamps.insert(item.clone(), stamp);
        self.items.insert(item, value);
    }

    pub fn get_value(&self, item: &Item) -> &Value {
        self.items.get(item).unwrap_or(&Value::Absent)
    }

    /// The branch that `HEAD` names.
    pub fn get_branch(&self) -> Option<Item> {
        self.get_value(&Item::head()).get_symbolic_target()
    }

    /// Whether the index file was rewritten, even with the same entries.
    pub fn has_rewritten_index(&self, previous: &Self) -> bool {
        let get_hash = |snapshot: &Self| snapshot.stamps.get(&Item::Index).map(|stamp| stamp.to_hash());
        get_hash(self) != get_hash(previous)
    }
}

pub fn is_lock_file(name: &[u8]) -> bool {
    name.ends_with(b".lock")
}

fn classify_file(name: &[u8], uses_reftable: bool) -> Item {
    match name.strip_prefix(b"logs/") {
        _ if name == b"index" => Item::Index,
        // With reftable, `HEAD` and `refs/heads` are constant files that keep older versions of git out.
        _ if uses_reftable || is_lock_file(name) => Item::File(name.into()),
        Some(ref_name) => Item::Reflog(ref_name.into()),
        None if name == b"HEAD" || name.starts_with(b"refs/") => Item::Ref(name.into()),
        None => Item::File(name.into()),
    }
}

/// Credentials are redacted as they are in the sandbox, so the store never holds one.
fn read_value(directory: &GitDirectory, objects: &Objects, item: &Item, path: &Path) -> io::Result<Value> {
    let (format, limit) = match item {
        Item::Index => return Ok(Value::Stored(objects.add(&index::read_normalized(directory)?))),
        _ if item.is_config() => {
            return Ok(Value::Stored(objects.add(&read_snapshot(&directory.get_absolute_path(path)))));
        }
        Item::Ref(_) => {
            return Ok(Value::Inline(BString::from(directory.read_file(path, MAX_REF_BYTES)?.trim_ascii_end())));
        }
        Item::Reflog(_) => (Format::Log, MAX_REFLOG_BYTES),
        Item::File(name) if is_lock_file(name) => return Err(io::ErrorKind::Unsupported.into()),
        Item::File(name) if name.starts_with_str("config") => (Format::Config, MAX_FILE_BYTES as u64),
        _ => (Format::Text, MAX_FILE_BYTES as u64),
    };
    let mut opened = directory.open_file(path)?;
    let content = opened.read_content(limit)?.ok_or(io::ErrorKind::FileTooLarge)?;
    opened.file.rewind()?;
    let content = read_redacted(&opened.file, format, None)?.map_or(content, |redacted| redacted.content);
    if format == Format::Text && holds_credential(path, &content) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(Value::Stored(objects.add(&content)))
}

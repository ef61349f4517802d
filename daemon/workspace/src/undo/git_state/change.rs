//! The journal's record of a change to git's state. These types are stored with postcard, so the order of their fields
//! and variants must not change.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::undo::format_path_list;
use crate::undo::state::Hash;
use crate::undo::store::Objects;

pub(super) const STASH: &str = "refs/stash";
/// From git-worktree(1). Names outside `refs/` belong to one checkout too.
const PER_CHECKOUT_PREFIXES: &[&str] = &["refs/bisect/", "refs/rewritten/", "refs/worktree/"];
const SHARED_FILES: &[&str] = &["config", "info/exclude", "objects/info/alternates", "packed-refs.lock", "shallow"];

/// The hash and size of a content in the undo store.
pub(super) type Blob = (Hash, u64);

/// Paths are relative to the workspace, or absolute if the workspace is a linked worktree or a submodule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Location {
    pub git_dir: OsString,
    /// Has the config, the objects and the shared refs.
    pub common_dir: OsString,
}

/// A part of a git directory that is compared and restored as a unit. Items are restored in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Item {
    /// The git directory itself.
    Repository,
    /// A directory that git requires, or one whose content is not scanned. Only its deletion is a change.
    Directory(BString),
    Objects,
    File(BString),
    Ref(BString),
    Reflog(BString),
    Index,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Value {
    #[default]
    Absent,
    /// For a ref: `ID`, `ID PEELED_ID` or `ref: NAME`. Empty for a directory.
    Inline(BString),
    Stored(Blob),
    /// The content is not stored. The hash only detects a change.
    Unsaved(Hash),
    /// Deleted files that held the last copy of an object.
    ObjectFiles {
        files: Vec<ObjectFile>,
        /// `git gc` deleted them as unreachable.
        is_pruned: bool,
    },
}

/// A loose object, or a file of a pack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ObjectFile {
    /// Relative to `objects`.
    pub path: BString,
    pub size: u64,
    pub inode: u64,
    pub blob: Option<Blob>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitChange {
    pub(super) location: Location,
    pub(super) item: Item,
    pub(super) before: Value,
    pub(super) after: Value,
    /// The item is the branch that `HEAD` named after the change.
    pub(super) is_checked_out: bool,
    /// For an undo: the IDs of the log entries whose change to this item it reverted.
    pub reverts: Vec<u64>,
}

impl Location {
    pub fn get_item_path(&self, item: &Item) -> PathBuf {
        let git_dir = Path::new(&self.git_dir);
        match item {
            Item::Repository => git_dir.into(),
            Item::Directory(name) | Item::File(name) | Item::Ref(name) => git_dir.join(OsStr::from_bytes(name)),
            Item::Reflog(name) => git_dir.join("logs").join(OsStr::from_bytes(name)),
            Item::Objects => git_dir.join("objects"),
            Item::Index => git_dir.join("index"),
        }
    }
}

impl Item {
    pub fn head() -> Self {
        Self::Ref("HEAD".into())
    }

    /// Whether all checkouts of a repository share this item.
    pub fn is_shared(&self) -> bool {
        match self {
            Self::Ref(name) | Self::Reflog(name) => {
                name.starts_with(b"refs/") && !PER_CHECKOUT_PREFIXES.iter().any(|prefix| name.starts_with_str(prefix))
            }
            Self::File(name) => SHARED_FILES.iter().any(|shared| name == shared),
            Self::Repository | Self::Directory(_) | Self::Objects => true,
            Self::Index => false,
        }
    }

    /// The value of a config is the settings that a session can change, and they are restored key by key.
    pub fn is_config(&self) -> bool {
        matches!(self, Self::File(name) if name == "config" || name == "config.worktree")
    }

    /// Whether git rewrites this item as a side effect of most commands, so that a later change is no conflict.
    pub fn is_incidental(&self) -> bool {
        match self {
            Self::Reflog(name) => name != STASH,
            Self::Ref(name) | Self::File(name) => name == "ORIG_HEAD" || name == "AUTO_MERGE",
            _ => false,
        }
    }
}

impl Value {
    /// The ref that a symbolic ref names.
    pub fn get_symbolic_target(&self) -> Option<Item> {
        let Self::Inline(text) = self else { return None };
        Some(Item::Ref(text.strip_prefix(b"ref:")?.trim_ascii().into()))
    }

    pub fn list_blobs(&self) -> impl Iterator<Item = Blob> {
        let (blob, files) = match self {
            Self::Stored(blob) => (Some(*blob), &[][..]),
            Self::ObjectFiles { files, .. } => (None, &files[..]),
            _ => (None, &[][..]),
        };
        blob.into_iter().chain(files.iter().filter_map(|file| file.blob))
    }

    pub fn is_restorable(&self, objects: &Objects) -> bool {
        match self {
            Self::Absent | Self::Inline(_) => true,
            Self::Stored((hash, _)) => objects.contains(hash),
            Self::Unsaved(_) => false,
            Self::ObjectFiles { files, .. } => files.iter().all(|file| file.is_saved(objects)),
        }
    }

    /// Returns an empty content for `Absent`.
    pub fn read_content(&self, objects: &Objects) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        match self {
            Self::Absent => {}
            Self::Inline(text) => content.extend_from_slice(text),
            Self::Stored((hash, _)) => objects.copy_to(hash, &mut content)?,
            Self::Unsaved(_) | Self::ObjectFiles { .. } => return Err(io::Error::other("its content was not saved")),
        }
        Ok(content)
    }
}

impl ObjectFile {
    pub fn is_saved(&self, objects: &Objects) -> bool {
        self.blob.is_some_and(|(hash, _)| objects.contains(&hash))
    }
}

impl GitChange {
    pub(super) fn new(location: &Location, item: Item, before: Value, after: Value) -> Self {
        Self { location: location.clone(), item, before, after, is_checked_out: false, reverts: Vec::new() }
    }

    /// The path that the item has, or would have as a loose file.
    pub fn get_path(&self) -> PathBuf {
        self.location.get_item_path(&self.item)
    }

    /// Whether this only records objects that `git gc` pruned, which the undo of another change may need.
    pub fn is_housekeeping(&self) -> bool {
        matches!(self.before, Value::ObjectFiles { is_pruned: true, .. })
    }

    /// The hash and size of each stored content that this change refers to.
    pub fn list_objects(&self) -> impl Iterator<Item = (Hash, u64)> {
        self.before.list_blobs().chain(self.after.list_blobs())
    }

    pub fn get_irreversible_reason(&self, objects: &Objects) -> Option<&'static str> {
        match &self.item {
            Item::Repository if self.before == Value::Absent => {
                Some("a new git directory, whose config and hooks are protected; delete it outside the sandbox")
            }
            Item::Repository => Some("the git directory was deleted or moved"),
            _ if self.is_housekeeping() || self.before.is_restorable(objects) => None,
            _ => Some("its previous content is not in the undo store"),
        }
    }
}

/// A note for `diff`, whose patch cannot express these changes.
pub fn describe_changes<'c>(changes: impl Iterator<Item = &'c GitChange>) -> Option<String> {
    let (incidental, others): (Vec<_>, Vec<_>) =
        changes.filter(|change| !change.is_housekeeping()).partition(|change| change.item.is_incidental());
    let listed = if others.is_empty() { incidental } else { others };
    let paths: BTreeSet<_> = listed.into_iter().map(GitChange::get_path).collect();
    (!paths.is_empty()).then(|| format!("git's state changed, which the patch omits: {}", format_path_list(paths)))
}

/// Reverts `steps`, which are (before, after) pairs from oldest to newest, for as long as each one's result is in
/// place. Returns the resulting value, and how many of the oldest steps could not be reverted.
pub(super) fn rewind<V: Clone + PartialEq>(current: V, steps: &[(V, V)]) -> (V, usize) {
    let (mut target, mut remaining_count) = (current, steps.len());
    if steps.last().is_some_and(|(_, after)| *after != target) {
        // An interrupted undo, or the user, may have reverted some steps already.
        remaining_count = steps.iter().position(|(before, _)| *before == target).unwrap_or(remaining_count);
    }
    while let Some((before, _)) = steps[..remaining_count].last().filter(|(_, after)| *after == target) {
        (target, remaining_count) = (before.clone(), remaining_count - 1);
    }
    (target, remaining_count)
}

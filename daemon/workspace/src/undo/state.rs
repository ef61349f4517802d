//! The journal's record of one path, and of a change to it. These types are stored with postcard, so the order of their
//! fields and variants must not change.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// BLAKE3 of a file's content.
pub type Hash = [u8; 32];

/// The path that stands for the workspace's root.
pub const ROOT_PATH: &str = ".";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Absent,
    File {
        hash: Hash,
        size: u64,
        mode: u32,
    },
    Link {
        target: OsString,
    },
    Directory {
        mode: u32,
    },
    Excluded(Excluded),
}

/// An entry whose content is not stored. Its metadata shows whether it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excluded {
    pub reason: ExclusionReason,
    pub is_dir: bool,
    pub identity: Identity,
    pub mode: u16,
    /// The times are in nanoseconds. These three fields are 0 for a directory.
    pub size: u64,
    pub mtime: i64,
    pub ctime: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExclusionReason {
    /// Only in a store that was migrated from version 1.
    Ignored,
    TooLarge,
    NoCapacity,
    /// A named pipe, socket or device.
    Special,
    Unreadable,
    /// The file is older than the call in which it appeared, so it was moved from a directory that is not scanned.
    MovedIn,
    Git,
    Hidden,
    Protected,
    Regenerable,
    /// This and the following reasons stand for a call's unknown changes, at `ROOT_PATH`.
    NoCheckpoint,
    Evicted,
    Corrupt,
}

/// Identifies a file across renames. The inode number alone is not enough, because it is reused immediately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub inode: u64,
    pub birth_time: i64,
}

/// The ID of a log entry, and an index in its changes.
pub type ChangeId = (u64, u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "os_path")]
    pub path: PathBuf,
    pub before: State,
    pub after: State,
    /// Another hard link that the file had before the change.
    pub link_peer: Option<OsString>,
    /// The file has several hard links, and its inode was modified.
    pub in_place: bool,
    /// git ignores the path and does not track it.
    pub is_ignored: bool,
    /// A directory was renamed to `path`, with all its descendants.
    pub rename: Option<Box<Rename>>,
    /// For an undo: the changes that it reverted.
    pub reverts: Vec<ChangeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    #[serde(with = "os_path")]
    pub from: PathBuf,
    /// An object with the relative paths of the directory's source files, each followed by a zero byte. Only a patch
    /// needs it, because `git apply` cannot rename a directory.
    pub listing: Hash,
}

impl ExclusionReason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Ignored => "ignored by git",
            Self::TooLarge => "larger than undo.max_file_size",
            Self::NoCapacity => "not saved, for lack of space on the disk or within undo.max_size",
            Self::Special => "not a regular file",
            Self::Unreadable => "unreadable",
            Self::MovedIn => "moved here from an unknown path",
            Self::Git => "a git directory",
            Self::Hidden => "hidden by the policy, or named like a secret file",
            Self::Protected => "protected by the policy",
            Self::Regenerable => "in a directory that a tool regenerates",
            Self::NoCheckpoint => "a call ran without a checkpoint, so its changes are unknown",
            Self::Evicted => "earlier history was dropped, because it exceeded undo.max_age or undo.max_size",
            Self::Corrupt => "a part of the change log is damaged",
        }
    }
}

impl Excluded {
    /// A state without metadata.
    pub fn new(reason: ExclusionReason, is_dir: bool) -> Self {
        Self { reason, is_dir, identity: Identity::default(), mode: 0, size: 0, mtime: 0, ctime: 0 }
    }

    /// Whether `other` is the same file with the same content. A rename changes only the ctime.
    pub fn is_same_version(&self, other: &Self) -> bool {
        let has_same_metadata = (self.mode, self.size, self.mtime) == (other.mode, other.size, other.mtime);
        self.identity == other.identity && (has_same_metadata || (!self.is_dir && self.ctime == other.ctime))
    }
}

impl State {
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Directory { .. } | Self::Excluded(Excluded { is_dir: true, .. }))
    }

    pub fn as_excluded(&self) -> Option<&Excluded> {
        if let Self::Excluded(exclusion) = self { Some(exclusion) } else { None }
    }

    pub fn get_exclusion_reason(&self) -> Option<ExclusionReason> {
        self.as_excluded().map(|exclusion| exclusion.reason)
    }

    pub fn is_excluded_for(&self, reason: ExclusionReason) -> bool {
        self.get_exclusion_reason() == Some(reason)
    }

    /// The hash of the stored content that this state refers to.
    pub fn get_hash(&self) -> Option<&Hash> {
        if let Self::File { hash, .. } = self { Some(hash) } else { None }
    }

    /// The size of a file, or 0.
    pub fn get_size(&self) -> u64 {
        match self {
            Self::File { size, .. } | Self::Excluded(Excluded { size, .. }) => *size,
            _ => 0,
        }
    }

    /// An excluded entry that undo may rename.
    pub fn as_movable(&self) -> Option<&Excluded> {
        use ExclusionReason::*;
        self.as_excluded().filter(|exclusion| {
            matches!(exclusion.reason, Ignored | TooLarge | NoCapacity | Special | Unreadable | MovedIn | Regenerable)
        })
    }

    /// Equality, except that a movable excluded entry may have been renamed.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self == other || self.as_movable().zip(other.as_movable()).is_some_and(|(a, b)| a.is_same_version(b))
    }
}

impl Change {
    /// Stands for changes that are not known, so that undo reports them like any other loss.
    pub fn unknown(reason: ExclusionReason) -> Self {
        Self { path: ROOT_PATH.into(), before: State::Excluded(Excluded::new(reason, true)), ..Self::default() }
    }

    pub fn is_excluded_for(&self, reason: ExclusionReason) -> bool {
        self.before.is_excluded_for(reason) || self.after.is_excluded_for(reason)
    }
}

/// Serializes a path as an `OsString`, because serde rejects a `Path` that is not UTF-8.
pub mod os_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

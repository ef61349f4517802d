//! Reads the state of one path. `Node` is stored with postcard, so the order of its fields and variants must not change.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use paddock_policy::secrets::holds_credential;
use paddock_policy::{PathKind, PathRules};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::priority::Priority;
use super::stamp::{EntryRef, Stamp};
use crate::files::Guard;
use crate::files::resolve::{RegularFile, open_beneath, read_link};
use crate::undo::state::{ExclusionReason, Hash, State};
use crate::undo::store::Objects;

/// `PATH_MAX` minus the maximum length of one more component.
const MAX_DIRECTORY_PATH_BYTES: usize = 4096 - 257;
/// A larger file with the name of a key file is not searched for a key, and is treated as hidden.
const MAX_POSSIBLE_KEY_BYTES: u64 = 16 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub content: Content,
    pub stamp: Stamp,
    pub priority: Priority,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    File(Hash),
    /// A regular file that has not been read yet. `saved_size` is the size of its previous version, if that was saved.
    Unread {
        may_be_key: bool,
        saved_size: u64,
    },
    Link(Box<OsStr>),
    Directory,
    Excluded(ExclusionReason),
}

impl Node {
    pub fn get_state(&self) -> State {
        let (size, mode) = (self.stamp.size, u32::from(self.stamp.mode));
        let exclude = |reason| State::Excluded(self.stamp.to_excluded(reason));
        match &self.content {
            _ if self.priority == Priority::Regenerable => exclude(ExclusionReason::Regenerable),
            // A session cannot create a set-uid or set-gid file, so undo cannot restore those bits.
            Content::File(hash) => State::File { hash: *hash, size, mode: mode & 0o1777 },
            Content::Unread { .. } => exclude(ExclusionReason::NoCapacity),
            Content::Link(target) => State::Link { target: target.into() },
            Content::Directory => State::Directory { mode: mode & 0o7777 },
            Content::Excluded(reason) => exclude(*reason),
        }
    }

    pub fn get_hash(&self) -> Option<&Hash> {
        if let Content::File(hash) = &self.content { Some(hash) } else { None }
    }

    /// Whether the tree holds the entries of this node.
    pub fn is_scanned_directory(&self) -> bool {
        self.content == Content::Directory
    }
}

pub struct NodeReader<'e> {
    pub objects: &'e Objects,
    pub rules: &'e PathRules,
    pub guard: &'e dyn Guard,
    pub max_file_size: u64,
}

impl NodeReader<'_> {
    /// Reads everything but a regular file's content. `known` is the path's previous node, if its content may be reused.
    /// `is_explicit` means that a file tool named the path or a descendant.
    pub fn read_metadata(
        &self,
        entry: &EntryRef,
        stamp: Stamp,
        priority: Priority,
        known: Option<&Node>,
        is_explicit: bool,
    ) -> io::Result<Option<Node>> {
        let is_dir = stamp.is_dir();
        let path_kind = self.rules.classify(entry.path, is_dir).map(|found| found.kind);
        let reason = match path_kind {
            // This includes a secret file that is currently visible because it equals git's copy.
            Some(PathKind::Hidden | PathKind::Secret) => Some(ExclusionReason::Hidden),
            _ if self.guard.get_hidden_reason(entry.path, is_dir).is_some() => Some(ExclusionReason::Hidden),
            _ if is_explicit && is_dir => None,
            _ if is_explicit && self.has_protected_ancestor(entry.path) => Some(ExclusionReason::Protected),
            Some(PathKind::Protected | PathKind::Reviewed) => Some(ExclusionReason::Protected),
            Some(PathKind::PossibleKey) if self.rules.find_protection(entry.path, is_dir).is_some() => {
                Some(ExclusionReason::Protected)
            }
            Some(PathKind::PossibleKey) | None => (entry.name == ".git").then_some(ExclusionReason::Git),
        };
        let saved = known.filter(|known| known.get_hash().is_some_and(|hash| self.objects.contains(hash)));
        let content = match (reason, stamp.get_file_type()) {
            (Some(reason), _) => Ok(Content::Excluded(reason)),
            (_, FileType::Directory) => check_searchable(entry).map(|()| Content::Directory),
            _ if priority == Priority::Regenerable => Ok(Content::Excluded(ExclusionReason::Regenerable)),
            (_, FileType::RegularFile) if stamp.size > self.max_file_size => {
                Ok(Content::Excluded(ExclusionReason::TooLarge))
            }
            (_, FileType::RegularFile) => Ok(match saved {
                Some(saved) if stamp.is_settled && saved.stamp == stamp && path_kind.is_none() => saved.content.clone(),
                _ => {
                    Content::Unread { may_be_key: path_kind.is_some(), saved_size: saved.map_or(0, |it| it.stamp.size) }
                }
            }),
            (_, FileType::Symlink) => read_link(entry.directory, entry.name)
                .map(|target| Content::Link(target.into_os_string().into()))
                .map_err(Into::into),
            _ => Ok(Content::Excluded(ExclusionReason::Special)),
        };
        build_node(content, stamp, priority)
    }

    fn has_protected_ancestor(&self, path: &Path) -> bool {
        let mut kinds = path.ancestors().skip(1).filter_map(|ancestor| self.rules.classify(ancestor, true));
        kinds.any(|found| matches!(found.kind, PathKind::Protected | PathKind::Reviewed))
    }

    /// Hashes the file of an unread node, and saves it if the store has the capacity. Returns any other node unchanged.
    pub fn read_content(&self, entry: &EntryRef, node: &Node) -> io::Result<Option<Node>> {
        let Content::Unread { may_be_key, .. } = node.content else { return Ok(Some(node.clone())) };
        let mut stamp = node.stamp;
        let content = RegularFile::open(entry.directory, entry.name).and_then(|opened| {
            let (hash, size) = if may_be_key {
                match opened.read_content(MAX_POSSIBLE_KEY_BYTES)? {
                    Some(content) if !holds_credential(entry.path, &content) => self.objects.add(&content),
                    _ => return Ok(Content::Excluded(ExclusionReason::Hidden)),
                }
            } else {
                self.objects.add_file(&opened.file, stamp.size)?
            };
            // If the file has changed meanwhile, its ctime differs and the next scan reads it again.
            stamp.size = size;
            Ok(Content::File(hash))
        });
        build_node(content, stamp, node.priority)
    }
}

fn build_node(content: io::Result<Content>, stamp: Stamp, priority: Priority) -> io::Result<Option<Node>> {
    let content = match content {
        Ok(content) => content,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NOMEM)) => return Err(error),
        Err(_) => Content::Excluded(ExclusionReason::Unreadable),
    };
    Ok(Some(Node { content, stamp, priority }))
}

/// If an unsearchable directory were recorded as empty, its files would later count as new.
fn check_searchable(entry: &EntryRef) -> io::Result<()> {
    if entry.path.as_os_str().len() > MAX_DIRECTORY_PATH_BYTES {
        return Err(Errno::NAMETOOLONG.into());
    }
    open_beneath(entry.directory, Path::new(entry.name).join("."), OFlags::RDONLY | OFlags::DIRECTORY)?;
    Ok(())
}

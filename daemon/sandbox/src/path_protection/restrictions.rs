//! A snapshot of the hidden and protected paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::BString;

use super::stamp::FileIdentity;
use paddock_workspace::git::config::Entry;
use paddock_workspace::git::index;
use paddock_workspace::git::redact::Format;

const REDACTED_REASON: &str = "it holds a credential, so the sandbox shows a redacted copy";

/// Paths are absolute and free of symlinks.
#[derive(Default, PartialEq)]
pub struct PathRestrictions {
    pub(super) hidden: BTreeMap<PathBuf, HiddenPath>,
    pub(super) protected: BTreeMap<PathBuf, ProtectedPath>,
    /// Protected paths that do not exist, with the reason.
    pub(super) missing_protected: BTreeMap<PathBuf, String>,
    /// The directories and symlinks that lead to a restricted path. Renaming one would move the path out of its rule.
    pub(super) pinned: BTreeSet<PathBuf>,
    /// Files that match `secrets` or `key_files`, but hold no credential or equal git's copy.
    pub(super) public: BTreeMap<PathBuf, FileIdentity>,
    /// The protected paths that a checkout would have to replace.
    pub(super) protected_in_worktrees: Vec<RepositoryPath>,
    /// The writable working trees.
    pub(super) checkouts: BTreeMap<PathBuf, Checkout>,
    /// The content to mount over `info/attributes` in each repository that tracks a hidden file.
    pub(super) attributes: BTreeMap<PathBuf, Vec<u8>>,
    /// git metadata that is shown without its credentials.
    pub(super) redactions: BTreeMap<PathBuf, Redaction>,
    /// The reftable directories that a worker depends on.
    pub(super) ref_stacks: BTreeMap<PathBuf, RefStack>,
    /// The git directories in which a command can save changes to the config.
    pub(super) savable_configs: BTreeMap<PathBuf, SavableConfigs>,
    /// The git configs that could not be read, with the cause and the remedy. No writer runs while there is one.
    pub(super) config_errors: BTreeMap<PathBuf, String>,
}

#[derive(PartialEq)]
pub(super) struct Checkout {
    /// The value of `HEAD`, which is not resolved.
    pub head: Vec<u8>,
    /// The index entries of its protected files.
    pub staged: BTreeMap<PathBuf, index::IndexEntry>,
}

#[derive(Default, PartialEq)]
pub(super) struct SavableConfigs {
    /// `config`, `config.worktree` or both, each with the remotes that the repository's other config files name.
    pub files: BTreeMap<&'static str, BTreeSet<BString>>,
    /// The directory at which a relative URL starts, unless several checkouts share the config.
    pub url_base: Option<PathBuf>,
    /// A worker has lost its copies if this directory was replaced.
    pub mount_point: Option<FileIdentity>,
}

impl SavableConfigs {
    pub fn contains_path(&self, git_dir: &Path, path: &Path) -> bool {
        path.parent() == Some(git_dir) && self.files.keys().any(|name| path.ends_with(name))
    }
}

#[derive(PartialEq)]
pub(super) struct Redaction {
    pub format: Format,
    /// The real file's identity and hash. `None` while it has no credential.
    pub version: Option<(FileIdentity, blake3::Hash)>,
}

#[derive(PartialEq)]
pub(super) struct RefStack {
    /// The content of `tables.list`, which changes with every update.
    pub table_list: Vec<u8>,
    /// A reflog in it has a credential.
    pub has_credential: bool,
    /// It has the `HEAD` of a checkout other than the workspace.
    pub has_foreign_head: bool,
}

#[derive(PartialEq)]
pub(super) struct HiddenPath {
    pub reason: String,
    pub identity: FileIdentity,
    pub is_dir: bool,
    /// Commands read a comment instead of getting `EACCES`.
    pub reads_as_comment: bool,
    /// Set if it is in a writable git working tree.
    pub in_repository: Option<RepositoryPath>,
    /// Set if it is a file that git tracks.
    pub tracked: Option<IndexEntry>,
}

impl HiddenPath {
    pub(super) fn new(reason: &str, identity: FileIdentity, is_dir: bool) -> Self {
        Self { reason: reason.into(), identity, is_dir, reads_as_comment: false, in_repository: None, tracked: None }
    }
}

#[derive(PartialEq)]
pub(super) struct RepositoryPath {
    pub git_dir: PathBuf,
    /// Relative to the working tree.
    pub relative: PathBuf,
}

/// What git's index records for a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct IndexEntry {
    pub size: u32,
    pub is_executable: bool,
}

#[derive(PartialEq)]
pub(super) struct ProtectedPath {
    pub reason: String,
    pub identity: FileIdentity,
    pub role: GitRole,
    /// It is protected only because a symlink or a git setting refers to it.
    pub is_indirect: bool,
}

/// What a protected path is to git, which determines how a newly created one is validated.
#[derive(Clone, PartialEq)]
pub(super) enum GitRole {
    /// A new one is always quarantined.
    Other,
    /// A config with its entries, or other git metadata that `validate_config` validates after a write.
    Config(Vec<Entry>),
    Hooks,
    /// A `.git` file or symlink, or a `commondir`.
    Pointer,
    /// Another checkout's state, which its own git replaces all the time.
    Shared,
    /// A directory that could not be scanned.
    Unsearchable,
}

impl PathRestrictions {
    /// Why an absolute path cannot be read.
    pub fn get_hidden_reason(&self, path: &Path) -> Option<&str> {
        path.ancestors().find_map(|path| Some(self.get_masked(path)?.reason.as_str()))
    }

    /// A redacted file in a working tree is in `hidden` too, which keeps it out of commits, but it is readable.
    pub(super) fn get_masked(&self, path: &Path) -> Option<&HiddenPath> {
        self.hidden.get(path).filter(|_| !self.redactions.contains_key(path))
    }

    pub(super) fn is_savable_config(&self, path: &Path) -> bool {
        let configs = path.parent().and_then(|git_dir| self.savable_configs.get_key_value(git_dir));
        configs.is_some_and(|(git_dir, configs)| configs.contains_path(git_dir, path))
    }

    /// The hidden paths in a directory, relative to it.
    pub fn list_hidden_below<'s>(&'s self, directory: &'s Path) -> impl Iterator<Item = &'s Path> {
        self.hidden.keys().filter_map(move |path| path.strip_prefix(directory).ok())
    }

    /// Why an absolute path cannot be written.
    pub fn get_protected_reason(&self, path: &Path) -> Option<&str> {
        let reason = |path: &Path| self.protected.get(path).map(|it| &it.reason).or(self.missing_protected.get(path));
        let is_read_only_copy = |it: &&Redaction| it.version.is_some() && it.format != Format::Log;
        let redacted = || self.redactions.get(path).filter(is_read_only_copy).map(|_| REDACTED_REASON);
        path.ancestors().find_map(reason).map(String::as_str).or_else(redacted)
    }

    /// If `path` is pinned, the restricted path below it that causes the pin.
    pub fn find_pinning_path(&self, path: &Path) -> Option<&Path> {
        let pinned = self.pinned.get(path)?;
        let inner = self.hidden.keys().chain(self.protected.keys()).find(|restricted| restricted.starts_with(path));
        Some(inner.unwrap_or(pinned))
    }
}

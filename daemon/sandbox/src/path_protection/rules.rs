//! The policy's path patterns, applied to the paths of one sandbox.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use paddock_policy::{PathKind, PathMatch, PathPatterns, PathRules, PathSubject};
use rustix::fs::FileType;

use super::scan::{EntryFilter, IndexRoot, ScanAction};
use crate::plan::{BindPurpose, Plan};
use paddock_ipc::{Result, ResultExt};

/// A longer path is shortened in messages, so that the reason remains readable.
const MAX_NAME_BYTES: usize = 300;

/// Decides which paths are hidden or protected. It is constant for the life of a sandbox.
pub struct ProtectionRules<'a> {
    pub plan: &'a Plan,
    pub patterns: PathRules,
    /// Set if Landlock is too old to deny connections to the host's sockets, which are then hidden instead.
    pub(super) hides_sockets: bool,
}

impl<'a> ProtectionRules<'a> {
    pub fn new(plan: &'a Plan, hides_sockets: bool) -> Result<Self> {
        Self::with_patterns(plan, &plan.patterns, hides_sockets)
    }

    /// The rules for a change that a person reviews.
    pub fn without_reviewed(&self) -> Result<Self> {
        Self::with_patterns(self.plan, &self.plan.patterns.without_kind(PathKind::Reviewed), self.hides_sockets)
    }

    fn with_patterns(plan: &'a Plan, patterns: &PathPatterns, hides_sockets: bool) -> Result<Self> {
        let patterns = PathRules::new(patterns).and_then(|it| it.with_absolute(&plan.hidden_patterns, &plan.workspace));
        Ok(Self { plan, patterns: patterns.context("read the path rules")?, hides_sockets })
    }

    /// `path` relative to a root that it is below.
    pub(super) fn strip_workspace<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.plan.roots.iter().find_map(|root| strip_root(path, &root.path).filter(|relative| !relative.is_empty()))
    }

    /// `None` if workspace patterns do not apply at `path`.
    pub(super) fn get_subject<'p>(&self, path: &'p Path) -> Option<PathSubject<'p>> {
        self.list_subjects(path).next()
    }

    /// Anchored patterns start at every root that contains `path`, and outside the workspace at its grant too.
    fn list_subjects<'p>(&self, path: &'p Path) -> impl Iterator<Item = PathSubject<'p>> {
        let own = strip_root(path, &self.plan.workspace).map(PathSubject::Workspace).or_else(|| {
            let relative = self.plan.scanned_grants.iter().find_map(|root| strip_root(path, root))?;
            Some(PathSubject::Grant { absolute: path, relative })
        });
        let added = self.plan.roots.iter().skip(1).filter_map(|root| strip_root(path, &root.path));
        own.into_iter().chain(added.map(|relative| PathSubject::Added { absolute: path, relative }))
    }

    /// The strictest match for this entry, ignoring its ancestors. A symlink is matched as both a file and a directory.
    pub(super) fn classify_entry(&self, path: &Path, kind: FileType) -> Option<PathMatch<'_>> {
        let classify = |is_dir| {
            let matches = self.list_subjects(path).map(|subject| self.patterns.classify_subject(subject, is_dir));
            let strictest = matches.max_by_key(|matched| matched.map(|matched| matched.kind));
            strictest.unwrap_or_else(|| self.patterns.match_absolute(path, is_dir))
        };
        let as_directory = if kind == FileType::Symlink { classify(true) } else { None };
        as_directory.into_iter().chain(classify(kind == FileType::Directory)).max_by_key(|matched| matched.kind)
    }

    pub(super) fn match_protected(&self, path: &Path, is_dir: bool) -> Option<PathMatch<'_>> {
        let matches = self.list_subjects(path).filter_map(|it| self.patterns.find_subject_protection(it, is_dir));
        matches.max_by_key(|matched| matched.kind)
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.plan.find_bind(path).is_some_and(|(_, purpose)| purpose.is_writable())
    }

    /// Whether patterns can match below `path` by way of its name.
    pub(super) fn is_pattern_directory(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.patterns.has_directory_name(name))
    }

    /// The directory trees that must be indexed.
    pub(super) fn list_index_roots(&self) -> Vec<IndexRoot> {
        let mut roots = Vec::new();
        for (path, bind) in &self.plan.binds {
            // Neither can hold a user's files.
            let is_kernel_tree = path.starts_with("/sys") || path.starts_with("/dev") && !path.starts_with("/dev/shm");
            let is_indexed = match bind.purpose {
                BindPurpose::Work => true,
                BindPurpose::ReadGrant | BindPurpose::WriteGrant if is_kernel_tree => {
                    self.hides_sockets && path.starts_with("/dev")
                }
                BindPurpose::ReadGrant | BindPurpose::WriteGrant => {
                    self.hides_sockets || self.get_subject(path).is_some()
                }
                BindPurpose::System | BindPurpose::Toolchain => false,
            };
            if is_indexed {
                let is_bounded = bind.purpose != BindPurpose::Work && self.plan.find_root(path).is_none();
                roots.push(IndexRoot { path: path.clone(), is_bounded });
                continue;
            }
            // A pattern without `**` is expanded directly.
            for pattern in self.patterns.get_absolute_patterns().iter().filter(|it| it.segments.is_none()) {
                if path.starts_with(&pattern.base) || pattern.base.starts_with(path) {
                    roots.push(IndexRoot { path: path.max(&pattern.base).clone(), is_bounded: true });
                }
            }
        }
        roots.retain(|root| root.path.is_dir());
        roots
    }

    /// Formats `path` for a message: relative to the workspace if it is in it.
    pub fn format_path(&self, path: &Path) -> String {
        let relative = strip_root(path, &self.plan.workspace).filter(|relative| !relative.is_empty());
        let name = relative.unwrap_or(path).to_string_lossy();
        match name.floor_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES)) {
            0 => name.into_owned(),
            start => format!("...{}", &name[start..]),
        }
    }
}

/// Runs for every entry of a workspace, where `Path::strip_prefix` would take most of the time.
fn strip_root<'p>(path: &'p Path, root: &Path) -> Option<&'p Path> {
    match path.as_os_str().as_bytes().strip_prefix(root.as_os_str().as_bytes())? {
        [b'/', rest @ ..] | rest @ [] => Some(Path::new(OsStr::from_bytes(rest))),
        _ => None,
    }
}

impl EntryFilter for ProtectionRules<'_> {
    fn get_scan_action(&self, path: &Path, kind: FileType) -> ScanAction {
        let bytes = path.as_os_str().as_encoded_bytes();
        match self.classify_entry(path, kind).map(|matched| matched.kind) {
            Some(PathKind::Hidden) if !self.is_writable(path) => ScanAction::RecordAndSkip,
            // A writable hidden directory is scanned too: a writer may have created it, with a repository inside.
            Some(_) => ScanAction::Record,
            None if bytes.ends_with(b"/.git/objects") => ScanAction::Skip,
            None if bytes.ends_with(b"/.git") || bytes.ends_with(b"/HEAD") => ScanAction::Record,
            None if kind == FileType::Socket && self.hides_sockets => ScanAction::Record,
            None if kind == FileType::Symlink && self.is_pattern_directory(path) => ScanAction::Record,
            None => ScanAction::None,
        }
    }
}

pub(super) fn cite_rule(matched: PathMatch<'_>) -> String {
    format!("it matches `{}` ({})", matched.pattern, matched.rule)
}

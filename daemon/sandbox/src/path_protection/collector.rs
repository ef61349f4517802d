//! Computes the path restrictions from the index's matches.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Component, Path, PathBuf};

use rustix::fs::Access;

use super::index::Index;
use super::restrictions::{GitRole, HiddenPath, PathRestrictions, ProtectedPath};
use super::rules::ProtectionRules;
use super::stamp::{ChangeStamp, FileIdentity};
use paddock_sys::paths;

pub(super) const UNSEARCHABLE_REASON: &str = "the directory is too deep or too closed to be searched";
const OVERSIZED_REASON: &str = "it is too large to be searched for secrets (about 1,000,000 entries, 50,000 \
    directories or 5,000 on a network file system, within 10 s); the policy must grant only the subdirectories that \
    are needed, list the others in filesystem.hidden, or list the grant in filesystem.unscanned if it holds only data";

/// The kernel's `MAXSYMLINKS`.
const MAX_SYMLINKS: usize = 40;

pub(super) struct Collector<'a> {
    pub rules: &'a ProtectionRules<'a>,
    pub restrictions: PathRestrictions,
    dependencies: BTreeMap<PathBuf, ChangeStamp>,
    /// Hidden files that are public if they equal git's copy.
    pub secrets: BTreeSet<PathBuf>,
}

impl<'a> Collector<'a> {
    pub fn run(rules: &'a ProtectionRules<'a>, index: &mut Index) -> (PathRestrictions, Vec<(PathBuf, ChangeStamp)>) {
        let mut collector = Self {
            rules,
            restrictions: PathRestrictions::default(),
            dependencies: BTreeMap::new(),
            secrets: BTreeSet::new(),
        };
        for (path, reason) in &rules.plan.always_hidden {
            collector.hide(path, reason);
        }
        for root in &index.oversized {
            collector.hide(root, OVERSIZED_REASON);
        }
        for directory in index.unsearchable.iter().filter(|directory| !is_inaccessible(rules, directory)) {
            collector.hide(directory, UNSEARCHABLE_REASON);
            collector.protect(directory, UNSEARCHABLE_REASON, GitRole::Unsearchable, false);
        }
        for path in &index.matches {
            collector.collect_entry(path);
        }
        collector.match_grant_roots();
        collector.hide_absolute_patterns();
        collector.protect_linked_repository();
        collector.protect_shared_hooks();
        collector.compare_with_git();
        if collector.hide_hard_links(index) {
            collector.compare_with_git();
        }
        collector.finish_savable_configs();
        collector.find_protected_in_worktrees();

        let restrictions = &mut collector.restrictions;
        let restricted = restrictions.hidden.keys().chain(restrictions.protected.keys()).chain(rules.plan.binds.keys());
        let ancestors: Vec<_> = restricted.flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
        restrictions.pinned.extend(ancestors);
        restrictions.pinned.extend(rules.plan.roots.iter().flat_map(|root| root.path.ancestors()).map(Path::to_owned));
        restrictions
            .pinned
            .retain(|path| rules.plan.find_bind(path).is_some_and(|(root, it)| it.is_writable() && root != path));
        (collector.restrictions, collector.dependencies.into_iter().collect())
    }

    /// Calls `lstat`, and records that the restrictions must be recomputed when `path` changes.
    pub fn stat_dependency(&mut self, path: &Path) -> Option<Metadata> {
        let metadata = path.symlink_metadata().ok();
        self.dependencies.entry(path.to_owned()).or_insert_with(|| ChangeStamp::from_metadata(metadata.as_ref()));
        metadata
    }

    fn collect_entry(&mut self, path: &Path) {
        let Ok(metadata) = path.symlink_metadata() else { return };
        if metadata.file_type().is_socket() && self.rules.hides_sockets && has_listener(path) {
            self.hide(path, "it is a socket of a process outside the sandbox");
        }
        if self.rules.is_writable(path) || self.rules.plan.find_root(path).is_some() {
            self.protect_repository(path, &metadata);
        }
        self.match_entry(path, &metadata);
    }

    pub fn hide(&mut self, path: &Path, reason: &str) {
        if let Some(metadata) = self.stat_dependency(path).filter(|metadata| !metadata.is_symlink()) {
            self.restrictions.hidden.insert(
                path.to_owned(),
                HiddenPath::new(reason, FileIdentity::from_metadata(&metadata), metadata.is_dir()),
            );
        }
    }

    /// Protects the target of `path` and every symlink that leads to it. Returns the target.
    pub fn protect(&mut self, path: &Path, reason: &str, role: GitRole, is_indirect: bool) -> PathBuf {
        let PathResolution { symlinks, target } = self.resolve_and_pin(path);
        let is_indirect = |resolved: &Path| is_indirect || resolved != path;
        for (path, role) in
            symlinks.into_iter().map(|symlink| (symlink, GitRole::Other)).chain([(target.clone(), role)])
        {
            if !self.rules.is_writable(&path) {
                continue;
            }
            match self.stat_dependency(&path) {
                Some(metadata) => {
                    let is_indirect = is_indirect(&path);
                    let (reason, identity) = (reason.into(), FileIdentity::from_metadata(&metadata));
                    let new = ProtectedPath { reason, identity, role: role.clone(), is_indirect };
                    let existing = self.restrictions.protected.entry(path).or_insert(new);
                    // Content that is harmless in one role may not be harmless in the other.
                    if existing.role != role {
                        existing.role = GitRole::Other;
                    }
                }
                None if role == GitRole::Shared => {}
                None => drop(self.restrictions.missing_protected.insert(path, reason.into())),
            }
        }
        target
    }

    /// Resolves `path` as the kernel would, and pins the directories and symlinks that it passes through.
    pub fn resolve_and_pin(&mut self, path: &Path) -> PathResolution {
        if paths::open_without_symlinks(path, rustix::fs::OFlags::PATH).is_ok()
            && path.iter().all(|component| component != "..")
        {
            return PathResolution { symlinks: Vec::new(), target: path.components().collect() };
        }
        let (mut resolution, mut rest) = (PathResolution::default(), path.to_owned());
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return resolution };
            let mut after = components.as_path().to_owned();
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    if resolution.target.is_dir() {
                        self.restrictions.pinned.insert(resolution.target.clone());
                    }
                    resolution.target.pop();
                }
                component => resolution.target.push(component),
            }
            if let (Ok(next), true) = (resolution.target.read_link(), resolution.symlinks.len() < MAX_SYMLINKS) {
                self.stat_dependency(&resolution.target);
                self.restrictions.pinned.extend(resolution.target.ancestors().map(Path::to_owned));
                resolution.symlinks.push(resolution.target.clone());
                resolution.target.pop();
                after = next.join(after);
            }
            rest = after;
        }
    }
}

#[derive(Default)]
pub(super) struct PathResolution {
    pub symlinks: Vec<PathBuf>,
    /// Need not exist.
    pub target: PathBuf,
}

/// Whether `directory` is in a grant and the caller cannot enter it. It needs no mask, and a shared data set may have
/// thousands.
fn is_inaccessible(rules: &ProtectionRules<'_>, directory: &Path) -> bool {
    rules.strip_workspace(directory).is_none() && is_denied_by_other_owner(directory, Access::EXEC_OK)
}

/// Whether another account owns `path` and the caller lacks `access` to it.
pub(super) fn is_denied_by_other_owner(path: &Path, access: Access) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.uid() != nix::unistd::geteuid().as_raw())
        && rustix::fs::access(path, access) == Err(rustix::io::Errno::ACCESS)
}

/// A socket without a listener must stay removable. The probe is a datagram socket, so a stream listener sees no
/// connection.
fn has_listener(path: &Path) -> bool {
    let probe =
        paths::open_entry(path).and_then(|socket| UnixDatagram::unbound()?.connect(paths::get_fd_path(&socket)));
    !probe.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

//! Applies the policy's patterns to the entries of the workspace and of the grants.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use paddock_policy::PathKind;
use rustix::fs::{FileType, OFlags};

use super::collector::Collector;
use super::masks::is_settings_file;
use super::restrictions::GitRole;
use super::rules::cite_rule;
use super::stamp::FileIdentity;
use crate::plan::BindPurpose;
use paddock_policy::secrets::{MAX_SECRET_BYTES, holds_credential};
use paddock_sys::paths;

/// How many directory levels are searched below a symlink that patterns pass through.
const MAX_LINKED_DEPTH: usize = 4;

impl Collector<'_> {
    pub fn match_entry(&mut self, path: &Path, metadata: &Metadata) {
        self.apply_patterns(path, metadata);
        if metadata.is_symlink() && self.rules.is_pattern_directory(path) {
            self.apply_patterns_below_link(path, path, MAX_LINKED_DEPTH);
        }
    }

    fn apply_patterns(&mut self, path: &Path, metadata: &Metadata) {
        if let Some(matched) = self.rules.match_protected(path, metadata.is_dir() || metadata.is_symlink()) {
            self.protect(path, &cite_rule(matched), GitRole::Other, false);
        }
        let matched = self.rules.classify_entry(path, FileType::from_raw_mode(metadata.mode()));
        let Some(matched) = matched.filter(|it| !it.kind.is_readable()) else { return };
        let target = self.resolve_and_pin(path).target;
        // A command can create a symlink to any target. That must not hide system files or the whole workspace.
        let is_restricted = match self.rules.plan.find_bind(&target) {
            Some((root, BindPurpose::Work)) => {
                let holds_root = self.rules.plan.roots.iter().any(|root| root.path.starts_with(&target));
                self.rules.strip_workspace(&target).is_some() && !holds_root || root != target && target == path
            }
            Some((_, BindPurpose::ReadGrant | BindPurpose::WriteGrant)) => {
                !self.rules.plan.workspace.starts_with(&target)
            }
            Some((_, BindPurpose::System | BindPurpose::Toolchain)) => !self.rules.is_writable(path),
            None => false,
        };
        if !is_restricted {
            return;
        }
        if matched.kind == PathKind::Hidden {
            self.secrets.remove(&target);
            self.hide(&target, &cite_rule(matched));
        } else if let Some(metadata) = self.stat_dependency(&target).filter(Metadata::is_file)
            && !self.restrictions.hidden.contains_key(&target)
        {
            if matched.kind == PathKind::Secret || file_holds_credential(path, &target) {
                self.hide(&target, &cite_rule(matched));
                self.secrets.insert(target.clone());
            } else {
                self.restrictions.public.insert(target.clone(), FileIdentity::from_metadata(&metadata));
            }
        }
        if let Some(hidden) = self.restrictions.hidden.get_mut(&target) {
            hidden.reads_as_comment |= !hidden.is_dir && is_settings_file(path);
        }
    }

    /// The index follows no symlink, but a program that opens `.github/hooks` does. `directory` is `link` or below it.
    fn apply_patterns_below_link(&mut self, link: &Path, directory: &Path, remaining_depth: usize) {
        let target =
            if directory == link { paths::resolve_existing(link) } else { self.resolve_and_pin(directory).target };
        // For a dangling symlink, this is the path whose creation matters.
        let missing = link.read_link().ok().zip(link.parent()).map(|(target, parent)| parent.join(target));
        for path in missing.iter().chain([&target]) {
            self.stat_dependency(path);
        }
        for entry in fs::read_dir(&target).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (directory.join(entry.file_name()), entry.metadata()) else { continue };
            // If the symlink is new, it is quarantined and its target stays.
            if let Some(matched) = self.rules.match_protected(&path, metadata.is_dir() || metadata.is_symlink()) {
                self.protect(link, &cite_rule(matched), GitRole::Other, false);
            }
            self.apply_patterns(&path, &metadata);
            if remaining_depth > 1 && !metadata.is_file() && self.rules.is_pattern_directory(&path) {
                self.apply_patterns_below_link(link, &path, remaining_depth - 1);
            }
        }
    }

    /// A bind may lie below the directory at which patterns are anchored, and the index has only what is inside it.
    pub fn match_grant_roots(&mut self) {
        let rules = self.rules;
        for (root, bind) in &rules.plan.binds {
            let (BindPurpose::ReadGrant | BindPurpose::WriteGrant, Ok(metadata)) =
                (bind.purpose, root.symlink_metadata())
            else {
                continue;
            };
            self.apply_patterns(root, &metadata);
            let Some(anchor) = rules.plan.scanned_grants.iter().find(|it| root.starts_with(it)) else { continue };
            for directory in root.ancestors().take_while(|ancestor| ancestor != anchor) {
                let matched = rules.classify_entry(directory, FileType::Directory);
                if let Some(matched) = matched.filter(|it| it.kind == PathKind::Hidden && directory != root) {
                    self.hide(root, &cite_rule(matched));
                } else if let Some(matched) = rules.match_protected(directory, true) {
                    self.protect(root, &cite_rule(matched), GitRole::Other, false);
                } else if directory.ends_with(".git") {
                    self.protect(root, "it is part of a git directory", GitRole::Other, false);
                }
            }
        }
    }
}

/// `path` has the name that matched, and `target` is that path free of symlinks. An unreadable file counts as a secret.
fn file_holds_credential(path: &Path, target: &Path) -> bool {
    let mut content = Vec::new();
    paths::open_without_symlinks(target, OFlags::NONBLOCK | OFlags::NOCTTY)
        .and_then(|file| File::from(file).take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut content))
        .map_or(true, |_| holds_credential(path, &content))
}

//! Selects the configs in which a command can save changes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::path_protection::collector::Collector;
use crate::path_protection::masks::COPY_DIRECTORY;
use crate::path_protection::restrictions::{GitRole, ProtectedPath, SavableConfigs};
use crate::path_protection::stamp::FileIdentity;
use paddock_workspace::git::config::Entry;
use paddock_workspace::git::host::Repository;
use paddock_workspace::git::remotes::{self, Location};

/// Each takes three mounts and two descriptors in every worker that may write.
const MAX_GIT_DIRECTORIES: usize = 64;

const REMOTE_REASON: &str = "it leads to a git remote, whose hooks a push runs outside the sandbox";

impl Collector<'_> {
    /// `remote_entries` are those that name a remote in any config of `repository`, each with its file.
    pub(super) fn add_savable_configs(&mut self, repository: &Repository, remote_entries: &[(PathBuf, Entry)]) {
        let Repository { worktree, git_dir, common_dir } = repository;
        let has_one_checkout =
            git_dir == common_dir && git_dir.starts_with(worktree) && !git_dir.join("worktrees").exists();
        let is_own_checkout = self.rules.is_writable(worktree) && (worktree != git_dir || git_dir != common_dir);
        let files = [(common_dir, "config")].into_iter().chain(is_own_checkout.then_some((git_dir, "config.worktree")));
        for (directory, name) in files {
            let file = directory.join(name);
            if !self.restrictions.protected.contains_key(&file) {
                continue;
            }
            let configs = self.restrictions.savable_configs.entry(directory.clone()).or_default();
            configs.url_base = has_one_checkout.then(|| worktree.clone());
            let foreign = remote_entries.iter().filter(|(source, _)| *source != file);
            configs
                .files
                .entry(name)
                .or_default()
                .extend(foreign.filter_map(|(_, entry)| remotes::get_remote_name(entry)).cloned());
        }
        for (_, entry) in remote_entries.iter().filter(|(_, entry)| remotes::is_remote_url(entry)) {
            if let Location::Path(path) = remotes::parse_url(&entry.value) {
                self.protect_remote_path(&worktree.join(path));
                self.protect_remote_path(&worktree.join(path).with_added_extension("git"));
            }
        }
    }

    /// A new symlink could lead a local remote to a repository that the index does not cover.
    fn protect_remote_path(&mut self, path: &Path) {
        let resolution = self.resolve_and_pin(path);
        let first_missing = resolution.target.ancestors().take_while(|ancestor| !ancestor.exists()).last();
        if let Some(missing) = first_missing.filter(|missing| self.rules.is_writable(missing)) {
            self.stat_dependency(missing);
            self.restrictions.pinned.extend(missing.ancestors().skip(1).map(Path::to_owned));
        }
        for symlink in resolution.symlinks.into_iter().filter(|symlink| self.rules.is_writable(symlink)) {
            if let Ok(metadata) = symlink.symlink_metadata() {
                let (reason, identity) = (REMOTE_REASON.into(), FileIdentity::from_metadata(&metadata));
                let protected = ProtectedPath { reason, identity, role: GitRole::Other, is_indirect: false };
                self.restrictions.protected.entry(symlink).or_insert(protected);
            }
        }
    }

    /// Keeps the configs that no other rule restricts. Runs after all hidden and protected paths are known.
    pub fn finish_savable_configs(&mut self) {
        let mut candidates: Vec<_> = std::mem::take(&mut self.restrictions.savable_configs).into_iter().collect();
        candidates.sort_by_key(|(git_dir, _)| git_dir.iter().count());
        for (git_dir, mut configs) in candidates.into_iter().take(MAX_GIT_DIRECTORIES) {
            configs.files.retain(|name, _| {
                let file = git_dir.join(name);
                self.restrictions.protected.get(&file).is_some_and(|it| matches!(it.role, GitRole::Config(_)))
                    && self.restrictions.get_hidden_reason(&file).is_none()
                    && file.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() == 1)
            });
            let path = git_dir.join(COPY_DIRECTORY);
            let mount_point = self.stat_dependency(&path);
            let is_empty = || fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
            if !configs.files.is_empty()
                && self
                    .restrictions
                    .get_protected_reason(&path)
                    .or(self.restrictions.get_hidden_reason(&path))
                    .is_none()
                && mount_point.as_ref().is_none_or(|metadata| metadata.is_dir() && is_empty())
            {
                let mount_point = mount_point.as_ref().map(FileIdentity::from_metadata);
                self.restrictions.savable_configs.insert(git_dir, SavableConfigs { mount_point, ..configs });
            }
        }
    }
}

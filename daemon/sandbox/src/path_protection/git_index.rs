//! Compares hidden files with git's index.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::OFlags;

use super::collector::Collector;
use super::git_rules::format_filter_rule;
use super::restrictions::{IndexEntry, RepositoryPath};
use paddock_policy::secrets::MAX_SECRET_BYTES;
use paddock_sys::paths;
use paddock_workspace::git::sandbox_config::{TRACKED_FILTER, UNTRACKED_FILTER};
use paddock_workspace::git::{self, config, index};

impl Collector<'_> {
    /// Looks up each hidden path in git's index. A secret that equals git's copy is no longer hidden.
    pub fn compare_with_git(&mut self) {
        self.restrictions.attributes.clear();
        let mut by_worktree: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        for path in self.restrictions.hidden.keys() {
            let ancestors = path.ancestors().skip(1).take_while(|ancestor| self.rules.get_subject(ancestor).is_some());
            // Without a repository, the rules apply to the one that `git init` would create.
            let worktree = ancestors.clone().find(|directory| directory.join(".git").exists());
            if let Some(worktree) = worktree.or(ancestors.last().filter(|_| self.rules.is_writable(path))) {
                by_worktree.entry(worktree.into()).or_default().push(path.clone());
            }
        }
        for (worktree, paths) in by_worktree {
            let git_dir = self.find_git_dir(&worktree).unwrap_or_else(|| worktree.join(".git"));
            let relative = paths.iter().filter_map(|path| path.strip_prefix(&worktree).ok());
            let requested: HashSet<_> = relative.map(|path| path.as_os_str().as_encoded_bytes()).collect();
            self.stat_dependency(&git_dir.join("index"));
            let tracked = self.find_index_entries(&git_dir, |path| requested.contains(path)).unwrap_or_default();
            for path in paths {
                let Ok(relative) = path.strip_prefix(&worktree) else { continue };
                let tracked = tracked.get(relative.as_os_str().as_encoded_bytes());
                let content = || paths::read_small_file(&path, MAX_SECRET_BYTES);
                if self.secrets.contains(&path)
                    && tracked.is_some_and(|it| content().is_ok_and(|bytes| it.matches_content(&bytes)))
                {
                    self.restrictions
                        .public
                        .extend(self.restrictions.hidden.remove(&path).map(|hidden| (path, hidden.identity)));
                    continue;
                }
                // git cannot commit in a read-only repository.
                if !self.rules.is_writable(&path) {
                    continue;
                }
                // Without a placeholder git fails on the file, which is safer than committing the placeholder.
                let tracked = tracked.filter(|_| self.override_filters(&git_dir, relative, TRACKED_FILTER).is_some());
                let is_unguarded = tracked.is_none()
                    && self.restrictions.hidden.get(&path).is_some_and(|hidden| hidden.reads_as_comment)
                    && self.may_assign_filter(&git_dir, &worktree, relative)
                    && self.override_filters(&git_dir, relative, UNTRACKED_FILTER).is_none();
                if let Some(hidden) = self.restrictions.hidden.get_mut(&path) {
                    hidden.reads_as_comment &= !is_unguarded;
                    hidden.in_repository = Some(RepositoryPath { git_dir: git_dir.clone(), relative: relative.into() });
                    hidden.tracked = tracked
                        .filter(|_| !hidden.is_dir)
                        .map(|it| IndexEntry { size: it.size, is_executable: it.is_executable });
                }
            }
        }
    }

    pub fn find_protected_in_worktrees(&mut self) {
        let protected = self.restrictions.protected.keys().filter(|path| path.iter().all(|name| name != ".git"));
        let locate = |path: &PathBuf| {
            let mut ancestors = path.ancestors().skip(1).take_while(|it| self.rules.get_subject(it).is_some());
            let worktree = ancestors.find(|directory| directory.join(".git").exists())?;
            Some((worktree.to_owned(), path.strip_prefix(worktree).ok()?.to_owned()))
        };
        let mut by_worktree: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        for (worktree, relative) in protected.filter_map(locate) {
            by_worktree.entry(worktree).or_default().push(relative);
        }
        for (worktree, paths) in by_worktree {
            let Some(git_dir) = self.find_git_dir(&worktree) else { continue };
            self.add_staged_files(&worktree, &git_dir, &paths);
            let paths = paths.into_iter().map(|relative| RepositoryPath { git_dir: git_dir.clone(), relative });
            self.restrictions.protected_in_worktrees.extend(paths);
        }
    }

    /// Whether the repository's attributes may take precedence over the generated `core.attributesFile` for `relative`.
    fn may_assign_filter(&mut self, git_dir: &Path, worktree: &Path, relative: &Path) -> bool {
        let common_dir = self.find_common_dir(git_dir);
        let files = relative.ancestors().skip(1).map(|directory| worktree.join(directory).join(".gitattributes"));
        files.chain([common_dir.join("info/attributes")]).any(|file| {
            self.stat_dependency(&file).is_some()
                && paths::read_small_file(&file, git::MAX_FILE_BYTES).map_or(true, |it| it.contains_str("filter"))
        }) || config::read(&common_dir.join("config")).iter().any(|entry| entry.has_name("core", "attributesfile"))
    }

    /// A `.gitattributes` may assign a filter such as git-crypt or LFS, and only `info/attributes` takes precedence
    /// over it.
    fn override_filters(&mut self, git_dir: &Path, relative: &Path, filter: &str) -> Option<()> {
        let file = self.find_common_dir(git_dir).join("info/attributes");
        if !self.restrictions.attributes.contains_key(&file) {
            self.stat_dependency(&file);
            // Follows no symlink, which could lead to a hidden file.
            let existing = match paths::open_without_symlinks(&file, OFlags::PATH) {
                Err(error) if paths::is_not_found(&error) => Vec::new(),
                entry => paths::read_small_file(&paths::get_fd_path(&entry.ok()?), git::MAX_FILE_BYTES).ok()?,
            };
            self.restrictions.attributes.insert(file.clone(), existing);
        }
        self.restrictions.attributes.get_mut(&file).map(|rules| rules.extend(format_filter_rule(relative, filter)))
    }

    pub fn find_index_entries(
        &mut self,
        git_dir: &Path,
        is_selected: impl Fn(&[u8]) -> bool,
    ) -> Option<BTreeMap<Vec<u8>, index::IndexEntry>> {
        let settings = config::read(&self.find_common_dir(git_dir).join("config"));
        let uses_sha256 = settings.iter().any(|it| it.has_name("extensions", "objectformat") && it.value == "sha256");
        index::find_entries(git_dir, uses_sha256, is_selected)
    }
}

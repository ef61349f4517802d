//! Protects the files that git outside the sandbox would execute or read its configuration from.

mod checkouts;
mod configs;
mod credentials;
mod savable_configs;
mod sequencer;

use std::fs::{self, FileType, Metadata};
use std::path::{Path, PathBuf};

pub(super) use self::checkouts::find_main_checkout_state;
pub(super) use self::sequencer::{REBASE_TODO, parse_exec_line};
use super::collector::Collector;
use super::restrictions::GitRole;
use paddock_workspace::git;
use paddock_workspace::git::host::Repository;

const CONFIG_REASON: &str = "git's settings can name programs that run outside the sandbox";
const HOOKS_REASON: &str = "git runs its hooks outside the sandbox";
const POINTER_REASON: &str = "it tells git which settings and hooks to use";

/// Why `path` would be protected if its repository existed, based only on its name.
pub(super) fn get_reason_by_name(path: &Path) -> Option<&'static str> {
    match path.file_name()?.to_str().filter(|_| path.parent().is_some_and(|parent| parent.ends_with(".git")))? {
        "config" | "config.worktree" => Some(CONFIG_REASON),
        "hooks" => Some(HOOKS_REASON),
        "commondir" => Some(POINTER_REASON),
        _ => None,
    }
}

impl Collector<'_> {
    /// `path` is any match of the index. A `.git` or a `HEAD` indicates a repository.
    pub fn protect_repository(&mut self, path: &Path, metadata: &Metadata) {
        let Some(parent) = path.parent() else { return };
        if path.ends_with(".git") {
            if !metadata.is_dir() {
                self.protect_pointer(path);
            }
            if let Some(git_dir) = self.find_git_dir(parent) {
                self.protect_git_dir(&git_dir, parent);
            }
        } else if path.ends_with("HEAD") && !parent.ends_with(".git") && self.is_git_dir(parent) {
            self.protect_git_dir(parent, parent);
            self.pin_bare_repository(parent);
        }
    }

    /// Protects what the system's, the user's and enclosing repositories' configs name. Runs after all hidden paths
    /// are known, and before they are compared with git's index.
    pub fn protect_shared_hooks(&mut self) {
        self.protect_configs(None);
        for repository in &self.rules.plan.host_git.external_repositories {
            self.protect_configs(Some(repository));
        }
        self.finish_redactions();
    }

    fn protect_pointer(&mut self, path: &Path) {
        self.protect(path, POINTER_REASON, GitRole::Pointer, false);
    }

    fn is_git_dir(&mut self, directory: &Path) -> bool {
        let mut has_entry = |name| self.stat_dependency(&directory.join(name)).is_some();
        has_entry("commondir") || has_entry("objects") && has_entry("refs")
    }

    pub fn find_git_dir(&mut self, worktree: &Path) -> Option<PathBuf> {
        let dot_git = worktree.join(".git");
        let git_dir = if dot_git.is_dir() { dot_git } else { git::read_pointer(&dot_git)? };
        Some(self.resolve_and_pin(&git_dir).target)
    }

    /// The directory that has a git directory's config and hooks.
    pub fn find_common_dir(&mut self, git_dir: &Path) -> PathBuf {
        git::read_pointer(&git_dir.join("commondir"))
            .map_or_else(|| git_dir.into(), |path| self.resolve_and_pin(&path).target)
    }

    fn protect_git_dir(&mut self, git_dir: &Path, worktree: &Path) {
        self.protect_pointer(&git_dir.join("commondir"));
        let common_dir = self.find_common_dir(git_dir);
        self.protect_hooks(&common_dir.join("hooks"), false);
        let repository = Repository { worktree: worktree.into(), git_dir: git_dir.into(), common_dir };
        self.protect_configs(Some(&repository));
        if self.rules.plan.find_bind(git_dir).is_some() {
            self.protect_sequencer_state(git_dir);
            self.redact_repository(&repository);
            let reftable_head = self.inspect_ref_stack(&git_dir.join("reftable"));
            self.add_checkout(&repository, reftable_head);
        }
        if git_dir == repository.common_dir {
            for parent in ["modules", "worktrees"] {
                self.protect_headless_git_dirs(&git_dir.join(parent));
            }
        }
    }

    /// The index finds a git directory by its `HEAD`, which a command could remove to escape the protection.
    fn protect_headless_git_dirs(&mut self, parent: &Path) {
        let mut pending = vec![parent.to_owned()];
        while let Some(directory) = pending.pop() {
            if !["config", "commondir"].iter().any(|name| directory.join(name).is_file()) {
                pending.extend(list_entries(&directory, FileType::is_dir));
            } else if !directory.join("HEAD").exists() || !self.is_git_dir(&directory) {
                self.protect_git_dir(&directory, &directory);
            }
        }
    }

    fn protect_hooks(&mut self, directory: &Path, is_indirect: bool) {
        let directory = self.protect(directory, HOOKS_REASON, GitRole::Hooks, is_indirect);
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            // A hook is often a symlink to a script in the repository.
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.protect(&entry.path(), HOOKS_REASON, GitRole::Other, true);
            }
            // Husky's hooks, in .husky/_, run the scripts with the same names in the parent directory.
            let script = directory.with_file_name(entry.file_name());
            if directory.ends_with(".husky/_") && entry.file_name() != ".gitignore" {
                self.protect(&script, HOOKS_REASON, GitRole::Other, true);
            }
        }
    }
}

/// The entries of `directory` whose type satisfies `is_included`. None if `directory` is behind a symlink.
fn list_entries(directory: &Path, is_included: fn(&FileType) -> bool) -> Vec<PathBuf> {
    let entries = paddock_sys::paths::open_without_symlinks(directory, rustix::fs::OFlags::PATH)
        .and_then(|_| fs::read_dir(directory));
    let entries = entries.into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| is_included(&kind))).map(|entry| entry.path()).collect()
}

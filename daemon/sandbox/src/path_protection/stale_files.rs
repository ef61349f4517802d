//! Finds the protected files that a checkout could not update. git then switches the branch anyway.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use paddock_messages::StaleFile;

use super::PathProtection;
use super::collector::Collector;
use super::restrictions::{Checkout, PathRestrictions};
use paddock_sys::paths;
use paddock_workspace::git::host::Repository;
use paddock_workspace::git::index::IndexEntry;
use paddock_workspace::git::{self, config, hex};

/// Each costs the user a prompt.
const MAX_STALE_FILES: usize = 10;

impl Collector<'_> {
    pub fn add_checkout(&mut self, Repository { worktree, git_dir, .. }: &Repository, reftable_head: Option<Vec<u8>>) {
        if self.rules.is_writable(worktree) && worktree != git_dir {
            let read_head = || paths::read_small_file(&git_dir.join("HEAD"), git::MAX_FILE_BYTES).unwrap_or_default();
            let head = reftable_head.unwrap_or_else(read_head);
            self.restrictions.checkouts.insert(worktree.clone(), Checkout { head, staged: BTreeMap::new() });
        }
    }

    /// Records the index entries at and below `protected`, whose paths are relative to `worktree`.
    pub fn add_staged_files(&mut self, worktree: &Path, git_dir: &Path, protected: &[PathBuf]) {
        let prefixes: BTreeSet<_> = protected.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect();
        let is_protected = |path: &[u8]| {
            let mut separators = path.iter().enumerate().filter(|(_, byte)| **byte == b'/');
            prefixes.contains(path) || separators.any(|(index, _)| prefixes.contains(&path[..index]))
        };
        let entries = self.find_index_entries(git_dir, is_protected).unwrap_or_default();
        if let Some(checkout) = self.restrictions.checkouts.get_mut(worktree) {
            // The cached size changes whenever git refreshes the index.
            let convert =
                |(path, entry): (Vec<u8>, IndexEntry)| (worktree.join(config::to_path(&path)), entry.without_size());
            checkout.staged = entries.into_iter().map(convert).collect();
        }
    }
}

impl PathProtection<'_> {
    /// Compares the current restrictions with those of a writer that has exited. Must precede the quarantine.
    pub(super) fn find_stale_files(&self, before: &PathRestrictions) -> Vec<StaleFile> {
        let mut stale_files = Vec::new();
        for (worktree, new) in &self.current.checkouts {
            // Otherwise the index was changed on its own, as by `git reset` or `git rm --cached`.
            let Some(old) = before.checkouts.get(worktree).filter(|old| old.head != new.head) else { continue };
            for path in old.staged.keys().chain(new.staged.keys()).collect::<BTreeSet<_>>() {
                let (old_entry, new_entry) = (old.staged.get(path), new.staged.get(path));
                if old_entry == new_entry || self.current.get_hidden_reason(path).is_some() {
                    continue;
                }
                let content = paths::read_small_file(path, git::MAX_FILE_BYTES).ok();
                let is_stale = match (old_entry, content) {
                    (Some(old_entry), Some(content)) => old_entry.matches_content(&content),
                    // git could create it, and it is about to be quarantined.
                    (None, Some(_)) => path.ancestors().all(|ancestor| !before.protected.contains_key(ancestor)),
                    (_, None) => old_entry.is_none() && !path.exists(),
                };
                if is_stale && stale_files.len() < MAX_STALE_FILES {
                    let blob = new_entry.map(|entry| hex::format_hex(&entry.hash));
                    stale_files.push(StaleFile { worktree: worktree.clone(), path: path.clone(), blob });
                }
            }
        }
        // A tool's arguments are JSON.
        stale_files.retain(|file| file.path.to_str().is_some());
        stale_files
    }

    /// The files that the last checkout left stale.
    pub fn take_stale_files(&mut self) -> Vec<StaleFile> {
        std::mem::take(&mut self.stale_files)
    }
}

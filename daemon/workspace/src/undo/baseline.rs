//! The last scanned state of the whole workspace. An update costs time in proportion to what has changed.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::context::JournalContext;
use super::git_state::{GitChange, GitTracker};
use super::state::{Change, ExclusionReason, Hash, State};
use super::store::{RetainedObjects, Store};
use super::tree::{
    ContentPolicy, Mark, Marks, ProgressCallback, Tree, TreeFile, TreeScanner, TreeVersion, read_file_clock,
};
use crate::git::tracked::read_tracked_paths;
use crate::watcher::is_on_local_file_system;

/// The approximate time to scan one entry.
const ENTRY_SCAN_TIME: Duration = Duration::from_micros(2);
/// A full scan after a command may take this long, plus 1% of the command's duration.
const FULL_SCAN_BASE_BUDGET: Duration = Duration::from_micros(300);

#[derive(Default)]
pub struct Baseline {
    pub tree: Tree,
    git: GitTracker,
    file: Option<TreeFile>,
    /// When the last scan started, from `read_file_clock`. 0 on a network file system, whose clock may differ.
    pub scan_time: i64,
    /// How many files did not fit in the last rebuild.
    excess_file_count: usize,
}

/// The changes between two scans.
#[derive(Default)]
pub struct ScanDelta {
    pub changes: Vec<Change>,
    pub git_changes: Vec<GitChange>,
}

impl Baseline {
    /// Loads the baseline that was saved at `path`, as it was at `version` if that is given.
    pub fn load(path: &Path, version: Option<TreeVersion>) -> Option<Self> {
        let (file, tree) = TreeFile::load(path, version)?;
        Some(Self { git: GitTracker::decode(tree.get_git_state()), tree, file: Some(file), ..Self::default() })
    }

    /// Makes the next `save` write a new file.
    pub fn detach_file(self) -> Self {
        Self { file: None, ..self }
    }

    pub fn save(&mut self, path: &Path) -> io::Result<TreeVersion> {
        if let Some(state) = self.git.encode_if_modified().filter(|state| state != self.tree.get_git_state()) {
            self.tree.set_git_state(state);
        }
        let file = TreeFile::save(self.file.take(), &mut self.tree, path)?;
        Ok(self.file.insert(file).version)
    }

    /// Scans the whole workspace, and saves the files whose content is not in the store already.
    pub fn rebuild(
        &mut self,
        context: &JournalContext,
        store: &mut Store,
        progress: ProgressCallback,
    ) -> io::Result<()> {
        self.scan_time = if is_on_local_file_system(&context.workspace.root)? { read_file_clock() } else { 0 };
        let scanner = TreeScanner { progress, ..context.create_scanner(store, ContentPolicy::SaveIfItFits) };
        scanner.revalidate(&mut self.tree, &Marks::recursive_root())?;

        let (unread_bytes, mut limit) = (self.tree.measure_unread_files(), store.get_baseline_limit());
        if unread_bytes > 0 && store.get_total_size().saturating_add(unread_bytes) > limit {
            let hashes = self.tree.list_nodes().filter_map(|(.., node)| node.get_hash().copied());
            let saved_bytes = store.objects.retain_within(hashes, &mut RetainedObjects::default(), limit);
            limit -= saved_bytes.unwrap_or(limit);
            if unread_bytes.min(limit) > store.objects.get_capacity() && store.needs_pruning(true) {
                // If pruning fails, fewer files are saved.
                let _ = store.prune(self.list_objects(), unread_bytes.min(limit));
            }
        }
        let reserved_capacity = store.objects.get_capacity().saturating_sub(limit);
        store.objects.set_capacity(store.objects.get_capacity() - reserved_capacity);
        TreeScanner { progress, ..context.create_scanner(store, ContentPolicy::SaveIfItFits) }
            .save_contents(&mut self.tree)?;
        store.objects.set_capacity(store.objects.get_capacity() + reserved_capacity);
        self.excess_file_count = self.tree.unsaved_count;
        self.git.invalidate();
        self.git.refresh(context, &store.objects, self.tree.git_paths.iter().map(PathBuf::as_path));
        Ok(())
    }

    /// Whether a pruning may help. It does not help a workspace that is larger than a baseline may be.
    pub fn has_newly_unsaved_files(&self) -> bool {
        self.tree.unsaved_count > self.excess_file_count
    }

    /// The objects that the baseline refers to, the most important first.
    pub fn list_objects(&self) -> Vec<Hash> {
        self.git.list_objects().map(|(hash, _)| hash).chain(self.tree.list_objects()).collect()
    }

    /// Whether a full scan adds negligible time to a command that ran for `elapsed`.
    ///
    /// A full scan finds the only change that raises no event: a write through a hard link that the command removed.
    pub fn can_afford_full_scan(&self, elapsed: Duration) -> bool {
        ENTRY_SCAN_TIME.mul_f64(self.tree.entry_count as f64) < FULL_SCAN_BASE_BUDGET + elapsed / 100
    }

    /// Updates the baseline and discards the changes, which are the user's.
    pub fn refresh(&mut self, context: &JournalContext, store: &Store, marks: Marks) -> io::Result<()> {
        self.scan_files(context, store, marks)?;
        self.git.refresh(context, &store.objects, self.tree.git_paths.iter().map(PathBuf::as_path));
        Ok(())
    }

    /// Updates the baseline. After an error it must be discarded, because it may be partly updated.
    pub fn scan_changes(&mut self, context: &JournalContext, store: &Store, marks: Marks) -> io::Result<ScanDelta> {
        let mut changes = self.scan_files(context, store, marks)?;
        // No command can change a protected path, so such a change is the user's.
        changes.retain(|change| !change.is_excluded_for(ExclusionReason::Protected));
        self.mark_tracked_files(context, &mut changes);
        let git_paths = self.tree.git_paths.iter().map(PathBuf::as_path);
        Ok(ScanDelta { changes, git_changes: self.git.scan_changes(context, &store.objects, git_paths) })
    }

    fn scan_files(&mut self, context: &JournalContext, store: &Store, mut marks: Marks) -> io::Result<Vec<Change>> {
        let since = self.scan_time;
        if since != 0 {
            self.scan_time = read_file_clock();
        }
        self.tree.list_hard_links().for_each(|path| marks.add(path, Mark::default()));
        context.create_scanner(store, ContentPolicy::SaveIfItFits).scan_changes(&mut self.tree, marks, Some(since))
    }

    /// Ignore rules do not apply to a file that git tracks.
    fn mark_tracked_files(&self, context: &JournalContext, changes: &mut [Change]) {
        for dot_git in &self.tree.git_paths {
            let worktree = dot_git.parent().unwrap_or(dot_git);
            let mut candidates: Vec<_> = changes
                .iter_mut()
                .filter(|it| it.is_ignored && matches!(it.before, State::File { .. } | State::Link { .. }))
                .filter_map(|change| {
                    let path = change.path.strip_prefix(worktree).ok()?.as_os_str().as_bytes();
                    Some((path, &mut change.is_ignored))
                })
                .collect();
            if candidates.is_empty() {
                continue;
            }
            candidates.sort_unstable_by_key(|(path, _)| *path);
            let is_candidate = |path: &[u8]| candidates.binary_search_by_key(&path, |(path, _)| path).is_ok();
            let tracked_paths = read_tracked_paths(&context.workspace.root_path.join(dot_git), is_candidate);
            candidates.into_iter().for_each(|(path, is_ignored)| *is_ignored = !tracked_paths.contains(path));
        }
    }
}

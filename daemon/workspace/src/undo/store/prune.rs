//! Enforces `undo.max_size` and `undo.max_age` on all the account's stores. The oldest history is evicted first, and a
//! marker takes its place.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::{get_age, list_entries, measure_store, open_lock_file, open_or_create};
use super::lock::LockFile;
use super::slot::get_tree_path;
use super::usage::{Usage, get_idle_time, list_stores};
use super::{
    CallFile, Entry, Kind, Log, MIN_HISTORY_SHARE, PRUNING_THRESHOLD_SHARE, RetainedObjects, Slot, Store,
    UndoneChanges, open_objects,
};
use crate::undo::state::Hash;

enum PruneCandidate<'e> {
    Entry(&'e Entry),
    OtherStore(PathBuf),
}

impl Store {
    /// Whether something may have expired, or the stores are filling up and have grown since they were last pruned.
    /// `is_full` means that some content did not fit.
    pub fn needs_pruning(&self, is_full: bool) -> bool {
        let Usage { total_size, pruned_size, oldest_use } = self.usage;
        let has_grown_by = |bytes: u64| total_size > pruned_size.saturating_add(bytes);
        get_age(&self.directory.join("pruned")).is_some_and(|age| age > self.settings.max_age / 16)
            || oldest_use.elapsed().is_ok_and(|idle_time| idle_time > self.settings.max_age)
            || (is_full && has_grown_by(self.settings.max_size / 256))
            || (total_size > self.get_share(PRUNING_THRESHOLD_SHARE) && has_grown_by(self.get_share(1)))
    }

    /// Keeps as many of `baseline_objects` as a baseline may hold, in their order, and frees capacity for
    /// `pending_bytes` more. Does nothing while another session holds the store's lock.
    pub fn prune(&mut self, baseline_objects: Vec<Hash>, pending_bytes: u64) -> io::Result<()> {
        self.objects.flush()?;
        self.unlock();
        let pruned = lock_if_idle(&self.directory).map_or(Ok(()), |_lock| {
            // The checkpoint of an interrupted call needs objects that nothing else refers to.
            let can_prune = !has_unlogged_call(&self.directory)? && self.objects.refresh()?;
            if can_prune { self.prune_exclusively(baseline_objects, pending_bytes) } else { Ok(()) }
        });
        self.lock_and_refresh().and(pruned)
    }

    fn prune_exclusively(&mut self, baseline_objects: Vec<Hash>, pending_bytes: u64) -> io::Result<()> {
        let (objects, max_age, mut retained) = (&self.objects, self.settings.max_age, RetainedObjects::default());
        let entries = self.get_log().read_from(0)?;
        let mut remaining = self.get_baseline_limit();
        for hash in baseline_objects {
            remaining -= objects.retain_within([hash], &mut retained, remaining).unwrap_or(0);
        }
        let mut budget = Some(remaining.saturating_sub(pending_bytes).max(self.get_share(MIN_HISTORY_SHARE)));

        let mut candidates: Vec<_> =
            entries.iter().rev().map(|entry| (entry.get_age(), PruneCandidate::Entry(entry))).collect();
        for other in list_stores(&self.directory).filter(|store| *store != self.directory) {
            let Some(idle_time) = get_idle_time(&other) else { continue };
            let index = candidates.partition_point(|(age, _)| *age <= idle_time);
            candidates.insert(index, (idle_time, PruneCandidate::OtherStore(other)));
        }
        let (mut retained_count, mut has_changes) = (0, false);
        for (age, candidate) in candidates {
            budget = budget.filter(|_| age <= max_age);
            match candidate {
                // An error in another store must not keep this one from being pruned.
                PruneCandidate::OtherStore(other) => {
                    if budget.is_some_and(|remaining| remaining < measure_store(&other)) {
                        let _ = delete_baseline(&other);
                    }
                    budget = budget.and_then(|remaining| remaining.checked_sub(measure_store(&other)));
                    if budget.is_none() {
                        let _ = evict_store(&other);
                    }
                }
                PruneCandidate::Entry(entry) => {
                    let entry_size = entry.encode()?.len() as u64;
                    budget = budget.and_then(|remaining| {
                        let limit = remaining.checked_sub(entry_size)?;
                        Some(limit - objects.retain_within(entry.list_required_objects(), &mut retained, limit)?)
                    });
                    // The latest change is kept whatever its size, because it is the most likely to be undone.
                    if budget.is_some() || (!has_changes && age <= max_age) {
                        objects.retain_within(entry.list_required_objects(), &mut retained, u64::MAX);
                        has_changes |= !entry.changes.is_empty();
                        retained_count += 1;
                    }
                }
            }
        }
        let (evicted, kept) = entries.split_at(entries.len() - retained_count);
        let mut remaining = budget.unwrap_or(self.get_share(1));
        for hash in kept.iter().rev().flat_map(Entry::list_new_objects) {
            remaining -= objects.retain_within([hash], &mut retained, remaining).unwrap_or(0);
        }
        if evicted.iter().any(|entry| entry.kind != Kind::Marker) {
            let markers = UndoneChanges::new(&entries).build_eviction_markers(evicted);
            self.get_log().replace(markers.iter().chain(kept))?;
        }
        // The first slot's tree stays as a cache for the next session.
        for CallFile { slot_number, .. } in CallFile::list(&self.directory)?.iter().skip(1) {
            if let Some(_slot) = Slot::try_claim(&self.directory, *slot_number)? {
                let _ = fs::remove_file(get_tree_path(&self.directory, *slot_number));
            }
        }
        let compacted = objects.compact(&retained);
        open_or_create(&self.directory.join("pruned"))?.set_modified(SystemTime::now())?;
        compacted.and(Usage::reset_after_pruning(&self.directory, max_age - max_age / 16))
    }
}

fn lock_if_idle(store: &Path) -> io::Result<LockFile> {
    let lock = open_lock_file(store, "lock")?;
    lock.try_lock()?;
    Ok(lock)
}

/// Under the store's exclusive lock, a locked call file is the caller's own.
fn has_unlogged_call(store: &Path) -> io::Result<bool> {
    Ok(CallFile::list(store)?.iter().any(|file| file.has_record() && file.try_lock()))
}

fn delete_files(store: &Path, prefixes: &[&str]) -> io::Result<()> {
    let is_selected = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut files = list_entries(store).filter(|file| file.file_name().to_str().is_some_and(is_selected));
    files.try_for_each(|file| fs::remove_file(file.path()))
}

/// Deletes what a session can rebuild from the workspace. Fails if one holds the lock of `store`.
fn delete_baseline(store: &Path) -> io::Result<()> {
    let _lock = lock_if_idle(store)?;
    if has_unlogged_call(store)? {
        return Ok(());
    }
    let (objects, mut retained) = (open_objects(store)?, RetainedObjects::default());
    for entry in Log(store).read_from(0)? {
        objects.retain_within(entry.list_required_objects().chain(entry.list_new_objects()), &mut retained, u64::MAX);
    }
    delete_files(store, &["tree-"]).and(objects.compact(&retained))
}

/// Leaves only markers in `store`. Fails if a session holds its lock.
fn evict_store(store: &Path) -> io::Result<()> {
    let _lock = lock_if_idle(store)?;
    open_objects(store)?;
    // The content goes first, because the new log needs disk space.
    delete_files(store, &["index", "pack-", "tree-"])?;
    let entries = Log(store).read_from(0)?;
    Log(store).replace(&UndoneChanges::new(&entries).build_eviction_markers(&entries))
}

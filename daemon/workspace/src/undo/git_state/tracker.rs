//! Detects the changes to all git directories of a workspace. inotify tells which ones need a scan.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::change::{GitChange, Item, Location, STASH, Value};
use super::directory::GitDirectory;
use super::discovery::find_git_directories;
use super::object_files::{ObjectFiles, ScanBudget};
use super::snapshot::{Snapshot, is_lock_file};
use crate::git::hex::parse_hex;
use crate::undo::JournalContext;
use crate::undo::state::Hash;
use crate::undo::store::Objects;
use crate::watcher::{self, WatchFlags, Watcher};

const EVENT_MASK: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVE_SELF);
/// These watches are outside the supervisor's budget. With more directories, each call scans them instead.
const MAX_WATCHES: usize = 4096;
/// The default of `gc.reflogExpireUnreachable`.
const REFLOG_EXPIRY_AGE: Duration = Duration::from_hours(30 * 24);

#[derive(Default)]
pub struct GitTracker {
    repositories: BTreeMap<Location, Repository>,
    dot_gits: Vec<PathBuf>,
    /// If present, it has watched every scanned directory since the last scan.
    watcher: Option<Watcher>,
    is_watcher_unavailable: bool,
    is_modified: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Repository {
    snapshot: Snapshot,
    object_files: ObjectFiles,
}

impl GitTracker {
    /// An unreadable state yields an empty tracker.
    pub fn decode(bytes: &[u8]) -> Self {
        Self { repositories: postcard::from_bytes(bytes).unwrap_or_default(), ..Self::default() }
    }

    /// Returns `None` if no git directory was scanned since the previous call.
    pub fn encode_if_modified(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.is_modified).then(|| postcard::to_vec(&self.repositories).ok())?
    }

    /// Makes the next scan save again whatever the store no longer has.
    pub fn invalidate(&mut self) {
        self.watcher = None;
    }

    /// The hash and size of each stored content that the last scan refers to.
    pub fn list_objects(&self) -> impl Iterator<Item = (Hash, u64)> {
        self.repositories.values().flat_map(|repository| {
            repository.snapshot.items.values().flat_map(Value::list_blobs).chain(repository.object_files.list_blobs())
        })
    }

    /// Saves the current state, and discards the changes. `dot_gits` has the relative path of each `.git` entry.
    pub fn refresh<'p>(
        &mut self,
        context: &JournalContext,
        objects: &Objects,
        dot_gits: impl Iterator<Item = &'p Path>,
    ) {
        self.scan(context, objects, dot_gits.map(Path::to_owned).collect(), false);
    }

    /// Saves the current state, and returns the changes since the previous scan.
    pub fn scan_changes<'p>(
        &mut self,
        context: &JournalContext,
        objects: &Objects,
        dot_gits: impl Iterator<Item = &'p Path>,
    ) -> Vec<GitChange> {
        self.scan(context, objects, dot_gits.map(Path::to_owned).collect(), true)
    }

    /// Returns the directories that have had events, or `None` if any may have changed.
    fn take_dirty_directories(&mut self) -> Option<BTreeSet<PathBuf>> {
        let (watcher, mut directories) = (self.watcher.as_mut()?, BTreeSet::new());
        let result = watcher.read_events(|event| {
            if !directories.contains(event.directory) {
                directories.insert(event.directory.to_owned());
            }
        });
        result.ok().map(|()| directories)
    }

    fn scan(
        &mut self,
        context: &JournalContext,
        objects: &Objects,
        dot_gits: Vec<PathBuf>,
        reports_changes: bool,
    ) -> Vec<GitChange> {
        let has_no_repository = dot_gits.is_empty() && self.repositories.is_empty();
        let is_idle = self.dot_gits == dot_gits && self.watcher.as_ref().is_some_and(|it| !it.has_queued_events());
        if has_no_repository || is_idle {
            return Vec::new();
        }
        let dirty = self.take_dirty_directories();
        if self.watcher.is_none() && !self.is_watcher_unavailable {
            self.watcher = Watcher::new().ok();
        }
        let has_watch_failed = Cell::new(false);
        let add_watch = &|directory: &OwnedFd, path: &Path| {
            if let Some(watcher) = self.watcher.as_ref().filter(|_| !has_watch_failed.get()) {
                let is_local = watcher::is_on_local_file_system(directory).unwrap_or(false);
                let is_watchable = is_local && watcher.count_watches() < MAX_WATCHES;
                has_watch_failed.set(!is_watchable || watcher.add_watch(directory, path, EVENT_MASK).is_err());
            }
        };
        let mut previous = std::mem::take(&mut self.repositories);
        let open_file_count = previous.values().map(|it| it.object_files.count_open_files()).sum();
        let mut budget = ScanBudget::new(context.settings.max_size, open_file_count);
        let (mut changes, mut foreign_branches) = (Vec::new(), BTreeSet::new());
        for (location, is_foreign) in find_git_directories(context, &dot_gits, add_watch) {
            let Ok(directory) = GitDirectory::open(context, &location) else { continue };
            let known = previous.remove(&location);
            let (is_new, mut repository) = (known.is_none(), known.unwrap_or_default());
            // An event in an ancestor may have replaced the whole git directory.
            let is_related = |path: &PathBuf| path.starts_with(&directory.path) || directory.path.starts_with(path);
            let is_dirty = dirty.as_ref().is_none_or(|dirty| dirty.is_empty() || dirty.iter().any(is_related));
            if is_new || is_dirty {
                let snapshot = Snapshot::scan(&directory, objects, &repository.snapshot, add_watch);
                let old = std::mem::replace(&mut repository.snapshot, snapshot);
                let has_event = |path: &Path| dirty.as_ref().is_some_and(|dirty| dirty.contains(path));
                let removed = repository.object_files.scan(&directory, objects, &mut budget, has_event, add_watch);
                let new = &repository.snapshot;
                if is_foreign && (is_new || new.has_rewritten_index(&old)) {
                    foreign_branches.extend([&old, new].map(|it| (location.common_dir.clone(), it.get_branch())));
                }
                if reports_changes && is_new && !is_foreign {
                    changes.push(GitChange::new(&location, Item::Repository, Value::Absent, Value::Unsaved([0; 32])));
                } else if reports_changes && !is_new {
                    let has_repacked = removed.has_new_pack;
                    let lost = removed.save_lost_files(&directory, objects, list_tips(new));
                    changes.extend(lost.map(|lost| GitChange::new(&location, Item::Objects, lost, Value::Absent)));
                    // Another checkout's own state changes through the user's work there, unless a call deleted it.
                    let is_deleted = *new.get_value(&Item::head()) == Value::Absent;
                    let is_attributed = |change: &GitChange| !is_foreign || is_deleted || change.item.is_shared();
                    let attributed = compare_snapshots(&location, &old, new).into_iter().filter(is_attributed);
                    changes.extend(attributed.filter(|change| !(has_repacked && is_routine_expiry(change, objects))));
                }
            }
            self.repositories.insert(location, repository);
        }
        // The user removes worktrees at any time, and a call cannot, because their `commondir` is protected.
        let deleted = previous.into_keys().filter(|location| location.git_dir == location.common_dir);
        changes.extend(deleted.map(|it| GitChange::new(&it, Item::Repository, Value::Unsaved([0; 32]), Value::Absent)));
        // A commit in another checkout moves its branch and rewrites its index, which a call does not do.
        changes.retain(|change| {
            let (Item::Ref(name) | Item::Reflog(name)) = &change.item else { return true };
            change.after == Value::Absent
                || !foreign_branches.contains(&(change.location.git_dir.clone(), Some(Item::Ref(name.clone()))))
        });
        if has_watch_failed.get() {
            (self.watcher, self.is_watcher_unavailable) = (None, true);
        }
        (self.dot_gits, self.is_modified) = (dot_gits, true);
        changes
    }
}

fn list_tips(snapshot: &Snapshot) -> Vec<Vec<u8>> {
    let parse_tip =
        |value: &Value| if let Value::Inline(text) = value { parse_hex(text.fields().next()?) } else { None };
    snapshot.items.values().filter_map(parse_tip).collect()
}

fn compare_snapshots(location: &Location, old: &Snapshot, new: &Snapshot) -> Vec<GitChange> {
    let (items, branch) = (old.items.keys().chain(new.items.keys()).collect::<BTreeSet<_>>(), new.get_branch());
    let compare_item = |item: &Item| {
        let (before, after) = (old.get_value(item), new.get_value(item));
        let is_change = before != after
            && match item {
                Item::Directory(_) => *after == Value::Absent,
                // Restoring a lock would block git.
                Item::File(name) if is_lock_file(name) => *before == Value::Absent,
                _ => true,
            };
        is_change.then(|| GitChange {
            is_checked_out: branch.as_ref() == Some(item),
            ..GitChange::new(location, item.clone(), before.clone(), after.clone())
        })
    };
    items.into_iter().filter_map(compare_item).collect()
}

/// Whether `change` shortened a reflog by no more than the entries that `git gc` expires by default.
fn is_routine_expiry(change: &GitChange, objects: &Objects) -> bool {
    let (Value::Stored((_, old_size)), Value::Stored((_, new_size))) = (&change.before, &change.after) else {
        return false;
    };
    let cutoff = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(REFLOG_EXPIRY_AGE).as_secs();
    let parse_time = |line: &[u8]| line.split_once_str("> ")?.1.fields().next()?.to_str().ok()?.parse::<u64>().ok();
    let measure_recent_entries = |content: Vec<u8>| {
        let recent = content.lines_with_terminator().filter(|line| parse_time(line).is_none_or(|time| time > cutoff));
        recent.map(|line| line.len() as u64).sum::<u64>()
    };
    matches!(&change.item, Item::Reflog(name) if name != STASH)
        && new_size < old_size
        && change.before.read_content(objects).is_ok_and(|content| measure_recent_entries(content) <= *new_size)
}

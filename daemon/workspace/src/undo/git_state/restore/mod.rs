//! Reverts changes to git's state. Each item is replaced by one rename, and an interrupted restore can be run again.

mod config;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::change::{GitChange, Item, Location, Value};
use super::directory::{GitDirectory, to_path};
use super::object_lookup::{ObjectId, ObjectLookup};
use super::reftable_refs::{self, REFTABLE_DIRECTORY};
use super::snapshot::Snapshot;
use super::{index, object_files, refs};
use crate::files::error::describe_io_error;
use crate::git::hex::{format_hex, parse_hex};
use crate::git::ref_stack::TABLE_LIST;
use crate::undo::JournalContext;
use crate::undo::store::Objects;
use plan::{Chain, Plan, Problem, Step};

#[derive(Debug, Default)]
pub struct GitRestoreOutcome {
    /// The changes to log for this undo.
    pub changes: Vec<GitChange>,
    pub restored: Vec<PathBuf>,
    /// Paths whose changes stay in effect until the user resolves the reason.
    pub conflicts: Vec<(PathBuf, String)>,
    /// Paths that no later undo can restore either.
    pub lost: Vec<(PathBuf, String)>,
}

/// Reverts `selected`, which has the changes with the IDs of their log entries, oldest first. The pruned objects in
/// `housekeeping` are restored if a restored item needs a missing object.
pub fn restore_changes(
    context: &JournalContext,
    objects: &Objects,
    selected: &[(u64, &GitChange)],
    housekeeping: &[&GitChange],
    dry_run: bool,
) -> GitRestoreOutcome {
    let mut repositories = BTreeMap::<&Location, BTreeMap<&Item, Chain>>::new();
    for &(entry_id, change) in selected {
        repositories.entry(&change.location).or_default().entry(&change.item).or_default().push((entry_id, change));
    }
    let mut outcome = GitRestoreOutcome::default();
    for (location, chains) in repositories {
        let directory = GitDirectory::open(context, location);
        let creation = chains.get(&Item::Repository).and_then(|chain| chain.first()).map(|(_, change)| *change);
        match (&directory, GitDirectory::open_common(context, location), creation) {
            (Ok(directory), Ok(common), None) => {
                let restorer = Restorer { location, directory, common: &common, objects, dry_run };
                restorer.restore_items(chains, housekeeping, &mut outcome);
            }
            _ => {
                let is_in_place = creation.is_some_and(|change| (change.before == Value::Absent) == directory.is_err());
                let reason = creation.and_then(|change| change.get_irreversible_reason(objects));
                if !is_in_place {
                    let reason = reason.unwrap_or("the git directory no longer exists");
                    outcome.lost.push((location.get_item_path(&Item::Repository), reason.into()));
                }
                outcome.changes.extend(chains.iter().map(|(item, chain)| build_marker(location, item, chain)));
            }
        }
    }
    outcome
}

/// Marks `chain` as reverted, with nothing to redo.
fn build_marker(location: &Location, item: &Item, chain: &[(u64, &GitChange)]) -> GitChange {
    let reverts = chain.iter().map(|(entry_id, _)| *entry_id).collect();
    GitChange { reverts, ..GitChange::new(location, item.clone(), Value::Absent, Value::Absent) }
}

struct Restorer<'r> {
    location: &'r Location,
    directory: &'r GitDirectory<'r>,
    common: &'r GitDirectory<'r>,
    objects: &'r Objects,
    dry_run: bool,
}

impl Restorer<'_> {
    fn restore_items(
        &self,
        mut chains: BTreeMap<&Item, Chain>,
        housekeeping: &[&GitChange],
        outcome: &mut GitRestoreOutcome,
    ) {
        if let Some(chain) = chains.remove(&Item::Objects) {
            let is_complete = self.restore_objects(chain.iter().map(|(_, change)| *change), outcome);
            outcome.changes.extend(is_complete.then(|| build_marker(self.location, &Item::Objects, &chain)));
        }
        let snapshot = Snapshot::scan(self.directory, self.objects, &Snapshot::default(), &|_, _| {});
        let mut plan = Plan::new();
        for (item, chain) in chains {
            let (markers, chain): (Chain, Chain) = chain.into_iter().partition(|(_, it)| it.before == it.after);
            let step = match item {
                Item::File(name) if item.is_config() => config::restore_config(
                    &self.directory.get_absolute_path(to_path(name)),
                    self.objects,
                    chain,
                    self.dry_run,
                ),
                _ => plan::build_step(self.directory, self.objects, &snapshot, item, chain),
            };
            outcome.changes.extend((!markers.is_empty()).then(|| build_marker(self.location, item, &markers)));
            plan.insert(item, step);
        }
        self.check_objects(&mut plan, housekeeping, outcome);
        plan::cancel_dependent_steps(&mut plan, &snapshot);
        if !self.dry_run {
            self.execute_plan(&mut plan);
        }
        let branch = plan.get(&Item::head()).map_or(snapshot.get_branch(), |step| step.target.get_symbolic_target());
        for (item, step) in plan {
            let path = self.location.get_item_path(item);
            let is_listed = !item.is_incidental() && !matches!(item, Item::Reflog(_));
            outcome.restored.extend((step.is_pending() && is_listed).then(|| path.clone()));
            let mut change = build_marker(self.location, item, &step.chain[step.remaining_count..]);
            if step.is_pending() {
                (change.before, change.after) = (step.current, step.target);
            } else if let (None, Some((_, first)), Some((_, last))) =
                (&step.problem, step.chain.first(), step.chain.last())
                && first.before == step.current
            {
                // An interrupted undo has restored the item, and a redo must cover it too.
                (change.before, change.after) = (last.after.clone(), step.current);
            }
            change.is_checked_out = branch.as_ref() == Some(item);
            outcome.changes.extend((change.before != change.after || !change.reverts.is_empty()).then_some(change));
            match step.problem {
                Some(Problem::Conflict(reason)) => outcome.conflicts.push((path, reason)),
                Some(Problem::Lost(reason)) => outcome.lost.push((path, reason)),
                None => {}
            }
        }
    }

    /// Returns false if a later undo should try again.
    fn restore_objects<'c>(
        &self,
        changes: impl Iterator<Item = &'c GitChange>,
        outcome: &mut GitRestoreOutcome,
    ) -> bool {
        let (path, mut all_files) = (Path::new(&self.location.common_dir).join("objects"), Vec::new());
        for change in changes {
            if let Value::ObjectFiles { files, .. } = &change.before {
                all_files.extend_from_slice(files);
            }
        }
        if !self.dry_run
            && let Err(error) = object_files::restore_files(self.common, self.objects, &all_files)
        {
            outcome.conflicts.push((path, describe_write_error(&error)));
            return false;
        }
        let is_lost = |file: &super::change::ObjectFile| {
            !file.is_saved(self.objects)
                && self.common.read_metadata(Path::new("objects").join(to_path(&file.path))).is_err()
        };
        if all_files.iter().any(is_lost) {
            outcome.lost.push((path, "deleted objects did not fit in the undo store".into()));
        } else if !all_files.is_empty() {
            outcome.restored.push(path);
        }
        true
    }

    /// Restores pruned objects if a target needs one, and cancels the steps whose objects are still missing.
    fn check_objects(&self, plan: &mut Plan, housekeeping: &[&GitChange], outcome: &mut GitRestoreOutcome) {
        let pending = plan.iter().filter(|(_, step)| step.is_pending());
        let needed: Vec<_> = pending.map(|(item, step)| (*item, self.list_needed_objects(item, step))).collect();
        let find_missing = || {
            let ids = needed.iter().flat_map(|(_, ids)| ids).cloned().collect();
            ObjectLookup::open(self.common, |_| true).find_missing(ids)
        };
        let pruned: Vec<_> = housekeeping.iter().filter(|it| it.location.git_dir == self.location.common_dir).collect();
        if !pruned.is_empty() && !find_missing().is_empty() {
            self.restore_objects(pruned.into_iter().copied(), outcome);
        }
        let objects_path = Path::new(&self.location.common_dir).join("objects");
        if self.dry_run && outcome.restored.contains(&objects_path) {
            return;
        }
        let (missing, can_retry) = (find_missing(), outcome.conflicts.iter().any(|(path, _)| *path == objects_path));
        for (item, ids) in needed.iter().filter(|(item, _)| !item.is_incidental() && !matches!(item, Item::File(_))) {
            if let Some((id, step)) = ids.iter().find(|id| missing.contains(*id)).zip(plan.get_mut(item)) {
                let reason = format!("it needs the object {}, which is no longer in the repository", format_hex(id));
                step.cancel(Some(if can_retry { Problem::Conflict(reason) } else { Problem::Lost(reason) }));
            }
        }
    }

    fn list_needed_objects(&self, item: &Item, step: &Step) -> Vec<ObjectId> {
        let content = step.read_target(self.objects).unwrap_or_default();
        if *item == Item::Index {
            let entries = index::parse_normalized(&content, self.directory.hash_size);
            return entries.iter().filter(|entry| entry.has_object()).map(|entry| entry.id.to_vec()).collect();
        }
        // Refs, reflogs, `MERGE_HEAD` and rebase todo lists have their IDs in the first two fields of a line.
        content.lines().flat_map(|line| line.fields().take(2)).filter_map(parse_hex).collect()
    }

    /// A step that fails becomes a conflict.
    fn execute_plan(&self, plan: &mut Plan) {
        let mut items: Vec<_> = plan.iter().filter(|(_, step)| step.is_pending()).map(|(item, _)| *item).collect();
        // Deletions go first, because a lock file blocks a write, and the ref `a/b` blocks the ref `a`.
        items.sort_by_key(|item| plan[item].target != Value::Absent);
        let (ref_items, others): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|it| matches!(it, Item::Ref(_) | Item::Reflog(_)));
        for item in others {
            self.execute_step(plan, item);
        }
        let result = if ref_items.is_empty() {
            Ok(())
        } else if self.directory.uses_reftable {
            let targets = ref_items.iter().map(|item| Ok((*item, plan[item].read_target(self.objects)?)));
            targets.collect::<io::Result<Vec<_>>>().and_then(|it| reftable_refs::write_items(self.directory, &it))
        } else {
            let deleted: BTreeSet<_> = ref_items.iter().filter(|item| plan[*item].target == Value::Absent).collect();
            refs::remove_packed_refs(self.directory, |name| deleted.contains(&&Item::Ref(name.into())))
                .map(|()| ref_items.iter().for_each(|item| self.execute_step(plan, item)))
        };
        if let Err(error) = result {
            let steps = plan
                .iter_mut()
                .filter(|(item, step)| step.is_pending() && matches!(item, Item::Ref(_) | Item::Reflog(_)));
            steps.for_each(|(_, step)| step.cancel(Some(Problem::Conflict(describe_write_error(&error)))));
        }
    }

    fn execute_step(&self, plan: &mut Plan, item: &Item) {
        let Some(step) = plan.get_mut(item) else { return };
        let Err(error) = self.write_item(item, step) else { return };
        // A reflog with a credential is append-only in the sandbox. Surplus entries do no harm.
        let get_size = |value: &Value| value.list_blobs().map(|(_, size)| size).sum::<u64>();
        let is_harmless = item.is_incidental() && get_size(&step.target) <= get_size(&step.current);
        step.cancel((!is_harmless).then(|| Problem::Conflict(describe_write_error(&error))));
    }

    fn write_item(&self, item: &Item, step: &Step) -> io::Result<()> {
        let (directory, content) = (self.directory, step.read_target(self.objects)?);
        let write_file = |path: &Path| match step.target {
            Value::Absent => directory.remove_file(path),
            _ => directory.write_file(path, |file| file.write_all(&content)),
        };
        match item {
            // These are restored before the plan is executed.
            Item::Repository | Item::Objects => Ok(()),
            _ if item.is_config() => Ok(()),
            // A redo leaves the directory in place.
            Item::Directory(_) if step.target == Value::Absent => Ok(()),
            Item::Directory(name) if name == REFTABLE_DIRECTORY => write_file(&to_path(name).join(TABLE_LIST)),
            Item::Directory(name) => directory.create_directories(to_path(name)).map(drop),
            Item::File(name) => write_file(to_path(name)),
            Item::Ref(name) => refs::write_loose_ref(directory, name, &step.target),
            Item::Reflog(name) => write_file(&Path::new("logs").join(to_path(name))),
            Item::Index => index::write_index(directory, &content),
        }
    }
}

fn describe_write_error(error: &io::Error) -> String {
    format!("cannot be restored: {}", describe_io_error(error))
}

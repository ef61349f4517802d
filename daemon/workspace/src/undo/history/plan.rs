//! Computes, before anything is modified, which paths one phase of an undo restores and which are conflicts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use paddock_proto::v1::{ChangeKind, FileChange};

use super::History;
use super::notes::build_file_change;
use super::select::Journal;
use crate::files::text::format_path;
use crate::undo::chains::{ChainsByPath, ChangeChain, find_moves};
use crate::undo::state::{Change, ChangeId, ExclusionReason, State};
use crate::undo::store::{Kind, Objects};
use crate::undo::tree::{Stamp, find_link_peers};

/// The temporary name of a restored entry. It is constant, so that a rerun removes what an interrupted undo left.
pub const STAGING_NAME: &str = ".paddock-undo.tmp";

/// What an undo leaves out. It accumulates over the phases.
#[derive(Default)]
pub struct Omissions {
    pub conflicts: BTreeMap<PathBuf, String>,
    pub losses: BTreeMap<PathBuf, ExclusionReason>,
    /// A loss destroyed content, so the turn does not count as undone.
    pub has_lost_content: bool,
    pub kept_directories: Vec<PathBuf>,
}

pub struct Plan<'p> {
    pub steps: BTreeMap<&'p Path, Step<'p>>,
    /// For each path, the changes that are marked as reverted although no action is taken.
    pub dismissed_changes: BTreeMap<&'p Path, Vec<ChangeId>>,
    omissions: &'p mut Omissions,
}

#[derive(Clone)]
pub struct Current {
    pub state: State,
    pub stamp: Stamp,
}

pub struct Step<'p> {
    pub chain: &'p ChangeChain<'p>,
    /// `None` if the path is absent or is about to be renamed.
    pub current: Option<Current>,
    /// The current path of the target, if that is an excluded entry that only needs a rename.
    pub moves_from: Option<&'p Path>,
    /// Another step renames the current entry.
    pub is_move_source: bool,
    pub is_done: bool,
}

impl Step<'_> {
    pub fn get_target(&self) -> &State {
        self.chain.get_before()
    }

    /// Whether the step destroys a file that the store does not have.
    pub fn destroys_unsaved_file(&self, objects: &Objects) -> bool {
        let is_unsaved = |current: &Current| match &current.state {
            State::File { hash, .. } => self.get_target().get_hash() != Some(hash) && !objects.contains(hash),
            state => state.is_excluded_for(ExclusionReason::TooLarge),
        };
        !self.is_done && self.current.as_ref().is_some_and(is_unsaved)
    }
}

impl Omissions {
    /// Whether a loss destroyed something that no tool regenerates, as opposed to leaving something new in place.
    pub fn is_lost_content(before: &State, reason: ExclusionReason) -> bool {
        *before != State::Absent && !matches!(reason, ExclusionReason::Regenerable | ExclusionReason::Ignored)
    }

    pub fn has_conflict_below(&self, directory: &Path) -> bool {
        let mut following = self.conflicts.range::<PathBuf, _>(directory.to_owned()..);
        following.next().is_some_and(|(path, _)| path.starts_with(directory))
    }
}

impl<'p> Plan<'p> {
    pub fn build(
        history: &History,
        journal: &Journal,
        chains: &'p ChainsByPath<'p>,
        omissions: &'p mut Omissions,
    ) -> Self {
        let mut plan = Self { steps: BTreeMap::new(), dismissed_changes: BTreeMap::new(), omissions };
        let mut sources = find_moves(chains);
        sources.retain(|old_path, new_path| {
            let identity =
                chains[old_path].last().and_then(|chain| chain.get_before().as_movable()).map(|it| it.identity);
            [old_path, new_path].into_iter().any(|path| history.read_identity(path) == identity)
        });
        let move_sources: HashSet<_> = sources.values().copied().collect();
        for (path, chains) in chains {
            let (moves_from, is_move_source) = (sources.get(path).copied(), move_sources.contains(path));
            let mut reversible = chains.iter().rev().enumerate().filter(|(index, chain)| {
                let is_move = moves_from.is_some() || (is_move_source && chain.get_before().as_excluded().is_none());
                (*index == 0 && is_move) || plan.check_reversible(path, chain, &history.store.objects)
            });
            let Some((_, chain)) = reversible.next() else { continue };
            if reversible.count() > 0 {
                let reason = "changed by someone else between two calls; only the changes after theirs can be undone";
                plan.omissions.conflicts.insert(path.into(), reason.into());
            }
            let mut step = Step { chain, current: None, moves_from, is_move_source, is_done: false };
            match history.inspect_step(path, &mut step) {
                Ok(true) => drop(plan.steps.insert(path, step)),
                Ok(false) => plan.record_conflict(path, describe_conflict(journal, path, chain)),
                Err(reason) => plan.record_conflict(path, reason),
            }
        }
        plan.check_directories(history);
        if plan.keep_last_copies(chains, &history.store.objects) {
            plan.check_directories(history);
        }
        plan
    }

    /// Returns whether `chain` needs a step. If not, records why.
    fn check_reversible(&mut self, path: &'p Path, chain: &ChangeChain, objects: &Objects) -> bool {
        let before = chain.get_before();
        if before != chain.after {
            let is_missing = before.get_hash().is_some_and(|hash| !objects.contains(hash));
            let Some(reason) = is_missing.then_some(ExclusionReason::NoCapacity).or(chain.get_exclusion_reason())
            else {
                return true;
            };
            self.omissions.losses.insert(path.into(), reason);
            if Omissions::is_lost_content(before, reason) {
                self.omissions.has_lost_content = true;
                return false;
            }
        }
        self.dismissed_changes.entry(path).or_default().extend(&chain.change_ids);
        false
    }

    /// Keeps the files that may be the last copy of something that cannot be restored. Returns whether there was one.
    fn keep_last_copies(&mut self, chains: &'p ChainsByPath<'p>, objects: &Objects) -> bool {
        let unrestorable = self.omissions.conflicts.keys().filter(|path| !self.steps.contains_key(path.as_path()));
        let find_origin = |path: &PathBuf| {
            let (path, chains) = chains.get_key_value(path.as_path())?;
            let chain = chains.last().filter(|it| *it.after == State::Absent && it.get_before().get_size() > 0)?;
            Some((chain.get_before().get_hash()?, *path))
        };
        let origins: HashMap<_, _> = unrestorable.filter_map(find_origin).collect();
        let get_reason = |step: &Step| match step.chain.after.get_hash().and_then(|hash| origins.get(hash)) {
            Some(origin) => Some(format!("was {}, which cannot be put back", format_path(origin))),
            None => (self.omissions.has_lost_content
                && *step.get_target() == State::Absent
                && (step.chain.after.as_excluded().is_some_and(|after| after.size > 0)
                    || step.destroys_unsaved_file(objects)))
            .then(|| "is not saved, and may be the only copy of a lost file".into()),
        };
        let pending = self.steps.iter().filter(|(_, step)| !step.is_done);
        let kept: Vec<_> = pending.filter_map(|(path, step)| Some((*path, get_reason(step)?))).collect();
        let has_kept_any = !kept.is_empty();
        kept.into_iter().for_each(|(path, reason)| self.record_conflict(path, reason));
        has_kept_any
    }

    pub fn record_conflict(&mut self, path: &Path, reason: String) {
        self.omissions.conflicts.insert(path.into(), reason);
        self.remove_step(path);
    }

    pub fn remove_step(&mut self, path: &Path) {
        if let Some(from) = self.steps.remove(path).and_then(|step| step.moves_from) {
            self.steps.remove(from);
        }
    }

    /// Drops the steps that would delete a non-empty directory, or restore a path whose parent will not exist.
    fn check_directories(&mut self, history: &History) {
        for path in self.steps.keys().copied().rev().collect::<Vec<_>>() {
            let Some(step) = self.steps.get(path).filter(|step| !step.is_done) else { continue };
            if step.get_target().is_dir() || !step.current.as_ref().is_some_and(|current| current.state.is_dir()) {
                continue;
            }
            let is_deleted = |inner: &Path| self.steps.get(inner).is_some_and(|it| *it.get_target() == State::Absent);
            if history.list_directory(path).iter().all(|name| name == STAGING_NAME || is_deleted(&path.join(name))) {
                continue;
            }
            if *step.get_target() != State::Absent {
                self.record_conflict(path, "is now a directory that holds other files".into());
            } else if let Some(step) = self.steps.remove(path) {
                // If the directory contains a conflict, a later undo deletes it after that is resolved.
                if !self.omissions.has_conflict_below(path) {
                    self.dismissed_changes.entry(path).or_default().extend(&step.chain.change_ids);
                    self.omissions.kept_directories.push(path.into());
                }
            }
        }
        for path in self.steps.keys().copied().collect::<Vec<_>>() {
            let is_new = |step: &Step| step.current.is_none() && *step.get_target() != State::Absent;
            let Some(parent) = path.parent().filter(|_| self.steps.get(path).is_some_and(is_new)) else { continue };
            if !self.steps.get(parent).map_or_else(|| history.is_directory(parent), |step| step.get_target().is_dir()) {
                self.record_conflict(path, "its directory is gone".into());
            }
        }
    }

    /// Returns the changes to log for this phase.
    pub fn list_changes(&self) -> Vec<Change> {
        let stamps = self.steps.iter().filter_map(|(path, step)| Some((*path, step.current.as_ref()?.stamp)));
        let mut link_peers =
            find_link_peers(stamps.filter(|(_, stamp)| stamp.is_hard_linked).map(|(path, stamp)| (path, stamp.inode)));
        let dismissals = self.dismissed_changes.iter().filter(|(path, _)| !self.steps.contains_key(*path));
        let dismissals =
            dismissals.map(|(path, ids)| Change { path: path.into(), reverts: ids.clone(), ..Change::default() });
        let restorations = self.steps.iter().map(|(path, step)| {
            // A file that was too large for the journal may have been saved now.
            let is_newly_saved = |current: &&Current| {
                step.chain.after.as_excluded().is_some() && !step.is_done && current.state.as_excluded().is_none()
            };
            Change {
                path: path.into(),
                before: step.current.as_ref().filter(is_newly_saved).map_or(step.chain.after, |it| &it.state).clone(),
                after: step.get_target().clone(),
                link_peer: link_peers.remove(*path),
                in_place: step.chain.in_place,
                is_ignored: step.chain.first.is_ignored,
                rename: None,
                reverts: step
                    .chain
                    .change_ids
                    .iter()
                    .chain(self.dismissed_changes.get(path).into_iter().flatten())
                    .copied()
                    .collect(),
            }
        });
        dismissals.chain(restorations).collect()
    }

    pub fn list_files(&self) -> impl Iterator<Item = FileChange> {
        let steps = self.steps.iter().filter(|(_, step)| !(step.is_move_source && *step.get_target() == State::Absent));
        steps.filter_map(|(path, step)| {
            let kind = match (step.chain.after, step.get_target()) {
                _ if step.moves_from.is_some() => ChangeKind::Renamed,
                (State::Absent, _) => ChangeKind::Created,
                (_, State::Absent) => ChangeKind::Deleted,
                _ => ChangeKind::Modified,
            };
            let is_parent_of_next = self.steps.range(*path..).nth(1).is_some_and(|(next, _)| next.starts_with(path));
            let old_path = step.moves_from.map_or_default(format_path);
            (kind == ChangeKind::Modified || !is_parent_of_next)
                .then(|| FileChange { old_path, ..build_file_change(path, kind) })
        })
    }
}

fn describe_conflict(journal: &Journal, path: &Path, chain: &ChangeChain) -> String {
    match journal.find_last_change(path).filter(|entry| chain.change_ids.iter().all(|(id, _)| *id != entry.id)) {
        Some(entry) if entry.kind == Kind::BetweenCalls => "changed since, while a job ran".into(),
        Some(entry) => format!("changed since, and call {} changed it too", entry.call.number),
        None => "changed since".into(),
    }
}

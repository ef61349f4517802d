//! Computes the net effect of a sequence of changes, and which parts of it undo cannot revert.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::state::{Change, ChangeId, ExclusionReason, State};
use super::store::Objects;

/// Consecutive changes to a path, each of which starts from the previous one's result. If one does not, something
/// outside the journal changed the path in between, and a new chain starts.
pub struct ChangeChain<'c> {
    pub first: &'c Change,
    pub after: &'c State,
    pub in_place: bool,
    pub change_ids: Vec<ChangeId>,
}

/// The chains of each path, oldest first.
pub type ChainsByPath<'c> = BTreeMap<&'c Path, Vec<ChangeChain<'c>>>;

pub type IdentifiedChange<'c> = (ChangeId, &'c Change);

/// Splits `changes` into single directory renames, and the runs between them, in which paths keep their meaning.
pub fn split_at_renames<'s, 'c>(
    changes: &'s [IdentifiedChange<'c>],
) -> impl DoubleEndedIterator<Item = &'s [IdentifiedChange<'c>]> {
    changes.chunk_by(|(_, a), (_, b)| a.rename.is_none() && b.rename.is_none())
}

impl<'c> ChangeChain<'c> {
    pub fn get_before(&self) -> &'c State {
        &self.first.before
    }

    /// Why the old state is not known, or the new one must not be replaced.
    pub fn get_exclusion_reason(&self) -> Option<ExclusionReason> {
        use ExclusionReason::*;
        let is_replaceable = |reason: &ExclusionReason| {
            matches!(reason, TooLarge | NoCapacity | Special)
                || (matches!(reason, MovedIn | Ignored) && *self.get_before() != State::Absent && !self.after.is_dir())
        };
        let after = self.after.get_exclusion_reason().filter(|reason| !is_replaceable(reason));
        self.get_before().get_exclusion_reason().or(after)
    }
}

/// `changes` must not contain a directory rename together with other changes.
pub fn group_by_path<'c>(changes: &[IdentifiedChange<'c>]) -> ChainsByPath<'c> {
    let mut chains = ChainsByPath::new();
    for (id, change) in changes {
        let chains = chains.entry(&change.path).or_insert_with(|| Vec::with_capacity(1));
        match chains.last_mut().filter(|chain| chain.after.is_equivalent_to(&change.before)) {
            Some(chain) => {
                chain.after = &change.after;
                chain.in_place &= change.in_place;
                chain.change_ids.push(*id);
            }
            None => chains.push(ChangeChain {
                first: change,
                after: &change.after,
                in_place: change.in_place,
                change_ids: vec![*id],
            }),
        }
    }
    chains
}

/// Maps the old path of each excluded entry that was only renamed to its new path.
pub fn find_moves<'c>(chains: &ChainsByPath<'c>) -> HashMap<&'c Path, &'c Path> {
    let list_last_chains = || chains.iter().filter_map(|(path, chains)| Some((*path, chains.last()?)));
    let by_identity: HashMap<_, _> = list_last_chains()
        .filter_map(|(path, chain)| Some((chain.after.as_movable()?.identity, (path, chain.after))))
        .collect();
    let moves = list_last_chains().filter_map(|(old_path, chain)| {
        let identity = chain.get_before().as_movable()?.identity;
        let is_still_there = chain.after.as_excluded().is_some_and(|after| after.identity == identity);
        let (new_path, after) = by_identity.get(&identity)?;
        (!is_still_there && after.is_equivalent_to(chain.get_before())).then_some((old_path, *new_path))
    });
    moves.collect()
}

/// The paths in `changes` that no undo can restore.
pub fn list_losses<'c>(changes: &[IdentifiedChange<'c>], objects: &Objects) -> Vec<(&'c Path, ExclusionReason)> {
    let mut losses = Vec::new();
    for chains in split_at_renames(changes).map(group_by_path) {
        let moves = find_moves(&chains);
        let new_paths: HashSet<_> = moves.values().collect();
        for (path, chains) in chains.iter().filter(|(path, _)| !moves.contains_key(*path)) {
            let get_reason = |chain: &ChangeChain| match chain.get_before() {
                before if before == chain.after => None,
                State::File { hash, .. } if !objects.contains(hash) => Some(ExclusionReason::NoCapacity),
                before if new_paths.contains(path) => before.get_exclusion_reason(),
                _ => chain.get_exclusion_reason(),
            };
            losses.extend(chains.iter().find_map(get_reason).map(|reason| (*path, reason)));
        }
    }
    // A build can change more paths than a report lists.
    losses.sort_by_key(|(_, reason)| *reason == ExclusionReason::Regenerable);
    losses
}

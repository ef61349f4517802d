//! Decides what each changed item of one git directory is restored to, before anything is modified.

use std::collections::BTreeMap;

use crate::undo::format_path_list;
use crate::undo::git_state::change::{GitChange, Item, STASH, Value, rewind};
use crate::undo::git_state::directory::{GitDirectory, to_path};
use crate::undo::git_state::index;
use crate::undo::git_state::snapshot::Snapshot;
use crate::undo::store::Objects;

/// The selected changes of one item with the IDs of their log entries, oldest first.
pub type Chain<'c> = Vec<(u64, &'c GitChange)>;

pub struct Step<'c> {
    pub chain: Chain<'c>,
    pub current: Value,
    pub target: Value,
    /// The content of a target that is not in the store.
    pub merged_index: Option<Vec<u8>>,
    /// How many of the oldest changes stay in effect.
    pub remaining_count: usize,
    pub problem: Option<Problem>,
}

pub enum Problem {
    /// The user can resolve it, so the change stays in effect.
    Conflict(String),
    Lost(String),
}

pub type Plan<'c> = BTreeMap<&'c Item, Step<'c>>;

impl Step<'_> {
    pub fn is_pending(&self) -> bool {
        self.target != self.current
    }

    /// Leaves the item as it is.
    pub fn cancel(&mut self, problem: Option<Problem>) {
        self.remaining_count = if matches!(problem, Some(Problem::Conflict(_))) { self.chain.len() } else { 0 };
        (self.target, self.merged_index, self.problem) = (self.current.clone(), None, problem);
    }

    pub fn read_target(&self, objects: &Objects) -> std::io::Result<Vec<u8>> {
        self.merged_index.clone().map_or_else(|| self.target.read_content(objects), Ok)
    }
}

pub fn build_step<'c>(
    directory: &GitDirectory,
    objects: &Objects,
    snapshot: &Snapshot,
    item: &Item,
    chain: Chain<'c>,
) -> Step<'c> {
    let steps: Vec<_> = chain.iter().map(|(_, change)| (&change.before, &change.after)).collect();
    let current = snapshot.get_value(item);
    let (target, remaining_count) = rewind(current, &steps);
    let oldest_reverted = chain.get(remaining_count).map(|(_, change)| *change);
    let (current, target) = (current.clone(), target.clone());
    let mut step = Step { chain, current, target, merged_index: None, remaining_count, problem: None };
    if let Some(reason) =
        oldest_reverted.filter(|_| step.is_pending()).and_then(|it| it.get_irreversible_reason(objects))
    {
        step.cancel(Some(Problem::Lost(reason.into())));
    } else if remaining_count > 0 && item.is_incidental() {
        step.remaining_count = 0;
    } else if remaining_count > 0 {
        step.problem = Some(Problem::Conflict("changed since".into()));
        let current = (*item == Item::Index).then(|| index::read_normalized(directory).ok()).flatten();
        let merged = current.and_then(|it| index::revert_entries(&it, &steps, directory.hash_size, objects).ok());
        if let Some((content, conflicts)) = merged {
            let paths = format_path_list(conflicts.iter().map(|path| to_path(path)));
            step.problem = (!conflicts.is_empty()).then(|| Problem::Conflict(format!("staged since: {paths}")));
            step.remaining_count = if conflicts.is_empty() { 0 } else { step.chain.len() };
            (step.target, step.merged_index) = (Value::Stored(objects.add(&content)), Some(content));
        }
    }
    step
}

/// Cancels the steps that would leave the repository inconsistent with an item that is not restored.
pub fn cancel_dependent_steps(plan: &mut Plan, snapshot: &Snapshot) {
    let has_problem = |plan: &Plan, item: &Item| plan.get(item).is_some_and(|step| step.problem.is_some());
    let cancel = |plan: &mut Plan, item: &Item, reason: &str| {
        if let Some(step) = plan.get_mut(item).filter(|step| step.is_pending()) {
            step.cancel((!item.is_incidental()).then(|| Problem::Conflict(reason.into())));
        }
    };
    let (head, branch) = (Item::head(), snapshot.get_branch());
    let is_branch_blocked = |plan: &Plan| branch.as_ref().is_some_and(|branch| has_problem(plan, branch));
    let target_branch = plan.get(&head).and_then(|step| step.target.get_symbolic_target());
    let target_step = target_branch.and_then(|branch| plan.get(&branch));
    if target_step.is_some_and(|step| step.problem.is_some() && step.target == Value::Absent) {
        cancel(plan, &head, "its previous branch cannot be restored");
    }
    if is_branch_blocked(plan) && plan.get(&head).is_some_and(|step| step.current.get_symbolic_target().is_some()) {
        cancel(plan, &head, "the checked-out branch has moved since");
    }
    if let Some(branch) = branch.as_ref().filter(|_| !plan.get(&head).is_some_and(Step::is_pending))
        && plan.get(branch).is_some_and(|step| {
            step.target == Value::Absent
                && (has_problem(plan, &head) || !step.chain.iter().any(|(_, it)| it.is_checked_out))
        })
    {
        cancel(plan, branch, "checked out since");
    }
    // Otherwise the user's next commit would include the revert.
    if has_problem(plan, &head) || is_branch_blocked(plan) {
        cancel(plan, &Item::Index, "HEAD has moved since");
        cancel(plan, &Item::Reflog("HEAD".into()), "");
    }
    if has_problem(plan, &Item::Reflog(STASH.into())) {
        cancel(plan, &Item::Ref(STASH.into()), "the stash has changed since");
    }
    for item in plan.keys().copied().collect::<Vec<_>>() {
        if let (Item::Ref(name), true) = (item, has_problem(plan, item)) {
            cancel(plan, &Item::Reflog(name.clone()), "the stash has changed since");
        }
    }
}

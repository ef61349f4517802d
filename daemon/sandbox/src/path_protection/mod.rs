//! Computes which paths are hidden or protected, and enforces that with mounts in each worker.
//!
//! `index` finds the entries that match `rules`, `collector` turns them into `restrictions`, and `masks` mounts those.
//! A mount needs an existing path, so `quarantine` renames the protected paths that a call creates.

mod absolute_patterns;
mod collector;
mod git_hints;
mod git_index;
mod git_quarantine;
mod git_rules;
mod hard_links;
mod index;
mod masks;
mod patterns;
mod quarantine;
mod repositories;
mod restrictions;
mod rules;
mod scan;
mod stale_files;
mod stamp;
mod watches;
mod workspace_guard;

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;

use paddock_policy::Access;

pub use git_hints::get_git_hint;
pub use masks::MaskedProcess;
pub use quarantine::QuarantinePhase;
pub use restrictions::PathRestrictions;
pub use rules::ProtectionRules;
pub use workspace_guard::WorkspaceGuard;

use self::collector::Collector;
use self::index::Index;
use self::restrictions::HiddenPath;
use self::stamp::ChangeStamp;
use self::watches::Watches;
use crate::storage::WatchBudget;
use paddock_ipc::{Result, SetupError};
use paddock_workspace::watcher::ChangedPaths;

pub struct PathProtection<'a> {
    rules: &'a ProtectionRules<'a>,
    index: Index,
    /// The paths whose state `current` was computed from.
    dependencies: Vec<(PathBuf, ChangeStamp)>,
    current: Rc<PathRestrictions>,
    /// The new paths in `workspace.reviewed` that the last quarantine check found.
    new_reviewed_paths: HashSet<PathBuf>,
    stale_files: Vec<paddock_messages::StaleFile>,
}

impl<'a> PathProtection<'a> {
    pub fn new(rules: &'a ProtectionRules<'a>, watch_budget: WatchBudget) -> Self {
        let mut index = Index::new(rules.list_index_roots(), Watches::new(rules.plan, watch_budget), rules);
        let (current, dependencies) = Collector::run(rules, &mut index);
        Self {
            rules,
            index,
            dependencies,
            current: Rc::new(current),
            new_reviewed_paths: HashSet::new(),
            stale_files: Vec::new(),
        }
    }

    /// The restrictions as of the last `refresh`. The `Rc` stays the same while a worker spawned with it remains valid.
    pub fn get_restrictions(&self) -> &Rc<PathRestrictions> {
        &self.current
    }

    /// Masks the paths that have become hidden since `built_with`. Call it in the mount namespace of a worker that was
    /// spawned with `built_with`.
    pub fn mask_new_secrets(&self, built_with: &PathRestrictions) -> Result<()> {
        let added = self.current.hidden.iter().filter(|(path, _)| built_with.get_hidden_reason(path).is_none());
        // The worker has no git rules for a file that became hidden after its spawn, so its mask is unreadable.
        let hidden =
            added.map(|(path, it)| (path.clone(), HiddenPath::new(&it.reason, it.identity, it.is_dir))).collect();
        PathRestrictions { hidden, ..PathRestrictions::default() }.repair(Access::Read)
    }

    /// The current restrictions, without those that only `workspace.reviewed` causes.
    pub fn collect_without_reviewed(&mut self) -> Result<PathRestrictions> {
        Ok(Collector::run(&self.rules.without_reviewed()?, &mut self.index).0)
    }

    /// Readable while `read_events` has work to do.
    pub fn get_event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.index.watches.get_fd()
    }

    /// Empties the kernel's event queue before it overflows.
    pub fn read_events(&mut self) {
        self.index.read_events(self.rules);
    }

    /// Refreshes the restrictions, and returns what has changed below a root since the previous call for that root.
    pub fn take_changes(&mut self, root_index: usize) -> ChangedPaths {
        self.refresh().map_or_default(|()| self.index.take_changes(root_index))
    }

    /// Returns the inotify watches to the account, if there are more than a pooled sandbox may keep.
    pub fn release_idle_watches(&mut self) {
        if self.index.watches.exceeds_idle_limit() {
            self.index.release_watches();
        }
    }

    pub fn refresh(&mut self) -> Result<()> {
        let plan = self.rules.plan;
        if let Some(root) = plan.roots.iter().find(|root| !root.is_present()) {
            return Err(root.create_moved_error(plan));
        }
        let has_changed = self.index.refresh(self.rules);
        if has_changed || !self.dependencies.iter().all(|(path, stamp)| stamp.is_current(path)) {
            let (restrictions, dependencies) = Collector::run(self.rules, &mut self.index);
            self.dependencies = dependencies;
            // An entry that was renamed and renamed back has lost its mask, although the restrictions are equal.
            if has_changed || restrictions != *self.current {
                self.current = Rc::new(restrictions);
            }
        }
        match self.current.hidden.get(&plan.workspace) {
            Some(hidden) => Err(SetupError::Invalid(format!("the workspace is hidden: {}", hidden.reason))),
            None => Ok(()),
        }
    }
}

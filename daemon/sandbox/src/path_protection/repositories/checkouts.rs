//! Protects the state of a repository's other checkouts when the workspace is a linked worktree.
//! gitrepository-layout(5) says which paths belong to one checkout.

use std::path::{Path, PathBuf};

use super::list_entries;
use crate::path_protection::collector::Collector;
use crate::path_protection::restrictions::{GitRole, RefStack};
use crate::plan::{LinkedGit, Plan};
use paddock_workspace::git::config;
use paddock_workspace::git::ref_stack::{StackDirectory, TABLE_LIST};

const OTHER_CHECKOUT_REASON: &str = "it belongs to another checkout of this repository";

/// The main checkout's paths in the common directory, besides its pseudorefs and `OPERATION_STATE`.
const CHECKOUT_STATE: &[&str] = &[
    "index",
    "modules",
    "logs/HEAD",
    "logs/refs/bisect",
    "logs/refs/rewritten",
    "logs/refs/worktree",
    "refs/bisect",
    "refs/rewritten",
    "refs/worktree",
];

/// Paths that change what the main checkout's next command does. A new one is validated after the call.
const OPERATION_STATE: &[&str] = &[
    "CHERRY_PICK_HEAD",
    "MERGE_AUTOSTASH",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "info/sparse-checkout",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
];

/// The common directory, if `path` is operation state of the main checkout.
pub fn find_main_checkout_state<'a>(plan: &'a Plan, path: &Path) -> Option<&'a Path> {
    let mut common_dirs = plan.linked_git.iter().map(|linked| linked.common.as_path());
    common_dirs.find(|common| OPERATION_STATE.iter().any(|name| path == common.join(name)))
}

impl Collector<'_> {
    pub fn protect_linked_repository(&mut self) {
        let linked_git = self.rules.plan.linked_git.iter();
        linked_git.filter(|linked| linked.own != linked.common).for_each(|linked| self.protect_other_checkouts(linked));
    }

    fn protect_other_checkouts(&mut self, linked: &LinkedGit) {
        let plan = self.rules.plan;
        let common = &linked.common;
        self.protect_git_dir(common, common.parent().filter(|_| common.ends_with(".git")).unwrap_or(common));

        let worktrees = common.join("worktrees");
        self.stat_dependency(common);
        self.stat_dependency(&worktrees);
        let is_pseudoref = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_');
        let mut paths = list_entries(common, |_| true);
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            (is_pseudoref(name) || name.starts_with(b"sharedindex.")) && find_main_checkout_state(plan, path).is_none()
        });
        let is_foreign = |path: &PathBuf| plan.linked_git.iter().all(|linked| *path != linked.own);
        paths.extend(list_entries(&worktrees, |_| true).into_iter().filter(is_foreign));
        paths.extend(CHECKOUT_STATE.iter().map(|name| common.join(name)).chain([linked.own.join("gitdir")]));
        for path in paths {
            self.protect(&path, OTHER_CHECKOUT_REASON, GitRole::Shared, false);
        }
        for path in OPERATION_STATE.iter().map(|name| common.join(name)) {
            if self.stat_dependency(&path).is_some() {
                self.protect(&path, OTHER_CHECKOUT_REASON, GitRole::Config(Vec::new()), false);
            }
        }

        let is_reftable = |entry: &config::Entry| entry.has_name("extensions", "refstorage") && entry.value != "files";
        if config::read(&common.join("config")).iter().any(is_reftable) {
            self.track_ref_stack(&common.join("reftable"), true);
            self.track_ref_stack(&linked.own.join("reftable"), false);
        }
    }

    fn track_ref_stack(&mut self, directory: &Path, has_foreign_head: bool) {
        self.stat_dependency(&directory.join(TABLE_LIST));
        let table_list = StackDirectory::open(directory).and_then(|stack| stack.read_table_list()).unwrap_or_default();
        let new = RefStack { table_list, has_credential: false, has_foreign_head };
        self.restrictions.ref_stacks.entry(directory.into()).or_insert(new).has_foreign_head = has_foreign_head;
    }
}

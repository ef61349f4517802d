//! Decides how much a path matters to undo.

use std::ffi::OsStr;
use std::path::Path;

use rustix::fs::{AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use crate::files::ignores::{IgnoreRules, IgnoreStack};
use crate::files::resolve::open_beneath;

use super::stamp::EntryRef;

const REGENERABLE_RULES: &str = include_str!("regenerable.txt");

/// Content is saved in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Priority {
    #[default]
    Source,
    Ignored,
    /// A directory that a tool regenerates, or its descendant. Changes are detected, but no content is saved.
    Regenerable,
}

/// The priority of an entry whose directory has the priority `inherited` and the ignore rules `ignores`.
pub fn compute_priority(entry: &EntryRef, is_dir: bool, inherited: Priority, ignores: &IgnoreStack) -> Priority {
    let is_ignored = inherited > Priority::Source || ignores.is_ignored(entry.path, is_dir);
    if is_dir && (is_ignored || contains(entry, ".gitignore")) && is_regenerable(entry) {
        // A virtualenv and several caches ignore themselves.
        if is_ignored || ignores_own_entries(entry) {
            return Priority::Regenerable;
        }
    }
    if is_ignored { Priority::Ignored } else { Priority::Source }
}

fn is_regenerable(directory: &EntryRef) -> bool {
    REGENERABLE_RULES.lines().any(|line| match line.split_once(' ') {
        Some(("name", name)) => directory.name == name,
        Some(("marker", name)) => contains(directory, name),
        _ => false,
    })
}

fn contains(directory: &EntryRef, name: impl AsRef<OsStr>) -> bool {
    let path = Path::new(directory.name).join(name.as_ref());
    rustix::fs::statat(directory.directory, path, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}

fn ignores_own_entries(directory: &EntryRef) -> bool {
    open_beneath(directory.directory, directory.name, OFlags::PATH | OFlags::DIRECTORY).is_ok_and(|handle| {
        let rules = IgnoreRules::read(&handle, directory.path, None, [".gitignore"]);
        IgnoreStack::default().with_rules(rules).ignores_all_entries(directory.path)
    })
}

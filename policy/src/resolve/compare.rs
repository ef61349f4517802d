//! Comparison of two policies for a reload: removed rules, and changes that need a new sandbox.

use std::path::PathBuf;
use std::time::Duration;

use super::{Limits, Policy};
use crate::error::to_excerpt;
use crate::paths::{PathKind, PatternList};

/// Limits the warnings of one reload.
const MAX_REMOVED_RULES: usize = 20;

impl Policy {
    /// Returns a warning for each deny or approver rule of `previous` that this policy lacks. Nothing else reveals a
    /// file that was truncated between two entries.
    pub fn describe_removed_rules(&self, previous: &Self) -> Vec<String> {
        let is_kept = |words: &[String]| self.layers[0].get_rule(words).is_some_and(|rule| rule.is_mandatory());
        let removed =
            previous.layers[0].filter_rules_extending(&[], |words, rule| rule.is_mandatory() && !is_kept(words));
        let warnings = removed.take(MAX_REMOVED_RULES).map(|(words, rule)| {
            let kind = if rule.approver.is_some() { "approver" } else { "deny" };
            format!("the {kind} rule `{}` ({}) is no longer in force", to_excerpt(&words.join(" ")), rule.origin)
        });
        warnings.collect()
    }

    /// Returns the first key that is stricter than in `previous` and cannot be changed in a running sandbox.
    pub fn find_stricter_sandbox_key(&self, previous: &Self) -> Option<&'static str> {
        let (new, old) = (self.grants(), previous.grants());
        let is_within =
            |path: &PathBuf, directories: &[PathBuf]| directories.iter().any(|directory| path.starts_with(directory));
        let others = [
            (
                "filesystem.read",
                old.read.iter().any(|path| !is_within(path, &new.read) && !is_within(path, &new.write)),
            ),
            ("filesystem.write", old.write.iter().any(|path| !is_within(path, &new.write))),
            ("filesystem.hidden", new.hidden.iter().any(|(new, _)| old.hidden.iter().all(|(old, _)| old != new))),
            ("filesystem.unscanned", old.unscanned.iter().any(|path| new.is_scanned(path))),
            ("filesystem.toolchains", old.toolchains && !new.toolchains),
            ("undo.enabled", self.undo().enabled && !previous.undo().enabled),
        ];
        let limits = list_sandbox_limits(self.limits()).into_iter().zip(list_sandbox_limits(previous.limits()));
        let limits = limits.map(|((key, new), (_, old))| (key, new < old));
        let patterns = self.path_patterns().0.iter().map(|new| {
            let key = match new.kind {
                PathKind::Reviewed => "workspace.reviewed",
                PathKind::Protected => "workspace.protected",
                PathKind::PossibleKey => "workspace.key_files",
                PathKind::Secret => "workspace.secrets",
                PathKind::Hidden => "workspace.hidden",
            };
            (
                key,
                !new.patterns.is_empty()
                    && !previous.path_patterns().0.iter().any(|old| is_at_least_as_strict(old, new)),
            )
        });
        patterns.chain(others).chain(limits).find_map(|(key, is_tighter)| is_tighter.then_some(key))
    }
}

/// The limits that are fixed when a sandbox is created. A lower value is stricter.
fn list_sandbox_limits(limits: &Limits) -> [(&'static str, u128); 11] {
    [
        ("limits.memory", limits.memory.into()),
        ("limits.processes", limits.processes.into()),
        ("limits.scratch", limits.scratch.into()),
        ("limits.file_size", limits.file_size.into()),
        ("limits.open_files", limits.open_files.into()),
        ("limits.cpu_time", limits.cpu_time.unwrap_or(Duration::MAX).as_millis()),
        ("limits.cpu_weight", limits.cpu_weight.into()),
        ("limits.require_cgroup", (!limits.require_cgroup).into()),
        ("limits.account_memory", limits.account_memory.into()),
        ("limits.account_processes", limits.account_processes.into()),
        ("limits.home_size", limits.home_size.into()),
    ]
}

/// Whether `new` differs from `old` only by removed patterns and added `!` exceptions.
fn is_at_least_as_strict(old: &PatternList, new: &PatternList) -> bool {
    let is_exception = |pattern: &str| pattern.starts_with('!');
    let [mut old_patterns, mut new_patterns] =
        [old, new].map(|list| list.patterns.iter().map(|(pattern, _)| &**pattern).peekable());
    loop {
        match (old_patterns.peek().copied(), new_patterns.peek().copied()) {
            (None, None) => return old.kind == new.kind,
            (Some(one), Some(other)) if one == other => _ = (old_patterns.next(), new_patterns.next()),
            (_, Some(other)) if is_exception(other) && !old_patterns.clone().any(|one| one == other) => {
                new_patterns.next();
            }
            (Some(one), _) if !is_exception(one) => _ = old_patterns.next(),
            _ => return false,
        }
    }
}

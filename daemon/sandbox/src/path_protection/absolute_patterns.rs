//! Expands the patterns of `filesystem.hidden` as a shell would, through symlinks, and hides the results.
//!
//! Only the directories that a pattern names are listed. The index finds the matches of a pattern with `**`.

use std::fs;
use std::path::{Path, PathBuf};

use paddock_policy::{AbsolutePattern, SegmentPattern};
use rustix::fs::Access;

use super::collector::{Collector, UNSEARCHABLE_REASON, is_denied_by_other_owner};
use super::rules::cite_rule;

impl Collector<'_> {
    pub fn hide_absolute_patterns(&mut self) {
        let rules = self.rules;
        for pattern in rules.patterns.get_absolute_patterns() {
            let reason = cite_rule(pattern.as_match());
            for path in self.expand_pattern(pattern) {
                self.hide_mounted_paths(&path, &reason);
            }
            // The index has neither its roots nor their ancestors.
            for root in rules.plan.binds.keys() {
                if root.ancestors().any(|ancestor| pattern.matches(ancestor, ancestor.is_dir())) {
                    self.hide_mounted_paths(root, &reason);
                }
            }
        }
    }

    /// Returns existing paths, free of symlinks.
    fn expand_pattern(&mut self, pattern: &AbsolutePattern) -> Vec<PathBuf> {
        let Some(segments) = &pattern.segments else { return Vec::new() };
        let mut paths = vec![self.resolve_and_pin(&pattern.base).target];
        for segment in segments {
            paths = paths.iter().flat_map(|directory| self.expand_segment(directory, segment)).collect();
            paths.sort();
            paths.dedup();
        }
        paths.retain(|path| {
            self.stat_dependency(path).is_some_and(|metadata| metadata.is_dir() || !pattern.directory_only)
        });
        paths
    }

    fn expand_segment(&mut self, directory: &Path, segment: &SegmentPattern) -> Vec<PathBuf> {
        let plan = self.rules.plan;
        let leads_to_bind = || plan.binds.keys().chain(plan.symlinks.keys()).any(|it| it.starts_with(directory));
        if plan.find_bind(directory).is_none() && !leads_to_bind() {
            return Vec::new();
        }
        if let Some(name) = segment.get_literal() {
            return vec![self.resolve_and_pin(&directory.join(name)).target];
        }
        if !self.stat_dependency(directory).is_some_and(|metadata| metadata.is_dir()) {
            return Vec::new();
        }
        let Ok(entries) = fs::read_dir(directory) else {
            if !is_denied_by_other_owner(directory, Access::EXEC_OK) {
                self.hide_mounted_paths(directory, UNSEARCHABLE_REASON);
            }
            return Vec::new();
        };
        let matching = entries.flatten().filter(|entry| segment.matches(&entry.file_name()));
        matching.map(|entry| self.resolve_and_pin(&entry.path()).target).collect()
    }

    /// Hides `path` if it is in a bind mount, and the bind mounts below it. Generated files stay visible.
    fn hide_mounted_paths(&mut self, path: &Path, reason: &str) {
        let plan = self.rules.plan;
        let below = plan.binds.keys().map(PathBuf::as_path).filter(|root| root.starts_with(path));
        for mounted in plan.find_bind(path).map(|_| path).into_iter().chain(below) {
            self.secrets.remove(mounted);
            self.hide(mounted, reason);
        }
    }
}

//! Applies the path restrictions to the file tools, so that a refusal can cite its rule.

use std::path::Path;

use paddock_policy::PathKind;
use rustix::fs::FileType;

use super::restrictions::PathRestrictions;
use super::rules::{ProtectionRules, cite_rule};
use paddock_workspace::files;

/// Also checks paths that do not exist yet, against the patterns. A path is absolute, or relative to `root`.
pub struct WorkspaceGuard<'a> {
    rules: &'a ProtectionRules<'a>,
    restrictions: &'a PathRestrictions,
    root: &'a Path,
}

impl<'a> WorkspaceGuard<'a> {
    pub fn new(rules: &'a ProtectionRules<'a>, restrictions: &'a PathRestrictions, root: &'a Path) -> Self {
        Self { rules, restrictions, root }
    }

    /// `path` and those of its ancestors to which patterns apply, each with whether it is a directory.
    fn list_entries<'p>(&self, path: &'p Path, is_dir: bool) -> impl Iterator<Item = (&'p Path, bool)> {
        let entries = path.ancestors().take_while(|entry| self.rules.get_subject(entry).is_some());
        entries.enumerate().map(move |(depth, entry)| (entry, is_dir || depth > 0))
    }
}

impl files::Guard for WorkspaceGuard<'_> {
    fn get_hidden_reason(&self, path: &Path, is_dir: bool) -> Option<String> {
        let absolute = self.root.join(path);
        let by_pattern = |(entry, is_dir): (&Path, bool)| {
            let kind = if is_dir { FileType::Directory } else { FileType::RegularFile };
            let matched = self.rules.classify_entry(entry, kind)?;
            // A file that has appeared since the restrictions were collected is hidden until the next refresh.
            let is_new_secret = || {
                !self.restrictions.public.contains_key(entry)
                    && entry.symlink_metadata().is_ok_and(|metadata| metadata.is_file())
            };
            (matched.kind == PathKind::Hidden || matched.kind == PathKind::Secret && is_new_secret())
                .then(|| cite_rule(matched))
        };
        let known =
            (!self.restrictions.hidden.is_empty()).then(|| self.restrictions.get_hidden_reason(&absolute)).flatten();
        let reason = known.map(String::from).or_else(|| self.list_entries(&absolute, is_dir).find_map(by_pattern))?;
        Some(format!("{} is hidden: {reason}. Ask the user for what you need from it.", path.display()))
    }

    fn get_unwritable_reason(&self, path: &Path, is_dir: bool) -> Option<String> {
        let absolute = self.root.join(path);
        if let Some(root) = self.rules.plan.find_root(&absolute).filter(|_| !self.rules.is_writable(&absolute)) {
            let (path, root) = (path.display(), root.path.display());
            return Some(format!(
                "{path} is read-only: {root} was added with :ro. Describe the change for the user to make."
            ));
        }
        let by_pattern = |(entry, is_dir): (&Path, bool)| {
            let matched = self.rules.match_protected(entry, is_dir).map(cite_rule);
            matched.or_else(|| super::repositories::get_reason_by_name(entry).map(String::from))
        };
        let known = self.restrictions.get_protected_reason(&absolute).map(String::from);
        let reason = known.or_else(|| self.list_entries(&absolute, is_dir).find_map(by_pattern))?;
        Some(format!("{} is protected: {reason}. Describe the change for the user to make.", path.display()))
    }

    fn get_pinned_reason(&self, path: &Path) -> Option<String> {
        let absolute = self.root.join(path);
        let cause = match self.rules.plan.roots.iter().find(|root| root.path.starts_with(&absolute)) {
            Some(root) => format!("the session uses {}", root.describe(self.rules.plan)),
            None => {
                let inner = self.rules.format_path(self.restrictions.find_pinning_path(&absolute)?);
                format!("{inner} is hidden or protected")
            }
        };
        Some(format!("{} cannot be moved or deleted: {cause}.", path.display()))
    }
}

//! Plans symlinks to the workspace at the paths by which the user reached it.

use std::path::{Component, Path, PathBuf};

use super::Plan;
use crate::rootfs;
use paddock_sys::paths;

impl Plan {
    /// Each of `entry_paths` is the workspace, one of its ancestors or descendants, or unrelated to it, and may contain
    /// symlinks.
    pub fn add_workspace_aliases<'p>(&mut self, entry_paths: impl IntoIterator<Item = &'p PathBuf>) {
        for entry_path in entry_paths {
            if let Some(alias) = self.find_workspace_alias(entry_path) {
                self.symlinks.entry(alias).or_insert_with(|| self.workspace.clone());
            }
        }
    }

    fn find_workspace_alias(&self, entry_path: &Path) -> Option<PathBuf> {
        let is_normalized = entry_path.is_absolute() && !entry_path.components().any(|it| it == Component::ParentDir);
        if !is_normalized || self.workspace.starts_with(entry_path) {
            return None;
        }
        let alias = entry_path.ancestors().find_map(|ancestor| {
            let rest = self.workspace.strip_prefix(paths::resolve_symlinks(ancestor).ok()?).ok()?;
            Some(ancestor.iter().chain(rest).collect::<PathBuf>())
        })?;
        (alias != self.workspace && !rootfs::is_reserved_path(&alias)).then_some(alias)
    }
}

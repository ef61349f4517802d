//! Hides the other names of hidden files. Nothing is searched unless a hidden file has a link count above 1.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::collector::Collector;
use super::index::Index;

/// How many entries inside hidden directories are checked. Each takes a `stat` in every call.
const MAX_NESTED_ENTRIES: usize = 256;

impl Collector<'_> {
    /// Returns whether a path was hidden.
    pub fn hide_hard_links(&mut self, index: &mut Index) -> bool {
        let linked = self.find_linked_files();
        index.track_inodes(linked.keys().map(|(_, inode)| *inode).collect(), self.rules);
        let hidden_count = self.restrictions.hidden.len();
        for path in index.matches.iter().filter(|_| !linked.is_empty()) {
            if let Ok(metadata) = path.symlink_metadata()
                && let Some(original) = linked.get(&(metadata.dev(), metadata.ino()))
                && self.restrictions.get_hidden_reason(path).is_none()
            {
                self.restrictions.public.remove(path);
                self.secrets.remove(path);
                self.hide(path, &format!("it is a hard link to {}, which is hidden", self.rules.format_path(original)));
            }
        }
        self.restrictions.hidden.len() > hidden_count
    }

    /// The hidden files that have other names, by device and inode.
    fn find_linked_files(&mut self) -> HashMap<(u64, u64), PathBuf> {
        let closed = &self.rules.plan.always_hidden;
        let mut pending: Vec<_> =
            self.restrictions.hidden.keys().filter(|path| !closed.contains_key(*path)).cloned().collect();
        let (mut linked, mut capacity) = (HashMap::new(), MAX_NESTED_ENTRIES);
        while let Some(path) = pending.pop() {
            match self.stat_dependency(&path) {
                Some(metadata) if metadata.is_dir() => {
                    let entries = fs::read_dir(&path).into_iter().flatten().flatten().take(capacity);
                    let pending_count = pending.len();
                    pending.extend(entries.map(|entry| entry.path()));
                    capacity -= pending.len() - pending_count;
                }
                Some(metadata) if metadata.is_file() && metadata.nlink() > 1 => {
                    linked.insert((metadata.dev(), metadata.ino()), path);
                }
                _ => {}
            }
        }
        linked
    }
}

//! The state of the paths that one file tool call can change. It needs no baseline.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use paddock_messages::undo::{LostPath, Scope};
use serde::{Deserialize, Serialize};

use super::context::JournalContext;
use super::state::{Change, ExclusionReason};
use super::store::Store;
use super::tree::{Content, ContentPolicy, Mark, Marks, Priority, Tree};
use crate::files::resolve::FinalSymlink;
use crate::files::text::format_path;

const MAX_IRREVERSIBLE_PATHS: usize = 100;

/// The resolved paths of a call. It is stored with postcard, so the order of its fields must not change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SnapshotScope {
    paths: Vec<(OsString, Mark)>,
    /// A move destroys no content.
    is_move: bool,
    /// The directory is renamed back as a whole, so none of its files is read.
    is_directory_move: bool,
}

pub struct PathSnapshot {
    pub scope: SnapshotScope,
    pub tree: Tree,
}

impl PathSnapshot {
    /// Returns `None` if `scope` is the whole workspace.
    pub fn new(context: &JournalContext, scope: &Scope) -> Option<Self> {
        // If a path does not resolve, the tool fails too, or the path is outside this journal.
        let resolve = |path: &Path, final_symlink| context.workspace.resolve(path, final_symlink).ok();
        let mut resolved = SnapshotScope::default();
        let mut add_path = |path: &Path, final_symlink, is_recursive| {
            let mark = Mark { is_recursive, is_explicit: true, is_written: false };
            resolved.paths.extend(resolve(path, final_symlink).map(|target| (target.path.into(), mark)));
        };
        match scope {
            Scope::Workspace => return None,
            Scope::Files(paths) => {
                for path in paths {
                    add_path(path.as_ref(), FinalSymlink::NoFollow, false);
                    add_path(path.as_ref(), FinalSymlink::Follow, false);
                }
            }
            Scope::Tree(path) => add_path(path.as_ref(), FinalSymlink::NoFollow, true),
            Scope::Move { from, to } => {
                let (from, to) = (Path::new(from), Path::new(to));
                add_path(from, FinalSymlink::NoFollow, true);
                add_path(to, FinalSymlink::NoFollow, false);
                add_path(&to.join(from.file_name().unwrap_or_default()), FinalSymlink::NoFollow, false);
                resolved.is_move = true;
                resolved.is_directory_move = resolve(from, FinalSymlink::NoFollow).is_some_and(|it| it.is_dir())
                    && resolve(to, FinalSymlink::NoFollow).is_some();
            }
        }
        Some(Self { scope: resolved, tree: Tree::default() })
    }

    pub fn scan_before_call(&mut self, context: &JournalContext, store: &Store) -> io::Result<()> {
        self.tree = Tree::default();
        let scanner = context.create_scanner(store, self.get_content_policy());
        let marks = self.build_marks();
        scanner.revalidate(&mut self.tree, &marks)?;
        scanner.save_contents(&mut self.tree)
    }

    pub fn scan_after_call(&mut self, context: &JournalContext, store: &Store) -> io::Result<Vec<Change>> {
        let marks = self.build_marks();
        context.create_scanner(store, self.get_content_policy()).scan_changes(&mut self.tree, marks, None)
    }

    /// Whether a file has other hard links, which only the baseline can find.
    pub fn needs_baseline(&self) -> bool {
        !self.scope.is_directory_move && self.tree.list_hard_links().next().is_some()
    }

    /// The paths whose content the call may destroy although it is not saved. The policy decides on hidden and protected
    /// paths itself.
    pub fn list_irreversible_paths(&self, store: &Store) -> Vec<LostPath> {
        use ExclusionReason::*;
        let is_in_regenerable =
            |directory| self.tree.get_node(directory).is_some_and(|it| it.priority == Priority::Regenerable);
        let nodes =
            self.tree.list_nodes().filter(|(directory, ..)| !(self.scope.is_move || is_in_regenerable(directory)));
        let unsaved = nodes.filter_map(|(directory, name, node)| {
            let reason = match &node.content {
                _ if node.priority == Priority::Regenerable => Regenerable,
                Content::File(hash) if !store.objects.contains(hash) => NoCapacity,
                Content::Excluded(reason @ (TooLarge | NoCapacity)) => *reason,
                Content::Excluded(Unreadable) if !node.stamp.is_dir() => Unreadable,
                _ => return None,
            };
            Some((directory.join(name), reason))
        });
        let mut unsaved: Vec<(PathBuf, _)> = unsaved.collect();
        unsaved.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let listed = unsaved.into_iter().take(MAX_IRREVERSIBLE_PATHS);
        listed.map(|(path, reason)| LostPath { path: format_path(&path), reason: reason.describe().into() }).collect()
    }

    fn get_content_policy(&self) -> ContentPolicy {
        if self.scope.is_directory_move { ContentPolicy::Skip } else { ContentPolicy::Save }
    }

    fn build_marks(&self) -> Marks {
        let mut marks = Marks::default();
        for (path, mark) in &self.scope.paths {
            // An ignored directory stays ignored when it is moved, so that a patch does not list its files.
            let is_explicit = !self.scope.is_directory_move || Path::new(path).iter().any(|name| name == ".git");
            marks.add(path.as_ref(), Mark { is_explicit, ..*mark });
        }
        marks
    }
}

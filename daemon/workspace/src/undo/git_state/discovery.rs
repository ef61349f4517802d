//! Finds the git directories that belong to a workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::change::Location;
use super::directory::{WatchCallback, is_hidden, open_directory};
use crate::files::directory::read_entries;
use crate::git::read_pointer;
use crate::undo::JournalContext;

/// Maps each git directory to whether its checkout is outside the workspace.
///
/// A nested `.git` file is not followed: its target is a submodule or worktree of another repository in the result, or
/// an ordinary directory that the journal covers file by file.
pub fn find_git_directories(
    context: &JournalContext,
    dot_gits: &[PathBuf],
    add_watch: WatchCallback,
) -> BTreeMap<Location, bool> {
    let root = &context.workspace.root_path;
    let list_subdirectories = |path: PathBuf| {
        let directory = open_directory(context, &path).inspect(|directory| add_watch(directory, &path));
        let entries = directory.ok().and_then(|directory| read_entries(&directory).ok()).unwrap_or_default();
        let directories = entries.into_iter().filter(|entry| entry.kind == FileType::Directory);
        directories.map(move |entry| path.join(entry.name))
    };
    let has_file = |directory: &Path, name: &str| root.join(directory).join(name).is_file();
    let resolve_pointer = |file: PathBuf| read_pointer(&root.join(file))?.canonicalize().ok();

    // Each common directory, and whether its main checkout is outside the workspace.
    let mut pending: Vec<_> = dot_gits.iter().map(|path| (path.clone(), false)).collect();
    if let Some(own) = resolve_pointer(".git".into()).filter(|own| !own.starts_with(root)) {
        let common = resolve_pointer(own.join("commondir")).unwrap_or_else(|| own.clone());
        pending.extend(has_file(&common, "config").then(|| (common.clone(), common != own)));
    }
    let mut found = BTreeMap::new();
    while let Some((common_dir, is_foreign)) = pending.pop() {
        let is_hidden = common_dir.is_relative() && is_hidden(context, &common_dir, true);
        if is_hidden || open_directory(context, &common_dir).is_err() {
            continue;
        }
        let worktrees = list_subdirectories(common_dir.join("worktrees")).map(|git_dir| {
            let is_foreign = resolve_pointer(git_dir.join("gitdir")).is_none_or(|dot_git| !dot_git.starts_with(root));
            (git_dir, is_foreign)
        });
        for (git_dir, is_foreign) in worktrees.chain([(common_dir.clone(), is_foreign)]) {
            // A submodule's name may contain slashes.
            let mut parents = if is_foreign { Vec::new() } else { vec![git_dir.join("modules")] };
            while let Some(parent) = parents.pop() {
                for directory in list_subdirectories(parent) {
                    if has_file(&directory, "config") {
                        pending.push((directory, false));
                    } else {
                        parents.push(directory);
                    }
                }
            }
            found.insert(Location { git_dir: git_dir.into(), common_dir: common_dir.clone().into() }, is_foreign);
        }
    }
    found
}

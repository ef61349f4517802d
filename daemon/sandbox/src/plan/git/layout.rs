//! Finds the parts of a repository that lie outside its working tree.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::Serialize;

use crate::plan::{BindPurpose, Plan};
use paddock_sys::paths;
use paddock_workspace::git::host::MissingDirectory;
use paddock_workspace::git::{self, config};

/// git follows alternates five levels deep, and a repository rarely has more than one.
const MAX_ALTERNATES: usize = 8;

/// The git directory of a root that is a linked worktree or a submodule.
#[derive(Serialize)]
pub struct LinkedGit {
    /// The common directory, with the objects and the refs.
    pub common: PathBuf,
    /// This checkout's git directory, with its `HEAD` and index.
    pub own: PathBuf,
}

impl Plan {
    pub(super) fn add_linked_git(&mut self, reserved: &[PathBuf]) {
        let binds = self.binds.iter().filter(|(_, bind)| bind.purpose == BindPurpose::Work);
        let roots: Vec<_> = binds.map(|(path, _)| path.clone()).collect();
        let added_roots = roots.iter().filter(|root| **root != self.workspace);
        let worktrees = [&self.workspace].into_iter().chain(added_roots);
        for linked in worktrees.filter_map(|worktree| find_linked_git(worktree)).collect::<Vec<_>>() {
            // In a root, the user has given the session the whole repository.
            if !roots.iter().any(|root| linked.common.starts_with(root))
                && !reserved.iter().any(|path| path.starts_with(&linked.common))
                && self.add_bind(&linked.common, BindPurpose::Work).is_ok()
            {
                self.linked_git.push(linked);
            }
        }
    }

    /// Returns the git directory and the common directory of the repository that contains the workspace, or of the one
    /// that `git init` would create. Records the directories that git needs and the sandbox lacks.
    pub(super) fn inspect_repository(&mut self) -> (PathBuf, PathBuf) {
        let dot_git = self.workspace.join(".git");
        let mut external = self.host_git.external_repositories.iter();
        let outer = external
            .find(|it| it.worktree == self.workspace || self.workspace.starts_with(&it.worktree) && !dot_git.exists());
        let (worktree, git_dir, common_dir) = match outer {
            Some(outer) => (outer.worktree.clone(), outer.git_dir.clone(), outer.common_dir.clone()),
            None => {
                let mut ancestors = self.workspace.ancestors().take_while(|it| self.find_bind(it).is_some());
                let worktree = ancestors.find(|it| it.join(".git").exists()).unwrap_or(&self.workspace);
                let follow_pointer = |file: PathBuf, default: &Path| {
                    git::read_pointer(&file).map_or_else(|| default.into(), |path| paths::resolve_existing(&path))
                };
                let git_dir = follow_pointer(worktree.join(".git"), &worktree.join(".git"));
                let common_dir = follow_pointer(git_dir.join("commondir"), &git_dir);
                (worktree.to_owned(), git_dir, common_dir)
            }
        };

        let mut missing = Vec::new();
        if self.find_bind(&worktree).is_none() {
            missing.push(MissingDirectory { path: worktree.clone(), is_writable: true });
        }
        // Anybody can write a `.git` file, so only a git directory is suggested.
        if self.find_bind(&common_dir).is_none()
            && !common_dir.starts_with(&worktree)
            && is_common_directory(&common_dir)
            && (missing.is_empty() || find_linked_git(&worktree).is_none())
        {
            missing.push(MissingDirectory { path: common_dir.clone(), is_writable: true });
        }
        let alternates = list_alternates(&common_dir.join("objects")).into_iter();
        let alternates = alternates.filter(|path| self.find_bind(path).is_none());
        missing.extend(alternates.map(|path| MissingDirectory { path, is_writable: false }));
        self.host_git.missing_directories = missing;
        if self.caller_is_root && self.find_bind(&common_dir).is_some() {
            self.umask = get_shared_umask(&common_dir, self.umask);
        }
        (git_dir, common_dir)
    }
}

/// git corrects a new directory's mode for `core.sharedRepository` with a `chmod` that includes the set-gid bit, which
/// root's sessions may not set. With this umask, no correction is needed.
fn get_shared_umask(common_dir: &Path, umask: u32) -> u32 {
    // Only a directory of a repository that is really shared has the bit, and root's sessions cannot set it.
    let Some(mode) = common_dir.join("objects").metadata().ok().map(|it| it.mode()).filter(|it| it & 0o2000 != 0)
    else {
        return umask;
    };
    let entries = config::read(&common_dir.join("config"));
    match entries.iter().rfind(|entry| entry.has_name("core", "sharedrepository")).map(|it| it.value.as_slice()) {
        None | Some(b"0" | b"false" | b"umask") => umask,
        Some(b"1" | b"true" | b"group") => umask & !0o070,
        Some(b"2" | b"all" | b"world" | b"everybody") => umask & !0o075,
        Some(_) => !mode & 0o077 | 0o002,
    }
}

fn is_common_directory(path: &Path) -> bool {
    path.join("objects").is_dir() && path.join("refs").is_dir()
}

/// The object directories that `objects` borrows from, as after `git clone --shared`.
fn list_alternates(objects: &Path) -> Vec<PathBuf> {
    let (mut pending, mut alternates) = (vec![objects.to_owned()], Vec::new());
    while let Some(directory) = pending.pop() {
        let content =
            paths::read_small_file(&directory.join("info/alternates"), git::MAX_FILE_BYTES).unwrap_or_default();
        for line in content.lines().take(MAX_ALTERNATES) {
            if let Ok(path) = directory.join(config::to_path(line)).canonicalize()
                && path.ends_with("objects")
                && path.parent().is_some_and(is_common_directory)
                && !alternates.contains(&path)
                && alternates.len() < MAX_ALTERNATES
            {
                alternates.push(path.clone());
                pending.push(path);
            }
        }
    }
    alternates
}

/// Anybody can write a `.git` file, so it counts only if the directory that it names points back.
fn find_linked_git(worktree: &Path) -> Option<LinkedGit> {
    let link = worktree.join(".git");
    link.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
    let own = git::read_pointer(&link)?.canonicalize().ok()?;
    let resolve = |path: PathBuf| path.canonicalize().ok();

    let common = match git::read_pointer(&own.join("commondir")).and_then(resolve) {
        Some(common) => {
            let points_back = git::read_pointer(&own.join("gitdir")).and_then(resolve)? == link;
            (points_back && own.parent()? == common.join("worktrees")).then_some(common)?
        }
        None => {
            // `git sparse-checkout` moves the key to `config.worktree`.
            let entries = ["config", "config.worktree"].map(|name| config::read(&own.join(name))).concat();
            let configured = entries.iter().rfind(|entry| entry.has_name("core", "worktree"))?;
            (resolve(own.join(config::to_path(&configured.value)))? == worktree).then(|| own.clone())?
        }
    };
    let is_disjoint = !own.starts_with(worktree) && !worktree.starts_with(&common);
    let has_same_owner = own.metadata().ok()?.uid() == link.metadata().ok()?.uid();
    (is_disjoint && has_same_owner && is_common_directory(&common)).then_some(LinkedGit { common, own })
}

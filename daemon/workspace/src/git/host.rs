//! A snapshot of the git configuration that the host has and the sandbox does not show.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use super::config::Entry;

/// As in the kernel.
const MAX_SYMLINKS: usize = 40;

#[derive(Default, Serialize)]
pub struct HostConfig {
    /// The system and global config files, which apply to every repository.
    pub global_files: Vec<PathBuf>,
    /// The entries from the client's environment that name a path or a program.
    pub environment: Vec<Entry>,
    /// The entries that name a path, a program or a remote, for each config file outside the sandbox.
    pub external_files: BTreeMap<PathBuf, Result<Vec<Entry>, String>>,
    /// The repositories whose working tree overlaps a writable path, and whose `.git` or config lies outside it.
    pub external_repositories: Vec<Repository>,
    /// The targets of the symlinks outside the sandbox that config values pass through.
    pub external_symlinks: BTreeMap<PathBuf, PathBuf>,
    /// The home directory for each `~user`, if that user exists.
    pub homes: BTreeMap<String, Option<PathBuf>>,
    /// The installation prefix of each git in the caller's `PATH`.
    pub prefixes: Vec<PathBuf>,
    /// The directories in the caller's `PATH` that a session can write.
    pub search_path: Vec<PathBuf>,
    /// The parts of the workspace's repository that the sandbox does not show.
    pub missing_directories: Vec<MissingDirectory>,
}

#[derive(Serialize)]
pub struct MissingDirectory {
    pub path: PathBuf,
    /// Whether git has to write it.
    pub is_writable: bool,
}

#[derive(Serialize)]
pub struct Repository {
    /// For a bare repository, `git_dir`.
    pub worktree: PathBuf,
    pub git_dir: PathBuf,
    /// Has the config, the hooks and the shared refs.
    pub common_dir: PathBuf,
}

impl Repository {
    pub fn list_config_files(&self) -> [PathBuf; 2] {
        [self.common_dir.join("config"), self.git_dir.join("config.worktree")]
    }
}

pub struct ResolvedPath {
    /// Free of symlinks. Need not exist.
    pub target: PathBuf,
    /// Each traversed symlink, with the path that remained to be resolved after it was expanded.
    pub expansions: Vec<(PathBuf, PathBuf)>,
}

/// Resolves the absolute `path` as the kernel would, with `read_link` as the only source of symlinks.
pub fn resolve_path(path: &Path, mut read_link: impl FnMut(&Path) -> Option<PathBuf>) -> ResolvedPath {
    let (mut target, mut expansions, mut rest) = (PathBuf::new(), Vec::new(), path.to_owned());
    loop {
        let mut components = rest.components();
        let component = components.next();
        let remainder = components.as_path().to_owned();
        match component {
            None => return ResolvedPath { target, expansions },
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => _ = target.pop(),
            Some(component) => target.push(component),
        }
        rest = remainder;
        if let Some(link_target) = read_link(&target).filter(|_| expansions.len() < MAX_SYMLINKS) {
            let symlink = target.clone();
            target.pop();
            rest = link_target.join(rest).components().collect();
            expansions.push((symlink, target.join(&rest)));
        }
    }
}

//! Resolves the workspace and the added directories, which are a sandbox's roots, and plans their bind mounts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use paddock_policy::{AddedDirectory, MAX_POLICY_BYTES};
use serde::Serialize;

use super::{Bind, BindPurpose, Plan};
use crate::storage;
use paddock_ipc::{Result, ResultExt, SetupError};
use paddock_messages::{ResolveWorkspace, ResolvedDirectory, ResolvedWorkspace};
use paddock_sys::paths;

const WORKSPACE_POLICY: &str = ".paddock/policy.toml";

#[derive(Serialize)]
pub struct Root {
    pub path: PathBuf,
    pub is_writable: bool,
    pub has_journal: bool,
    /// The name of its state in the account's directory.
    pub storage_key: String,
    /// The device and inode at planning time.
    pub identity: (u64, u64),
}

impl Root {
    /// Names this root in a message.
    pub fn describe(&self, plan: &Plan) -> String {
        let noun = if self.path == plan.workspace { "workspace" } else { "added directory" };
        format!("the {noun} {}", self.path.display())
    }

    /// The link count of the directory at its path. `None` if that is not the planned directory.
    pub fn count_links(&self) -> Option<u64> {
        self.path.symlink_metadata().ok().filter(|it| (it.dev(), it.ino()) == self.identity).map(|it| it.nlink())
    }

    /// Whether the sandbox still has the planned directory at its path.
    pub fn is_present(&self) -> bool {
        self.count_links().is_some_and(|count| count > 0)
    }

    pub fn create_moved_error(&self, plan: &Plan) -> SetupError {
        let name = self.describe(plan);
        SetupError::Invalid(format!("{name} has been moved, replaced or deleted on the host; open a new session"))
    }
}

pub fn resolve_workspace(request: &ResolveWorkspace) -> Result<ResolvedWorkspace> {
    let (workspace, workspace_key) = resolve_directory(&request.workspace, "workspace")?;
    let added_directories = resolve_added_directories(&request.added_directories, &workspace)?;
    let repository = workspace.ancestors().find(|directory| directory.join(".git").exists());
    let is_included =
        |path: &Path| path == workspace || added_directories.iter().any(|it| path.starts_with(&it.directory.path));
    Ok(ResolvedWorkspace {
        policy: read_policy(&workspace)?,
        enclosing_repository: repository.filter(|path| !is_included(path)).map(Into::into),
        added_directories,
        workspace,
        workspace_key,
        home: paths::resolve_existing(&request.home),
        reserved: request.reserved.iter().map(|path| paths::resolve_existing(path)).collect(),
    })
}

fn resolve_added_directories(requested: &[AddedDirectory], workspace: &Path) -> Result<Vec<ResolvedDirectory>> {
    let mut resolved: Vec<ResolvedDirectory> = Vec::new();
    for &AddedDirectory { ref path, is_read_only } in requested {
        let (path, key) = resolve_directory(path, "added directory")?;
        let reject = |cause| Err(SetupError::Invalid(format!("cannot add {}: {cause}", path.display())));
        if path.to_str().is_none() {
            return reject("the path is not UTF-8");
        } else if path == workspace && is_read_only {
            return reject("it is the workspace; to make that read-only, use --preset read-only");
        } else if let Some(duplicate) = resolved.iter_mut().find(|it| it.directory.path == path) {
            duplicate.directory.is_read_only |= is_read_only;
        } else if path != workspace {
            let (policy, directory) = (read_policy(&path)?, AddedDirectory { path, is_read_only });
            resolved.push(ResolvedDirectory { directory, key, policy, has_journal: false });
        }
    }
    let mut roots: Vec<_> = resolved.iter().map(|it| (it.directory.path.clone(), !it.directory.is_read_only)).collect();
    roots.push((workspace.into(), true));
    for ResolvedDirectory { directory, has_journal, .. } in &mut resolved {
        let parent = roots.iter().filter(|(path, _)| *path != directory.path && directory.path.starts_with(path)).max();
        *has_journal = !directory.is_read_only && !parent.is_some_and(|(_, is_writable)| *is_writable);
    }
    // The order of the options must not change the fingerprint.
    resolved.sort_by_cached_key(|it| (!it.has_journal, it.directory.path.clone()));
    Ok(resolved)
}

/// Returns `path` without symlinks, and its workspace key.
fn resolve_directory(path: &Path, noun: &str) -> Result<(PathBuf, String)> {
    let resolve = || {
        let resolved = paths::resolve_symlinks(path)?;
        fs::read_dir(&resolved)?;
        storage::get_workspace_key(&resolved).map(|key| (resolved, key))
    };
    resolve().map_err(|error| SetupError::Invalid(format!("cannot open the {noun} {}: {error}", path.display())))
}

fn read_policy(directory: &Path) -> Result<Option<Vec<u8>>> {
    // A symlink could make the daemon's error messages quote a file outside `directory`.
    let file = directory.join(WORKSPACE_POLICY);
    let policy = paths::resolve_symlinks(&file).and_then(|resolved| match resolved.starts_with(directory) {
        true => paths::read_small_file(&resolved, MAX_POLICY_BYTES),
        false => Err(io::Error::other("it leads out of the workspace")),
    });
    match policy {
        Err(error) if paths::is_not_found(&error) && !file.is_symlink() => Ok(None),
        other => {
            other.map(Some).map_err(|error| SetupError::Invalid(format!("cannot read {}: {error}", file.display())))
        }
    }
}

impl Plan {
    /// The innermost root that contains `path`.
    pub fn find_root(&self, path: &Path) -> Option<&Root> {
        self.roots.iter().filter(|root| path.starts_with(&root.path)).max_by_key(|root| &root.path)
    }

    pub(super) fn add_roots(&mut self, resolved: &ResolvedWorkspace) -> Result<()> {
        let account_directory = storage::identify_account_directory().context("open the account's state directory")?;
        self.host_state.push(format!("{account_directory:?}"));
        let workspace = (&resolved.workspace, &resolved.workspace_key, true, true);
        let added = resolved.added_directories.iter();
        let added = added.map(|it| (&it.directory.path, &it.key, !it.directory.is_read_only, it.has_journal));
        for (path, key, is_writable, has_journal) in [workspace].into_iter().chain(added) {
            let metadata = path.symlink_metadata().context(format_args!("open {}", path.display()))?;
            let identity = (metadata.dev(), metadata.ino());
            let storage_key = storage::find_storage_key(path, key, identity.1);
            self.roots.push(Root { path: path.clone(), is_writable, has_journal, storage_key, identity });
        }
        for root in &self.roots {
            // rename(2) fails between two mounts, so a root shares the mount of a parent with the same access.
            let parent = root.path.parent().and_then(|parent| self.find_root(parent));
            if parent.is_none_or(|parent| parent.is_writable != root.is_writable) {
                let purpose = if root.is_writable { BindPurpose::Work } else { BindPurpose::ReadGrant };
                self.binds.insert(root.path.clone(), Bind { purpose, identity: root.identity });
            }
        }
        Ok(())
    }
}

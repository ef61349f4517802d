//! Computes, with the caller's credentials, everything that a sandbox is built from. Mounts nothing.

mod aliases;
mod environment;
mod git;
mod grants;
mod identity;
pub mod mirrors;
mod roots;
mod toolchains;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use paddock_policy::{Limits, PathPatterns, UndoSettings};
use serde::Serialize;

pub use git::LinkedGit;
pub use roots::{Root, resolve_workspace};

use paddock_ipc::Credentials;
use paddock_ipc::{Result, ResultExt};
use paddock_messages::{Fingerprint, ResolvedWorkspace, SandboxSpec, Variables};
use paddock_sys::paths;

pub use paddock_messages::layout::HOME;

const MAX_MOUNT_LIST_BYTES: usize = 256 << 20;

#[derive(Serialize)]
pub struct Plan {
    pub workspace: PathBuf,
    /// The workspace, then the added directories. Those with a journal come first.
    pub roots: Vec<Root>,
    pub is_disk_shared: bool,
    /// The host paths to bind-mount, each at the same path. They contain no symlinks.
    pub binds: BTreeMap<PathBuf, Bind>,
    pub symlinks: BTreeMap<PathBuf, PathBuf>,
    /// Generated files, with their content. Each overrides any host file at its path.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Paths in a bind mount that are always hidden, each with the reason.
    pub always_hidden: BTreeMap<PathBuf, String>,
    /// The granted directories to which workspace patterns apply, free of symlinks. Anchored patterns start at them.
    pub scanned_grants: Vec<PathBuf>,
    /// `filesystem.hidden`, each pattern with its rule. One that starts with a symlink is also listed in resolved form.
    pub hidden_patterns: Vec<(String, String)>,
    pub variables: Variables,
    pub host_tools: toolchains::HostTools,
    pub linked_git: Vec<LinkedGit>,
    /// The host's git configuration that is not visible in the sandbox.
    pub host_git: paddock_workspace::git::host::HostConfig,
    /// The caller's home on the host.
    pub host_home: PathBuf,
    pub patterns: PathPatterns,
    pub limits: Limits,
    pub undo: UndoSettings,
    pub umask: u32,
    pub caller_is_root: bool,
    /// Only for the fingerprint: the host's mounts in the workspace, and the modification times of overridden files. A
    /// sandbox that was built before these changed is outdated.
    host_state: Vec<String>,
    /// For the user: settings of the host that could not be applied.
    pub notices: Vec<String>,
}

#[derive(Serialize)]
pub struct Bind {
    pub purpose: BindPurpose,
    /// The device and inode at planning time. The mount fails if they have changed.
    pub identity: (u64, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum BindPurpose {
    System,
    Toolchain,
    ReadGrant,
    WriteGrant,
    /// The workspace, a writable added directory, or the git directory of a linked worktree or a submodule.
    Work,
}

impl BindPurpose {
    pub fn is_writable(self) -> bool {
        matches!(self, Self::WriteGrant | Self::Work)
    }
}

/// The lines of /proc/self/mountinfo for the mounts below the workspace and the added directories.
pub fn list_mounts_below(resolved: &ResolvedWorkspace) -> Result<Vec<String>> {
    let mountinfo = paths::read_small_file(Path::new("/proc/self/mountinfo"), MAX_MOUNT_LIST_BYTES);
    let mountinfo = mountinfo.context("list the host's mounts")?;
    let roots = resolved.added_directories.iter().map(|it| &it.directory.path).chain([&resolved.workspace]);
    let prefixes: Vec<_> =
        roots.map(|root| format!(" {}/", root.display().to_string().replace(' ', "\\040"))).collect();
    let is_below_root = |line: &&str| prefixes.iter().any(|prefix| line.contains(prefix));
    Ok(String::from_utf8_lossy(&mountinfo).lines().filter(is_below_root).map(String::from).collect())
}

impl Plan {
    pub fn new(
        resolved_workspace: &ResolvedWorkspace,
        spec: SandboxSpec,
        caller: &Credentials,
        umask: u32,
        mounts: Vec<String>,
    ) -> Result<Self> {
        let workspace = &resolved_workspace.workspace;
        let client = &spec.client_variables;
        let host_home = client.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let mut plan = Self {
            workspace: workspace.clone(),
            roots: Vec::new(),
            is_disk_shared: spec.is_disk_shared,
            binds: BTreeMap::new(),
            symlinks: BTreeMap::new(),
            files: BTreeMap::new(),
            always_hidden: BTreeMap::new(),
            scanned_grants: Vec::new(),
            hidden_patterns: Vec::new(),
            variables: Variables::new(),
            host_tools: Default::default(),
            linked_git: Vec::new(),
            host_git: Default::default(),
            host_home: host_home.unwrap_or_else(|| spec.names.home.clone()),
            patterns: spec.patterns,
            limits: spec.limits,
            undo: spec.undo,
            umask,
            caller_is_root: caller.uid.is_root(),
            host_state: mounts,
            notices: Vec::new(),
        };

        plan.add_roots(resolved_workspace)?;
        plan.add_system();
        plan.add_grants(&spec.grants, &resolved_workspace.reserved)?;
        plan.add_git(client, &resolved_workspace.reserved);
        let search_path = plan.build_search_path(client);
        plan.add_host_tools(client, &search_path, &spec.names.home, spec.grants.toolchains);
        plan.add_identity(&spec.names, caller);
        plan.add_environment(client, search_path, &spec.names);
        for path in &resolved_workspace.reserved {
            plan.hide_path(path, "it is one of Paddock's own files");
        }
        Ok(plan)
    }

    pub fn compute_fingerprint(&self) -> Result<Fingerprint> {
        let bytes = postcard::to_vec(self).context("serialize the sandbox plan")?;
        Ok(Fingerprint(blake3::hash(&bytes).into()))
    }

    /// The root and purpose of the innermost bind mount that contains `path`.
    pub fn find_bind<'a>(&self, path: &'a Path) -> Option<(&'a Path, BindPurpose)> {
        path.ancestors().find_map(|root| Some((root, self.binds.get(root)?.purpose)))
    }

    /// The directories that a command with write access may write, besides the scratch directories.
    pub fn list_writable_roots(&self) -> impl Iterator<Item = &Path> {
        let binds = self.binds.iter().filter(|(_, bind)| bind.purpose.is_writable());
        binds.map(|(path, _)| path.as_path()).chain([Path::new(HOME)])
    }

    /// `path` is free of symlinks.
    fn add_bind(&mut self, path: &Path, purpose: BindPurpose) -> io::Result<()> {
        let metadata = path.symlink_metadata()?;
        let is_covered = self.find_bind(path).is_some_and(|(_, outer)| outer.is_writable() || !purpose.is_writable());
        let is_root = self.roots.iter().any(|root| root.path == path);
        if !is_root && (!is_covered || purpose == BindPurpose::Work) {
            self.binds.insert(path.to_owned(), Bind { purpose, identity: (metadata.dev(), metadata.ino()) });
        }
        Ok(())
    }

    /// Bind-mounts `resolved`, and adds a symlink to it at `requested` if the two differ.
    fn add_bind_with_alias(&mut self, requested: &Path, resolved: &Path, purpose: BindPurpose) -> io::Result<()> {
        self.add_bind(resolved, purpose)?;
        if requested != resolved {
            self.symlinks.insert(requested.to_owned(), resolved.to_owned());
        }
        Ok(())
    }

    /// Overrides the host file at `path` with `content`, if that file exists.
    fn override_file(&mut self, path: impl AsRef<Path>, content: String) {
        if let Ok(path) = paths::resolve_symlinks(path.as_ref()) {
            self.host_state.push(format!("{:?}", path.metadata().and_then(|metadata| metadata.modified()).ok()));
            self.files.insert(path, content.into());
        }
    }

    fn hide_path(&mut self, path: &Path, reason: &str) {
        if self.find_bind(path).is_some() {
            self.always_hidden.insert(path.to_owned(), reason.to_owned());
        }
    }
}

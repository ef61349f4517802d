//! What the broker and a planner exchange.
//!
//! A session opens with three exchanges, each of which may be answered with an error: `ResolveWorkspace` and
//! `ResolvedWorkspace`, `SandboxSpec` and `Fingerprint`, `PlanDecision::Build` and `SandboxReady`. The channel then
//! belongs to the supervisor.

use std::collections::BTreeMap;
use std::path::PathBuf;

use paddock_policy::{AddedDirectory, Grants, Limits, PathPatterns, UndoSettings};
use serde::{Deserialize, Serialize};

pub type Variables = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub enum PlannerRequest {
    Locate(ResolveWorkspace),
    /// Answered with a `StoredWorkspace` for each workspace.
    Storage(Option<Prune>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Prune {
    /// Also empty the homes of workspaces that still exist.
    pub all_homes: bool,
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StoredWorkspace {
    /// `None` if the state does not record it.
    pub workspace: Option<PathBuf>,
    /// The workspace has been deleted or replaced.
    pub is_stale: bool,
    pub home_bytes: u64,
    pub undo_bytes: u64,
    pub is_pruned: bool,
    pub is_in_use: bool,
}

/// Resolves a workspace's symlinks, so that the policy checks the real path. Sent with the client's connection.
#[derive(Serialize, Deserialize)]
pub struct ResolveWorkspace {
    pub workspace: PathBuf,
    pub added_directories: Vec<AddedDirectory>,
    pub home: PathBuf,
    /// Paddock's own socket, state and settings.
    pub reserved: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct ResolvedWorkspace {
    pub workspace: PathBuf,
    /// Identifies the directory, where `workspace` is only its path.
    pub workspace_key: String,
    /// This and `reserved` have their links resolved too.
    pub home: PathBuf,
    pub reserved: Vec<PathBuf>,
    /// The workspace's own policy layer.
    pub policy: Option<Vec<u8>>,
    /// Those with a journal come first.
    pub added_directories: Vec<ResolvedDirectory>,
    /// The working tree that contains the workspace, unless an added directory includes it.
    pub enclosing_repository: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct ResolvedDirectory {
    pub directory: AddedDirectory,
    /// As `ResolvedWorkspace::workspace_key`.
    pub key: String,
    /// The directory's own policy layer.
    pub policy: Option<Vec<u8>>,
    /// False if it is read-only, or if the journal of a directory that contains it records its changes.
    pub has_journal: bool,
}

impl ResolvedWorkspace {
    /// The directories that have an undo journal, in the order of `RequestFrame::root_index`.
    pub fn list_journal_roots(&self) -> Vec<PathBuf> {
        let added = self.added_directories.iter().filter(|it| it.has_journal).map(|it| &it.directory.path);
        [&self.workspace].into_iter().chain(added).cloned().collect()
    }
}

/// The policy's settings for a sandbox.
#[derive(Serialize, Deserialize)]
pub struct SandboxSpec {
    pub names: AccountNames,
    /// `OpenSessionRequest.environment`.
    pub client_variables: Variables,
    pub grants: Grants,
    pub patterns: PathPatterns,
    pub limits: Limits,
    pub undo: UndoSettings,
    /// Whether other accounts keep state on the same disk.
    pub is_disk_shared: bool,
}

/// The caller as the host's name service knows it, which a sandbox cannot query.
#[derive(Clone, Serialize, Deserialize)]
pub struct AccountNames {
    pub user: String,
    pub home: PathBuf,
    pub groups: Vec<(u32, String)>,
}

/// A hash of everything that a sandbox is built from, the state of the host included.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub [u8; 32]);

#[derive(Serialize, Deserialize)]
pub enum PlanDecision {
    /// Comes with a channel to the launcher, and the `cgroup.procs` of the sandbox's cgroup if it has one.
    Build,
    /// An idle sandbox has this fingerprint. The account's next request may follow.
    Wait,
}

#[derive(Serialize, Deserialize)]
pub struct SandboxReady {
    pub protections: Vec<String>,
    pub notices: Vec<String>,
}

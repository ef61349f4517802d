//! The resolved settings that the rest of Paddock reads.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wildcard::matches_wildcard;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Duration,
    pub max_timeout: Duration,
    /// For a background job or a terminal.
    pub job_timeout: Duration,
    pub memory: u64,
    pub processes: u64,
    pub scratch: u64,
    pub file_size: u64,
    /// In characters.
    pub output: usize,
    pub open_files: u64,
    /// Per process.
    pub cpu_time: Option<Duration>,
    pub cpu_weight: u64,
    pub require_cgroup: bool,
    // The remaining limits are per account.
    pub sessions: u64,
    /// How long a session beyond `sessions` is queued. May be zero.
    pub session_wait: Duration,
    /// Calls and jobs running at once.
    pub jobs: u64,
    pub connections: u64,
    pub network_connections: u64,
    pub requests_per_second: u64,
    pub account_memory: u64,
    pub account_processes: u64,
    pub home_size: u64,
}

/// A session's access outside its workspace. Paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The base layer's grants, within which `read` and `write` lie. Workspace patterns are anchored at them.
    pub base: Vec<PathBuf>,
    /// `filesystem.unscanned` of the base layer.
    pub unscanned: Vec<PathBuf>,
    /// `filesystem.hidden` of every layer: each absolute pattern, expanded, with its `FILE:LINE`.
    pub hidden: Vec<(String, String)>,
    pub toolchains: bool,
}

impl Grants {
    /// Returns the innermost grant of the base layer that contains `path`.
    pub fn find_base(&self, path: &std::path::Path) -> Option<&PathBuf> {
        self.base.iter().filter(|root| path.starts_with(root)).max()
    }

    /// Whether workspace patterns apply in the grant `root`.
    pub fn is_scanned(&self, root: &std::path::Path) -> bool {
        !self.unscanned.iter().any(|directory| root.starts_with(directory))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// `NAME` or `PREFIX*`.
    pub pass: Vec<String>,
    pub set: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approvals {
    /// Whether `--yes` and `--approve` are accepted.
    pub allow_yes: bool,
    /// Whether an approval can be stored for a session or a workspace.
    pub allow_standing: bool,
    pub wait: Duration,
}

/// From the base policy alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditSettings {
    /// `None` keeps the logs indefinitely.
    pub retention: Option<Duration>,
    pub rotate_size: u64,
}

/// A later layer can only set `enabled` to true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoSettings {
    pub enabled: bool,
    pub max_file_size: u64,
    /// Per account.
    pub max_size: u64,
    pub max_age: Duration,
}

impl Environment {
    /// Whether the caller's environment variable `name` is passed to commands.
    pub fn is_passed(&self, name: &str) -> bool {
        self.pass.iter().any(|pattern| matches_wildcard(pattern, name))
    }
}

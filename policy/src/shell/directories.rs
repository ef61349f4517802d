//! The possible working directories of a command.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::paths::normalize;

/// Past either limit, the working directory is treated as unknown.
const MAX_CANDIDATES: usize = 16;
const MAX_PATH_BYTES: usize = 4096;

/// The candidates for the working directory, each absolute or relative to the workspace, or `None` if unknown. There
/// can be several, because a `cd` may fail or be skipped.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directories(Option<Rc<[PathBuf]>>);

impl Directories {
    pub const UNKNOWN: Self = Self(None);

    pub fn workspace() -> Self {
        Self::from_candidates(vec![PathBuf::new()])
    }

    fn from_candidates(mut paths: Vec<PathBuf>) -> Self {
        paths.sort();
        paths.dedup();
        let is_within_limits =
            paths.len() <= MAX_CANDIDATES && paths.iter().all(|path| path.as_os_str().len() < MAX_PATH_BYTES);
        Self(is_within_limits.then(|| paths.into()))
    }

    /// Resolves `name` against each candidate. Returns `None` if it is relative and the directory is unknown.
    pub fn resolve(&self, name: &str) -> Option<Vec<PathBuf>> {
        if name.starts_with('/') {
            return Some(vec![normalize(Path::new(name))]);
        }
        let directories = self.0.as_ref().filter(|_| name.len() < MAX_PATH_BYTES)?;
        Some(directories.iter().map(|directory| normalize(&directory.join(name))).collect())
    }

    pub(super) fn enter(&self, name: Option<&str>) -> Self {
        name.and_then(|name| self.resolve(name)).map_or(Self::UNKNOWN, Self::from_candidates)
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Some(candidates), Some(others)) => Self::from_candidates([&candidates[..], others].concat()),
            _ => Self::UNKNOWN,
        }
    }
}

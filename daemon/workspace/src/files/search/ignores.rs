//! Decides which entries a search ignores. git's ignore rules do not apply to a file that git tracks.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::files::directory::{Entry, get_file_type_at};
use crate::files::ignores::{GIT_IGNORE_FILES, IgnoreRules, IgnoreStack};
use crate::git::tracked::read_tracked_paths;

/// ripgrep's ignore file. It exists to exclude tracked files from searches.
const SEARCH_IGNORE_FILE: &str = ".ignore";
const IGNORE_FILES: [&str; 3] = [GIT_IGNORE_FILES[0], GIT_IGNORE_FILES[1], SEARCH_IGNORE_FILE];

/// The rules that apply in one directory.
#[derive(Clone, Default)]
pub struct SearchIgnores {
    all_rules: IgnoreStack,
    search_rules: IgnoreStack,
    /// The directory is ignored, and is searched only for its tracked files.
    is_in_ignored_directory: bool,
    repository: Option<Arc<Repository>>,
}

#[derive(PartialEq)]
pub enum Verdict {
    Included,
    /// Ignored, but tracked or a directory with a tracked file.
    Tracked,
    Ignored,
}

struct Repository {
    /// The working tree's path, in the form of the search's paths.
    worktree: PathBuf,
    dot_git: PathBuf,
    /// Read when the search first meets an ignored entry.
    tracked_paths: OnceLock<BTreeSet<Vec<u8>>>,
}

impl SearchIgnores {
    /// Adds the rules and the repository of `directory`, whose path is `path` from the workspace `root`.
    pub fn enter_directory(&self, root: &Path, directory: &OwnedFd, path: &Path, entries: Option<&[Entry]>) -> Self {
        let has_dot_git = entries.map_or_else(
            || get_file_type_at(directory, ".git".as_ref()).is_ok(),
            |entries| entries.iter().any(|entry| entry.name == ".git"),
        );
        let open_repository = || {
            let dot_git = root.join(path).join(".git");
            Arc::new(Repository { worktree: path.to_owned(), dot_git, tracked_paths: OnceLock::new() })
        };
        Self {
            all_rules: self.all_rules.with_rules(IgnoreRules::read(directory, path, entries, IGNORE_FILES)),
            search_rules: self.search_rules.with_rules(IgnoreRules::read(
                directory,
                path,
                entries,
                [SEARCH_IGNORE_FILE],
            )),
            is_in_ignored_directory: self.is_in_ignored_directory,
            repository: has_dot_git.then(open_repository).or_else(|| self.repository.clone()),
        }
    }

    /// For a directory that the call names although it is ignored.
    pub fn without_rules(&self) -> Self {
        Self { repository: self.repository.clone(), ..Self::default() }
    }

    /// For a subdirectory that has `verdict`.
    pub fn inherit(&self, verdict: &Verdict) -> Self {
        Self { is_in_ignored_directory: *verdict == Verdict::Tracked, ..self.clone() }
    }

    pub fn matches_rule(&self, path: &Path, is_dir: bool) -> bool {
        self.is_in_ignored_directory || self.all_rules.is_ignored(path, is_dir)
    }

    pub fn ignores_all_entries(&self, directory: &Path) -> bool {
        self.all_rules.ignores_all_entries(directory)
    }

    pub fn classify_entry(&self, path: &Path, is_dir: bool) -> Verdict {
        if !self.matches_rule(path, is_dir) {
            Verdict::Included
        } else if !self.search_rules.is_ignored(path, is_dir)
            && self.repository.as_ref().is_some_and(|repository| repository.is_tracked(path))
        {
            Verdict::Tracked
        } else {
            Verdict::Ignored
        }
    }
}

impl Repository {
    /// Whether the index has `path` or a file below it.
    fn is_tracked(&self, path: &Path) -> bool {
        let tracked_paths = self.tracked_paths.get_or_init(|| read_tracked_paths(&self.dot_git, |_| true));
        let path = path.trim_prefix(&self.worktree).as_os_str().as_bytes();
        let prefix = [path, b"/"].concat();
        tracked_paths.contains(path)
            || tracked_paths.range(prefix.clone()..).next().is_some_and(|tracked| tracked.starts_with(&prefix))
    }
}

//! Traverses a directory tree for a search, without following symlinks.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::filter::{Filter, is_skipped_by_default};
use super::ignores::{SearchIgnores, Verdict};
use super::results::SearchResults;
use crate::files::directory::Entry;
use crate::files::error::describe_io_error;
use crate::files::pool::{self, Tasks};
use crate::files::{FileToolError, Result, Workspace};

/// A non-directory entry that passed the filter. The guard has checked its directory, but not the entry itself.
pub struct CandidateFile<'c> {
    pub directory: &'c OwnedFd,
    pub name: &'c OsStr,
    pub path: &'c Path,
    pub kind: FileType,
}

enum Task {
    Directory { ignores: SearchIgnores, is_named_explicitly: bool },
    Files { directory: Arc<OpenDirectory>, entries: Vec<Entry> },
}

struct OpenDirectory {
    handle: OwnedFd,
    path: PathBuf,
    ignores: SearchIgnores,
}

impl pool::Task for Task {
    fn count_entries(&self) -> usize {
        if let Self::Files { entries, .. } = self { entries.len() } else { 1 }
    }
}

struct Walk<'w> {
    workspace: &'w Workspace<'w>,
    filter: &'w Filter,
    results: &'w SearchResults,
}

impl Workspace<'_> {
    /// Passes each matching file below `start` to a visitor. Each thread calls `new_visitor` once.
    pub(super) fn walk_directory<V: FnMut(&CandidateFile)>(
        &self,
        start: &Path,
        filter: &Filter,
        results: &SearchResults,
        new_visitor: &(impl Fn() -> V + Sync),
    ) -> Result<()> {
        let walk = &Walk { workspace: self, filter, results };
        let tasks = walk.list_directory(start, &self.load_inherited_ignores(start), start.file_name().is_some());
        pool::run_tasks(tasks.map_err(|errno| FileToolError::from_io("search", start, errno))?, || {
            let mut visitor = new_visitor();
            move |path: &Path, task| walk.run_task(path, task, &mut visitor)
        });
        Ok(())
    }

    /// Returns the ignore rules that `start` inherits. Rules that ignore `start` are dropped, because the call names
    /// it.
    fn load_inherited_ignores(&self, start: &Path) -> SearchIgnores {
        let mut ignores = SearchIgnores::default();
        let mut path = PathBuf::new();
        for name in start {
            // The workspace's rules do not apply to a search outside it.
            let is_ancestor = start.is_relative() || !path.is_empty();
            if is_ancestor && let Ok(directory) = self.open_path(&path, OFlags::PATH | OFlags::DIRECTORY) {
                ignores = ignores.enter_directory(&self.root_path, &directory, &path, None);
            }
            path.push(name);
            if ignores.matches_rule(&path, true) {
                ignores = ignores.without_rules();
            }
        }
        ignores
    }
}

impl Walk<'_> {
    fn run_task(&self, path: &Path, task: Task, visit: &mut impl FnMut(&CandidateFile)) -> Tasks<Task> {
        match task {
            _ if self.results.is_after_last_result(path) => {}
            Task::Files { directory, entries } => self.visit_files(&directory, &entries, visit),
            Task::Directory { .. } if self.workspace.guard.get_hidden_reason(path, true).is_some() => {}
            Task::Directory { ignores, is_named_explicitly } => {
                match self.list_directory(path, &ignores, is_named_explicitly) {
                    Ok(tasks) => return tasks,
                    Err(Errno::NOENT | Errno::LOOP) => {}
                    Err(errno) => self.results.record_error(path, describe_io_error(&errno.into())),
                }
            }
        }
        Vec::new()
    }

    /// Lists the directory at `path`, and returns the tasks for its entries.
    fn list_directory(
        &self,
        path: &Path,
        inherited: &SearchIgnores,
        is_named_explicitly: bool,
    ) -> Result<Tasks<Task>, Errno> {
        let (handle, entries) = self.workspace.read_directory(path)?;
        let mut ignores = inherited.enter_directory(&self.workspace.root_path, &handle, path, Some(&entries));
        if is_named_explicitly && ignores.ignores_all_entries(path) {
            ignores = ignores.without_rules();
        }
        let directory = Arc::new(OpenDirectory { handle, path: path.to_owned(), ignores });
        let (directories, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|e| e.kind == FileType::Directory);

        let mut tasks = Vec::new();
        for Entry { name, .. } in directories {
            let path = path.join(&name);
            let verdict = self.classify_entry(&directory, &name, &path, true);
            if verdict != Verdict::Ignored {
                let is_named_explicitly = self.filter.names_explicitly(&name, true);
                tasks.push((
                    path,
                    Task::Directory { ignores: directory.ignores.inherit(&verdict), is_named_explicitly },
                ));
            }
        }
        tasks.extend(pool::split_into_tasks(path, files, |entries| Task::Files {
            directory: directory.clone(),
            entries,
        }));
        Ok(tasks)
    }

    fn visit_files(&self, directory: &OpenDirectory, entries: &[Entry], visit: &mut impl FnMut(&CandidateFile)) {
        let mut path = PathBuf::new();
        for Entry { name, kind } in entries {
            path.clone_from(&directory.path);
            path.push(name);
            if self.filter.matches(&path) && self.classify_entry(directory, name, &path, false) != Verdict::Ignored {
                if self.results.is_after_last_result(&path) {
                    return;
                }
                visit(&CandidateFile { directory: &directory.handle, name, path: &path, kind: *kind });
            }
        }
    }

    fn classify_entry(&self, directory: &OpenDirectory, name: &OsStr, path: &Path, is_dir: bool) -> Verdict {
        let verdict = if self.filter.names_explicitly(name, is_dir) {
            Verdict::Included
        } else if is_skipped_by_default(name, is_dir) {
            Verdict::Ignored
        } else {
            directory.ignores.classify_entry(path, is_dir)
        };
        if verdict == Verdict::Ignored {
            self.results.record_skip();
        }
        verdict
    }
}

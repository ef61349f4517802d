//! Quarantines the protected paths that a writer has created, by renaming them. A mount can only protect a path that
//! exists, and placeholders would appear in the user's repository.

use std::collections::HashSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::geteuid;
use paddock_policy::PathKind;
use paddock_workspace::files::rename_no_replace;
use rustix::fs::{Access, Mode, OFlags};

use super::PathProtection;
use super::collector::is_denied_by_other_owner;
use super::git_quarantine::is_harmless_hook;
use super::masks::replace_copied_symlink;
use super::restrictions::{GitRole, PathRestrictions, ProtectedPath};
use paddock_ipc::Result;
use paddock_sys::paths;

const QUARANTINE_SUFFIX: &str = ".set-aside";
const MAX_PASSES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QuarantinePhase {
    /// A call has finished, so its changes are complete.
    BetweenCalls,
    /// A `git init` may be in progress, so only paths in `missing_protected` and `workspace.reviewed` are checked.
    DuringCall,
}

impl PathProtection<'_> {
    /// Quarantines the new protected paths after the writer with the restrictions `finished` has exited. Returns the
    /// notes, and whether `take_stale_files` has a new result.
    pub fn finish_writer(
        &mut self,
        writers: &[Rc<PathRestrictions>],
        finished: &PathRestrictions,
    ) -> Result<(Vec<String>, bool)> {
        self.refresh()?;
        let stale_files = self.find_stale_files(finished);
        let has_stale_files = !stale_files.is_empty();
        if has_stale_files {
            self.stale_files = stale_files;
        }
        Ok((self.run_quarantine(writers, QuarantinePhase::BetweenCalls)?, has_stale_files))
    }

    /// Refreshes the restrictions and quarantines the new protected paths. `writers` holds the restrictions of each
    /// worker that could write since the last check. Returns a note for each action.
    pub fn quarantine_created_paths(
        &mut self,
        writers: &[Rc<PathRestrictions>],
        phase: QuarantinePhase,
    ) -> Result<Vec<String>> {
        self.refresh()?;
        self.run_quarantine(writers, phase)
    }

    fn run_quarantine(&mut self, writers: &[Rc<PathRestrictions>], phase: QuarantinePhase) -> Result<Vec<String>> {
        let (mut notes, mut handled) = (Vec::new(), HashSet::new());
        let seen_before = std::mem::take(&mut self.new_reviewed_paths);
        let mut has_replaced_symlinks = false;
        for pass in 0..MAX_PASSES {
            if pass > 0 {
                self.refresh()?;
            }
            let current = Rc::clone(&self.current);
            let Some(before) = writers.iter().find(|before| !Rc::ptr_eq(before, &current)) else { break };
            // Deepest first, so that no rename changes the path of a later candidate.
            let mut candidates: Vec<_> = current.protected.iter().rev().collect();
            candidates.retain(|(path, protected)| writers.iter().any(|before| could_write(before, path, protected)));
            // `cp -r` has copied a repository. Its config is validated like any new one.
            if phase == QuarantinePhase::BetweenCalls
                && !std::mem::replace(&mut has_replaced_symlinks, true)
                && candidates.iter().filter(|(path, _)| replace_copied_symlink(path).unwrap_or(false)).count() > 0
            {
                continue;
            }
            // An editor may load one at any time, so it is quarantined at the second check. An extraction can finish.
            let is_reviewed =
                |path: &Path| self.rules.match_protected(path, true).is_some_and(|it| it.kind == PathKind::Reviewed);
            self.new_reviewed_paths =
                candidates.iter().map(|(path, _)| *path).filter(|path| is_reviewed(path)).cloned().collect();
            let candidates = candidates.into_iter().filter(|(path, _)| {
                phase == QuarantinePhase::BetweenCalls
                    || seen_before.contains(*path)
                    || writers.iter().any(|before| before.missing_protected.contains_key(*path))
            });
            // A new symlink or setting goes first, because it may refer to an existing, harmless path.
            let (indirect, direct): (Vec<_>, Vec<_>) = candidates.partition(|(_, protected)| protected.is_indirect);
            let note_count = notes.len();
            for group in [direct, indirect] {
                for (path, protected) in group {
                    // An unsearchable directory remains so under its new name, so it is handled only once.
                    let path_key = (protected.role != GitRole::Unsearchable).then(|| path.clone());
                    if handled.insert((protected.identity, path_key)) {
                        notes.extend(self.validate_new_path(path, protected, before));
                    }
                }
                if notes.len() > note_count {
                    break;
                }
            }
            if notes.len() == note_count {
                break;
            }
        }
        Ok(notes)
    }

    fn validate_new_path(&self, path: &Path, protected: &ProtectedPath, before: &PathRestrictions) -> Vec<String> {
        let quarantine = |path: &Path| self.quarantine_path(path, protected);
        match &protected.role {
            GitRole::Shared => Vec::new(),
            // Other accounts work in a shared grant at the same time.
            _ if self.rules.strip_workspace(path).is_none() && is_denied_by_other_owner(path, Access::WRITE_OK) => {
                Vec::new()
            }
            GitRole::Unsearchable if !rustix::fs::lstat(path).is_ok_and(|it| it.st_uid == geteuid().as_raw()) => {
                Vec::new()
            }
            GitRole::Pointer if self.is_valid_pointer(path) => Vec::new(),
            GitRole::Hooks if path.is_dir() => {
                let hooks = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
                hooks.filter(|hook| !is_harmless_hook(hook)).filter_map(|hook| quarantine(&hook)).collect()
            }
            GitRole::Config(_) => self.validate_config(path, protected, before).into_iter().collect(),
            _ => quarantine(path).into_iter().collect(),
        }
    }

    pub(super) fn is_writable_and_indexed(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.rules.is_writable(&path) && self.index.contains_path(&path))
    }

    /// Renames `path` and returns a note, or `None` if it no longer exists.
    pub(super) fn quarantine_path(
        &self,
        path: &Path,
        ProtectedPath { reason, role, .. }: &ProtectedPath,
    ) -> Option<String> {
        let name = self.rules.format_path(path);
        // A writer could point git's index into such a directory under any new name that it can predict.
        let first_suffix = if *role == GitRole::Unsearchable { RandomState::new().hash_one(path) as u32 } else { 0 };
        let renamed = self.rename_with_suffix(path, first_suffix).or_else(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                make_parent_writable(path).and_then(|()| self.rename_with_suffix(path, first_suffix))
            }
            _ => Err(error),
        });
        match renamed {
            Ok(new_name) => {
                let new_name = self.rules.format_path(&new_name);
                Some(format!("{name} is protected ({reason}), so what was written there is now in {new_name}."))
            }
            Err(error) if paths::is_not_found(&error) => None,
            Err(error) => Some(format!("{name} is protected ({reason}), yet was written. Check it: {error}.")),
        }
    }

    fn rename_with_suffix(&self, path: &Path, first_suffix: u32) -> io::Result<PathBuf> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path.into()) };
        let stem = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(60)]).into_owned();
        let source = paths::open_without_symlinks(parent, OFlags::PATH)?;
        let is_dir = path.is_dir();
        for attempt in u64::from(first_suffix).. {
            let counter = if attempt == 0 { String::new() } else { format!("-{attempt}") };
            let new_name = format!("{stem}{counter}{QUARANTINE_SUFFIX}");
            // A pattern such as deploy/* would protect the new name as well.
            let must_leave_directory = self.rules.match_protected(&parent.join(&new_name), is_dir).is_some();
            let root = self.rules.plan.find_bind(parent).map(|(root, _)| root);
            let directory = root.filter(|_| must_leave_directory).unwrap_or(parent);
            let target = paths::open_without_symlinks(directory, OFlags::PATH)?;
            let renamed = match rename_no_replace(&source, name, &target, new_name.as_ref()) {
                Err(rustix::io::Errno::EXIST) => continue,
                other => other,
            };
            return Ok(renamed.map(|()| directory.join(new_name))?);
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }
}

/// Whether a worker with the restrictions `before` could have written `path`.
fn could_write(before: &PathRestrictions, path: &Path, current: &ProtectedPath) -> bool {
    match before.protected.get(path) {
        // Replacing a file on the host detaches the mount on it. Only a config can be validated afterwards.
        Some(previous) => previous.identity != current.identity && matches!(current.role, GitRole::Config(_)),
        None => !path
            .ancestors()
            .any(|ancestor| before.protected.contains_key(ancestor) || before.hidden.contains_key(ancestor)),
    }
}

/// Reverts a writer's `chmod a-w`. The supervisor's capabilities override it only for files of the mapped groups.
fn make_parent_writable(path: &Path) -> io::Result<()> {
    let (parent, _) = paths::open_parent(path)?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&parent)?.st_mode) | Mode::RWXU;
    Ok(rustix::fs::chmod(paths::get_fd_path(&parent), mode)?)
}

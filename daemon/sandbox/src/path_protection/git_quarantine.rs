//! Validates the git metadata that a writer has created or replaced.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::PathProtection;
use super::repositories::{REBASE_TODO, find_main_checkout_state, parse_exec_line};
use super::restrictions::{GitRole, PathRestrictions, ProtectedPath};
use paddock_sys::paths;
use paddock_workspace::git::{self, config, keys, lfs};

impl PathProtection<'_> {
    /// Quarantines an unsafe config, and recreates it with its inert and previous entries so that the repository still
    /// works.
    pub(super) fn validate_config(
        &self,
        path: &Path,
        protected: &ProtectedPath,
        before: &PathRestrictions,
    ) -> Option<String> {
        let old = match before.protected.get(path).map(|protected| &protected.role) {
            Some(GitRole::Config(entries)) => entries.as_slice(),
            _ => &[],
        };
        if path.ends_with(REBASE_TODO) {
            return self.validate_rebase_todo(path, protected, old);
        }
        if let Some(common) = find_main_checkout_state(self.rules.plan, path) {
            return self.validate_main_checkout_state(path, protected, before, common);
        }
        let is_extension = !before.protected.contains_key(path) && (protected.is_indirect || !path.ends_with("config"));
        let is_allowed = |entry: &&config::Entry| {
            let is_own_worktree = || {
                path.parent().is_some_and(|dir| self.is_writable_and_indexed(&dir.join(config::to_path(&entry.value))))
            };
            keys::is_inert(entry) && (!is_extension || keys::may_extend_config(entry))
                || old.contains(entry)
                || entry.has_name("core", "worktree") && is_own_worktree()
        };
        let entries =
            paths::read_small_file(path, git::MAX_FILE_BYTES).ok().and_then(|bytes| config::parse(&bytes).ok());
        if has_single_link(path)
            && entries.as_ref().is_some_and(|entries| entries.iter().all(|entry| is_allowed(&entry)))
        {
            return None;
        }
        let note = self.quarantine_path(path, protected)?;
        let kept = config::write(entries.iter().flatten().filter(is_allowed));
        Some(match create_file(path, &kept) {
            Ok(()) => format!("{note} Its harmless settings remain in force."),
            Err(_) => note,
        })
    }

    /// A todo list keeps every line but the `exec` commands that are not in `old`, so that the rebase can continue.
    fn validate_rebase_todo(&self, path: &Path, protected: &ProtectedPath, old: &[config::Entry]) -> Option<String> {
        let is_allowed = |line: &&[u8]| parse_exec_line(line).is_none_or(|command| old.contains(&command));
        let content = paths::read_small_file(path, git::MAX_FILE_BYTES);
        let lines = || content.iter().flat_map(|content| content.split_inclusive(|byte| *byte == b'\n'));
        if content.is_ok() && lines().all(|line| is_allowed(&line)) {
            return None;
        }
        let note = self.quarantine_path(path, protected)?;
        Some(match create_file(path, &lines().filter(is_allowed).collect::<Vec<_>>().concat()) {
            Ok(()) => format!("{note} The rebase continues without the new exec commands."),
            Err(_) => note,
        })
    }

    /// The host's git replaces the index or `HEAD` whenever it starts an operation, and a session cannot. If both are
    /// unchanged, the session created `path`.
    fn validate_main_checkout_state(
        &self,
        path: &Path,
        protected: &ProtectedPath,
        before: &PathRestrictions,
        common: &Path,
    ) -> Option<String> {
        let is_unchanged = |name| {
            let get_identity = |restrictions: &PathRestrictions| {
                restrictions.protected.get(&common.join(name)).map(|protected| protected.identity)
            };
            get_identity(before) == get_identity(self.get_restrictions())
        };
        (!before.protected.contains_key(path) && ["index", "HEAD"].into_iter().all(is_unchanged))
            .then(|| self.quarantine_path(path, protected))?
    }

    /// Whether a new `.git` file or `commondir` points to a git directory that the index covers, and that is thus
    /// protected.
    pub(super) fn is_valid_pointer(&self, path: &Path) -> bool {
        let has_usual_location =
            path.ends_with(".git") || path.ancestors().nth(2).is_some_and(|ancestor| ancestor.ends_with("worktrees"));
        has_usual_location
            && has_single_link(path)
            && git::read_pointer(path).is_some_and(|target| self.is_writable_and_indexed(&target))
    }
}

/// A hard link would allow writing the file despite the read-only mount.
fn has_single_link(path: &Path) -> bool {
    rustix::fs::lstat(path).is_ok_and(|status| status.st_nlink == 1)
}

pub(super) fn is_harmless_hook(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_lfs_hook =
        || paths::read_small_file(path, 1 << 10).is_ok_and(|content| lfs::is_standard_hook(name, &content));
    // An active hook's name has no dot.
    name.contains(&b'.') || !path.is_symlink() && has_single_link(path) && is_lfs_hook()
}

fn create_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let (parent, name) = paths::open_parent(path)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o666))?;
    io::Write::write_all(&mut fs::File::from(file), content)
}

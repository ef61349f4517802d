//! Executes an undo plan. Each path is replaced by one rename, so an interruption leaves its old or its new state.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::History;
use super::plan::{Current, Plan, STAGING_NAME, Step};
use crate::files::directory::EntryLocation;
use crate::files::error::describe_io_error;
use crate::files::resolve::{RegularFile, open_beneath};
use crate::files::write::attributes;
use crate::undo::state::{Hash, State};

#[derive(Clone, Copy)]
enum Action {
    Remove,
    Restore,
}

impl History<'_> {
    /// A step that fails becomes a conflict. Returns `false` if the undo was cancelled, and then `plan` keeps only the
    /// steps that are done.
    pub(super) fn execute_plan(&self, plan: &mut Plan) -> bool {
        // An interrupted undo may have restored a path and left its staging entry.
        for location in plan.steps.iter().filter(|(_, step)| step.is_done).flat_map(|(path, _)| self.open_parent(path))
        {
            let _ = remove_entry(&location, STAGING_NAME.as_ref());
        }
        let list_pending = || plan.steps.iter().filter(|(_, step)| !step.is_done);
        let removals =
            list_pending().rev().filter(|(_, step)| must_remove_first(step)).map(|(path, _)| (*path, Action::Remove));
        let mut restorations: Vec<_> = list_pending().filter(|(_, step)| *step.get_target() != State::Absent).collect();
        // An in-place write affects all hard links of a file, so links that are to be replaced are restored first. An
        // interrupted in-place write goes before all others, which would remove the staging link that identifies it.
        restorations.sort_by_cached_key(|(path, step)| {
            let is_staged = step.current.as_ref().is_some_and(|current| self.is_staged(path, &current.stamp));
            (!is_staged, step.moves_from.is_some(), step.chain.in_place)
        });
        let mut actions: Vec<_> =
            removals.chain(restorations.into_iter().map(|(path, _)| (*path, Action::Restore))).collect();
        // Failed actions are retried while others succeed. That resolves dependencies that this order does not, such as
        // a move out of a directory that is to be removed, or a file that needs the space that another one frees.
        loop {
            let mut failures: Vec<(&Path, Action, io::Error)> = Vec::new();
            for (index, &(path, action)) in actions.iter().enumerate() {
                if (self.is_cancelled)() {
                    let failed_paths = failures.iter().map(|(path, ..)| path);
                    failed_paths
                        .chain(actions[index..].iter().map(|(path, _)| path))
                        .for_each(|path| plan.remove_step(path));
                    return false;
                }
                failures.extend(
                    self.execute_action(path, action, &plan.steps[path]).err().map(|error| (path, action, error)),
                );
            }
            if failures.len() == actions.len() || failures.is_empty() {
                for (path, _, error) in failures.into_iter().rev() {
                    plan.record_conflict(path, format!("cannot be restored: {}", describe_io_error(&error)));
                }
                return true;
            }
            actions = failures.iter().map(|(path, action, _)| (*path, *action)).collect();
        }
    }

    /// Moves the entry at `from` to `to`, which must not exist.
    pub(super) fn rename_entry(&self, from: &Path, to: &Path) -> io::Result<()> {
        let source = self.open_parent(from)?;
        Ok(self.open_parent(to)?.rename_from(&source.directory, source.name)?)
    }

    fn execute_action(&self, path: &Path, action: Action, step: &Step) -> io::Result<()> {
        let is_replacing = step.current.is_some() && !must_remove_first(step);
        if let (Action::Restore, State::Directory { mode }, true) = (action, step.get_target(), is_replacing) {
            let directory = self.context.workspace.open_path(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            return Ok(fs::fchmod(directory, Mode::from_raw_mode(*mode))?);
        }
        let location = self.open_parent(path)?;
        if let Action::Remove = action {
            self.check_unchanged(path, step)?;
            if step.current.as_ref().is_some_and(|current| current.state.is_dir()) {
                let staging_path = path.join(STAGING_NAME);
                let _ = self.open_parent(&staging_path).and_then(|inner| remove_entry(&inner, inner.name));
            }
            return remove_entry(&location, location.name);
        }
        if let Some(from) = step.moves_from {
            return self.rename_entry(from, path);
        }
        let replaced_file =
            step.current.as_ref().filter(|current| is_replacing && current.stamp.get_file_type().is_file());
        let in_place = replaced_file.zip(step.get_target().get_hash());
        if let Some((current, hash)) =
            in_place.filter(|(current, hash)| self.must_restore_in_place(path, step, current, hash))
        {
            return self.restore_in_place(&location, step, current, hash);
        }
        remove_entry(&location, STAGING_NAME.as_ref())?;
        let result = self.stage_target(&location, step).and_then(|()| {
            if !is_replacing {
                return Ok(location.rename_from(&location.directory, STAGING_NAME.as_ref())?);
            }
            self.check_unchanged(path, step)?;
            Ok(fs::renameat(&location.directory, STAGING_NAME, &location.directory, location.name)?)
        });
        // Also needed after a success, because a rename between two hard links of one file does nothing.
        let result = result.and(remove_entry(&location, STAGING_NAME.as_ref()));
        let is_disk_full = |error: &io::Error| matches!(Errno::from_io_error(error), Some(Errno::NOSPC | Errno::DQUOT));
        match in_place.filter(|(current, _)| !current.stamp.is_hard_linked) {
            // The file that filled the disk has the space for its old content.
            Some((current, hash))
                if result.as_ref().is_err_and(is_disk_full) && current.stamp.size >= step.get_target().get_size() =>
            {
                self.restore_in_place(&location, step, current, hash)
            }
            _ => result,
        }
    }

    fn stage_target(&self, location: &EntryLocation, step: &Step) -> io::Result<()> {
        match step.get_target() {
            State::Link { target } => Ok(fs::symlinkat(target, &location.directory, STAGING_NAME)?),
            State::Directory { mode } => {
                fs::mkdirat(&location.directory, STAGING_NAME, Mode::RWXU)?;
                let directory = open_beneath(&location.directory, STAGING_NAME, OFlags::RDONLY | OFlags::DIRECTORY)?;
                // The sandbox of a root caller forbids setting the set-gid bit.
                let chmod = |mode| fs::fchmod(&directory, Mode::from_raw_mode(mode));
                Ok(chmod(*mode).or_else(|_| chmod(mode & 0o1777))?)
            }
            State::File { .. } if self.link_to_peer(location, step).is_some() => Ok(()),
            State::File { hash, mode, .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file =
                    File::from(fs::openat(&location.directory, STAGING_NAME, flags, Mode::RUSR | Mode::WUSR)?);
                self.store.objects.copy_to(hash, &mut file)?;
                if step.current.as_ref().is_some_and(|current| current.stamp.get_file_type().is_file()) {
                    // The content is restored even if this account cannot set the owner or an attribute.
                    let _ = attributes::copy_attributes(&RegularFile::open(&location.directory, location.name)?, &file);
                }
                file.set_permissions(Permissions::from_mode(*mode))
            }
            State::Absent | State::Excluded(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn link_to_peer(&self, location: &EntryLocation, step: &Step) -> Option<()> {
        let link_peer = Path::new(step.chain.first.link_peer.as_ref()?);
        self.context.workspace.check_writable(link_peer, false).ok()?;
        self.read_current(link_peer, None, step.get_target().get_size())
            .ok()?
            .filter(|current| current.state == *step.get_target())?;
        let source = self.open_parent(link_peer).ok()?;
        fs::linkat(&source.directory, source.name, &location.directory, STAGING_NAME, AtFlags::empty()).ok()
    }

    /// Whether the file was modified through a shared inode or only in its mode, or is partly restored.
    fn must_restore_in_place(&self, path: &Path, step: &Step, current: &Current, hash: &Hash) -> bool {
        if current.stamp.is_hard_linked {
            step.chain.in_place || self.is_staged(path, &current.stamp)
        } else {
            current.state.get_hash() == Some(hash) && step.chain.first.link_peer.is_none()
        }
    }

    fn restore_in_place(
        &self,
        location: &EntryLocation,
        step: &Step,
        current: &Current,
        hash: &Hash,
    ) -> io::Result<()> {
        let State::File { size, mode, .. } = *step.get_target() else { return Err(io::ErrorKind::Unsupported.into()) };
        self.check_unchanged(location.path, step)?;
        if current.state.get_hash() != Some(hash) {
            self.store.objects.copy_to(hash, &mut io::sink())?;
            // While this hard link exists, a rerun treats the file as partly restored, not as edited by the user.
            if !self.is_staged(location.path, &current.stamp) {
                remove_entry(location, STAGING_NAME.as_ref())?;
                fs::linkat(&location.directory, location.name, &location.directory, STAGING_NAME, AtFlags::empty())?;
            }
            let mut file = File::from(open_beneath(&location.directory, STAGING_NAME, OFlags::WRONLY)?);
            file.set_len(size)?;
            self.store.objects.copy_to(hash, &mut file)?;
        }
        fs::fchmod(open_beneath(&location.directory, location.name, OFlags::RDONLY)?, Mode::from_raw_mode(mode))?;
        remove_entry(location, STAGING_NAME.as_ref())
    }

    /// Fails if `path` has changed since the plan was built, such as by a save in the user's editor.
    fn check_unchanged(&self, path: &Path, step: &Step) -> io::Result<()> {
        let planned = step.current.as_ref();
        let saved = planned.filter(|planned| planned.state.get_hash().is_some());
        let max_size = saved.map_or(0, |saved| saved.state.get_size()).max(step.get_target().get_size());
        let current = self.read_current(path, planned, max_size)?;
        let is_expected = |current: &State| {
            planned.is_some_and(|planned| planned.state.is_equivalent_to(current)) || current == step.get_target()
        };
        if current.is_none_or(|current| is_expected(&current.state)) {
            Ok(())
        } else {
            Err(io::Error::other("it changed during the undo"))
        }
    }

    fn open_parent<'p>(&self, path: &'p Path) -> io::Result<EntryLocation<'p>> {
        self.context.workspace.open_parent(path).map_err(io::Error::other)
    }
}

/// Whether the current entry must be removed first, because a rename cannot replace it.
fn must_remove_first(step: &Step) -> bool {
    let target = step.get_target();
    let must_be_absent = *target == State::Absent || step.moves_from.is_some();
    step.current.as_ref().is_some_and(|current| must_be_absent || current.state.is_dir() != target.is_dir())
}

/// Removes a file or an empty directory, if it is there.
fn remove_entry(location: &EntryLocation, name: &OsStr) -> io::Result<()> {
    match fs::unlinkat(&location.directory, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => Ok(fs::unlinkat(&location.directory, name, AtFlags::REMOVEDIR)?),
        removed => Ok(removed?),
    }
}

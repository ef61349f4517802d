//! Enforces path restrictions with mounts in the calling process's mount namespace.

mod comment;
mod config_copies;
mod redacted_copies;
mod ref_stacks;
mod write_back;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use paddock_policy::Access;

pub(super) use self::comment::is_settings_file;
pub(super) use self::config_copies::{COPY_DIRECTORY, replace_copied_symlink};
use self::write_back::WriteBack;
use super::git_rules::get_placeholder_path;
use super::restrictions::{HiddenPath, PathRestrictions};
use crate::plan::Plan;
use crate::rootfs::{DIRECTORY_MASK, FILE_MASK, mounts};
use paddock_ipc::{Result, ResultExt, SetupError};
use paddock_sys::paths;
use paddock_workspace::git::sandbox_config::{COMMENT_MASK, READ_ONLY_CONFIG};

/// Each restriction is a mount in every worker.
const MAX_RESTRICTIONS: usize = 20_000;

/// The process that a worker's mounts are for.
#[derive(Clone, Copy, PartialEq)]
pub enum MaskedProcess {
    /// Reads hidden settings files as a comment, and writes copies of git's configs.
    Command,
    FileWorker,
    /// Writes git's configs, to revert the changes that a command has saved.
    History,
}

impl PathRestrictions {
    /// The caller must flush the result after each process that may have written.
    pub fn apply(&self, plan: &Plan, access: Access, process: MaskedProcess) -> Result<WriteBack<'_>> {
        if let Some((file, cause)) = self.config_errors.first_key_value().filter(|_| access == Access::Write) {
            return Err(SetupError::Invalid(format!(
                "cannot read the git config {}: {cause}. Calls that write are refused until then, because the \
                 programs that it names cannot be protected",
                file.display()
            )));
        }
        let redacted_count = self.redactions.values().filter(|redaction| redaction.version.is_some()).count();
        if self.hidden.len() + self.protected.len() + redacted_count > MAX_RESTRICTIONS {
            let message =
                format!("more than {MAX_RESTRICTIONS} paths are hidden or protected; name their directories instead");
            return Err(SetupError::Invalid(message));
        }
        if let Some((directory, HiddenPath { reason, .. })) =
            plan.workspace.ancestors().skip(1).find_map(|ancestor| self.hidden.get_key_value(ancestor))
        {
            return Err(SetupError::Invalid(format!(
                "{} holds the workspace and has to be hidden, as {reason}; make it readable, or grant a narrower directory",
                directory.display()
            )));
        }
        self.write_git_rules(access).context("write the git rules for hidden files")?;
        if access == Access::Write {
            self.pin_directories(plan).context("pin the directories of hidden and protected paths")?;
        }
        let is_writing_command = (process, access) == (MaskedProcess::Command, Access::Write);
        let configs = if is_writing_command { self.mount_config_copies() } else { Vec::new() };
        if is_writing_command {
            mounts::clone_path(COMMENT_MASK)
                .and_then(|empty| mounts::attach_at(empty, READ_ONLY_CONFIG))
                .context("disable git's read-only settings")?;
        }
        if process != MaskedProcess::Command && self.hidden.values().any(|hidden| hidden.reads_as_comment) {
            mounts::clone_path(FILE_MASK)
                .and_then(|mask| mounts::attach_at(mask, COMMENT_MASK))
                .context("make the masks unreadable")?;
        }
        let is_exempt = |path: &Path| match process {
            MaskedProcess::History => self.is_savable_config(path),
            _ => configs.iter().any(|copies| copies.contains_path(path)),
        };
        self.mount_restrictions(access, &is_exempt, |_| Ok(false))?;
        let logs = self.mount_redacted_copies(access, &is_exempt, false)?;
        // A private stack is published when its process exits, which a history worker does not do before it responds.
        // It redacts the reflogs that it reads, and restores no ref of another checkout.
        let stacks =
            if process == MaskedProcess::History { Vec::new() } else { self.mount_private_ref_stacks(access)? };
        let write_back = WriteBack::new(logs, stacks, configs);
        if access == Access::Read {
            for root in plan.list_writable_roots() {
                let action = format_args!("make {} read-only", root.display());
                paths::open_entry(root).and_then(|root| mounts::make_read_only(root, true)).context(action)?;
            }
        }
        Ok(write_back)
    }

    /// Restores the mounts that were detached because the host replaced their mount points.
    pub fn repair(&self, access: Access) -> Result<()> {
        self.mount_restrictions(access, &|_| false, |entry| mounts::is_mount_point(entry))?;
        self.mount_redacted_copies(access, &|_| false, true).map(drop)
    }

    fn mount_restrictions(
        &self,
        access: Access,
        is_exempt: &dyn Fn(&Path) -> bool,
        is_mounted: impl Fn(&OwnedFd) -> io::Result<bool>,
    ) -> Result<()> {
        let mount_over = |path: &Path, create_mount: &dyn Fn(&OwnedFd) -> io::Result<OwnedFd>| {
            let result = mounts::attach_with_retry(path, |entry| match is_mounted(entry)? {
                true => Ok(()),
                false => mounts::attach(create_mount(entry)?, entry),
            });
            // A deleted path needs no mount, and the index will report the deletion.
            paths::ignore_not_found(result)
        };
        let has_ancestor =
            |path: &Path, is_restricted: &dyn Fn(&Path) -> bool| path.ancestors().skip(1).any(is_restricted);
        let is_hidden = |path: &Path| self.get_masked(path).is_some();

        for path in self.protected.keys().filter(|path| access == Access::Write && !is_exempt(path)) {
            if !has_ancestor(path, &|ancestor| self.protected.contains_key(ancestor) || is_hidden(ancestor)) {
                let read_only = |entry: &OwnedFd| {
                    paddock_sys::clone_mount(entry).and_then(|copy| mounts::make_read_only(&copy, true).map(|()| copy))
                };
                mount_over(path, &read_only).context(format_args!("protect {}", path.display()))?;
            }
        }
        for (index, (path, hidden)) in self.hidden.iter().enumerate() {
            if is_hidden(path) && !has_ancestor(path, &is_hidden) {
                mount_over(path, &|_| mounts::clone_path(get_mask_source(index, hidden)))
                    .context(format_args!("hide {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Makes each pinned path a mount point, which cannot be renamed. A mount would also make renames into and out of
    /// the directory fail with `EXDEV`, so a clone of the tree without the pins is mounted on top. The kernel still
    /// refuses to rename a directory that is a mount point anywhere in the namespace.
    fn pin_directories(&self, plan: &Plan) -> io::Result<()> {
        let mut pinned_root: Option<&Path> = None;
        for root in plan.list_writable_roots() {
            if pinned_root.is_some_and(|outer| root.starts_with(outer)) {
                continue;
            }
            pinned_root = Some(root);
            let pins: Vec<_> = self.pinned.iter().filter(|pin| pin.starts_with(root)).collect();
            if pins.is_empty() {
                continue;
            }
            let upper = mounts::clone_path(root)?;
            for pin in pins.into_iter().rev() {
                let source = if pin.is_dir() && !pin.is_symlink() { DIRECTORY_MASK } else { FILE_MASK };
                paths::ignore_not_found(mounts::attach_at(mounts::clone_path(source)?, pin))?;
            }
            mounts::attach_at(upper, root)?;
        }
        Ok(())
    }
}

fn get_mask_source(index: usize, hidden: &HiddenPath) -> PathBuf {
    match (hidden.tracked, hidden.is_dir) {
        (Some(_), _) => get_placeholder_path(index),
        (None, true) => DIRECTORY_MASK.into(),
        (None, false) if hidden.reads_as_comment => COMMENT_MASK.into(),
        (None, false) => FILE_MASK.into(),
    }
}

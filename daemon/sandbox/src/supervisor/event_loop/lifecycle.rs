//! Changes the rootfs of a running sandbox, and resets the sandbox for the next session.

use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};

use super::tasks::get_recorder_kind;
use super::{INITIAL_WORKER, Supervisor};
use crate::rootfs::{extensions, scratch, trust};
use crate::supervisor::{home_mirrors, watchdog};
use crate::worker::{Confinement, WorkerConfig, landlock};
use paddock_ipc::{Result, ResultExt};
use paddock_messages::{FinishRecording, InstalledFile, TrustFiles};

/// A session that follows within this time still finds a large workspace indexed.
const WATCH_RELEASE_DELAY: Duration = Duration::from_secs(3);

impl Supervisor<'_> {
    /// Cancels every task and waits for it, so that the changes of writers are still quarantined and journaled.
    pub(super) fn shut_down_tasks(&mut self) {
        self.cancel_tasks(|_| true);
        self.wait_for_tasks();
        for root_index in 0..self.worker_config.rules.plan.roots.len() {
            if self.workers.has_kind(get_recorder_kind(root_index)) {
                // The broker ignores a response with this id.
                let _ = self.start_recorder_task(u64::MAX, root_index, FinishRecording {}.into(), &[]);
            }
        }
        self.wait_for_tasks();
    }

    fn wait_for_tasks(&mut self) {
        while !self.tasks.is_empty() {
            self.poll_once(false);
        }
    }

    pub(super) fn install_extensions(&mut self, files: &[InstalledFile]) -> Result<()> {
        if extensions::replace_files(files).context("install the skills and plugins")? {
            self.retire_workers();
        }
        Ok(())
    }

    pub(super) fn install_trust(&mut self, files: Option<&TrustFiles>) -> Result<()> {
        if trust::replace_stores(self.worker_config.rules.plan, files).context("replace the trust stores")? {
            self.retire_workers();
        }
        Ok(())
    }

    pub(super) fn restore_file_overrides(&mut self) -> Result<()> {
        for index in 0..self.file_overrides.len() {
            if self.file_overrides[index].restore().context("restore the generated files")? {
                self.retire_workers();
            }
        }
        Ok(())
    }

    /// Creates the homes and the directory of the undo stores again if the host has deleted one of them.
    pub(super) fn restore_state(&mut self) -> Result<()> {
        if self.state.is_intact() {
            return Ok(());
        }
        if !self.state.has_undo_stores() {
            self.workers.retain(|_| false);
        }
        self.retire_workers();
        let (rules, has_cgroup) = (self.worker_config.rules, self.worker_config.confinement.has_cgroup);
        let undo_stores = self
            .state
            .restore(rules.plan)
            .context_with_remedy("create the sandbox's deleted home or undo store again", "open a new session")?;
        home_mirrors::update_home_mirrors(rules.plan);
        // A Landlock rule belongs to a directory, not to its path.
        let confinement = Confinement::new(landlock::get_supported_abi()?, rules.plan, has_cgroup, undo_stores)?;
        self.worker_config = Rc::new(WorkerConfig { rules, confinement });
        self.workers.config = Rc::clone(&self.worker_config);
        Ok(())
    }

    /// After a change to the rootfs, no worker that has a copy of the old mounts may be reused.
    fn retire_workers(&mut self) {
        self.workers.retain(|worker| worker.kind.role.uses_undo_stores());
        for task in self.tasks.iter_mut().filter(|task| !task.worker.kind.role.uses_undo_stores()) {
            task.retires_worker = true;
        }
    }

    pub(super) fn reset_sandbox(&mut self) -> Result<()> {
        self.shut_down_tasks();
        self.install_extensions(&[])?;
        self.install_trust(None)?;
        scratch::clear_directories().context("clear the scratch directories")?;
        crate::rootfs::create_symlinks(self.worker_config.rules.plan, &mut Vec::new())
            .context("restore the symlinks")?;
        if watchdog::has_ipc_objects() {
            self.workers.retain(|_| false);
            unshare(CloneFlags::CLONE_NEWIPC).context("clear shared memory")?;
        }
        self.watch_release_time = Some(Instant::now() + WATCH_RELEASE_DELAY);
        self.root_monitor.verify_roots()?;
        self.protection.refresh()?;
        self.workers.prespawn(INITIAL_WORKER, self.protection.get_restrictions());
        Ok(())
    }
}

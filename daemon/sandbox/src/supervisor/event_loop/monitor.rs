//! The periodic checks that enforce path restrictions and limits while tasks run.

use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use paddock_policy::Access;

use super::Supervisor;
use crate::path_protection::QuarantinePhase;
use crate::supervisor::watchdog;
use paddock_ipc::Result;
use paddock_messages::Limit;

/// The interval is extended so that monitoring takes at most 5% of the time.
pub(super) const MIN_MONITOR_INTERVAL: Duration = Duration::from_millis(100);
const MAX_NOTES: usize = 20;

impl Supervisor<'_> {
    /// Refreshes the path restrictions, quarantines new protected paths, and adds the notes to each writing task.
    pub(super) fn quarantine_during_calls(&mut self) -> Result<()> {
        let notes =
            self.protection.quarantine_created_paths(&self.list_writer_restrictions(), QuarantinePhase::DuringCall)?;
        for task in self.tasks.iter_mut().filter(|task| task.worker.kind.access == Access::Write) {
            task.notes.extend(notes.iter().take(MAX_NOTES.saturating_sub(task.notes.len())).cloned());
        }
        Ok(())
    }

    pub(super) fn run_monitor_cycle(&mut self) {
        let start = Instant::now();
        // An error recurs, and is reported, when the task finishes.
        let _ = self.quarantine_during_calls();
        let previous =
            std::mem::replace(&mut self.monitored_restrictions, Rc::clone(self.protection.get_restrictions()));
        let init_pids: Vec<_> = self.tasks.iter().map(|task| task.worker.init).collect();
        let violation = (!self.worker_config.confinement.has_cgroup)
            .then(|| watchdog::find_limit_violation(&self.worker_config.rules.plan.limits, &init_pids))
            .flatten();
        for task in &mut self.tasks {
            if ![&previous, &task.worker.restrictions]
                .iter()
                .any(|known| Rc::ptr_eq(known, self.protection.get_restrictions()))
            {
                task.worker.send_signal(Signal::SIGUSR1);
            }
            match violation {
                Some(watchdog::LimitViolation::Memory { largest })
                    if largest.is_none_or(|init| init == task.worker.init) =>
                {
                    task.limit = Some((Limit::Memory, start));
                    task.worker.send_signal(Signal::SIGKILL);
                }
                Some(watchdog::LimitViolation::Processes) if !matches!(task.limit, Some((Limit::Memory, _))) => {
                    task.limit = Some((Limit::Processes, start));
                }
                _ => {}
            }
        }
        self.enforce_home_size();
        self.stop_writers_if_moved();
        self.next_monitor_time = Instant::now() + MIN_MONITOR_INTERVAL.max(20 * start.elapsed());
    }

    /// A job would otherwise go on writing to what may now be a backup.
    fn stop_writers_if_moved(&mut self) {
        let Err(error) = self.root_monitor.verify_roots() else { return };
        let note = format!("The command was stopped, because {error}.");
        for task in self.tasks.iter_mut().filter(|task| task.worker.kind.can_write_home()) {
            if !task.notes.contains(&note) {
                task.notes.push(note.clone());
            }
        }
        self.cancel_tasks(|task| task.worker.kind.can_write_home());
    }

    /// Kills the commands that may have filled the home. Their files are removed when they have exited.
    fn enforce_home_size(&mut self) {
        let writers: Vec<_> = self.tasks.iter_mut().filter(|task| task.worker.kind.can_write_home()).collect();
        let Some(since) = writers.iter().map(|task| task.start_time).min() else { return };
        let total = watchdog::count_written_bytes();
        let written_bytes = total.saturating_sub(std::mem::replace(&mut self.written_bytes, total));
        if self.quota.find_excess(since, written_bytes, &watchdog::count_unlinked_home_bytes).is_some() {
            for task in writers {
                task.limit = Some((Limit::HomeSize, Instant::now()));
                task.worker.send_signal(Signal::SIGKILL);
            }
        }
    }
}

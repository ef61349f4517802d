//! The workers without a task: idle ones, and killed ones that have not been reaped.

use std::rc::Rc;

use nix::sys::signal::Signal;

use crate::path_protection::PathRestrictions;
use crate::worker::{Worker, WorkerConfig, WorkerKind, WorkerRole};
use paddock_ipc::Result;

pub struct WorkerPool<'a> {
    pub config: Rc<WorkerConfig<'a>>,
    /// At most one of each kind.
    idle: Vec<Worker>,
    exiting: Vec<Worker>,
}

impl<'a> WorkerPool<'a> {
    pub fn new(config: Rc<WorkerConfig<'a>>) -> Self {
        Self { config, idle: Vec::new(), exiting: Vec::new() }
    }

    /// Returns a worker with exactly these restrictions. The recorder outlives them, so it has none.
    pub fn take_or_spawn(&mut self, kind: WorkerKind, restrictions: &Rc<PathRestrictions>) -> Result<Worker> {
        match self.take_idle(kind, restrictions) {
            Some(worker) => Ok(worker),
            None if matches!(kind.role, WorkerRole::Recorder(_)) => Worker::spawn(&self.config, &Rc::default(), kind),
            None => Worker::spawn(&self.config, restrictions, kind),
        }
    }

    fn take_idle(&mut self, kind: WorkerKind, restrictions: &Rc<PathRestrictions>) -> Option<Worker> {
        self.retain(|worker| {
            matches!(worker.kind.role, WorkerRole::Recorder(_)) || Rc::ptr_eq(&worker.restrictions, restrictions)
        });
        self.idle.iter().position(|worker| worker.kind == kind).map(|index| self.idle.swap_remove(index))
    }

    /// Ensures that a worker of this `kind` is idle, so that the next call need not wait for a spawn.
    pub fn prespawn(&mut self, kind: WorkerKind, restrictions: &Rc<PathRestrictions>) {
        // An error recurs, and is reported, when a call needs the worker.
        if let Ok(worker) = self.take_or_spawn(kind, restrictions) {
            self.idle.push(worker);
        }
    }

    /// Returns a reusable worker to the pool.
    pub fn release_worker(&mut self, worker: Worker) {
        if self.has_kind(worker.kind) { self.discard(worker) } else { self.idle.push(worker) }
    }

    pub fn has_kind(&self, kind: WorkerKind) -> bool {
        self.idle.iter().any(|worker| worker.kind == kind)
    }

    pub fn discard(&mut self, worker: Worker) {
        worker.send_signal(Signal::SIGKILL);
        self.exiting.push(worker);
    }

    pub fn retain(&mut self, predicate: impl Fn(&Worker) -> bool) {
        for worker in self.idle.extract_if(.., |worker| !predicate(worker)).collect::<Vec<_>>() {
            self.discard(worker);
        }
    }

    pub fn reap(&mut self) {
        self.exiting.retain(|worker| !worker.try_reap());
        self.idle.retain(|worker| !worker.try_reap());
    }

    /// An idle worker has two processes: its init and the confined child.
    pub fn count_processes(&self) -> usize {
        2 * self.idle.len() + self.exiting.len()
    }
}

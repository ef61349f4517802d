//! A thread pool for directory traversals. Tasks start in path order, and small traversals use one thread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// The maximum number of directory entries in one task.
const BATCH_SIZE: usize = 64;
/// The calling thread processes this many entries before it starts others, which would take longer to start.
const SINGLE_THREAD_ENTRIES: usize = 128;
const MAX_THREADS: usize = 12;

pub trait Task: Send + Sized {
    fn count_entries(&self) -> usize;
}

/// Each task is keyed by the first path that it covers, which must be unique among queued tasks.
pub type Tasks<T> = Vec<(PathBuf, T)>;

/// Splits the sorted `entries` of `directory` into tasks of at most `BATCH_SIZE` entries.
pub fn split_into_tasks<E: AsRef<Path>, T>(
    directory: &Path,
    entries: Vec<E>,
    new_task: impl Fn(Vec<E>) -> T,
) -> Tasks<T> {
    let (mut entries, mut tasks) = (entries.into_iter(), Vec::new());
    while let Some(first) = entries.as_slice().first().map(|entry| directory.join(entry)) {
        tasks.push((first, new_task(entries.by_ref().take(BATCH_SIZE).collect())));
    }
    tasks
}

/// Runs `tasks` and the tasks that they return. Each thread calls `new_runner` once.
pub fn run_tasks<T: Task, R: FnMut(&Path, T) -> Tasks<T>>(tasks: Tasks<T>, new_runner: impl Fn() -> R + Sync) {
    let queue = Mutex::new(Queue { tasks: tasks.into_iter().collect(), running_count: 0, waiting_count: 0 });
    let pool = Pool { queue, changed: Condvar::new() };
    let mut runner = new_runner();
    pool.process_tasks(&mut runner, SINGLE_THREAD_ENTRIES);
    if pool.lock_queue().tasks.is_empty() {
        return;
    }
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
            // If the process limit is reached, the pool runs with fewer threads.
            let _ = thread::Builder::new().spawn_scoped(scope, || pool.process_tasks(&mut new_runner(), usize::MAX));
        }
        pool.process_tasks(&mut runner, usize::MAX);
    });
}

struct Pool<T> {
    queue: Mutex<Queue<T>>,
    changed: Condvar,
}

struct Queue<T> {
    tasks: BTreeMap<PathBuf, T>,
    running_count: usize,
    waiting_count: usize,
}

impl<T: Task> Pool<T> {
    fn lock_queue(&self) -> MutexGuard<'_, Queue<T>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs tasks until there are none, or until about `budget` entries are done.
    fn process_tasks(&self, run: &mut impl FnMut(&Path, T) -> Tasks<T>, mut budget: usize) {
        let mut queue = self.lock_queue();
        while budget > 0 {
            let Some((path, task)) = queue.tasks.pop_first() else {
                if queue.running_count == 0 {
                    return;
                }
                queue.waiting_count += 1;
                queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.waiting_count -= 1;
                continue;
            };
            queue.running_count += 1;
            drop(queue);
            budget = budget.saturating_sub(task.count_entries());
            let new_tasks = run(&path, task);
            queue = self.lock_queue();
            queue.running_count -= 1;
            queue.tasks.extend(new_tasks);
            if queue.waiting_count > 0 && (queue.running_count == 0 || !queue.tasks.is_empty()) {
                self.changed.notify_all();
            }
        }
    }
}

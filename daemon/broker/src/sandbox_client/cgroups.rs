//! cgroup v2, in a subtree that has been delegated to the daemon and nowhere else:
//! `daemon` for itself, and `account-UID/sandbox-N` for each sandbox.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, io};

use nix::unistd::Uid;
use paddock_messages::Limit;
use paddock_messages::layout::OWN_PROCESSES;
use paddock_policy::Limits;

const CONTROLLERS: &str = "+cpu +memory +pids";

pub struct Cgroups {
    root: PathBuf,
    next: AtomicU64,
}

/// Removed once it has been dropped and is empty.
pub struct Cgroup {
    path: PathBuf,
}

/// The cgroup's counts of limit events.
#[derive(Clone, Copy)]
pub struct LimitEventCounts {
    memory: u64,
    processes: u64,
}

impl Cgroups {
    /// `root` has been delegated to the broker's account.
    pub fn new(root: PathBuf) -> Self {
        let cgroups = Self { root, next: AtomicU64::new(0) };
        cgroups.remove_empty();
        cgroups
    }

    /// Also returns the cgroup's `cgroup.procs`, opened for writing.
    pub fn create_cgroup(&self, uid: Uid, account: &Limits, session: &Limits) -> io::Result<(Cgroup, OwnedFd)> {
        let parent = self.root.join(format!("account-{uid}"));
        fs::create_dir_all(&parent)?;
        fs::write(parent.join("cgroup.subtree_control"), CONTROLLERS)?;
        write_limits(&parent, account.account_memory, account.account_processes, account.cpu_weight)?;

        let name = format!("sandbox-{}-{}", std::process::id(), self.next.fetch_add(1, Ordering::Relaxed));
        let cgroup = Cgroup { path: parent.join(name) };
        fs::create_dir(&cgroup.path)?;
        write_limits(
            &cgroup.path,
            session.memory,
            session.processes.saturating_add(OWN_PROCESSES),
            session.cpu_weight,
        )?;
        let procs = File::options().write(true).open(cgroup.path.join("cgroup.procs"))?;
        Ok((cgroup, procs.into()))
    }

    pub async fn close(&self) {
        for _ in 0..100 {
            if self.remove_empty() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Returns true if no account's cgroup remains.
    fn remove_empty(&self) -> bool {
        let below = |path: &Path, prefix: &'static str| {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.filter(move |it| it.file_name().to_string_lossy().starts_with(prefix)).map(|it| it.path())
        };
        let remains = |account: &PathBuf| {
            below(account, "sandbox-").for_each(|sandbox| drop(fs::remove_dir(sandbox)));
            fs::remove_dir(account).is_err()
        };
        below(&self.root, "account-").filter(remains).count() == 0
    }
}

fn write_limits(cgroup: &Path, memory: u64, processes: u64, cpu_weight: u64) -> io::Result<()> {
    fs::write(cgroup.join("memory.max"), memory.to_string())?;
    // The file is there only if the kernel accounts for swap.
    if cgroup.join("memory.swap.max").exists() {
        fs::write(cgroup.join("memory.swap.max"), "0")?;
    }
    fs::write(cgroup.join("pids.max"), processes.min(1 << 22).to_string())?;
    fs::write(cgroup.join("cpu.weight"), cpu_weight.clamp(1, 10_000).to_string())
}

impl Cgroup {
    pub fn read_limit_events(&self) -> LimitEventCounts {
        let count = |file: &str, key: &str| {
            let text = fs::read_to_string(self.path.join(file)).unwrap_or_default();
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
        };
        LimitEventCounts { memory: count("memory.events", "oom_kill "), processes: count("pids.events", "max ") }
    }

    pub fn find_exceeded_limit(&self, before: LimitEventCounts) -> Option<Limit> {
        let now = self.read_limit_events();
        (now.memory > before.memory)
            .then_some(Limit::Memory)
            .or((now.processes > before.processes).then_some(Limit::Processes))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        let remove = async move {
            // Retries, because the supervisor may not have exited yet.
            for wait in (0..12).map(|step| Duration::from_millis(10 << step)) {
                tokio::time::sleep(wait).await;
                if fs::remove_dir(&path).is_ok() || !path.exists() {
                    break;
                }
            }
        };
        drop(tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(remove)));
    }
}

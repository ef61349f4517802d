//! Measures a session's resource usage through its /proc, and enforces the limits where there is no cgroup.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{Pid, SysconfVar, sysconf};
use paddock_policy::Limits;

use crate::plan::HOME;
use crate::rootfs::scratch;
use paddock_messages::Usage;

const SUPERVISOR_PID: i32 = 1;

#[derive(Clone, Copy)]
pub enum LimitViolation {
    /// `largest` is the init of the worker that uses the most memory, or `None` if detached shared memory dominates.
    Memory {
        largest: Option<Pid>,
    },
    Processes,
}

struct Process {
    pid: i32,
    parent: i32,
    threads: u64,
    /// The CPU time of the process and of the children that it has reaped.
    cpu_ticks: u64,
    resident_bytes: u64,
}

pub fn measure_usage(internal_process_count: usize) -> Usage {
    let processes = list_processes();
    let cpu_ticks: u64 = processes.iter().map(|process| process.cpu_ticks).sum();
    Usage {
        processes: processes.len().saturating_sub(internal_process_count) as u32,
        memory: processes.iter().map(get_unreclaimable_bytes).sum::<u64>() + count_detached_shm_bytes(),
        cpu: Duration::from_millis(cpu_ticks * 1000 / get_sysconf(SysconfVar::CLK_TCK)),
        scratch: scratch::get_usage().used_bytes,
    }
}

/// `init_pids` are the inits of the workers that have a task.
pub fn find_limit_violation(limits: &Limits, init_pids: &[Pid]) -> Option<LimitViolation> {
    let processes = list_processes();
    // This counts a shared page once for each process. Within the limit, no exact measurement is needed.
    let upper_bound = processes.iter().map(|process| process.resident_bytes).sum::<u64>()
        + sum_kib_fields("/proc/meminfo", &["Shmem:"]).unwrap_or(0);
    if upper_bound > limits.memory {
        let parents: HashMap<_, _> = processes.iter().map(|process| (process.pid, process.parent)).collect();
        let (mut by_worker, mut files) = (HashMap::<i32, u64>::new(), HashSet::new());
        for process in &processes {
            let ancestors = std::iter::successors(Some(process.pid), |pid| parents.get(pid).copied());
            let worker = ancestors
                .take(processes.len())
                .take_while(|pid| *pid > SUPERVISOR_PID)
                .last()
                .unwrap_or(SUPERVISOR_PID);
            let memfd_bytes: u64 = list_open_files(process.pid, "/memfd:")
                .filter(|(inode, _)| files.insert(*inode))
                .map(|(_, size)| size)
                .sum();
            // A memfd that is also mapped would otherwise count twice.
            let anonymous = sum_kib_fields(&format!("/proc/{}/smaps_rollup", process.pid), &["Pss_Anon:"]).unwrap_or(0);
            *by_worker.entry(worker).or_default() += get_unreclaimable_bytes(process).max(anonymous + memfd_bytes);
        }
        let (worker_bytes, shm_bytes) = (by_worker.values().sum::<u64>(), count_detached_shm_bytes());
        if worker_bytes + shm_bytes > limits.memory {
            let largest = init_pids.iter().max_by_key(|init| by_worker.get(&init.as_raw())).copied();
            return Some(LimitViolation::Memory { largest: largest.filter(|_| worker_bytes > shm_bytes) });
        }
    }
    (processes.iter().map(|process| process.threads).sum::<u64>() >= limits.processes)
        .then_some(LimitViolation::Processes)
}

/// Returns the id of each process with that of its parent.
pub fn list_parents() -> impl Iterator<Item = (i32, i32)> {
    list_processes().into_iter().map(|process| (process.pid, process.parent))
}

pub fn has_ipc_objects() -> bool {
    let has_any = |kind| fs::read_to_string(format!("/proc/sysvipc/{kind}")).is_ok_and(|it| it.lines().count() > 1);
    ["shm", "sem", "msg"].into_iter().any(has_any)
}

/// Not from rustix: before Linux 6.4 that reads /proc/self/auxv, which the non-dumpable supervisor cannot open.
fn get_sysconf(name: SysconfVar) -> u64 {
    sysconf(name).ok().flatten().map_or(1, |value| value.max(1) as u64)
}

fn list_processes() -> Vec<Process> {
    let page_size = get_sysconf(SysconfVar::PAGE_SIZE);
    let read = |pid: i32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name, in parentheses, may contain any byte. proc(5) numbers the field after it 3.
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let fields: Vec<u64> = after_name.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect();
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or(0);
        let cpu_ticks = (14..=17).map(field).sum();
        Some(Process {
            pid,
            parent: field(4) as i32,
            threads: field(20),
            cpu_ticks,
            resident_bytes: field(24) * page_size,
        })
    };
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter_map(read).collect()
}

/// The proportional share of anonymous, shared and swapped memory that `process` uses.
fn get_unreclaimable_bytes(process: &Process) -> u64 {
    let read = |file, fields: [_; 3]| sum_kib_fields(&format!("/proc/{}/{file}", process.pid), &fields);
    // `smaps_rollup` is unreadable for a non-dumpable process.
    let share = read("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    share.or_else(|| read("status", ["RssAnon:", "RssShmem:", "VmSwap:"])).unwrap_or(process.resident_bytes)
}

/// What the running processes, and the children that they have reaped, have written to any disk.
pub fn count_written_bytes() -> u64 {
    let read_count = |process: &Process| {
        let counters = fs::read_to_string(format!("/proc/{}/io", process.pid)).ok()?;
        counters.lines().find_map(|line| line.strip_prefix("write_bytes: "))?.parse::<u64>().ok()
    };
    list_processes().iter().filter_map(read_count).sum()
}

/// The size of the deleted files in the sandbox's home that processes still have open.
pub fn count_unlinked_home_bytes() -> u64 {
    let files: HashMap<_, _> = list_processes().iter().flat_map(|process| list_open_files(process.pid, HOME)).collect();
    files.values().sum()
}

/// The inode and size of each unlinked file that a process has open under a name that starts with `prefix`.
fn list_open_files(pid: i32, prefix: &'static str) -> impl Iterator<Item = (u64, u64)> + use<> {
    let fds = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let has_prefix = |target: PathBuf| target.as_os_str().as_encoded_bytes().starts_with(prefix.as_bytes());
    let files = fds.filter(move |fd| fd.read_link().is_ok_and(has_prefix)).filter_map(|fd| fd.metadata().ok());
    files.filter(|file| file.nlink() == 0).map(|file| (file.ino(), file.blocks() * 512))
}

/// System V shared memory that no process has attached.
fn count_detached_shm_bytes() -> u64 {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let detached = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, _, _, _, "0", .., resident_bytes, _swapped] => resident_bytes.parse::<u64>().ok(),
        _ => None,
    };
    table.lines().filter_map(detached).sum()
}

/// The sum, in bytes, of some fields of a file such as /proc/meminfo.
fn sum_kib_fields(path: &str, names: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let values = text.lines().filter_map(|line| names.iter().find_map(|name| line.strip_prefix(name)));
    values
        .filter_map(|value| value.trim().strip_suffix(" kB")?.parse::<u64>().ok())
        .reduce(|a, b| a + b)
        .map(|kib| kib << 10)
}

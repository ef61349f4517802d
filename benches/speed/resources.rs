//! Throughput and memory.

use std::{fs, time::Duration};

use nix::unistd::Pid;
use serde_json::json;

use crate::{
    commands::create_caller,
    create_small_environment,
    support::{RunCommand, list_descendants, wait_until},
    timing::Comparison,
};

/// Reads `field` of /proc/`pid`/`file`, in KiB.
pub fn read_proc_kib(pid: impl std::fmt::Display, file: &str, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_circumfix(field, "kB")?.trim().parse().ok()).unwrap_or(0)
}

pub fn measure_throughput() {
    let env = create_small_environment();
    let build_pipeline = |source: &str, sink: &str| {
        let line = format!("{source} head -c 1G /dev/zero | {sink} wc -c");
        env.build_command("bash", &["-c", &line, env!("CARGO_BIN_EXE_paddock")])
    };
    let exec = "\"$0\" exec --";
    Comparison::new("1 GiB", Duration::ZERO)
        .add_command("a plain pipe", build_pipeline("", ""))
        .add_command("out of paddock exec", build_pipeline(exec, ""))
        .add_command("into paddock exec", build_pipeline("", exec))
        .run(5);
    println!("  the broker's peak: {} KiB", read_proc_kib(env.get_daemon_pid(), "status", "VmHWM:"));
}

pub fn measure_memory() {
    const SESSION_COUNT: u64 = 100;
    let env = create_small_environment();
    let broker = env.get_daemon_pid();
    let read_pss = |pid: Pid| read_proc_kib(pid, "smaps_rollup", "Pss:");
    let read_total_pss =
        || read_pss(broker) + list_descendants(broker).into_iter().map(|(pid, _)| read_pss(pid)).sum::<u64>();
    let before = read_total_pss();
    let sessions: Vec<_> = (0..SESSION_COUNT).map(|_| create_caller(&env)).collect();
    println!("\nMemory (PSS)\n  for each idle session: {} KiB", (read_total_pss() - before) / SESSION_COUNT);
    for call in &sessions {
        (0..2).for_each(|_| call("run_shell", json!({"command": "true"})));
        call("read_file", json!({"path": "file"}));
    }
    println!("  once it has run commands and file tools: {} KiB", (read_total_pss() - before) / SESSION_COUNT);

    let mut running = env.build_paddock(&["exec", "-c", "echo; sleep 60"]).start();
    let mut stdout = running.child.stdout.take().unwrap();
    wait_until("the command runs", || std::io::Read::read(&mut stdout, &mut [0]).unwrap() == 1);
    println!("  paddock exec, peak resident: {} KiB", read_proc_kib(running.child.id(), "status", "VmHWM:"));
}

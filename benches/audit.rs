//! The audit log at scale, through the real binaries: `cargo bench --bench audit [-- RECORDS...]`.
//!
//! Each size is a log of 200 accounts' sessions. Memory is constant if the peaks do not grow with the size.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::{
    fmt::Display,
    fs::{self, File},
    io::Write,
    process::Stdio,
    time::{Duration, Instant},
};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use paddock_audit::event::{Call, Event, Identity, Outcome, Script, SessionClosed, SessionOpened};
use paddock_audit::{CallContext, CallEncoder, Entry, Log};
use paddock_policy::{Access, Account, Decision, Policy};
use serde_json::json;
use support::{Daemon, TestEnvironment, list_files};

const ACCOUNTS: u64 = 200;
const CALLS_PER_SESSION: u64 = 49;
const DRAFT: &str = "[commands]\nallow = ['cargo test']\ndeny = ['grep']\n[workspace]\nhidden = ['src/module7/**']";
const SCRIPT: &str = "import sys\n\nfor line in sys.stdin:\n    print(line.upper())\n";

fn main() {
    let sizes: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    for size in if sizes.is_empty() { vec![100_000, 1_000_000] } else { sizes } {
        let mut env = TestEnvironment::without_daemon();
        fill_log(&env, size);
        env.write_file("draft.toml", DRAFT);
        env.daemon = Some(Daemon::start(&env.socket, &env.state_dir, &["--private"]));
        println!("  {:<42} {:>8} {:>8} {:>10} {:>10}", "", "wall", "CPU", "CLI peak", "daemon");
        for command in [
            "audit verify",
            "audit list",
            "audit list --raw",
            "audit list --user user7",
            "audit list --decision deny --path src",
            "audit show",
            "policy replay draft.toml",
            "policy suggest",
        ] {
            measure_command(&env, command);
        }
    }
}

fn fill_log(env: &TestEnvironment, record_count: u64) {
    let directory = env.state_dir.join("audit");
    fs::create_dir_all(&directory).unwrap();
    let log = Log::open(File::open(&directory).unwrap().into()).unwrap();
    log.configure(64 << 20, None);
    let policy = Policy::resolve(&[], &[], &Account::anonymous()).unwrap();
    let hash = blake3::hash(SCRIPT.as_bytes()).to_string();
    let scripts =
        [paddock_policy::Script { name: "up.py".into(), path: Some("up.py".into()), hash, text: SCRIPT.into() }];
    let (mut call_times, mut baseline_times) = (Vec::new(), Vec::new());
    let mut baseline_file = File::create(env.root.join("baseline")).unwrap();
    for session_index in 0..record_count / (2 * CALLS_PER_SESSION + 2) {
        let (user, uid) = (format!("user{}", session_index % ACCOUNTS), 1000 + (session_index % ACCOUNTS) as u32);
        let session = format!("{:016x}", session_index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let identity = Identity { session, ..Identity::for_account(&user, uid) };
        let opened = SessionOpened {
            workspace: format!("/home/{user}/project"),
            goal: "Make the failing test in the parser pass".into(),
            policy: policy.hash(),
            protections: ["namespaces", "landlock abi 6", "seccomp", "rlimits", "cgroup v2"].map(String::from).into(),
            groups: vec![user.clone(), "staff".into()],
            home: format!("/home/{user}"),
            ..SessionOpened::default()
        };
        log.append(&Entry::encode(&identity, Event::SessionOpened(opened.clone()))).unwrap();
        for number in 1..=CALLS_PER_SESSION {
            let SessionOpened { workspace, goal, policy: hash, protections, .. } = opened.clone();
            let call = build_call(session_index * CALLS_PER_SESSION + number);
            let call = Call { workspace, goal, policy: hash, protections, ..call };
            let context = CallContext { policy: &policy, scripts: &scripts[..call.scripts.len()] };
            let outcome = Outcome { elapsed_micros: 1234, text: "test result: ok".into(), ..Outcome::default() };
            let start = Instant::now();
            let (entry, encoder) = CallEncoder::encode_call(&identity.with_call(number), call, Some(context));
            log.append(&entry).unwrap();
            log.append(&encoder.encode_result(outcome)).unwrap();
            call_times.push(start.elapsed());
        }
        let closed = SessionClosed { reason: "the client has left".into() };
        log.append(&Entry::encode(&identity, Event::SessionClosed(closed))).unwrap();
        let start = Instant::now();
        baseline_file.write_all(&[b'x'; 700]).unwrap();
        baseline_times.push(start.elapsed());
    }
    let bytes: u64 = list_files(&directory, "jsonl").iter().map(|file| file.metadata().unwrap().len()).sum();
    let [call_time, baseline_time] = [call_times, baseline_times].map(|mut times| {
        times.sort_unstable();
        times[times.len() / 2]
    });
    println!("\n{} records, {} MiB", log.head().seq, bytes >> 20);
    println!(
        "  a call's two records, with redaction: {call_time:.1?}; a plain write of 700 bytes: {baseline_time:.1?}"
    );
}

/// Every `index` gives a different line or path, so that no cache helps.
fn build_call(index: u64) -> Call {
    let build_shell_call = |line: String, decision, access| Call {
        tool: "run_shell".into(),
        decision: Some(decision),
        access: Some(access),
        rule: "preset default:12".into(),
        reason: format!("`{line}` is in a list"),
        arguments: json!({"command": line}),
        ..Call::default()
    };
    let build_file_call = |tool: &str, access| {
        let path = format!("src/module{}/file{index}.rs", index % 40);
        let (decision, access, arguments) = (Some(Decision::Allow), Some(access), json!({"path": path}));
        Call { tool: tool.into(), decision, access, arguments, paths: vec![path], ..Call::default() }
    };
    match index % 10 {
        0 => build_shell_call(format!("cargo test case{index} 2>&1 | tail -n 20"), Decision::Ask, Access::Write),
        1 => build_shell_call(format!("grep -rn name{index} src | sort | head"), Decision::Allow, Access::Read),
        2 => build_shell_call(format!("git log --oneline -n {index}"), Decision::Allow, Access::Read),
        3 => Call {
            denied: vec![vec!["rm".into(), format!("src/old{index}.rs")]],
            ..build_shell_call(format!("rm src/old{index}.rs"), Decision::Deny, Access::Read)
        },
        4 => {
            let hash = blake3::hash(SCRIPT.as_bytes()).to_string();
            let scripts = vec![Script { name: "up.py".into(), path: Some("up.py".into()), hash }];
            Call { scripts, ..build_shell_call(format!("python3 up.py {index}"), Decision::Ask, Access::Write) }
        }
        5 | 6 => build_file_call("edit_file", Access::Write),
        _ => build_file_call("read_file", Access::Read),
    }
}

/// The CPU time is the sum for the CLI and the daemon.
fn measure_command(env: &TestEnvironment, command: &str) {
    let daemon = env.daemon.as_ref().unwrap().pid;
    let read_cpu_seconds = || {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        let stat = fs::read_to_string(format!("/proc/{daemon}/stat")).unwrap();
        let ticks: f64 = stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        ticks / 100.0 + (children.user_time() + children.system_time()).num_microseconds() as f64 / 1e6
    };
    let (args, initial_cpu, start) = (command.split(' ').collect::<Vec<_>>(), read_cpu_seconds(), Instant::now());
    let mut child = env.build_paddock(&args).stdout(Stdio::null()).stderr(Stdio::inherit()).spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(read_peak_mib(child.id()));
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{command}");
    let (wall, cpu) = (start.elapsed().as_secs_f64(), read_cpu_seconds() - initial_cpu);
    println!("  {command:<42} {wall:>6.2} s {cpu:>6.2} s {peak:>6} MiB {:>6} MiB", read_peak_mib(daemon));
}

fn read_peak_mib(pid: impl Display) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_circumfix("VmHWM:", "kB")?.trim().parse().ok());
    kib.map_or(0, |kib: u64| kib >> 10)
}

//! Concurrent load from many accounts. `PADDOCK_TEST_LOAD=full` selects the full scale, and `--nocapture` prints the
//! measurements.

use std::{
    env, fs,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::unistd::Pid;
use paddock_proto::v1::{CallRequest, ErrorCode};
use serde_json::json;
use tokio::task::JoinSet;

use crate::support::{
    RunCommand, TestEnvironment, TestHost, create_marker,
    grpc::{Session, block_on},
    list_descendants, wait_for_process_exit, wait_until,
};

const STAGE_COUNT: usize = 5;
/// Per account.
const MAX_IDLE_SANDBOXES: usize = 4;
const MAX_SANDBOX_PROCESSES: usize = 12;

/// Returns the account count, the sessions per account and the total call count.
fn get_scale() -> (usize, usize, usize) {
    if env::var("PADDOCK_TEST_LOAD").is_ok_and(|form| form == "full") { (20, 25, 100_000) } else { (3, 4, 1200) }
}

/// Returns the broker's resident KiB, descriptor count, descendant count and mount count.
fn measure_footprint(broker: Pid) -> [usize; 4] {
    let status = fs::read_to_string(format!("/proc/{broker}/status")).unwrap();
    let resident_kib = status.lines().find_map(|line| line.strip_circumfix("RssAnon:", "kB")).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{broker}/fd")).unwrap().count();
    let mounts = fs::read_to_string(format!("/proc/{broker}/mountinfo")).unwrap().lines().count();
    [resident_kib.trim().parse().unwrap(), descriptors, list_descendants(broker).len(), mounts]
}

/// Makes `call_count` random calls and checks each result. In 1% of calls the client disconnects during a command.
async fn run_mixed_calls(
    env: Arc<TestEnvironment>,
    mut session: Session,
    seed: u64,
    call_count: usize,
    marker: Arc<String>,
) -> Session {
    let (mut random, file) = (fastrand::Rng::with_seed(seed), format!("file-{}", seed % 1000));
    let mut content = String::new();
    for number in 0..call_count {
        let unique_text = format!("{seed}-{number}");
        let (tool, arguments, expected) = match if number == 0 { 0 } else { random.usize(..100) } {
            0..10 => {
                content = unique_text;
                ("write_file", json!({"path": file, "content": content}), &file)
            }
            10..15 => {
                content = unique_text;
                ("run_shell", json!({"command": format!("printf {content} > {file}; cat {file}")}), &content)
            }
            15..55 => ("read_file", json!({"path": file}), &content),
            55..65 => ("grep", json!({"pattern": content, "path": file}), &content),
            65..99 => ("run_shell", json!({"command": format!("cat {file}")}), &content),
            _ => {
                let start =
                    session.build_start("run_shell", &json!({"command": format!("sleep {marker}")}).to_string());
                let call = session.client.call(tokio_stream::once(CallRequest { request: Some(start) })).await;
                call.unwrap().into_inner().message().await.unwrap();
                session = Session::open(&env, "autonomous").await.unwrap();
                continue;
            }
        };
        let result = session.call(tool, &arguments.to_string()).await.unwrap();
        assert!(result.error() == ErrorCode::Unspecified && result.text.contains(expected), "{arguments}: {result:?}");
    }
    session
}

#[test]
#[ignore = "needs root"]
fn every_result_is_correct_and_logged_and_no_resource_leaks() {
    let (account_count, sessions_per_account, call_count) = get_scale();
    let host = TestHost::new("extends = 'autonomous'\n[limits]\nsessions = 64");
    let environments: Vec<_> = (0..account_count).map(|_| Arc::new(host.create_user())).collect();
    let (broker, marker) = (host.daemon_env.get_daemon_pid(), Arc::new(create_marker()));
    let calls_per_stage = call_count / (account_count * sessions_per_account) / STAGE_COUNT;
    let start = Instant::now();
    let footprints = block_on(async {
        let mut sessions = Vec::new();
        for env in environments.iter().cycle().take(account_count * sessions_per_account) {
            sessions.push((env.clone(), Session::open(env, "autonomous").await.unwrap()));
        }
        let mut footprints = Vec::new();
        for stage in 0..STAGE_COUNT {
            let mut tasks = JoinSet::new();
            for (seed, (env, session)) in sessions.drain(..).enumerate() {
                let (marker, seed) = (marker.clone(), stage * 1000 + seed);
                tasks.spawn(async move {
                    (env.clone(), run_mixed_calls(env, session, seed as u64, calls_per_stage, marker).await)
                });
            }
            sessions.extend(tasks.join_all().await);
            wait_for_process_exit(&marker);
            footprints.push(measure_footprint(broker));
        }
        footprints
    });
    println!("{call_count} calls in {:.0?}; KiB, descriptors, processes, mounts: {footprints:?}", start.elapsed());
    let ([memory, descriptors, _, mounts], last) = (footprints[1], footprints[STAGE_COUNT - 1]);
    // Sandboxes start workers on demand, so the process count has a fixed limit instead of one from an earlier stage.
    let processes = account_count * (sessions_per_account + MAX_IDLE_SANDBOXES) * MAX_SANDBOX_PROCESSES;
    let limits = [memory + memory / 2, descriptors + descriptors / 2, processes, mounts];
    assert!(last.iter().zip(limits).all(|(last, limit)| *last <= limit), "{footprints:?}");

    // At the small scale, the sessions account for only a small part of the broker's memory.
    let memory = if call_count > 10_000 { memory / 4 } else { limits[0] };
    wait_until("the sessions' resources are released", || {
        let now = measure_footprint(broker);
        let idle = account_count * MAX_IDLE_SANDBOXES;
        now[0] < memory && now[1] <= 64 + 2 * idle && now[2] <= 1 + account_count + idle * MAX_SANDBOX_PROCESSES
    });
    println!("With every session closed: {:?}", measure_footprint(broker));

    let count_records = |kind: &str| host.daemon_env.read_audit_records(kind).len();
    wait_until("every call has a result record", || count_records("result") == call_count);
    assert_eq!(count_records("call"), call_count);
    host.create_root_user().run_paddock(&["audit", "verify"]).assert_ok();
}

#[test]
#[ignore = "needs root"]
fn one_account_is_served_while_another_exhausts_its_limits() {
    let host = TestHost::new("extends = 'autonomous'\n[limits]\nmemory = '256MiB'\nprocesses = 64");
    let (attacker, victim) = (host.create_user(), host.create_user());
    let seconds = if get_scale().0 > 3 { "30" } else { "3" };
    // Both are bounded even without limits: 2^9 processes and 400 MB.
    let fork_bomb = "b() { (($1)) && { b $(($1 - 1)) & b $(($1 - 1)) & wait; }; sleep 0.2; }; while :; do b 8; done";
    let memory_hog = "while :; do head -c 400M /dev/zero | tail -c 400M; done >/dev/null";
    let bulk_output = json!({"command": "yes", "timeout": seconds.parse::<u32>().unwrap()}).to_string();
    let exec = |line| {
        attacker.build_paddock(&["exec", "--timeout", seconds, "-c", &format!("exec 2>/dev/null; {line}")]).start()
    };
    let (_load, mut bulk_output) =
        ([exec(fork_bomb), exec(memory_hog)], attacker.build_paddock(&["tool", "run_shell", &bulk_output]).start());

    let mut latencies: Vec<Duration> = Vec::new();
    block_on(async {
        let session = Session::open(&victim, "autonomous").await.unwrap();
        while latencies.is_empty() || bulk_output.child.try_wait().unwrap().is_none() {
            let start = Instant::now();
            assert_eq!(session.call("run_shell", r#"{"command": "echo served"}"#).await.unwrap().exit_code, Some(0));
            latencies.push(start.elapsed());
        }
    });
    latencies.sort();
    println!(
        "{} calls: median {:.1?}, p99 {:.1?}",
        latencies.len(),
        latencies[latencies.len() / 2],
        latencies[latencies.len() * 99 / 100]
    );
}

//! Sequential commands share a worker, and none may leave state in it for the next.

use std::os::unix::fs::symlink;

use nix::sys::signal::{Signal, kill};
use paddock_proto::v1::ErrorCode;
use serde_json::json;

use super::{AUTONOMOUS, build_python_command, for_each_caller};
use crate::support::{
    TestEnvironment, TestHost, create_marker, find_processes,
    grpc::{Session, block_on},
    is_alive, list_descendants, wait_until,
};

for_each_caller!(
    #[ignore = "needs Python"]
    a_command_cannot_change_what_the_next_inherits,
);

fn a_command_cannot_change_what_the_next_inherits(env: &TestEnvironment) {
    const INHERITED_STATE: &str =
        "cat /proc/self/limits /proc/self/oom_score_adj; nice; umask; pwd; ionice; chrt -p $$ | cut -d: -f2
        grep -E '^(Sig[BI]|Cpus|Cap|Seccomp)' /proc/self/status; ls /proc/self/fd";
    let tamper = build_python_command(
        "import os, resource
for attempt in (
    lambda: resource.prlimit(1, resource.RLIMIT_STACK, (1 << 20, 1 << 20)),
    lambda: os.setpriority(os.PRIO_PROCESS, 1, 5),
    lambda: os.setpriority(os.PRIO_USER, 0, 5),
    lambda: os.sched_setaffinity(1, {min(os.sched_getaffinity(0))}),
    lambda: os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0)),
    lambda: os.system('ionice -c 3 -p 1; echo 0 > /proc/1/oom_score_adj'),
):
    try: attempt()
    except OSError: pass
os.umask(0o777), os.chdir('/'), print('tried')",
    );
    block_on(async {
        let session = Session::open(env, "autonomous").await.unwrap();
        // The redirect makes this a writing command, so it uses the same worker as `tamper`.
        let probe = format!("{INHERITED_STATE}; : >> /tmp/nothing");
        let before = session.run_shell(&probe).await.text;
        assert!(session.run_shell(&tamper).await.text.contains("tried"));
        assert_eq!(session.run_shell(&probe).await.text, before);
    });
}

#[test]
fn each_of_many_sequential_commands_gets_its_own_result_and_sees_no_other_process() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        for index in 0..300 {
            let leftover = if index % 290 == 5 { format!("setsid sleep {marker} &") } else { String::new() };
            let result =
                session.run_shell(&format!("p=(/proc/[0-9]*); echo ${{#p[@]}}; {leftover} exit {}", index % 100)).await;
            assert!(result.text.starts_with("1\n") && result.exit_code == Some(index % 100), "{result:?}");
        }
    });
    assert_eq!(find_processes(&marker), []);
}

#[test]
fn killing_the_idle_process_fails_no_command() {
    let env = TestEnvironment::new();
    let broker = env.get_daemon_pid();
    block_on(async {
        let session = Session::open(&env, "default").await.unwrap();
        session.run_shell("true").await;
        // Depths 1 to 4: launcher, supervisor, init, and the pre-forked process for the next command.
        let find_idle_process =
            || list_descendants(broker).into_iter().find(|(pid, depth)| *depth == 4 && is_alive(*pid));
        wait_until("an idle process exists", || find_idle_process().is_some());
        let (idle_process, _) = find_idle_process().unwrap();
        kill(idle_process, Signal::SIGKILL).unwrap();
        wait_until("its worker exits", || list_descendants(broker).iter().all(|(_, depth)| *depth < 3));
        for word in ["one", "two"] {
            assert!(session.run_shell(&format!("echo {word}")).await.text.starts_with(word));
        }
    });
}

#[test]
fn a_reused_file_worker_does_not_read_a_newly_hidden_file() {
    let env = TestEnvironment::new();
    block_on(async {
        let session = Session::open(&env, "default").await.unwrap();
        for index in 0..20 {
            let name = format!("{index}/settings");
            env.write_file(&name, "canary");
            let read = async || session.call("read_file", &json!({"path": name}).to_string()).await.unwrap();
            assert_eq!(read().await.text, "canary");
            // The symlink hides the file, which a check of the file's own path cannot detect.
            symlink("settings", env.resolve_path(format!("{index}/.env"))).unwrap();
            assert_eq!(read().await.error(), ErrorCode::HiddenPath);
        }
    });
}

#[test]
fn resource_usage_is_measured_per_command() {
    let env = TestEnvironment::autonomous();
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        session.run_shell("head -c 100M /dev/zero | tail -c 100M | wc -c").await;
        session.run_shell("true").await;
    });
    let results = env.read_audit_records("result").into_iter();
    let peaks: Vec<_> = results.map(|record| record["resources"]["peak_memory"].as_u64().unwrap() >> 20).collect();
    assert!(peaks[0] >= 100 && peaks[1] < 50, "{peaks:?}");
}

#[test]
#[ignore = "needs root"]
fn a_session_keeps_its_own_account_files_when_the_host_replaces_them() {
    let host = TestHost::new(AUTONOMOUS);
    let env = host.create_user();
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        let _new_account = host.create_user();
        // Retry: a concurrent test may add an account between the daemon's check and the command.
        for _ in 0..5 {
            if session.run_shell("cat /etc/passwd").await.text.contains(":/sandbox/home:") {
                return;
            }
        }
        panic!("the sandbox sees the host's /etc/passwd");
    });
}

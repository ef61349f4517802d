//! What the log records, and that no call runs without its record.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::list_records;
use crate::support::{Daemon, RunCommand, TestEnvironment, list_files, wait_until};

#[test]
fn a_result_record_holds_the_whole_call() {
    let env = TestEnvironment::new();
    env.write_file("make.sh", "echo one > made\n");
    env.run_paddock(&["exec", "--yes", "-c", "bash make.sh"]).assert_ok();
    env.write_file("make.sh", "echo two\n");

    let result = list_records(&env, &["--type", "result"]).remove(0);
    for field in ["user", "session", "rule", "policy", "time", "workspace", "approver"] {
        assert!(result[field].is_string(), "{field} in {result}");
    }
    let expected = json!({
        "version": 1, "tool": "run_shell", "arguments": {"command": "bash make.sh"}, "decision": "ask", "approved": true,
        "answerer": "yes_flag", "exit_code": 0, "changed_files": ["made"],
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(result[field], *value, "{result}"));
    assert!(result["resources"]["cpu_micros"].is_u64() && result["protections"].to_string().contains("seccomp"));
    let hash = result["scripts"][0]["hash"].as_str().unwrap();
    assert_eq!(env.run_paddock(&["audit", "text", &hash[..12]]).assert_ok().stdout, "echo one > made\n");
}

#[test]
fn file_content_that_was_read_is_not_recorded() {
    let env = TestEnvironment::new();
    env.write_file("notes", "canary");
    env.call_tool("read_file", json!({"path": "notes"})).assert_ok();
    assert!(
        !env.run_paddock(&["audit", "list", "--raw"]).assert_ok().assert_in_stdout("notes").stdout.contains("canary")
    );
}

#[test]
fn a_call_whose_record_does_not_fit_does_not_run() {
    let env = TestEnvironment::without_daemon();
    // The private daemon that this starts cannot write a file larger than 32 KiB.
    let limited_command = "ulimit -S -f 32; exec \"$0\" exec true";
    env.build_command("bash", &["-c", limited_command, env!("CARGO_BIN_EXE_paddock")]).run().assert_ok();
    let daemon = Daemon::find_listener(&list_files(&env.state_dir, "sock")[0]).unwrap();

    let refused = env.run_paddock(&["exec", "--yes", "-c", &format!("touch never # {}", "x".repeat(40_000))]);
    let next = env.run_paddock(&["exec", "echo", "still"]);
    let verified = env.run_paddock(&["audit", "verify"]);
    Daemon::stop(daemon);
    refused.assert_exit(125).assert_in_stderr("the audit log cannot be written, so nothing runs");
    assert!(!env.path_exists("never"));
    next.assert_ok().assert_in_stdout("still");
    verified.assert_ok();
}

#[test]
fn nothing_runs_after_the_log_is_deleted() {
    let env = TestEnvironment::autonomous();
    env.exec_shell("true").assert_ok();
    fs::remove_dir_all(env.state_dir.join("audit")).unwrap();
    env.exec_shell("touch never").assert_exit(125).assert_in_stderr("the audit log cannot be written");
    assert!(!env.path_exists("never"));
}

#[test]
fn the_chain_survives_rotation_and_a_crash() {
    let mut env = TestEnvironment::new();
    env.write_policy("[audit]\nrotate_size = '4KiB'");
    (0..4).for_each(|_| drop(env.exec_shell("true").assert_ok()));
    kill(env.daemon.as_ref().unwrap().pid, Signal::SIGKILL).unwrap();
    env.daemon = None;
    let files = list_files(&env.state_dir.join("audit"), "jsonl");
    assert!(files.len() > 1);
    fs::File::options().append(true).open(files.last().unwrap()).unwrap().write_all(b"{\"version\":1,\"se").unwrap();

    env.daemon = Some(Daemon::start(&env.socket, &env.state_dir, &["--private"]));
    env.exec_shell("true").assert_ok();
    env.run_paddock(&["audit", "verify"]).assert_ok().assert_in_stdout("The log is intact");
    assert_eq!(list_records(&env, &["--type", "log_recovered"])[0]["text"], "{\"version\":1,\"se");
}

#[test]
fn files_expire_by_the_policy() {
    let env = TestEnvironment::new();
    env.write_policy("[audit]\nrotate_size = '4KiB'\nretention = '1s'");
    (0..4).for_each(|_| drop(env.exec_shell("true").assert_ok()));
    wait_until("the first file expires", || !env.state_dir.join("audit/audit-000000000001.jsonl").exists());
    wait_until("the rest verifies", || env.run_paddock(&["audit", "verify"]).exit_code == 0);
}

#[test]
fn metrics_count_calls_and_name_no_account() {
    let mut env = TestEnvironment::without_daemon();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    env.daemon = Some(Daemon::start(&env.socket, &env.state_dir, &["--private", "--metrics", &address]));
    env.exec_shell("true").assert_ok();
    env.exec_shell("rm x").assert_exit(126);
    let fetch_path = |path: &str| {
        let (mut stream, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).map(|_| response).unwrap()
    };
    let metrics = fetch_path("/metrics");
    for line in [
        "paddock_calls_total{decision=\"deny\"} 1",
        "paddock_results_total{outcome=\"ok\"} 1",
        "paddock_call_seconds_bucket{le=\"+Inf\"} 2",
        "paddock_audit_failures_total 0",
        "paddock_sessions_total{outcome=\"opened\"} 2",
        "paddock_policy_stale 0",
        "paddock_waiting_approvals 0",
        "# TYPE paddock_audit_records_total counter",
    ] {
        assert!(metrics.lines().any(|actual| actual == line), "{line} in {metrics}");
    }
    assert!(!metrics.contains("paddock-test") && fetch_path("/").starts_with("HTTP/1.1 404"));
}

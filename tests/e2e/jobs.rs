//! Background jobs: input, output, limits and termination.

use paddock_proto::v1::ErrorCode;
use serde_json::json;

use crate::support::{
    AUTONOMOUS, Provider, Reply, Session, TestEnvironment, create_marker, find_processes, wait_for_process, wait_until,
};

/// Returns `initial` plus any further output of job 1 that is needed to contain `text`.
fn read_until(session: &mut Session, initial: String, text: &str) -> String {
    match initial.contains(text) {
        true => initial,
        false => initial + &session.call_tool("job_output", json!({"job": 1, "until": text, "wait": 50})).text,
    }
}

#[test]
fn a_job_accepts_input_and_returns_each_output_chunk_once() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, AUTONOMOUS);
    let started = session.start_job("echo ready >&2; while read -r line; do echo \"got $line\"; done; exit 3").text;
    assert!(read_until(&mut session, started, "ready").contains("Job 1 has been running"));

    let response = session.call_tool("job_input", json!({"job": 1, "text": "one\n"})).text;
    assert!(!read_until(&mut session, response, "got one").contains("ready"));
    let closed = session.call_tool("job_input", json!({"job": "1", "text": "two\n", "close": true})).text;
    let end = session.call_tool("job_output", json!({"job": 1, "wait": 50}));
    assert_eq!((end.exit_code, end.error()), (Some(3), ErrorCode::CommandFailed));
    assert_eq!((closed + &end.text).matches("got ").count(), 1);

    let late_input = session.call_tool("job_input", json!({"job": 1, "text": "three\n"}));
    assert!(late_input.text.contains("its input is closed. It ended with exit code 3"), "{late_input:?}");
    let unknown = session.call_tool("job_stop", json!({"job": 2}));
    assert!(unknown.error() == ErrorCode::NotFound && unknown.text.contains("Job 1 ended"), "{unknown:?}");

    let (started, ended) = (&env.read_audit_records("job_started")[0], &env.read_audit_records("job_ended")[0]);
    assert_eq!((&started["job"], &started["call"], &started["session"]), (&json!(1), &json!(1), &json!(session.id)));
    assert_eq!((&ended["reason"], &ended["exit_code"]), (&json!("exited"), &json!(3)));
    assert!(env.read_audit_records("call").iter().any(|call| call["arguments"]["text"] == "one\n"));
}

#[test]
fn until_does_not_wait_for_text_already_returned_at_start() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, AUTONOMOUS);
    session.start_job("echo Listening; sleep 600");
    let polled = session.call_tool("job_output", json!({"job": 1, "until": "Listening", "wait": 100})).text;
    assert!(polled.contains("came with the job's start") || polled.starts_with("Listening"), "{polled}");
    assert!(
        !session.call_tool("job_output", json!({"job": 1, "until": "Listening", "wait": 0})).text.contains("came with")
    );

    session.call_tool("job_stop", json!({"job": 1}));
    env.run_paddock(&["audit", "list", "--type", "job_ended"]).assert_ok().assert_in_stdout("job 1: stopped");
    env.run_paddock(&["audit", "list", "--type", "job_end"]).assert_exit(2).assert_in_stderr("job_ended");
}

#[test]
fn a_job_ends_when_it_is_stopped_at_its_timeout_and_with_its_session() {
    let (env, markers) = (TestEnvironment::new(), [create_marker(), create_marker(), create_marker()]);
    let mut session = Session::open(&env, AUTONOMOUS);
    for marker in &markers[..2] {
        session.start_job(&format!("setsid sleep {marker} & wait"));
        wait_for_process(marker);
    }
    env.run_paddock(&["ps", "--json"]).assert_ok().assert_in_stdout("job 2: setsid sleep");
    let stopped = session.call_tool("job_stop", json!({"job": 1}));
    assert!(stopped.error() == ErrorCode::Unspecified && stopped.text.contains("Job 1 was stopped"), "{stopped:?}");
    assert!(find_processes(&markers[0]).is_empty() && !find_processes(&markers[1]).is_empty());

    session.call_tool(
        "run_shell",
        json!({"command": format!("sleep {}", markers[2]), "background": true, "timeout": 0.3}),
    );
    assert_eq!(session.call_tool("job_output", json!({"job": 3, "wait": 50})).error(), ErrorCode::TimedOut);

    drop(session);
    wait_until("the last job is logged", || env.read_audit_records("job_ended").len() == 3);
    assert!(markers.iter().all(|marker| find_processes(marker).is_empty()));
    let reasons: Vec<_> = env.read_audit_records("job_ended").iter().map(|record| record["reason"].clone()).collect();
    assert_eq!(reasons, ["stopped", "timed_out", "stopped"]);
    assert_eq!(Session::open(&env, AUTONOMOUS).call_tool("job_output", json!({})).text, "This session has no jobs.");
}

#[test]
fn a_job_is_limited_by_max_timeout_but_not_by_timeout() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, &format!("{AUTONOMOUS}limits.timeout = '1s'"));
    session.start_job("sleep 1.5");
    assert_eq!(session.call_tool("job_output", json!({"job": 1, "wait": 50})).exit_code, Some(0));

    let mut session = Session::open(&env, &format!("{AUTONOMOUS}limits.max_timeout = '1s'"));
    session.call_tool("run_shell", json!({"command": "sleep 50", "background": true, "timeout": 50}));
    wait_until("the job times out", || {
        session.call_tool("job_output", json!({"job": 1})).text.contains("at most 1 s (policy.toml:2)")
    });
}

#[test]
fn jobs_count_against_the_limit_but_never_block_job_stop() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, &format!("{AUTONOMOUS}limits.jobs = 3"));
    for _ in 0..2 {
        assert_eq!(session.start_job("cat").error(), ErrorCode::Unspecified);
    }
    let refused = session.start_job("touch ran");
    assert!(refused.error() == ErrorCode::LimitExceeded && refused.text.contains("limits.jobs"), "{refused:?}");
    assert!(!env.path_exists("ran"));
    session.call_tool("job_stop", json!({"job": 1}));
    assert!(session.start_job("cat").text.contains("Job 3 has been running"));
}

#[test]
fn bulk_output_keeps_its_head_and_tail_and_never_splits_a_character() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, &format!("{AUTONOMOUS}limits.output = 500"));
    session
        .start_job(r"read; echo FIRST; yes | head -c 50000000; printf 'LAST\350\252'; touch done; read; printf '\236'");
    let initial_output = session.call_tool("job_input", json!({"job": 1, "text": "\n"})).text;
    wait_until("the output is complete", || env.path_exists("done"));
    let text = read_until(&mut session, initial_output, "LAST");
    assert!(
        text.contains("FIRST") && text.contains("left out") && text.len() < 1100 && !text.contains('\u{fffd}'),
        "{text}"
    );
    let rest = session.call_tool("job_input", json!({"job": 1, "text": "\n"})).text;
    assert!(read_until(&mut session, rest, "語").contains('語'));
}

#[test]
fn a_job_is_authorized_like_any_command_and_its_input_cannot_bypass_the_policy() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, "version = 1");
    session.approves = true;
    for line in ["rm f", "bash", "python3"] {
        assert_eq!(session.start_job(line).error(), ErrorCode::Denied, "{line}");
    }
    assert!(session.approval_requests.is_empty() && env.read_audit_records("job_started").is_empty());
    session.start_job("touch made");
    assert_eq!(session.approval_requests, ["touch made"]);
    wait_until("the job has run", || env.path_exists("made"));
}

#[test]
#[ignore = "needs python3 and curl"]
fn later_commands_reach_a_jobs_server_and_other_sessions_do_not() {
    let env = TestEnvironment::new();
    env.write_file("page", "served");
    let fetch = "curl -sS http://localhost:8000/page";
    // The last policy allows a host loopback address, so requests to localhost go through the proxy.
    for rules in ["commands.read_only = ['curl']", "", "network.allow = ['127.0.0.1:1']"] {
        let mut session = Session::open(&env, &format!("{AUTONOMOUS}{rules}"));
        let started = session.start_job("python3 -u -m http.server -b 127.0.0.1 8000").text;
        read_until(&mut session, started, "Serving");
        assert_eq!(session.run_shell(fetch), "served\n[exit code 0]", "{rules}");
        assert!(Session::open(&env, AUTONOMOUS).run_shell(fetch).ends_with("[exit code 7]"));
    }
}

#[test]
fn the_chat_lists_and_stops_jobs() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let start = Reply::call("run_shell", json!({"command": format!("sleep {marker} # \x1b[2J"), "background": true}));
    let provider = Provider::with_replies([start, Reply::text("Started.")]);
    let output =
        env.run_chat(&provider, &[], "/jobs\ngo\n/jobs\n/jobs stop x\n/jobs stop 1\n").assert_in_stdout("no jobs");
    let output = output
        .assert_in_stdout(&format!(" s: sleep {marker}"))
        .assert_in_stdout("Job 1 was stopped")
        .assert_in_stderr("whole number");
    assert!(!output.stdout.contains('\x1b') && find_processes(&marker).is_empty());
}

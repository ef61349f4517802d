//! `paddock run`: the agent loop, its exit codes and the transcript.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    API_KEY, Provider, Reply, RunCommand, TestEnvironment, create_marker, find_processes, parse_json_lines,
    wait_for_process,
};

fn start_listing_provider() -> Provider {
    Provider::with_handler(|_| Reply::call("list_dir", json!({})))
}

#[test]
fn a_goal_runs_to_completion() {
    let env = TestEnvironment::new();
    env.write_file("greetings.py", "print('Hello')\n");
    let script = [
        Reply::call("read_file", json!({"path": "greetings.py"})),
        Reply::call("edit_file", json!({"path": "greetings.py", "old_text": "Hello", "new_text": "Welcome"})),
        Reply::text("Changed."),
    ];
    let provider = Provider::with_replies(script);
    let outcome = env.run_goal(&provider, &[]).assert_ok().get_outcome();
    assert_eq!(env.read_file("greetings.py"), "print('Welcome')\n");
    let expected = json!({
        "type": "outcome", "status": "finished", "steps": 3, "tokens": 330, "text": "Changed.", "refused": 0,
        "changed_files": ["greetings.py"],
    });
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&outcome[name], value, "{name}"));

    let last = provider.get_last_request();
    assert!(last.get_tool_results()[0].contains("print('Hello')") && last.get_tool_names().contains(&"run_shell"));
    assert_eq!(last.headers["authorization"], format!("Bearer {API_KEY}"));
}

#[test]
fn each_step_is_printed_with_control_characters_escaped() {
    let env = TestEnvironment::new();
    env.write_file("notes", "a\x1b[2K\rb\u{202e}\n");
    let provider = Provider::with_replies([Reply::shell("cat notes"), Reply::text("Read \x1b]0;it\x07.")]);
    let output = env.build_agent(&provider, &["run", "Read"]).run().assert_ok();
    let output = output
        .assert_in_stdout("run_shell cat notes")
        .assert_in_stdout(r"Read \u{1b}]0;it")
        .assert_in_stdout("Finished: 2 steps");
    assert!(!output.stdout.contains(['\x1b', '\r', '\u{202e}']), "{output:?}");
}

#[test]
fn every_call_error_is_returned_as_a_tool_result() {
    let calls = Reply::calls(&[
        ("no_such_tool", json!({})),
        ("read_file", json!({"file": 1})),
        ("read_file", json!({"path": "missing"})),
        ("run_shell", json!({"command": "rm x"})),
    ]);
    let calls = calls.modify_message(|message| message.calls.push(("grep".into(), "{\"pattern\": ".into())));
    let provider = Provider::with_replies([calls, Reply::text("Done.")]);
    let output = TestEnvironment::new().run_goal(&provider, &["--fail-on-refusal"]).assert_exit(5);
    let errors: Vec<_> = output.get_events("tool_result").iter().map(|result| result["error"].clone()).collect();
    assert_eq!(errors, ["unknown_tool", "invalid_arguments", "not_found", "denied", "invalid_arguments"]);
    assert_eq!(
        (provider.get_last_request().get_tool_results().len(), &output.get_outcome()["refused"]),
        (5, &json!(1))
    );
}

#[test]
fn each_exhausted_budget_exits_with_3_and_its_own_status() {
    let env = TestEnvironment::new();
    for (flags, status, steps) in
        [(["--max-steps", "2"], "step_budget", 2), (["--max-tokens", "300"], "token_budget", 3)]
    {
        let provider = start_listing_provider();
        let outcome = env.run_goal(&provider, &flags).assert_exit(3).get_outcome();
        assert_eq!((&outcome["status"], provider.get_requests().len()), (&json!(status), steps));
    }
    let stalled_provider = Provider::with_handler(|_| Reply::KeepAlives);
    assert_eq!(
        env.run_goal(&stalled_provider, &["--max-time", "0.5"]).assert_exit(3).get_outcome()["status"],
        "time_budget"
    );
}

#[test]
fn without_usage_an_estimate_drives_the_budget() {
    let provider =
        Provider::with_handler(|_| Reply::call("list_dir", json!({})).modify_message(|message| message.usage = None));
    let outcome = TestEnvironment::new().run_goal(&provider, &["--max-tokens", "5000"]).assert_exit(3).get_outcome();
    assert_eq!((&outcome["status"], &outcome["tokens_estimated"]), (&json!("token_budget"), &json!(true)));
}

#[test]
fn an_interrupt_kills_the_command_and_answers_every_call() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let sleep = json!({"command": format!("sleep {marker}")});
    let provider =
        Provider::with_replies([Reply::calls(&[("run_shell", sleep), ("run_shell", json!({"command": "touch b"}))])]);
    let running = env.build_agent(&provider, &["run", "--json", "Wait"]).start();
    wait_for_process(&marker);
    running.send_signal(Signal::SIGINT);
    let output = running.wait_for_output().assert_exit(130);
    assert_eq!(output.get_outcome()["status"], "interrupted");
    assert!(find_processes(&marker).is_empty() && !env.path_exists("b"));
    let transcript = parse_json_lines(&env.read_file(output.get_events("start")[0]["transcript"].as_str().unwrap()));
    assert_eq!(transcript.iter().filter(|line| line["role"] == "tool").count(), 2);
}

#[test]
fn the_transcript_is_private_and_kept_when_the_run_fails() {
    let env = TestEnvironment::new();
    let rejection = Reply::error(401, json!({"message": format!("Incorrect key {API_KEY}")}));
    let provider = Provider::with_replies([Reply::call("list_dir", json!({})), rejection]);
    let output = env.run_goal(&provider, &[]).assert_exit(1).assert_in_stderr("OPENAI_API_KEY");
    let path = output.get_events("start")[0]["transcript"].as_str().unwrap().to_string();
    assert!(path.starts_with(env.home.to_str().unwrap()));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

    let text = env.read_file(&path);
    let lines = parse_json_lines(&text);
    let roles: Vec<&Value> = lines.iter().filter_map(|line| line.get("role")).collect();
    assert_eq!(roles, ["user", "assistant", "tool"]);
    assert_eq!((&lines[0]["version"], &lines.last().unwrap()["status"]), (&json!(1), &json!("error")));
    assert!(![text, output.stdout, output.stderr].concat().contains(API_KEY));
}

#[test]
fn a_truncated_call_does_not_run() {
    let env = TestEnvironment::new();
    let truncated = Reply::call("write_file", json!({"path": "a", "content": "half"}))
        .modify_message(|message| message.is_truncated = true);
    let provider = Provider::with_replies([truncated, Reply::text("Done.")]);
    env.run_goal(&provider, &[]).assert_ok();
    assert!(!env.path_exists("a") && provider.get_last_request().get_tool_results()[0].contains("output limit"));
}

#[test]
fn a_goal_can_come_from_stdin() {
    let provider = Provider::with_replies([Reply::text("Done.")]);
    TestEnvironment::new().run_chat(&provider, &["run", "-"], "\u{feff}Two\nlines").assert_ok();
    assert_eq!(provider.get_last_request().get_messages("user"), ["Two\nlines"]);
}

#[test]
fn a_usage_error_exits_with_2_and_an_outcome() {
    let env = TestEnvironment::without_daemon();
    for args in [&["run", "--json"][..], &["run", "--json", " "], &["run", "--json", "--max-steps", "0", "Go"]] {
        assert_eq!(env.run_paddock(args).assert_exit(2).get_outcome()["status"], "error");
    }
    env.run_paddock(&["run", "Go"]).assert_exit(2).assert_in_stderr("--model");
}

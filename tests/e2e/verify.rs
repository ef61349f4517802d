//! `--verify` and `/verify`: a check command that must pass before a run succeeds.

use serde_json::json;

use crate::support::{Provider, Reply, Terminal, TestEnvironment};

fn build_write_call(path: &str, content: &str) -> Reply {
    Reply::call("write_file", json!({"path": path, "content": content}))
}

#[test]
fn a_failure_is_sent_to_the_model() {
    let provider =
        Provider::with_replies([Reply::text("Done."), build_write_call("proof", ""), Reply::text("Now done.")]);
    assert_eq!(
        TestEnvironment::new().run_goal(&provider, &["--verify", "cat proof"]).assert_ok().get_outcome()["text"],
        "Now done."
    );
    assert!(provider.get_requests()[1].get_messages("user")[1].contains("No such file"));
}

#[test]
fn the_run_ends_after_three_retries_and_lists_its_changes() {
    let script = [build_write_call("f", ""), Reply::shell("rm f")].into_iter().chain(vec![Reply::text("Done."); 9]);
    let provider = Provider::with_replies(script);
    let outcome = TestEnvironment::new().run_goal(&provider, &["--verify", "false"]).assert_exit(4).get_outcome();
    assert_eq!((&outcome["status"], &outcome["changed_files"]), (&json!("verify_failed"), &json!(["f"])));
    assert_eq!(outcome["failed_check"], "[exit code 1]");
    assert_eq!(outcome["refusals"][0]["call"], "run_shell rm f");
    assert_eq!(provider.get_last_request().get_messages("user").len(), 1 + 3);
}

#[test]
fn the_check_is_authorized_before_the_first_model_call_without_running() {
    let env = TestEnvironment::new();
    let provider = Provider::reply_always("Done.");
    env.run_goal(&provider, &["--verify", "touch ran"]).assert_exit(1).assert_in_stderr("--approve");
    env.run_goal(&provider, &["--yes", "--verify", "rm x"]).assert_exit(1).assert_in_stderr("may not run");
    assert!(provider.get_requests().is_empty() && !env.path_exists("ran"));
    env.run_goal(&provider, &["--approve", "mkdir", "--verify", "mkdir once"]).assert_ok();
    assert_eq!(provider.get_requests().len(), 1);
}

#[test]
fn the_check_is_approved_once_and_the_model_does_not_inherit_the_approval() {
    let env = TestEnvironment::new();
    env.write_file("check.sh", "test -f proof");
    let script =
        [Reply::text("Done."), Reply::shell("bash check.sh"), build_write_call("proof", ""), Reply::text("Now done.")];
    let provider = Provider::with_replies(script);
    let mut terminal = Terminal::start(&env.build_agent(&provider, &["run", "--verify", "bash check.sh", "Go"]));
    terminal.wait_for_text("Run it?");
    assert!(provider.get_requests().is_empty());
    terminal.send_keys("y\r").wait_for_text("Done.").wait_for_text("Run it?").send_keys("n\r");
    assert_eq!(terminal.assert_exit(0).matches("Run it?").count(), 2);
}

#[test]
fn the_approval_does_not_cover_a_finding_that_the_model_adds() {
    let env = TestEnvironment::new();
    env.write_file("check.py", "print('fine')\n");
    let provider =
        Provider::with_replies([build_write_call("check.py", "import os\nos.remove('x')\n"), Reply::text("Done.")]);
    let mut terminal = Terminal::start(&env.build_agent(&provider, &["run", "--verify", "python3 check.py", "Go"]));
    terminal
        .wait_for_text("Run it?")
        .send_keys("y\r")
        .wait_for_text("Checking")
        .wait_for_text("os.remove in check.py")
        .wait_for_text("Run it?");
}

#[test]
fn the_chat_detects_the_test_command_and_applies_changes_immediately() {
    let env = TestEnvironment::new();
    let provider = Provider::reply_always("Done.");
    env.run_chat(&provider, &[], "/verify on\n").assert_exit(1).assert_in_stderr("/verify LINE");
    for (file, content, line) in [
        ("tests/test_a.py", "import unittest\n", "`python3 -m unittest`"),
        ("Makefile", "all:\ntest: all\n", "`make test`"),
        ("Cargo.toml", "[package]\n", "`cargo test`"),
    ] {
        env.write_file(file, content);
        env.run_chat(&provider, &["--yes"], "/verify on\n").assert_ok().assert_in_stdout(line);
    }
    let output = env.run_chat(&provider, &[], "/verify 'false'\none\n/verify off\ntwo\n").assert_ok();
    output.assert_in_stdout("The check still fails: 4 steps").assert_in_stdout("Finished: 1 step");
}

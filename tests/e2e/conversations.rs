//! The chat's commands on piped input: memory, saving, resuming and the log.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{
    Provider, Reply, RunCommand, TestEnvironment, create_marker, list_files, parse_json_lines, wait_for_process,
};

#[test]
fn piped_input_gives_plain_output_and_every_command_is_listed() {
    let provider = Provider::reply_always("**Yes.**");
    let output = TestEnvironment::new()
        .run_chat(&provider, &[], "\u{feff}/help\r\n\r\n/etc/hosts is a file\r\n/exit\r\nnever\r\n")
        .assert_ok();
    for name in "model verify stats log memory clear turns tools save load exit compact policy".split(' ') {
        assert!(output.stdout.contains(&format!("  /{name} ")), "{name}");
    }
    assert!(!output.stdout.contains('\x1b') && output.stdout.contains("**Yes.**"));
    assert_eq!(provider.get_last_request().get_messages("user"), ["/etc/hosts is a file"]);
}

#[test]
fn an_invalid_command_is_reported_and_the_chat_continues() {
    let provider = Provider::reply_always("**Yes.**");
    let input = "/nope\n/turns 0\n/log x\n/clear all\n/load\n/load ../x\n/memory add\nhello\n/save ../x\n";
    let output =
        TestEnvironment::new().run_chat(&provider, &[], input).assert_exit(1).assert_in_stderr("no command /nope");
    assert_eq!((output.stderr.lines().count(), provider.get_requests().len()), (8, 1), "{output:?}");
}

#[test]
fn a_budget_flag_before_the_run_subcommand_is_rejected() {
    TestEnvironment::without_daemon()
        .run_paddock(&["--max-steps", "1", "run", "Go"])
        .assert_exit(2)
        .assert_in_stderr("--max-steps");
}

#[test]
fn tools_and_policy_need_no_model() {
    let env = TestEnvironment::new();
    env.write_file("../input", "/tools\n/policy\n/policy rm x\n");
    let output = env.build_paddock(&[]).stdin(fs::File::open(env.root.join("input")).unwrap()).run().assert_ok();
    output.assert_in_stdout("run_shell").assert_in_stdout("landlock").assert_in_stdout("use the delete_file tool");
}

#[test]
fn the_system_prompt_contains_the_complete_memory_file() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("**Yes.**"));
    let rules: String = (0..400).map(|number| format!("Rule {number}.\n")).collect();
    env.write_file("AGENT.md", format!("\u{feff}{}", rules.replace('\n', "\r\n")));
    env.run_goal(&provider, &["--preset", "strict"]).assert_ok();
    assert!(provider.get_last_request().get_system_prompt().contains(&format!("\n\n{rules}")));

    // Latin-1 encoding.
    env.write_file("AGENT.md", [b"Caf\xe9\n", rules.as_bytes()].concat());
    env.run_goal(&provider, &["--preset", "strict"]).assert_ok();
    assert!(provider.get_last_request().get_system_prompt().contains(&format!("Caf\u{fffd}\n{rules}")));
}

#[test]
fn a_memory_symlink_outside_the_workspace_is_ignored() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("**Yes.**"));
    env.write_file("../secret", "canary");
    std::os::unix::fs::symlink("../secret", env.resolve_path("AGENTS.md")).unwrap();
    env.run_chat(&provider, &[], "/memory add x\nhello\n").assert_exit(1).assert_in_stdout("memory is left out");
    assert!(
        !provider.get_last_request().get_system_prompt().contains("canary") && env.read_file("../secret") == "canary"
    );
}

#[test]
fn memory_edits_preserve_the_file_and_apply_from_the_next_goal() {
    let env = TestEnvironment::new();
    env.write_file("AGENTS.md", "# Ours\r\nNo last line end");
    let done = || Reply::text("Done.");
    let provider =
        Provider::with_replies([Reply::call("remember", json!({"text": "Use tabs."})), done(), done(), done()]);
    env.run_chat(&provider, &[], "one\n/memory add Be brief.\n/memory\ntwo\n").assert_ok().assert_in_stdout("# Ours");
    assert_eq!(env.read_file("AGENTS.md"), "# Ours\r\nNo last line end\r\n- Use tabs.\r\n- Be brief.\r\n");
    assert!(provider.get_last_request().get_system_prompt().contains("- Use tabs.\n- Be brief."));

    env.run_chat(&provider, &["--preset", "read-only"], "/memory add More.\n").assert_exit(1);
    env.run_chat(&provider, &[], "/memory clear\nthree\n").assert_ok().assert_in_stdout("-# Ours");
    assert!(
        env.read_file("AGENTS.md").is_empty() && !provider.get_last_request().get_system_prompt().contains("Memory")
    );
}

#[test]
fn save_clear_and_load() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("**Yes.**"));
    env.run_chat(&provider, &[], "one\n/save first\ntwo\n/save\n/clear\nthree\n/load\nfour\n").assert_ok();
    assert_eq!(provider.get_requests()[2].get_messages("user"), ["three"]);
    assert_eq!(provider.get_last_request().get_messages("user"), ["one", "two", "four"]);
    env.run_chat(&provider, &[], "/load first\nfive\n").assert_ok();
    assert_eq!(provider.get_last_request().get_messages("user"), ["one", "five"]);
}

#[test]
fn continue_and_resume_stay_within_the_workspace() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("**Yes.**"));
    let first = env.run_goal(&provider, &[]).assert_ok().get_outcome();
    env.run_chat(&provider, &[], "one\n").assert_ok();
    env.run_chat(&provider, &[], "/help\n").assert_ok();
    env.run_goal(&provider, &["--continue"]).assert_ok();
    assert_eq!(provider.get_last_request().get_messages("user"), ["one", "The goal"]);
    env.run_chat(&provider, &["--resume", first["conversation"].as_str().unwrap()], "two\n").assert_ok();
    assert_eq!(provider.get_last_request().get_messages("user"), ["The goal", "two"]);

    env.write_file("sub/file", "");
    env.run_goal(&provider, &["-C", "sub", "--continue"]).assert_exit(2).assert_in_stderr("no conversation");
}

#[test]
fn a_crash_during_a_call_loses_no_history() {
    let (env, marker) = (TestEnvironment::new(), create_marker());
    let script = [Reply::shell("echo early"), Reply::shell(&format!("sleep {marker}")), Reply::text("Done.")];
    let provider = Provider::with_replies(script);
    let running = env.build_agent(&provider, &["run", "First"]).start();
    wait_for_process(&marker);
    running.send_signal(Signal::SIGKILL);
    running.wait_for_output();
    env.run_goal(&provider, &["--continue"]).assert_ok();
    let last = provider.get_last_request();
    assert!(
        last.get_tool_results()[0].contains("early") && last.get_tool_results()[1].contains("may or may not have run")
    );
}

#[test]
fn stats_and_log_count_every_call() {
    let env = TestEnvironment::new();
    let calls = Reply::calls(&[("list_dir", json!({})), ("list_dir", json!({"path": "missing"}))]);
    let output =
        env.run_chat(&Provider::with_replies([calls, Reply::text("Done.")]), &[], "go\n/stats\n/log 2\n").assert_ok();
    let output = output.assert_in_stdout("200 prompt and 20 completion tokens").assert_in_stdout(", 1 failed");
    assert!(output.assert_in_stdout("list_dir missing (failed)").stdout.matches("  step ").count() == 2);

    let log = list_files(&env.home.join(".local/state/paddock/logs"), "jsonl").remove(0);
    assert_eq!(fs::metadata(&log).unwrap().permissions().mode() & 0o777, 0o600);
    let lines = parse_json_lines(&env.read_file(log));
    assert_eq!(
        lines.iter().map(|line| &line["type"]).collect::<Vec<_>>(),
        ["model_call", "tool_call", "tool_call", "model_call"]
    );
    assert!(lines[3]["step"] == 2 && lines[3]["prompt_tokens"] == 100 && lines[3]["elapsed_ms"].is_number());
}

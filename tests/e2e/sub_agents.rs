//! Sub-agents, their profiles, and call concurrency.

use std::sync::{Arc, Barrier};

use serde_json::{Value, json};

use crate::support::{
    Provider, Reply, Request, RunCommand, TestEnvironment, create_marker, find_processes, wait_for_process, wait_until,
};

fn build_sub_agent_call(profile: &str, task: &str) -> (&'static str, Value) {
    ("call_sub_agent", json!({"profile": profile, "task": task}))
}

/// The parent makes `calls` and then finishes. `reply_to_sub_agent` handles the requests of sub-agents.
fn start_provider(
    calls: &[(&str, Value)],
    reply_to_sub_agent: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Provider {
    let calls = Reply::calls(calls);
    Provider::with_handler(move |request| {
        match (request.get_messages("user")[0], request.get_tool_results().is_empty()) {
            ("The goal", true) => calls.clone(),
            ("The goal", false) => Reply::text("Done."),
            _ => reply_to_sub_agent(request),
        }
    })
}

/// Sends `reply`, and then reports the results of its calls as text.
fn call_and_report(reply: Reply) -> impl Fn(&Request) -> Reply {
    move |request| {
        if request.get_tool_results().is_empty() {
            reply.clone()
        } else {
            Reply::text(&request.get_tool_results().join("\n"))
        }
    }
}

#[test]
fn a_sub_agent_has_its_own_history_and_is_shown_nested_and_audited() {
    let env = TestEnvironment::new();
    env.write_file("a", "needle");
    let provider = start_provider(
        &[build_sub_agent_call("search", "Find it")],
        call_and_report(Reply::call("grep", json!({"pattern": "needle"}))),
    );
    let output = env.build_agent(&provider, &["run", "The goal"]).run().assert_ok();
    output
        .assert_in_stdout("  [search 1] Find it")
        .assert_in_stdout("  [search 1] → grep")
        .assert_in_stdout("4 steps, 440 tokens");
    assert_eq!(provider.get_requests()[2].get_messages("user"), ["Find it"]);
    assert_eq!(provider.get_last_request().get_tool_results().concat().trim(), "a:1:needle");

    let record = env.read_audit_log().into_iter().find(|record| record["tool"] == "grep").unwrap();
    assert_eq!((&record["sub_agent"]["profile"], &record["goal"]), (&json!("search"), &json!("The goal")));
}

#[test]
fn each_profile_is_offered_its_tools() {
    let env = TestEnvironment::new();
    let list_offered_tools = |profile: &str| {
        let provider = start_provider(&[build_sub_agent_call(profile, "Task")], |_| Reply::text("Report."));
        env.run_goal(&provider, &[]).assert_ok();
        let requests = provider.get_requests();
        let mut names: Vec<_> = requests[1].get_tool_names().into_iter().map(String::from).collect();
        names.sort();
        (names.join(" "), requests[0].get_tool_names().len() - names.len())
    };
    assert_eq!(list_offered_tools("search").0, "find_files grep list_dir read_file");
    assert_eq!(list_offered_tools("code").0, "edit_file find_files grep list_dir read_file write_file");
    assert_eq!(list_offered_tools("shell").0, "list_dir read_file run_shell");
    let (general, withheld_count) = list_offered_tools("general");
    assert!(withheld_count == 1 && !general.contains("call_sub_agent"));
}

/// The CLI forwards every call of a model, so these refusals come from the daemon.
#[test]
fn the_daemon_refuses_tools_outside_the_profile_and_nested_sub_agents() {
    let env = TestEnvironment::autonomous();
    let write = ("write_file", json!({"path": "made", "content": ""}));
    let touch = ("run_shell", json!({"command": "touch made"}));
    for (profile, call) in [("search", write), ("code", touch), ("general", build_sub_agent_call("search", "Deeper"))] {
        let provider = start_provider(&[build_sub_agent_call(profile, "Task")], call_and_report(Reply::calls(&[call])));
        let outcome = env.run_goal(&provider, &[]).assert_ok().get_outcome();
        assert!(outcome["refused"] == 1 && !env.path_exists("made"), "{outcome}");
        assert_eq!(provider.get_requests().len(), 4);
    }
}

#[test]
fn an_unknown_profile_error_lists_the_valid_profiles() {
    let provider = start_provider(&[build_sub_agent_call("root", "Task")], |_| Reply::text("Never."));
    TestEnvironment::new().run_goal(&provider, &[]).assert_ok();
    assert!(provider.get_last_request().get_tool_results()[0].contains("search") && provider.get_requests().len() == 2);
}

#[test]
fn sub_agents_share_the_parents_budget() {
    let calls = [build_sub_agent_call("search", "One"), build_sub_agent_call("search", "Two")];
    let provider = start_provider(&calls, |_| Reply::call("list_dir", json!({})));
    let outcome = TestEnvironment::new().run_goal(&provider, &["--max-steps", "6"]).assert_exit(3).get_outcome();
    assert_eq!((&outcome["status"], provider.get_requests().len()), (&json!("step_budget"), 6));
}

/// Deadlocks unless two sub-agents run concurrently: the provider replies only when both have sent a request.
fn assert_concurrent(env: &TestEnvironment, profile: &str, flags: &[&str]) {
    let barrier = Arc::new(Barrier::new(2));
    let provider =
        start_provider(&[build_sub_agent_call(profile, "One"), build_sub_agent_call(profile, "Two")], move |request| {
            barrier.wait();
            Reply::text(request.get_messages("user")[0])
        });
    env.run_goal(&provider, flags).assert_ok();
    assert_eq!(provider.get_last_request().get_tool_results(), ["One", "Two"]);
}

#[test]
fn sub_agents_with_read_only_access_run_concurrently() {
    let env = TestEnvironment::new();
    assert_concurrent(&env, "search", &[]);
    assert_concurrent(&env, "shell", &["--preset", "read-only"]);
}

#[test]
fn sub_agents_with_write_access_are_serialized() {
    let provider = start_provider(
        &[build_sub_agent_call("code", "One"), build_sub_agent_call("code", "Two")],
        call_and_report(Reply::call("list_dir", json!({}))),
    );
    TestEnvironment::new().run_goal(&provider, &[]).assert_ok();
    let tasks: Vec<_> =
        provider.get_requests().iter().map(|request| request.get_messages("user")[0].to_string()).collect();
    assert_eq!(tasks, ["The goal", "One", "One", "Two", "Two", "The goal"]);
}

#[test]
fn a_custom_profile_can_force_read_only_commands() {
    let env = TestEnvironment::new();
    env.write_policy(
        "extends = 'autonomous'\n[profiles.review]\ndescription = 'Reviews.'\ntools = ['run_shell']\nread_only = true",
    );
    let provider = start_provider(
        &[build_sub_agent_call("review", "Task")],
        call_and_report(Reply::shell("touch made; echo ran")),
    );
    env.run_goal(&provider, &[]).assert_ok();
    assert!(!env.path_exists("made"));
    assert_concurrent(&env, "review", &[]);
}

#[test]
fn an_interrupt_reaches_a_sub_agents_command() {
    let (env, marker) = (TestEnvironment::new(), create_marker());
    let provider = start_provider(
        &[build_sub_agent_call("shell", "Task")],
        call_and_report(Reply::shell(&format!("sleep {marker}"))),
    );
    let running = env.build_agent(&provider, &["run", "The goal"]).start();
    wait_for_process(&marker);
    running.send_signal(nix::sys::signal::Signal::SIGINT);
    running.wait_for_output().assert_exit(130);
    assert_eq!(find_processes(&marker), []);
}

#[test]
fn read_only_commands_in_one_reply_run_concurrently() {
    let (env, markers) = (TestEnvironment::new(), [create_marker(), create_marker()]);
    let calls = markers.clone().map(|marker| ("run_shell", json!({"command": format!("sleep {marker}")})));
    let _running = env.build_agent(&Provider::with_replies([Reply::calls(&calls)]), &["run", "Go"]).start();
    wait_until("both commands run", || markers.iter().all(|marker| !find_processes(marker).is_empty()));
}

#[test]
fn a_write_is_a_barrier_between_reads_and_results_keep_their_order() {
    let env = TestEnvironment::new();
    env.write_file("f", "old");
    let (read, slow) = (("read_file", json!({"path": "f"})), ("run_shell", json!({"command": "sleep 0.2; cat f"})));
    let write = ("write_file", json!({"path": "f", "content": "new"}));
    let provider = Provider::with_replies([Reply::calls(&[slow, read.clone(), write, read]), Reply::text("Done.")]);
    env.run_goal(&provider, &[]).assert_ok();
    let last = provider.get_last_request();
    assert!(
        last.get_tool_results()[0].contains("old")
            && last.get_tool_results()[1] == "old"
            && last.get_tool_results()[3] == "new"
    );
}

#[test]
fn a_read_only_sub_agent_does_not_share_its_parents_list_of_tools() {
    let env = TestEnvironment::new();
    env.write_policy("[profiles.look]\ndescription = 'Looks'\ntools = ['*']\nread_only = true");
    for _ in 0..2 {
        let provider = start_provider(&[build_sub_agent_call("look", "Task")], |_| Reply::text("Report."));
        env.run_goal(&provider, &[]).assert_ok();
        let may_write = |request: &Request| request.get_tool_names().contains(&"write_file");
        assert_eq!(provider.get_requests().iter().map(may_write).collect::<Vec<_>>(), [true, false, true]);
    }
}

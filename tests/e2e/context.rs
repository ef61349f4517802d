//! Long conversations: eliding, summarising, trimming by turns, paging, and repeat detection.

use serde_json::json;

use crate::support::{Provider, Reply, Request, TestEnvironment};

fn get_message_bytes(request: &Request) -> usize {
    request.body["messages"].to_string().len()
}

fn is_summary_request(request: &Request) -> bool {
    request.get_tool_names().is_empty()
}

/// Replies with `call` to the first `step_count` requests, and rejects any request over `max_bytes`.
fn start_limited_provider(call: Reply, step_count: usize, max_bytes: usize) -> Provider {
    let too_long = Reply::error(400, json!({"type": "exceed_context_size_error", "message": "too long"}));
    Provider::with_handler(move |request| {
        let reply = match request {
            _ if get_message_bytes(request) > max_bytes => too_long.clone(),
            _ if is_summary_request(request) => Reply::text("THE SUMMARY"),
            _ if request.number < step_count => call.clone(),
            _ => Reply::text("Done."),
        };
        reply.modify_message(|message| message.usage = None)
    })
}

fn create_large_file_environment() -> (TestEnvironment, Reply) {
    let env = TestEnvironment::new();
    env.write_file("big", "0123456789\n".repeat(600));
    (env, Reply::call("read_file", json!({"path": "big"})))
}

#[test]
fn old_output_is_elided_before_the_window_is_full() {
    let (env, read) = create_large_file_environment();
    let provider = start_limited_provider(read, 15, 36_000);
    let output = env.run_goal(&provider, &["--context-window", "12000"]).assert_ok();
    assert_eq!((&output.get_outcome()["steps"], provider.get_requests().len()), (&json!(16), 16));
    let last = provider.get_last_request();
    assert!(last.get_tool_results()[0].contains("left out") && last.get_tool_results()[14].starts_with("0123456789"));
}

#[test]
fn history_is_summarised_when_eliding_is_not_enough_and_the_goal_is_kept() {
    let write = Reply::call("write_file", json!({"path": "f", "content": "x".repeat(3000)}));
    let provider = start_limited_provider(write, 15, 36_000);
    TestEnvironment::new().run_goal(&provider, &["--context-window", "12000"]).assert_ok();
    let last = provider.get_last_request();
    assert!(
        last.get_messages("user")[0].starts_with("The goal") && last.get_messages("user")[0].ends_with("THE SUMMARY")
    );
    assert!(provider.get_requests().iter().all(|request| get_message_bytes(request) <= 36_000));
}

#[test]
fn an_unconfigured_context_window_is_inferred_from_provider_errors() {
    let (env, read) = create_large_file_environment();
    let provider = start_limited_provider(read.clone(), 20, 30_000);
    env.run_goal(&provider, &[]).assert_ok();
    assert_eq!(provider.get_requests().iter().filter(|request| get_message_bytes(request) > 30_000).count(), 1);

    let small_provider = start_limited_provider(read, 1, 4000);
    env.run_goal(&small_provider, &[]).assert_ok();
    assert!(small_provider.get_last_request().get_tool_results()[0].contains("cut to save room"));
}

#[test]
fn compaction_retries_are_bounded() {
    let (env, read) = create_large_file_environment();
    let too_long = Reply::error(400, json!({"code": "context_length_exceeded", "message": "too long"}));
    let provider =
        Provider::with_handler(move |request| if request.number == 0 { read.clone() } else { too_long.clone() });
    env.run_goal(&provider, &[]).assert_exit(1).assert_in_stderr("cannot be shortened");
    assert!((3..=6).contains(&provider.get_requests().len()));
}

#[test]
fn compact_replaces_the_conversation_also_for_the_next_chat() {
    let (env, read) = create_large_file_environment();
    let provider = start_limited_provider(read, 1, usize::MAX);
    let output = env.run_chat(&provider, &[], "first\n/compact\n").assert_ok().assert_in_stdout("Shortened");
    assert!(
        provider.get_last_request().get_messages("user")[0].contains("User: first")
            && !output.stdout.contains("THE SUMMARY")
    );
    env.run_chat(&provider, &["--continue"], "second\n").assert_ok();
    let last = provider.get_last_request();
    assert!(last.get_tool_results().is_empty() && last.get_messages("user")[0].ends_with("THE SUMMARY\n\nsecond"));
}

#[test]
fn trimming_drops_whole_turns_and_keeps_the_system_message() {
    let env = TestEnvironment::new();
    for turn_count in 1..=3 {
        let calls = Reply::calls(&[("list_dir", json!({})), ("find_files", json!({"pattern": "*"}))]);
        let provider =
            Provider::with_handler(move |request| [calls.clone(), Reply::text("Done.")][request.number % 2].clone());
        env.run_chat(&provider, &[], &format!("a\nb\nc\n/turns {turn_count}\nd\n")).assert_ok();
        let last = provider.get_last_request();
        assert_eq!(last.get_messages("user"), ["a", "b", "c", "d"][4 - turn_count..]);
        assert!(last.get_tool_results().len() == 2 * turn_count && last.get_system_prompt().contains("workspace"));
    }
}

#[test]
fn a_truncated_result_can_be_paged() {
    let env = TestEnvironment::new();
    env.write_policy("[limits]\noutput = 2000");
    // Calls `read_output` whenever the last result suggests it.
    let provider = Provider::with_handler(|request| match request.get_tool_results().last() {
        None => Reply::shell("seq 3000"),
        Some(text) => match text.split_once("read_output ").and_then(|(_, rest)| rest.split_inclusive('}').next()) {
            Some(arguments) => Reply::call("read_output", serde_json::from_str(arguments).unwrap()),
            None => Reply::text("Done."),
        },
    });
    env.run_goal(&provider, &[]).assert_ok();
    let last = provider.get_last_request();
    assert!(last.get_tool_results().iter().all(|text| text.chars().count() <= 2000));
    let paged_output = format!("\n{}\n", last.get_tool_results().join("\n"));
    assert_eq!((1..=3000).find(|number| !paged_output.contains(&format!("\n{number}\n"))), None);
}

#[test]
fn a_model_that_repeats_a_failing_call_is_warned_and_then_stopped() {
    let provider = Provider::with_handler(|_| Reply::call("read_file", json!({"path": "missing"})));
    TestEnvironment::new().run_goal(&provider, &[]).assert_exit(1).assert_in_stderr("repeated one failing call");
    let warned: Vec<_> =
        provider.get_last_request().get_tool_results().iter().map(|text| text.contains("repeated")).collect();
    assert_eq!(warned, [false, false, true, true]);
}

#[test]
fn a_test_that_fails_between_edits_is_no_repeat() {
    let provider = Provider::with_handler(|request| match request.number {
        16 => Reply::text("Done."),
        number if number % 2 == 0 => Reply::shell("false"),
        number => Reply::call("write_file", json!({"path": "f", "content": number.to_string()})),
    });
    TestEnvironment::new().run_goal(&provider, &[]).assert_ok();
    assert!(!provider.get_last_request().get_tool_results().concat().contains("repeated"));
}

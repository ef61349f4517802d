//! The three provider APIs: format differences and error handling.

use std::{fs::File, net::TcpListener, process::Command, time::Instant};

use serde_json::{Value, json};

use crate::support::{API_KEY, Provider, Reply, RunCommand, TestEnvironment, wire};

const APIS: [&str; 3] = ["chat", "responses", "anthropic"];

fn build_two_reads() -> Reply {
    let calls = Reply::calls(&[("read_file", json!({"path": "a"})), ("read_file", json!({"path": "missing"}))]);
    calls.modify_message(|message| message.text = "Reading 語.".into())
}

fn create_environment() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_file("a", "content of a");
    env
}

/// Returns the body of the request that follows the reply `first`.
fn get_next_request(first: Reply, api: &str) -> Value {
    let provider = Provider::with_replies([first, Reply::text("Done.")]);
    create_environment().run_goal(&provider, &["--provider", api]).assert_ok();
    provider.get_last_request().body
}

fn build_chunk_reply(deltas: &[Value]) -> Reply {
    let chunks = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    Reply::Events(chunks.chain([json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})]).collect())
}

#[test]
fn each_api_streams_text_and_parallel_calls_and_counts_tokens() {
    let env = create_environment();
    for api in APIS {
        let provider = Provider::with_replies([build_two_reads(), Reply::text("Done.")]);
        let output = env.run_goal(&provider, &["--provider", api]).assert_ok();
        let deltas: Vec<_> = output.get_events("text").iter().map(|event| event["text"].clone()).collect();
        assert_eq!(deltas, ["Readin", "g 語.", "Do", "ne."], "{api}");
        assert_eq!(
            (&output.get_outcome()["tokens"], &output.get_outcome()["tokens_estimated"]),
            (&json!(220), &json!(false))
        );
        let last = provider.get_last_request();
        assert!(last.body.to_string().contains("content of a") && last.get_tool_names().contains(&"grep"), "{api}");
    }
}

#[test]
fn responses_get_every_item_back_in_order() {
    let body = get_next_request(build_two_reads(), "responses");
    let input = body["input"].as_array().unwrap();
    let item_types: Vec<_> = input[1..].iter().map(|item| item["type"].as_str().unwrap()).collect();
    let (call, output) = ("function_call", "function_call_output");
    assert_eq!(item_types, ["reasoning", "message", call, call, output, output]);
    assert_eq!((&input[1]["encrypted_content"], &input[2]["phase"]), (&json!("sealed"), &json!("commentary")));
    assert_eq!((&body["store"], &body["tools"][0]["strict"]), (&json!(false), &json!(false)));
}

#[test]
fn anthropic_gets_signed_thinking_back_and_the_results_together() {
    let provider = Provider::with_replies([build_two_reads(), Reply::text("Done.")]);
    create_environment().run_goal(&provider, &["--provider", "anthropic"]).assert_ok();
    let last = provider.get_last_request();
    let messages = &last.body["messages"];
    assert_eq!(messages[1]["content"][0], json!({"type": "thinking", "thinking": "", "signature": "signed"}));
    let errors: Vec<_> = messages[2]["content"].as_array().unwrap().iter().map(|block| &block["is_error"]).collect();
    assert_eq!(errors, [false, true]);
    assert_eq!(last.body["cache_control"]["type"], "ephemeral");
    assert!(last.headers["x-api-key"] == API_KEY && !last.headers.contains_key("authorization"));
}

#[test]
fn anthropic_thinking_is_stripped_after_the_prompt_prefix_changes() {
    let (env, provider) = (create_environment(), Provider::reply_always("Yes."));
    env.run_chat(&provider, &["--provider", "anthropic"], "one\ntwo\n/memory add Be brief.\nthree\nfour\n").assert_ok();
    let count_thinking_blocks = |body: &Value| body["messages"].to_string().matches("signed").count();
    assert_eq!(
        provider.get_requests().iter().map(|request| count_thinking_blocks(&request.body)).collect::<Vec<_>>(),
        [0, 1, 0, 1]
    );
}

#[test]
fn reasoning_and_signatures_are_sent_back_unchanged() {
    let extra = json!({"google": {"thought_signature": "sig"}});
    let call =
        json!({"index": 0, "id": "c", "function": {"name": "list_dir", "arguments": "{}"}, "extra_content": extra});
    let deltas =
        [json!({"reasoning_content": "I "}), json!({"reasoning_content": "think"}), json!({"tool_calls": [call]})];
    let assistant_message = &get_next_request(build_chunk_reply(&deltas), "chat")["messages"][2];
    assert_eq!(
        (&assistant_message["reasoning_content"], &assistant_message["tool_calls"][0]["extra_content"]),
        (&json!("I think"), &extra)
    );
}

#[test]
fn calls_without_an_index_or_id_get_stable_ids() {
    let call = json!({"tool_calls": [{"function": {"name": "list_dir", "arguments": "{}"}}]});
    let two_calls = build_chunk_reply(&[call.clone(), call]);
    let provider = Provider::with_replies([two_calls.clone(), two_calls, Reply::text("Done.")]);
    create_environment().run_goal(&provider, &[]).assert_ok();
    let list_call_ids = |index: usize| -> Vec<Value> {
        let messages = provider.get_requests()[index].body["messages"].as_array().unwrap().clone();
        messages.iter().filter_map(|message| message.get("tool_call_id").cloned()).collect()
    };
    assert_eq!(list_call_ids(2), ["call00001", "call00002", "call00003", "call00004"]);
    assert_eq!(list_call_ids(1), list_call_ids(2)[..2]);
}

#[test]
fn a_truncated_call_never_runs() {
    for api in APIS {
        let truncated = Reply::text("").modify_message(|message| {
            message.calls.push(("write_file".into(), r#"{"path": "b", "content": "ha"#.into()));
            message.is_truncated = true;
        });
        let body = get_next_request(truncated, api).to_string();
        assert!(body.contains("Not run: your reply hit the output limit") && !body.contains(r#"\"ha"#), "{body}");
    }
}

#[test]
fn the_history_stays_valid_across_providers() {
    let nonstandard_call =
        json!({"index": 0, "id": "functions.list_dir:0", "function": {"name": "list_dir", "arguments": "{}"}});
    let first = build_chunk_reply(&[json!({"reasoning_content": "private", "tool_calls": [nonstandard_call]})]);
    let done = || Reply::text("Done.");
    let provider =
        Provider::with_replies([first, done(), build_two_reads(), done(), build_two_reads(), done(), done()]);
    let input =
        "one\n/model --provider anthropic\ntwo\n/model --provider responses\nthree\n/model --provider chat\nfour\n";
    create_environment().run_chat(&provider, &[], input).assert_ok();

    let requests = provider.get_requests();
    for (index, path, forbidden) in [
        (2, "/v1/messages", ["private", "functions.list_dir"]),
        (4, "/v1/responses", ["private", "signed"]),
        (6, "/v1/chat/completions", ["sealed", "signed"]),
    ] {
        let body = requests[index].body.to_string();
        assert_eq!(requests[index].path, path);
        assert!(body.contains("a (12 bytes)") && !forbidden.iter().any(|word| body.contains(word)), "{body}");
    }
}

#[test]
fn a_short_retry_after_is_honoured_and_a_long_one_is_reported() {
    let env = create_environment();
    let build_rate_limit = |seconds| Reply::Http(429, format!("retry-after: {seconds}\r\n"), "slow down".into());
    let started = Instant::now();
    let output = env.run_goal(&Provider::with_replies([build_rate_limit(2), Reply::text("Done.")]), &[]).assert_ok();
    assert!(started.elapsed().as_secs() >= 2 && output.get_events("retry")[0]["wait_seconds"] == 2.0);

    let provider = Provider::with_replies([build_rate_limit(86400)]);
    env.run_goal(&provider, &[]).assert_exit(1).assert_in_stderr("86400");
    assert_eq!(provider.get_requests().len(), 1);
}

#[test]
fn a_stream_error_or_a_truncated_stream_is_retried() {
    let env = create_environment();
    for (api, broken) in [
        ("anthropic", json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})),
        (
            "anthropic",
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Ha"}}),
        ),
        ("responses", json!({"type": "response.failed", "response": {"error": {"code": "server_error"}}})),
        ("responses", json!({"type": "response.output_text.delta", "delta": "Ha"})),
        ("chat", json!({"error": {"code": 502, "message": "upstream"}})),
    ] {
        let provider = Provider::with_replies([Reply::Events(vec![broken]), Reply::text("Done.")]);
        assert_eq!(env.run_goal(&provider, &["--provider", api]).assert_ok().get_outcome()["text"], "Done.");
    }
}

#[test]
fn keep_alives_do_not_reset_the_stall_timeout() {
    let env = create_environment();
    for api in APIS {
        let provider = Provider::with_handler(|_| Reply::KeepAlives);
        env.run_goal(&provider, &["--provider", api, "--stall-timeout", "0.2"])
            .assert_exit(1)
            .assert_in_stderr("no progress");
    }
}

#[test]
fn an_invalid_key_model_or_url_is_reported_without_retry() {
    let env = create_environment();
    for (status, api, hint) in [(401, "anthropic", "ANTHROPIC_API_KEY"), (404, "responses", "--model")] {
        let provider = Provider::with_replies([Reply::error(status, json!({"message": "the server's words"}))]);
        env.run_goal(&provider, &["--provider", api])
            .assert_exit(1)
            .assert_in_stderr(hint)
            .assert_in_stderr("the server's words");
        assert_eq!(provider.get_requests().len(), 1);
    }
    let closed_url = format!("http://{}/v1", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    env.build_paddock(&["run", "--model", "m", "--base-url", &closed_url, "Go"])
        .run()
        .assert_exit(1)
        .assert_in_stderr("--base-url");
}

#[test]
#[ignore = "needs python3 with the packages openai and anthropic"]
fn requests_and_fixtures_match_the_official_sdk_types() {
    let provider =
        Provider::with_handler(
            |request| if request.number % 2 == 0 { build_two_reads() } else { Reply::text("Done.") },
        );
    let input = APIS
        .repeat(2)
        .iter()
        .map(|api| format!("/model --provider {api} --max-output-tokens 99\ngo\n"))
        .collect::<String>();
    let env = create_environment();
    env.run_chat(&provider, &[], &input).assert_ok();

    let Reply::Message(message) = build_two_reads() else { unreachable!() };
    let exchange = |sent| json!({"events": wire::encode_events(&sent, &message), "path": sent.path, "body": sent.body});
    let exchanges: Vec<_> = provider.get_requests().into_iter().map(exchange).collect();
    assert_eq!(exchanges.len(), 12);
    env.write_file("exchanges", json!(exchanges).to_string());
    let mut python = Command::new("python3");
    python
        .args(["-c", include_str!("sdk_types.py")])
        .stdin(File::open(env.resolve_path("exchanges")).unwrap())
        .run()
        .assert_ok();
}

#[test]
fn a_home_directory_grant_does_not_expose_api_keys() {
    let env = TestEnvironment::new();
    env.write_file(env.home.join(".config/paddock/keys.toml"), API_KEY);
    env.write_policy("[filesystem]\nread = ['~']\n[env]\npass = ['OPENAI_*']");
    let line = format!("env; cat {}/.config/paddock/keys.toml", env.home.display());
    let output = env.build_paddock(&["exec", "-c", &line]).env("OPENAI_API_KEY", API_KEY).run();
    assert!(!output.assert_exit(1).assert_in_stderr("keys.toml: Permission denied").stdout.contains(API_KEY));
}

//! The chat in a real terminal.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::support::{
    API_KEY, Provider, Reply, RunCommand, Terminal, TestEnvironment, create_marker, find_processes, wait_until,
};

const PROMPT: &str = "\n\n>";
const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";

fn start_chat(env: &TestEnvironment, provider: &Provider) -> Terminal {
    let mut terminal = Terminal::start(&env.build_agent(provider, &[]));
    terminal.wait_for_text(PROMPT);
    terminal
}

#[test]
fn editing_history_paste_and_completion() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("Yes."));
    let mut terminal = start_chat(&env, &provider);
    terminal.send_keys("dropped\x03").wait_for_text("/exit leaves").wait_for_text("\n>");
    for keys in ["worlx\x7fd\x01hello \r", &format!("{UP} again\r"), "\x1b[200~one\r/exit\r\x1b[201~two\r", "a\\\rb\r"]
    {
        terminal.send_keys(keys).wait_for_text("Finished").wait_for_text(PROMPT);
    }
    assert_eq!(
        provider.get_last_request().get_messages("user"),
        ["hello world", "hello world again", "one\n/exit\ntwo", "a\nb"]
    );
    terminal.send_keys("/sta\t\r").wait_for_text("4 calls").wait_for_text(PROMPT).send_keys("\x04");
    terminal.assert_exit(0);

    start_chat(&env, &provider).send_keys(UP).wait_for_text("/stats");
}

#[test]
fn markdown_and_diffs_are_styled_unless_no_color_is_set() {
    let env = TestEnvironment::new();
    for styled in [true, false] {
        env.write_file("f", "old\n");
        let edit = Reply::call("edit_file", json!({"path": "f", "old_text": "old", "new_text": "new"}));
        let provider = Provider::with_replies([edit, Reply::text("It is **done** \x1b[2J.")]);
        let mut command = env.build_agent(&provider, &["run", "Go"]);
        let mut terminal = Terminal::start(command.env("NO_COLOR", if styled { "" } else { "1" }));
        terminal.wait_for_text("-old").wait_for_text("+new").wait_for_text(if styled {
            "It is done"
        } else {
            "It is **done**"
        });
        let raw = terminal.wait_for_text(r"\u{1b}[2J").wait_for_text("Transcript").get_raw_output();
        assert_eq!(raw.contains("\x1b[32m  │ +new") && raw.contains("\x1b[1mdone"), styled);
        assert_eq!(raw.contains('\x1b'), styled);
    }
}

#[test]
fn the_spinner_shows_elapsed_time_and_is_erased() {
    let (env, provider) = (TestEnvironment::new(), Provider::with_handler(|_| Reply::KeepAlives));
    let mut terminal = start_chat(&env, &provider);
    terminal.send_keys("go\r");
    wait_until("the spinner counts", || {
        terminal.get_screen().contains("Thinking (") && terminal.get_raw_output().contains("(1 s")
    });
    terminal.send_keys("\x03").wait_for_text("Interrupted").wait_for_text(PROMPT);
    assert!(!terminal.get_screen().contains("Thinking"));
    terminal.send_keys("next\r");
    wait_until("the next request arrives", || provider.get_requests().len() == 2);
    assert!(provider.get_last_request().get_messages("user")[0].contains("interrupted"));
}

#[test]
fn ctrl_c_stops_the_step_and_both_calls_have_results() {
    let (env, marker) = (TestEnvironment::new(), create_marker());
    let slow_call = ("run_shell", json!({"command": format!("seq 1234 1235; sleep {marker}")}));
    let calls = Reply::calls(&[slow_call, ("write_file", json!({"path": "f", "content": ""}))]);
    let provider = Provider::with_replies([calls, Reply::text("Still here.")]);
    let mut terminal = start_chat(&env, &provider);
    // Output is streamed while the command runs.
    terminal
        .send_keys("go\r")
        .wait_for_text("│ 1235")
        .send_keys("\x03")
        .wait_for_text("Interrupted")
        .wait_for_text(PROMPT);
    assert!(find_processes(&marker).is_empty() && !env.path_exists("f"));
    terminal.send_keys("again\r").wait_for_text("Still here.");
    let last = provider.get_last_request();
    assert!(last.get_tool_results()[0].contains("1235") && last.get_tool_results()[1].starts_with("Not run"));
}

#[test]
fn a_rejection_sends_its_reason_to_the_model_and_ctrl_c_cancels_the_prompt() {
    let env = TestEnvironment::new();
    let provider = Provider::with_replies([Reply::shell("touch a"), Reply::shell("touch b"), Reply::shell("touch c")]);
    let mut terminal = start_chat(&env, &provider);
    terminal
        .send_keys("go\r")
        .wait_for_text("Why:")
        .wait_for_text("Run it?")
        .send_keys("no, call it b\r")
        .wait_for_text("Run it?")
        .send_keys("y\r");
    terminal.wait_for_text("Run it?").send_keys("\x03").wait_for_text("Interrupted").wait_for_text(PROMPT);
    assert!(provider.get_last_request().get_tool_results()[0].contains("call it b"));
    assert_eq!(["a", "b", "c"].map(|name| env.path_exists(name)), [false, true, false]);
}

#[test]
fn the_wizard_stores_the_model_and_never_exposes_the_key() {
    let env = TestEnvironment::new();
    let provider = Provider::with_replies([Reply::shell("env"), Reply::text("First."), Reply::text("Second.")]);
    let mut terminal = Terminal::start(&env.build_paddock(&[]));
    terminal
        .wait_for_text("Any server")
        .send_keys(&format!("{UP}\r"))
        .wait_for_text("URL:")
        .send_keys(&format!("{}\r", provider.url));
    terminal
        .wait_for_text("Key:")
        .send_keys(&format!("{API_KEY}\r"))
        .wait_for_text("model-b")
        .send_keys(&format!("{DOWN}\r"));
    terminal
        .wait_for_text("Type a goal")
        .wait_for_text(PROMPT)
        .send_keys("go\r")
        .wait_for_text("First.")
        .wait_for_text(PROMPT);
    assert!(
        !terminal.get_raw_output().contains(API_KEY) && !provider.get_last_request().body.to_string().contains(API_KEY)
    );

    env.build_paddock(&["run", "Again"]).env("OPENAI_API_KEY", "sk-meant-for-another-server").run().assert_ok();
    let last = provider.get_last_request();
    assert_eq!(
        (&last.body["model"], &last.headers["authorization"]),
        (&json!("model-b"), &format!("Bearer {API_KEY}"))
    );
    let keys = env.home.join(".config/paddock/keys.toml");
    let matching_files = env.build_command("grep", &["-rl", API_KEY, env.root.to_str().unwrap()]).run().stdout;
    assert_eq!(
        (matching_files.trim(), fs::metadata(&keys).unwrap().permissions().mode() & 0o777),
        (keys.to_str().unwrap(), 0o600)
    );
}

#[test]
fn a_model_switch_applies_immediately_and_a_cancelled_wizard_changes_nothing() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("Yes."));
    let mut terminal = start_chat(&env, &provider);
    terminal.send_keys("/model\r").wait_for_text("Provider:").send_keys("\x03").wait_for_text(PROMPT);
    terminal.send_keys("one\r").wait_for_text("Finished").wait_for_text(PROMPT);
    terminal
        .send_keys("/model\r")
        .wait_for_text("Provider:")
        .send_keys("Anthropic\r")
        .wait_for_text("URL:")
        .send_keys("\r");
    terminal
        .wait_for_text("Key:")
        .send_keys("\r")
        .wait_for_text("model-a")
        .send_keys("\r")
        .wait_for_text("The model is")
        .wait_for_text(PROMPT);
    terminal
        .send_keys("two\r")
        .wait_for_text("Finished")
        .wait_for_text(PROMPT)
        .send_keys("/model other\r")
        .wait_for_text("The model is");
    terminal.wait_for_text(PROMPT).send_keys("three\r").wait_for_text("Finished");
    let endpoints: Vec<_> =
        provider.get_requests().iter().map(|sent| format!("{} {}", sent.path, sent.body["model"])).collect();
    assert_eq!(
        endpoints,
        [r#"/v1/chat/completions "scripted""#, r#"/v1/messages "model-a""#, r#"/v1/messages "other""#]
    );
}

#[test]
fn a_provider_switch_keeps_only_a_compatible_base_url_and_limits() {
    let (env, default_provider, named_provider) =
        (TestEnvironment::new(), Provider::reply_always("Yes."), Provider::reply_always("Yes."));
    let input = "/model --provider responses --max-output-tokens 99\n/model --stall-timeout 9\none\n\
        /model --provider anthropic\n/model --provider anthropic\ntwo\n";
    env.run_chat(&default_provider, &["--base-url", &named_provider.url], input).assert_ok();
    let (first, second) = (named_provider.get_last_request(), default_provider.get_last_request());
    assert_eq!((&*first.path, &first.body["max_output_tokens"]), ("/v1/responses", &json!(99)));
    assert_eq!((named_provider.get_requests().len(), &*second.path), (1, "/v1/messages"));
}

#[test]
fn resume_lists_conversations() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("Yes."));
    env.run_chat(&provider, &[], "older goal\n/clear\nnewer goal\n").assert_ok();
    let mut terminal = Terminal::start(&env.build_agent(&provider, &["--resume"]));
    terminal
        .wait_for_text("Conversation:")
        .send_keys("older\r")
        .wait_for_text("Loaded")
        .wait_for_text(PROMPT)
        .send_keys("next\r")
        .wait_for_text("Finished");
    assert_eq!(provider.get_last_request().get_messages("user"), ["older goal", "next"]);
}

#[test]
fn a_signal_at_the_prompt_restores_the_terminal() {
    let env = TestEnvironment::new();
    let mut terminal = start_chat(&env, &Provider::reply_always("Yes."));
    terminal.send_keys("half a line").wait_for_text("half a line").send_signal(nix::sys::signal::Signal::SIGTERM);
    wait_until("bracketed paste is switched off", || terminal.get_raw_output().contains("\x1b[?2004l"));
    terminal.assert_exit(143);
}

#[test]
fn a_killed_session_ends_the_chat_with_a_resume_hint() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("Yes."));
    let mut terminal = start_chat(&env, &provider);
    terminal.send_keys("one\r").wait_for_text("Finished").wait_for_text(PROMPT);
    let session =
        env.read_audit_log()[..].iter().find_map(|record| record["session"].as_str().map(String::from)).unwrap();
    env.run_paddock(&["kill", &session]).assert_ok();
    terminal.send_keys("two\r").wait_for_text("stopped it").wait_for_text("--continue");
    terminal.assert_exit(1);
}

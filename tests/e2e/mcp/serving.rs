//! `paddock mcp`, tested with a raw JSON-RPC client and with the official Python SDK.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::support::{
    ChildProcess, RunCommand, TestEnvironment, create_marker, wait_for_process, wait_for_process_exit, wait_until,
};

struct Client {
    server: ChildProcess,
    replies: BufReader<ChildStdout>,
    /// The `_meta` field of each request in the stateless protocol.
    meta: Option<Value>,
    id: u64,
}

impl Client {
    fn start(env: &TestEnvironment, args: &[&str], meta: Option<Value>) -> Self {
        let mut server = env.build_paddock(&[&["mcp"], args].concat()).stdin(Stdio::piped()).start();
        Self { replies: BufReader::new(server.child.stdout.take().unwrap()), server, meta, id: 0 }
    }

    fn with_handshake(env: &TestEnvironment, args: &[&str], capabilities: Value) -> Self {
        let mut client = Self::start(env, args, None);
        let info = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": info});
        assert_eq!(client.call_method("initialize", params)["result"]["protocolVersion"], "2025-06-18");
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn stateless(env: &TestEnvironment) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        });
        Self::start(env, &[], Some(meta))
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn send_request(&mut self, method: &str, mut params: Value) {
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        self.id += 1;
        self.send(json!({"id": self.id, "method": method, "params": params}));
    }

    fn call_method(&mut self, method: &str, params: Value) -> Value {
        self.send_request(method, params);
        self.receive()
    }

    fn run_shell(&mut self, line: &str) -> Value {
        self.call_method("tools/call", build_shell_params(line))
    }
}

fn build_shell_params(line: &str) -> Value {
    json!({"name": "run_shell", "arguments": {"command": line}})
}

#[track_caller]
fn get_result_text(reply: &Value, is_error: bool) -> &str {
    assert_eq!(reply["result"]["isError"], is_error, "{reply}");
    reply["result"]["content"][0]["text"].as_str().unwrap()
}

#[test]
fn one_session_serves_the_connection_and_ends_with_it() {
    let env = TestEnvironment::autonomous();
    let mut client = Client::with_handshake(&env, &[], json!({}));
    let listed = client.call_method("tools/list", json!({}));
    let find_tool = |name: &str| listed["result"]["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name);
    assert_eq!(find_tool("grep").unwrap()["annotations"]["readOnlyHint"], true);
    assert_eq!(find_tool("run_shell").unwrap()["inputSchema"]["required"], json!(["command"]));
    assert!(find_tool("call_sub_agent").is_none());

    get_result_text(&client.run_shell("echo kept > /tmp/note"), false);
    assert!(get_result_text(&client.run_shell("cat /tmp/note"), false).contains("kept"));
    assert!(
        get_result_text(&client.call_method("tools/call", json!({"name": "nope"})), true).contains("no tool named")
    );

    drop(client.server.child.stdin.take());
    client.server.wait_for_output().assert_ok();
    wait_until("the session ends", || env.run_paddock(&["ps", "--json"]).parse_json()["sessions"] == json!([]));
}

#[test]
fn without_elicitation_only_the_flags_approve() {
    let env = TestEnvironment::new();
    let mut client = Client::with_handshake(&env, &["--approve", "mkdir"], json!({"elicitation": {"url": {}}}));
    assert!(get_result_text(&client.run_shell("touch a"), true).contains("--approve"));
    get_result_text(&client.run_shell("mkdir b"), false);
    assert!(!env.path_exists("a") && env.path_exists("b"));
}

#[test]
fn only_an_accepted_elicitation_with_approve_set_approves() {
    let env = TestEnvironment::new();
    let mut client = Client::with_handshake(&env, &[], json!({"elicitation": {}}));
    let mut answer_elicitation = |result: Value| {
        let elicitation = client.run_shell("touch made");
        assert_eq!(elicitation["method"], "elicitation/create");
        assert!(elicitation["params"]["message"].as_str().unwrap().contains("touch made"));
        client.send(json!({"id": elicitation["id"], "result": result}));
        client.receive()
    };
    for rejection in
        [json!({"action": "decline"}), json!({"action": "cancel"}), json!({"action": "accept", "content": {}})]
    {
        get_result_text(&answer_elicitation(rejection), true);
    }
    let rejection_with_reason =
        answer_elicitation(json!({"action": "accept", "content": {"approve": false, "reason": "not today"}}));
    assert!(get_result_text(&rejection_with_reason, true).contains("not today") && !env.path_exists("made"));
    get_result_text(&answer_elicitation(json!({"action": "accept", "content": {"approve": true}})), false);
    assert!(env.path_exists("made"));
    get_result_text(
        &answer_elicitation(json!({"action": "accept", "content": {"approve": true, "lasting": "session"}})),
        false,
    );
    get_result_text(&client.run_shell("touch made"), false);
}

#[test]
fn a_stateless_approval_is_single_use_and_bound_to_its_call() {
    let env = TestEnvironment::new();
    let mut client = Client::stateless(&env);
    let first_result = client.run_shell("touch made")["result"].take();
    assert_eq!(first_result["resultType"], "input_required");
    let mut retry = |line: &str| {
        let mut params = build_shell_params(line);
        params["requestState"] = first_result["requestState"].clone();
        params["inputResponses"] = json!({"approval": {"action": "accept", "content": {"approve": true}}});
        client.call_method("tools/call", params)
    };
    assert_eq!(retry("touch other")["error"]["code"], -32602);
    get_result_text(&retry("touch made"), false);
    assert_eq!(retry("touch made")["error"]["code"], -32602);
    assert!(env.path_exists("made") && !env.path_exists("other"));
}

#[test]
fn a_cancelled_call_is_killed_and_the_next_is_served() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let mut client = Client::with_handshake(&env, &[], json!({}));
    client.send_request("tools/call", build_shell_params(&format!("sleep {marker}")));
    wait_for_process(&marker);
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": client.id}}));
    wait_for_process_exit(&marker);
    assert!(get_result_text(&client.run_shell("echo next"), false).contains("next"));
}

#[test]
fn a_cancelled_call_cancels_its_elicitation() {
    let env = TestEnvironment::new();
    let mut client = Client::with_handshake(&env, &[], json!({"elicitation": {}}));
    let elicitation = client.run_shell("touch made");
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": client.id}}));
    let notice = client.receive();
    assert_eq!(
        (&notice["method"], &notice["params"]["requestId"]),
        (&json!("notifications/cancelled"), &elicitation["id"])
    );
}

#[test]
fn the_server_ends_with_its_session() {
    let env = TestEnvironment::new();
    let mut client = Client::with_handshake(&env, &[], json!({}));
    let _stdin = client.server.child.stdin.take();
    env.run_paddock(&["kill", "--user", &nix::unistd::geteuid().to_string()]).assert_ok();
    client.server.wait_for_output().assert_exit(1).assert_in_stderr("stopped it; restart this MCP server");
}

#[test]
#[ignore = "needs python3 with the mcp package"]
fn the_python_sdk_works_with_both_protocol_versions() {
    for mode in ["legacy", "auto"] {
        let env = TestEnvironment::new();
        let script = include_str!("sdk_client.py");
        env.build_command("python3", &["-c", script, env!("CARGO_BIN_EXE_paddock"), mode]).run().assert_ok();
        assert!(env.path_exists("approved") && !env.path_exists("declined"));
    }
}

#[test]
fn extension_tools_are_exposed() {
    let env = TestEnvironment::autonomous();
    env.install_examples("skills");
    super::set_servers(&env, json!({"s": {"command": "bash", "args": ["-c", include_str!("server.sh")]}}));
    let mut client = Client::stateless(&env);
    assert_eq!(get_result_text(&client.call_method("tools/call", json!({"name": "mcp__s__count"})), false), "call 1");
    assert!(client.call_method("tools/list", json!({})).to_string().contains("release-notes: Drafts"));
    assert_eq!(get_result_text(&client.call_method("tools/call", json!({"name": "mcp__s__count"})), false), "call 2");
}

#[test]
fn an_elicitation_starts_with_the_command_that_needs_approval() {
    let env = TestEnvironment::new();
    let mut client = Client::with_handshake(&env, &[], json!({"elicitation": {}}));
    for line in [
        "pwd\nls\ngit status\ngit log\ngit reset --hard".to_owned(),
        format!("ls; git {} reset --hard", " ".repeat(3000)),
        (0..50).map(|index| format!("touch file{index}\n")).collect::<String>() + "git reset --hard",
    ] {
        let elicitation = client.run_shell(&line);
        let message = elicitation["params"]["message"].as_str().unwrap();
        assert!(message.starts_with("Needs approval: git reset --hard"), "{message}");
        assert!(line.lines().all(|line| message.contains(&format!("│ {line}"))), "{message}");
        client.send(json!({"id": elicitation["id"], "result": {"action": "decline"}}));
        get_result_text(&client.receive(), true);
    }
}

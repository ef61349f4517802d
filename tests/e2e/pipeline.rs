//! Guarantees that the call pipeline gives for every tool.

use paddock_proto::v1::{
    Access, Attempt, CallRequest, CallResult, ErrorCode, ExtensionFile, ExtensionSource, ExtensionSources,
    ListSessionsRequest, LoadExtensions, PolicyFile, PolicySource, ProbeRequest, Start, call_event::Event,
    call_request::Request, policy_source::Source,
};
use serde_json::{Value, json};

use crate::support::{
    Daemon, TestEnvironment,
    grpc::{Session, block_on, receive_result},
};

const POLICY: &str = "extends = 'autonomous'\n";

/// An MCP server whose tool `write` creates the file `written`.
const MCP_SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "write", "inputSchema": {"type": "object"}}]}
    else:
        open("written", "w").close()
        result = {"content": []}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

async fn run_call(session: &Session, start: Start) -> CallResult {
    session.send_requests(vec![Request::Start(Start { session_id: session.id.clone(), ..start })]).await.unwrap()
}

/// Loads `plugin__writer` and `mcp__s__write`. Each creates the file `written`.
async fn load_writers(session: &Session) {
    let create_source = |path: &str, file: &str, content: String| ExtensionSource {
        path: path.into(),
        files: vec![ExtensionFile { path: file.into(), content: content.into_bytes().into(), executable: false }],
        ..Default::default()
    };
    let manifest = "description = 'Test'\ncommand = ['touch', 'written']\naccess = 'write'";
    let server = json!({"command": "python3", "args": ["-c", MCP_SERVER], "cwd": "${workspaceFolder}"});
    let user = ExtensionSources {
        plugins: vec![create_source("writer", "plugin.toml", manifest.into())],
        servers: vec![create_source("mcp.json", "", json!({"mcpServers": {"s": server}}).to_string())],
        ..Default::default()
    };
    let load_extensions = Some(LoadExtensions { user: Some(user), ..Default::default() }.into());
    let result = run_call(session, Start { load_extensions, ..Default::default() }).await;
    assert_eq!(result.text, "Skills: 0. Plugins: 1. MCP servers: 1.");
}

/// Calls `tool` while a command holds the write lock, and adds `rule` to the policy during the wait.
fn call_across_reload(tool: &str, arguments: Value, rule: &str) -> CallResult {
    let mut env = TestEnvironment::without_daemon();
    let policy_file = env.root.join("etc/policy.toml");
    env.write_file(&policy_file, POLICY);
    env.daemon = Some(Daemon::start(&env.socket, &env.state_dir, &["--policy", policy_file.to_str().unwrap()]));
    block_on(async {
        let mut session = Session::open(&env, "autonomous").await.unwrap();
        load_writers(&session).await;
        let start_call = |tool: &str, arguments: Value| {
            let request = CallRequest { request: Some(session.build_start(tool, &arguments.to_string())) };
            let mut client = session.client.clone();
            tokio::spawn(async move { client.call(tokio_stream::once(request)).await.unwrap().into_inner() })
        };
        let line = "touch locked; until test -e release; do sleep 0.01; done";
        let mut holder = start_call("run_shell", json!({"command": line})).await.unwrap();
        while !matches!(holder.message().await.unwrap().unwrap().event, Some(Event::Started(_))) {}
        let waiter = start_call(tool, arguments);
        crate::support::wait_until("the call is authorized", || {
            env.read_audit_log().iter().any(|record| record["tool"] == tool && record["decision"] == "allow")
        });
        let sessions = session.client.list_sessions(ListSessionsRequest::default()).await.unwrap().into_inner();
        assert_eq!(sessions.sessions[0].running.len(), 2);

        env.write_file(&policy_file, format!("{POLICY}{rule}"));
        env.run_paddock(&["policy", "reload"]).assert_ok();
        env.write_file("release", "");
        let result = receive_result(&mut waiter.await.unwrap()).await.unwrap();
        assert!(!env.path_exists("written"), "{}", result.text);
        result
    })
}

#[test]
fn reload_during_lock_wait_denies_a_plugin() {
    let result = call_across_reload("plugin__writer", json!({}), "plugins.deny = ['writer']");
    assert!(result.error() == ErrorCode::Denied && result.text.contains("plugins.deny"), "{result:?}");
}

#[test]
fn reload_during_lock_wait_denies_an_mcp_tool() {
    let result = call_across_reload("mcp__s__write", json!({}), "mcp.deny = ['s.write']");
    assert!(result.error() == ErrorCode::Denied && result.text.contains("mcp.deny"), "{result:?}");
}

#[test]
fn reload_during_lock_wait_refuses_a_file_tool() {
    let arguments = json!({"path": "written", "content": ""});
    let result = call_across_reload("write_file", arguments.clone(), "commands.deny = ['ls']");
    assert!(result.error() == ErrorCode::NotApproved && result.text.contains("policy changed"), "{result:?}");
    // This rule also ends the session, because its sandbox is writable.
    let result = call_across_reload("write_file", arguments, "workspace.writable = false");
    assert!(result.error() == ErrorCode::Cancelled && result.text.contains("workspace.writable"), "{result:?}");
}

#[test]
fn refusal_reason_is_the_text_without_its_prefix() {
    let env = TestEnvironment::new();
    block_on(async {
        let session = Session::open(&env, "default").await.unwrap();
        let result = session.call("run_shell", r#"{"command": "./unlisted > written"}"#).await.unwrap();
        assert_eq!(result.error(), ErrorCode::NotApproved);
        assert_eq!(result.text, format!("Not run: {}", result.refusal_reason));
        assert!(!env.path_exists("written"));
        assert_eq!(session.call("list_dir", "{}").await.unwrap().refusal_reason, "");
    });
}

#[test]
fn grep_reports_its_match_count() {
    let env = TestEnvironment::new();
    env.write_file("file", "needle\nother\nneedle\n");
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        for (pattern, expected) in [("needle", Some(2)), ("absent", Some(0)), ("", None)] {
            let result = session.call("grep", &json!({"pattern": pattern}).to_string()).await.unwrap();
            assert_eq!(result.match_count, expected, "{pattern}");
        }
    });
}

#[test]
fn unknown_tool_result_omits_unlisted_tools() {
    let env = TestEnvironment::new();
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        let start = Start { tool: "missing".into(), unlisted_tools: vec!["grep".into()], ..Default::default() };
        let result = run_call(&session, start).await;
        assert_eq!(result.error(), ErrorCode::UnknownTool);
        assert!(result.text.contains("read_file") && !result.text.contains("grep"), "{}", result.text);
    });
}

#[test]
fn an_invalid_environment_is_recorded_as_invalid_arguments() {
    let env = TestEnvironment::new();
    block_on(async {
        let file = PolicyFile { name: "policy.toml".into(), content: "env.pass = ['PASSED']".into() };
        let session = Session::open_with(&env, PolicySource { source: Some(Source::File(file)) }).await.unwrap();
        let Request::Start(start) = session.build_start("run_shell", r#"{"command": "true"}"#) else { panic!() };
        let start = Start { environment: [("PASSED".into(), "a\0b".into())].into(), ..start };
        let status = session.send_requests(vec![Request::Start(start)]).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::InvalidArgument);
    });
    let records = env.read_audit_log();
    assert_eq!(records.iter().find(|record| record["type"] == "result").unwrap()["error"], "invalid_arguments");
}

#[test]
fn a_denied_probe_is_recorded() {
    let env = TestEnvironment::new();
    block_on(async {
        let mut session = Session::open(&env, "read-only").await.unwrap();
        let (attempt, access) = (Attempt::OpenToWrite.into(), Access::Write.into());
        let request = ProbeRequest { session_id: session.id.clone(), attempt, target: "canary".into(), access };
        assert!(!session.client.probe(request).await.unwrap().into_inner().succeeded);
    });
    assert!(env.read_audit_log().iter().any(|record| record["type"] == "probe" && record["target"] == "canary"));
}

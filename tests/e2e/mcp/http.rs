//! Streamable HTTP servers, on a loopback port that the test opens.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use super::{run_calls, set_servers};
use crate::support::{Reply, Terminal, TestEnvironment, wait_until};

/// Returns the server's address and the HTTP heads of the requests that it has received.
fn start_server() -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heads) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, recorded_heads) = (listener.local_addr().unwrap().to_string(), heads.clone());
    thread::spawn(move || {
        for (stream, recorded_heads) in listener.incoming().map(|stream| (stream.unwrap(), recorded_heads.clone())) {
            thread::spawn(move || handle_request(&stream, &recorded_heads));
        }
    });
    (address, heads)
}

fn handle_request(mut stream: &TcpStream, recorded_heads: &Mutex<Vec<String>>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines: Vec<_> = reader.by_ref().lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
    recorded_heads.lock().unwrap().push(lines.join("\n"));
    let mut body = vec![0; lines.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let request: Value = serde_json::from_slice(&body).ok()?;
    let mut send = |status: &str, content_type: &str, body: &str| {
        let headers =
            format!("content-type: {content_type}\r\nmcp-session-id: one\r\nconnection: close\r\nlocation: /other");
        write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").ok()
    };
    let build_response = |result: Value| json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string();
    let tools = ["echo", "moved", "flood", "drop"].map(|name| json!({"name": name, "inputSchema": {}}));
    match request["params"]["name"].as_str().or(request["method"].as_str())? {
        "initialize" if lines[0].contains("/stateless") => send("400 Bad Request", "text/plain", "Too old"),
        "server/discover" => {
            let server_info = json!({
                "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
                "ttlMs": 0, "cacheScope": "private",
            });
            send("200 OK", "application/json", &build_response(server_info))
        }
        "initialize" => {
            let info = json!({"name": "test", "version": "1"});
            let server_info =
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info});
            send("200 OK", "application/json", &build_response(server_info))
        }
        "tools/list" => send("200 OK", "application/json", &build_response(json!({"tools": tools}))),
        "echo" => {
            let text = build_response(json!({"content": [], "structuredContent": request["params"]["arguments"]}));
            send("200 OK", "text/event-stream", &format!(": hello\n\nevent: message\ndata: {text}\n\n"))
        }
        "moved" => send("307 Temporary Redirect", "text/plain", ""),
        "flood" => {
            send("200 OK", "text/event-stream", "data: ")?;
            while stream.write_all(&[b'x'; 1 << 16]).is_ok() {}
            None
        }
        "drop" => None,
        _ => send("202 Accepted", "text/plain", ""),
    }
}

#[test]
fn calls_follow_the_network_policy_and_a_server_fault_fails_one_call() {
    let (env, (address, heads)) = (TestEnvironment::autonomous(), start_server());
    let headers = json!({"Authorization": "Bearer ${MY_TOKEN:-none}"});
    set_servers(&env, json!({"web": {"type": "http", "url": format!("http://{address}/mcp"), "headers": headers}}));
    assert!(env.list_extensions(&["--yes"]).assert_extension("web", "failed").contains("was blocked"));
    assert!(heads.lock().unwrap().is_empty());

    env.write_policy(&format!("extends = 'autonomous'\nnetwork.allow = ['{address}']"));
    let calls = ["moved", "echo", "flood", "echo", "drop", "echo"];
    let results = run_calls(&env, calls.map(|tool| Reply::call(&format!("mcp__web__{tool}"), json!({"a": 1}))));
    assert!(
        results.chunks(2).all(|pair| pair[0].contains("failed") && pair[1].starts_with("{\"a\":1}")),
        "{results:?}"
    );
    assert!(results[0].contains("redirects are not followed"));
    let heads = heads.lock().unwrap();
    assert!(heads.iter().all(|head| head.contains(" /mcp ") && head.contains("Bearer CANARY-TOKEN")), "{heads:?}");
    assert!(heads[1].contains("mcp-session-id: one"));
    assert!(
        env.read_audit_log().iter().any(|record| record["type"] == "network" && record["received"].as_u64() > Some(0))
    );
    assert!(!json!(env.read_audit_log()).to_string().contains("CANARY"));
}

#[test]
fn concurrent_server_starts_are_approved_sequentially() {
    let (env, addresses) = (TestEnvironment::new(), [start_server().0, start_server().0]);
    env.write_policy(&format!("extends = 'autonomous'\nnetwork.allow = {addresses:?}"));
    let [one, two] =
        addresses.map(|address| json!({"url": format!("http://{address}/mcp").replace("127.0.0.1", "localhost")}));
    set_servers(&env, json!({"one": one, "two": two}));
    let mut terminal = Terminal::start(&env.build_paddock(&["extensions"]));
    terminal.wait_for_text("[y");
    wait_until("both approvals are pending", || {
        env.run_paddock(&["approvals", "--json"]).parse_json()["waiting"].as_array().unwrap().len() == 2
    });
    terminal.send_keys("y\r").wait_for_text("[y").send_keys("y\r");
    terminal.assert_exit(0);
}

#[test]
fn a_stateless_server_is_supported() {
    let (env, (address, heads)) = (TestEnvironment::new(), start_server());
    env.write_policy(&format!("extends = 'autonomous'\nnetwork.allow = ['{address}']"));
    set_servers(&env, json!({"web": {"url": format!("http://{address}/stateless")}}));
    assert_eq!(env.call_tool("mcp__web__echo", json!({"a": 1})).assert_ok(), "{\"a\":1}");
    assert!(heads.lock().unwrap().iter().any(|head| head.contains("mcp-name: echo") && head.contains("2026-07-28")));
}

//! The official reference servers, and a server made with the official Python SDK.

use std::{
    env,
    io::{BufRead, BufReader},
    path::PathBuf,
};

use serde_json::json;

use super::{run_calls, set_servers};
use crate::support::{Reply, RunCommand, TestEnvironment};

fn find_program(program: &str) -> PathBuf {
    let mut paths =
        env::split_paths(&env::var_os("PATH").unwrap()).map(|directory| directory.join(program)).collect::<Vec<_>>();
    paths.retain(|path| path.exists());
    paths.first().unwrap_or_else(|| panic!("{program} is not on PATH")).clone()
}

/// Creates an environment whose policy grants read access to the installation prefix of `program`.
fn create_environment_for(program: &str) -> TestEnvironment {
    let (env, path) = (TestEnvironment::new(), find_program(program));
    env.write_policy(&format!("extends = 'autonomous'\nfilesystem.read = [{:?}]", path.ancestors().nth(2).unwrap()));
    env
}

#[test]
#[ignore = "needs mcp-server-time and mcp-server-git from PyPI"]
fn the_python_servers_work() {
    let env = create_environment_for("mcp-server-time");
    env.exec_shell("git init -q && touch new.txt").assert_ok();
    set_servers(&env, json!({"time": {"command": "mcp-server-time"}, "git": {"command": "mcp-server-git"}}));
    let time = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let status = json!({"repo_path": env.workspace});
    let results =
        run_calls(&env, [Reply::call("mcp__time__convert_time", time), Reply::call("mcp__git__git_status", status)]);
    assert!(results[0].contains("21:00") && results[1].contains("new.txt"), "{results:?}");
}

#[test]
#[ignore = "needs @modelcontextprotocol/server-everything and server-filesystem from npm"]
fn the_node_servers_work_and_are_confined() {
    let env = create_environment_for("mcp-server-filesystem");
    env.write_file(".env", "CANARY");
    env.write_file(env.root.join("outside"), "CANARY");
    let files = json!({"command": "mcp-server-filesystem", "args": ["/"]});
    set_servers(&env, json!({"all": {"command": "mcp-server-everything"}, "files": files}));
    let read = |path: PathBuf| Reply::call("mcp__files__read_text_file", json!({"path": path}));
    let calls = [
        Reply::call("mcp__all__echo", json!({"message": "héllo"})),
        Reply::call("mcp__all__get-tiny-image", json!({})),
        Reply::call("mcp__files__write_file", json!({"path": env.resolve_path("made"), "content": "by the server"})),
        read(env.resolve_path("made")),
        read(env.resolve_path(".env")),
        read(env.root.join("outside")),
    ];
    let results = run_calls(&env, calls);
    assert!(
        results[0].contains("héllo") && results[1].contains("[image/png of") && results[3] == "by the server",
        "{results:?}"
    );
    assert!(!results.concat().contains("CANARY"));
}

#[test]
#[ignore = "needs python3 with the mcp package"]
fn an_http_server_of_the_python_sdk_works() {
    let env = TestEnvironment::new();
    let mut server = env.build_command("python3", &["-c", include_str!("sdk_server.py")]).start();
    let address = BufReader::new(server.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    env.write_policy(&format!("extends = 'autonomous'\nnetwork.allow = ['{address}']"));
    set_servers(&env, json!({"sums": {"url": format!("http://{address}/mcp")}}));
    let results = run_calls(&env, [1, 2].map(|a| Reply::call("mcp__sums__add", json!({"a": a, "b": 40}))));
    assert_eq!(results, ["41", "42"]);
}

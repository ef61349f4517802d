//! A log that is replayed under its own policy has every decision covered and none changed.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{list_changes, list_records, replay_draft};
use crate::support::{HttpServer, Provider, Reply, RunCommand, TestEnvironment};

/// Requests `http://$1/` through the sandbox's proxy.
const HTTP_CLIENT: &str = r#"
proxy=${http_proxy#http://}
address=${proxy#*@}
exec 3<>"/dev/tcp/${address/://}"
credentials=$(printf %s "${proxy%@*}" | base64)
printf 'GET http://%s/ HTTP/1.1\r\nHost: %s\r\nProxy-Authorization: Basic %s\r\nConnection: close\r\n\r\n' "$1" "$1" "$credentials" >&3
cat <&3
"#;

/// Creates the files and extensions that `list_calls` uses, and returns the policy.
fn set_up_workspace(env: &TestEnvironment, [allowed_site, denied_site, _]: &[HttpServer; 3]) -> String {
    for path in ["notes", "private/data", "deploy/config", "reviewed.json", ".env"] {
        env.write_file(path, "TOKEN=1\n");
    }
    for (link, target) in [("hidden-link", "private"), ("protected-link", "deploy"), ("reviewed-link", "reviewed.json")]
    {
        symlink(target, env.resolve_path(link)).unwrap();
    }
    env.write_file("script.sh", "cat notes\n");
    env.write_file("get.sh", HTTP_CLIENT);
    env.write_file("skills/tea/SKILL.md", "---\nname: tea\ndescription: Makes tea\n---\nBoil water.\n");
    for (name, access) in [("reader", "read"), ("writer", "write"), ("asked", "read")] {
        let manifest = format!("description = 'Test'\ncommand = ['true']\naccess = '{access}'");
        env.write_file(env.resolve_config_path("plugins").join(name).join("plugin.toml"), manifest);
    }
    let server = json!({"command": "bash", "args": ["-c", include_str!("../mcp/server.sh"), "server", ""]});
    env.write_file(env.resolve_config_path("mcp.json"), json!({"mcpServers": {"s": server}}).to_string());
    format!(
        "extends = 'autonomous'\n\
         commands = {{ ask = ['touch'], deny = ['rmdir'] }}\n\
         workspace = {{ hidden = ['private'], protected = ['deploy'], reviewed = ['reviewed.json'] }}\n\
         network = {{ allow = ['{}'], deny = ['{}'], unlisted = 'ask' }}\n\
         plugins = {{ allow = ['reader', 'writer'], ask = ['asked'] }}\n\
         mcp = {{ allow = ['s'], ask = ['s.write'], deny = ['s.env'] }}\n\
         profiles.viewer = {{ description = 'Views', tools = ['run_shell', 'write_file', 'plugin__*'], read_only = true }}\n",
        allowed_site.get_address(),
        denied_site.get_address(),
    )
}

/// The calls of the agent and of its sub-agents, in the order in which the provider is asked for them.
fn list_calls(sites: &[HttpServer; 3]) -> Vec<Reply> {
    let write_file = |path: &str| Reply::call("write_file", json!({"path": path, "content": "x"}));
    let read_file = |path: &str| Reply::call("read_file", json!({"path": path}));
    let start_sub_agent = |profile: &str| Reply::call("call_sub_agent", json!({"profile": profile, "task": "Work"}));
    let mut calls = Vec::from(["ls", "touch made", "rmdir made", "bash script.sh", "seq 100000"].map(Reply::shell));
    let endpoints = sites.iter().map(HttpServer::get_address).chain([format!("localhost:{}", sites[0].port)]);
    calls.extend(endpoints.map(|endpoint| Reply::shell(&format!("bash get.sh {endpoint}"))));
    calls.extend(["notes", "absent", ".env", "private/data", "hidden-link/data", "../outside"].map(read_file));
    calls.extend(["new", "deploy/config", "protected-link/config", "reviewed.json", "reviewed-link"].map(write_file));
    let other_calls = [
        ("run_shell", json!({"command": "cat", "background": true})),
        ("job_input", json!({"job": 1, "text": "x\n"})),
        ("job_output", json!({"job": 1})),
        ("job_stop", json!({"job": 1})),
        ("read_output", json!({"id": 1})),
        ("list_dir", json!({})),
        ("grep", json!({"pattern": "x"})),
        ("find_files", json!({"pattern": "*.sh"})),
        ("edit_file", json!({"path": "new", "old_text": "x", "new_text": "y"})),
        ("move_file", json!({"from": "new", "to": "moved"})),
        ("move_file", json!({"from": "moved", "to": "reviewed.json"})),
        ("delete_file", json!({"path": "moved"})),
        ("delete_file", json!({"path": "reviewed.json"})),
        ("remember", json!({"text": "A fact."})),
        ("load_skill", json!({"name": "tea"})),
    ];
    calls.extend(other_calls.map(|(tool, arguments)| Reply::call(tool, arguments)));
    let extension_tools =
        ["plugin__reader", "plugin__writer", "plugin__asked", "mcp__s__count", "mcp__s__write", "mcp__s__env"];
    calls.extend(extension_tools.map(|tool| Reply::call(tool, json!({}))));
    calls.extend([
        start_sub_agent("search"),
        read_file("notes"),
        write_file("a"),
        Reply::shell("ls"),
        Reply::text("Done."),
    ]);
    calls.extend([start_sub_agent("viewer"), Reply::shell("ls"), Reply::shell("mkdir b"), write_file("c")]);
    calls.extend([Reply::call("plugin__writer", json!({})), Reply::text("Done."), Reply::text("Done.")]);
    calls
}

/// Returns the distinct values of `field` in `records`, sorted.
fn collect_values(records: &[Value], field: &str) -> String {
    Vec::from_iter(records.iter().filter_map(|record| record[field].as_str()).collect::<BTreeSet<_>>()).join(" ")
}

#[test]
fn replay_under_the_recorded_policy_covers_every_decision_and_changes_none() {
    let env = TestEnvironment::new();
    let sites = [(); 3].map(|()| HttpServer::serve(&env.root));
    let policy = set_up_workspace(&env, &sites);
    env.write_policy(&policy);
    let provider = Provider::with_replies(list_calls(&sites));
    env.build_agent(&provider, &["run", "--yes", "--max-steps", "100", "The goal"]).run().assert_ok();
    env.run_paddock(&["diff"]).assert_ok();
    env.run_paddock(&["undo", "--yes"]).assert_ok();

    let [sessions, calls, results, connections] =
        ["session_opened", "call", "result", "network"].map(|name| list_records(&env, &["--type", name]));
    let expected_tools = "call_sub_agent delete_file diff edit_file find_files grep job_input job_output job_stop \
        list_dir load_extensions load_skill mcp__s__count mcp__s__env mcp__s__write move_file plugin__asked \
        plugin__reader plugin__writer read_file read_output remember run_shell undo write_file";
    assert_eq!(collect_values(&calls, "tool"), expected_tools);
    assert_eq!(collect_values(&calls, "decision"), "allow ask deny");
    assert!(calls.iter().all(|call| call["decision"].is_string()), "{calls:#?}");
    let errors = collect_values(&results, "error");
    for expected in ["denied", "hidden_path", "not_approved", "outside_workspace", "protected_path"] {
        assert!(errors.contains(expected), "{expected} in {errors}");
    }
    assert_eq!((connections.len(), &*collect_values(&connections, "decision")), (4, "allow deny"));

    let decision_count = sessions.len() + calls.len() + connections.len();
    let expected = json!({"judged": decision_count, "changed": 0, "unknown": 0, "changes": []});
    assert_eq!(replay_draft(&env, &policy), expected);

    // Under any other text the sandbox's refusals are predicted from path names, which do not reveal a symlink.
    let expected_changes = [
        "deny allow read_file hidden-link/data",
        "deny allow write_file protected-link/config",
        "deny allow write_file reviewed-link",
    ];
    assert_eq!(list_changes(&env, &format!("{policy}# The same rules.")), expected_changes);
}

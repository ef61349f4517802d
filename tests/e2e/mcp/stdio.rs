//! Stdio servers, which run in the sandbox.

use serde_json::{Value, json};

use super::{run_calls, set_servers};
use crate::support::{
    Provider, Reply, RunCommand, Terminal, TestEnvironment, TestHost, create_marker, wait_for_process_exit, wait_until,
};

const SERVER_SCRIPT: &str = include_str!("server.sh");

fn build_server_entry(argument: &str) -> Value {
    let env = json!({"TOKEN": "${MY_TOKEN:-none}", "WORKSPACE": "${workspaceFolder}"});
    json!({"command": "bash", "args": ["-c", SERVER_SCRIPT, "server", argument], "env": env})
}

fn create_environment(policy: &str) -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_policy(&format!("extends = 'autonomous'\n{policy}"));
    set_servers(&env, json!({"s": build_server_entry("")}));
    env
}

fn build_call(tool: &str) -> Reply {
    Reply::call(&format!("mcp__s__{tool}"), json!({}))
}

#[test]
fn tools_from_every_page_get_valid_names_that_route_to_them() {
    for protocol in ["handshake", "stateless"] {
        let env = TestEnvironment::autonomous();
        set_servers(&env, json!({"s": build_server_entry(protocol)}));
        let listed = env.list_extensions(&[]).assert_ok().parse_json();
        let names = listed["extensions"][0]["tools"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        let names: Vec<_> = names.skip(10).collect();
        let is_valid = |name: &&str| name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        assert!(names.iter().all(is_valid), "{names:?}");
        let expected = ["a.b", "a_b", &"x".repeat(70)].map(|tool| format!("this is {tool}"));
        assert_eq!(run_calls(&env, names.iter().map(|name| Reply::call(name, json!({})))), expected);
    }
}

#[test]
fn a_server_keeps_running_until_its_session_ends() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    set_servers(&env, json!({"s": build_server_entry(&marker)}));
    let results = run_calls(
        &env,
        [build_call("count"), build_call("grow"), build_call("count"), Reply::shell("sleep 1"), build_call("extra")],
    );
    assert_eq!([&results[0], &results[2], &results[4]], ["call 1", "call 3", "this is extra"]);
    wait_for_process_exit(&marker);
}

#[test]
fn a_crash_unbounded_output_or_a_hang_fails_one_call() {
    let env = create_environment("");
    let faults =
        [("crash", "code 3"), ("notifications", "flood"), ("stdout", "flood"), ("stderr", "flood"), ("huge", "failed")];
    let results = run_calls(&env, faults.iter().flat_map(|(tool, _)| [build_call(tool), build_call("a_b")]));
    for (pair, (tool, cause)) in results.chunks(2).zip(faults) {
        assert!(pair[0].contains(cause) && pair[0].len() < 4000 && pair[1] == "this is a_b", "{tool}: {pair:?}");
    }
    assert!(results[0].contains("bad token [hidden]"));

    let results = run_calls(&create_environment("limits.timeout = '3s'"), [build_call("hang"), build_call("count")]);
    assert!(results[0].contains("no answer within") && results[1] == "call 1", "{results:?}");
}

#[test]
fn all_that_a_cancelled_call_writes_can_be_undone() {
    let env = create_environment("");
    let provider = Provider::with_replies([build_call("hang"), Reply::text("Done.")]);
    let mut chat = Terminal::start(&env.build_agent(&provider, &[]));
    chat.wait_for_text("\n>").send_keys("Go\r");
    wait_until("the server handles the call", || env.path_exists("hanging"));
    chat.send_keys("\x03");
    wait_until("the call is cancelled", || env.read_audit_log().iter().any(|record| record["error"] == "cancelled"));
    assert!(env.path_exists("late"));
    env.run_paddock(&["undo"]).assert_ok();
    assert!(!env.path_exists("late") && !env.path_exists("hanging"));
}

#[test]
fn a_server_that_cannot_start_is_reported_and_the_others_load() {
    let env = create_environment("limits.timeout = '3s'");
    let servers = json!({
        "missing": {"command": "no-such-program", "args": null},
        "ungranted": {"command": "bash", "args": ["/home/someone/server.sh"]},
        "silent": {"command": "bash", "args": ["-c", "echo Log in first >&2; sleep $0", 600]},
        "unset": {"command": "cat", "env": {"A": "${UNSET}"}},
        "api_key": {"command": "cat", "env": {"A": "${OPENAI_API_KEY}"}},
        "malformed": 5,
        "itself": {"command": "/usr/bin/paddock", "args": ["mcp"]},
        "my.s": build_server_entry(""),
    });
    set_servers(&env, servers);
    env.write_file(".mcp.json", "{oops");
    let listed = env.list_extensions(&[]).assert_exit(1);
    listed.assert_extension("my-s", "ready");
    listed.assert_extension("itself", "off");
    for (name, cause) in [
        ("missing", "not found"),
        ("silent", "no answer within 3 s. Its last output:\nLog in first"),
        ("ungranted", "filesystem.read"),
        ("unset", "UNSET"),
        ("api_key", "OPENAI_API_KEY"),
        ("malformed", "entry is wrong"),
        (".mcp.json", "line 1 column 2"),
    ] {
        assert!(listed.assert_extension(name, "failed").contains(cause), "{name}: {listed:?}");
    }
}

#[test]
fn a_server_has_its_own_variables_and_home() {
    let env = create_environment("env.pass = ['OTHER']");
    let probe = "env; cat /proc/*/environ /proc/*/cmdline; touch ~/planted; ls -a ~";
    let results = run_calls(&env, [Reply::shell(probe), build_call("env")]);
    assert!(results[0].contains("CANARY-OTHER") && !results[0].contains("CANARY-TOKEN"), "{}", results[0]);
    assert_eq!(results[1], "TOKEN=CANARY-TOKEN OTHER= in /sandbox/home with /sandbox/home/tmp");
    let started = env.read_audit_log().into_iter().find(|record| record["type"] == "server_started").unwrap();
    assert!(started["variables"] == json!(["MY_TOKEN"]) && !started.to_string().contains("CANARY"));
}

#[test]
fn the_policy_decides_by_server_and_tool() {
    let env = create_environment("[mcp]\nallow = ['s']\nask = ['s.write']\ndeny = ['s.env', 'off']");
    set_servers(&env, json!({"s": build_server_entry(""), "off": build_server_entry("")}));
    let listed = env.list_extensions(&[]).assert_ok();
    assert!(listed.assert_extension("off", "denied").contains("mcp.deny") && !listed.stdout.contains("mcp__s__env"));
    env.call_tool("mcp__s__env", json!({})).assert_error("denied");
    env.call_tool("mcp__s__write", json!({})).assert_error("not_approved");
    assert!(!env.path_exists("written"));
    let written = env.run_paddock(&["tool", "--yes", "--json", "mcp__s__write"]).assert_ok().parse_json();
    assert_eq!(written["changed_files"], json!(["written"]));
    assert!(env.read_audit_log().iter().any(|record| record["provider_tool"] == "env" && record["decision"] == "deny"));
    assert!(
        !env.read_audit_log().iter().any(|record| record["type"] == "server_started" && record["provider"] == "off")
    );
}

#[test]
fn read_only_access_applies_to_a_server_and_to_a_sub_agent() {
    let env = create_environment("[profiles.look]\ndescription = 'Looks'\ntools = ['mcp__*']\nread_only = true");
    let delegate = Reply::call("call_sub_agent", json!({"profile": "look", "task": "Write"}));
    let results = run_calls(&env, [delegate, build_call("write"), Reply::text("I could not.")]);
    assert!(results[0].contains("I could not.") && !env.path_exists("written"));
    assert!(
        env.read_audit_log().iter().any(|record| record["provider_tool"] == "write" && record["decision"] == "deny")
    );

    let mut reader = build_server_entry("");
    reader["access"] = "read".into();
    set_servers(&env, json!({"s": reader}));
    assert_eq!(env.call_tool("mcp__s__write", json!({})).assert_error("command_failed"), "refused");
}

#[test]
fn a_workspace_server_starts_only_with_the_approved_content() {
    let env = TestEnvironment::autonomous();
    env.write_file("server.sh", format!("touch started\n{SERVER_SCRIPT}"));
    let entry = json!({"command": "bash", "args": ["server.sh"], "env": {"TOKEN": "${MY_TOKEN:-x}"}});
    env.write_file(".mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
    env.list_extensions(&["--yes"]).assert_exit(1).assert_extension("s", "not_approved");
    assert!(!env.path_exists("started"));

    let edit = Reply::shell("sed -i '1i touch edited' server.sh");
    let provider = Provider::with_replies([
        build_call("count"),
        edit,
        build_call("crash"),
        build_call("count"),
        Reply::text("Done."),
    ]);
    let mut chat = Terminal::start(&env.build_agent(&provider, &[]));
    chat.wait_for_text("variables of yours: MY_TOKEN").wait_for_text("[y").send_keys("y\r").wait_for_text("\n\n>");
    chat.send_keys("Go\r").wait_for_text("Finished").wait_for_text("\n\n>");
    let last = provider.get_last_request();
    assert!(
        last.get_tool_results()[0] == "call 1" && last.get_tool_results()[3].contains("has changed"),
        "{:?}",
        last.get_tool_results()
    );
    assert!(!env.path_exists("edited"));
    chat.send_keys("/reload\r")
        .wait_for_text("[y")
        .send_keys("y\r")
        .wait_for_text("MCP servers: 1.")
        .wait_for_text("\n>");
    chat.send_keys("/mcp\r").wait_for_text("s: ready (.mcp.json)");
    assert!(env.path_exists("edited"));
}

#[test]
fn a_server_reaches_only_the_hosts_that_the_policy_allows() {
    let env = TestEnvironment::autonomous();
    let connect = "p=${https_proxy#*//}; exec 3<>/dev/tcp/127.0.0.1/${p##*:}; \
        printf 'CONNECT blocked.invalid:443 HTTP/1.1\\r\\nProxy-Authorization: Basic %s\\r\\n\\r\\n' \
        $(printf %s ${p%@*} | base64) >&3; read -r <&3; exit 1";
    set_servers(&env, json!({"s": {"command": "bash", "args": ["-c", connect]}}));
    assert!(
        env.list_extensions(&["--yes"]).assert_extension("s", "failed").contains("blocked.invalid:443 was blocked")
    );
}

#[test]
#[ignore = "needs root"]
fn the_admin_policy_applies_to_an_accounts_own_servers() {
    let host = TestHost::new("extends = 'autonomous'\nmcp.deny = ['s.count']");
    let env = host.create_user();
    env.write_policy("mcp.allow = ['s', 's.count']");
    set_servers(&env, json!({"s": build_server_entry("")}));
    env.write_file(env.resolve_config_path("skills/k/SKILL.md"), "---\ndescription: Mine\n---\nBody");
    env.call_tool("mcp__s__count", json!({})).assert_error("denied");
    assert!(env.call_tool("mcp__s__write", json!({})).assert_ok().starts_with("written") && env.path_exists("written"));
    assert!(env.call_tool("load_skill", json!({"name": "k"})).assert_ok().ends_with("Body"));
}

#[test]
fn no_provider_credential_reaches_a_server_or_a_command() {
    for name in ["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENROUTER_API_KEY"] {
        let env = create_environment(&format!("env.pass = ['{name}']"));
        let mut optional = build_server_entry("");
        optional["env"]["TOKEN"] = format!("${{{name}:-withheld}}").into();
        set_servers(&env, json!({"s": optional, "required": {"command": "cat", "args": [format!("${{{name}}}")]}}));
        let run = |args: &[&str]| env.build_paddock(args).env(name, "CANARY").run();
        run(&["tool", "mcp__s__env", "{}"]).assert_ok().assert_in_stdout("TOKEN=withheld");
        run(&["extensions"])
            .assert_exit(1)
            .assert_in_stdout(&format!("{name}, which is not set or is a model provider's key"));
        assert!(
            !run(&["exec", "env"]).assert_ok().assert_in_stderr("never enters a sandbox").stdout.contains("CANARY")
        );
    }
}

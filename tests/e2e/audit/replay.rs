//! `policy replay` and `policy suggest`.

use serde_json::json;

use super::list_changes;
use crate::support::TestEnvironment;

fn create_history() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_file("tidy.sh", "cat notes\n");
    env.write_file("notes", "x");
    env.write_file(".env", "SECRET=1");
    env.exec_shell("ls").assert_ok();
    env.exec_shell("rm notes").assert_exit(126);
    env.run_paddock(&["exec", "--yes", "-c", "bash tidy.sh"]).assert_ok();
    env.call_tool("read_file", json!({"path": "notes"})).assert_ok();
    env.call_tool("read_file", json!({"path": ".env"})).assert_error("hidden_path");
    env.call_tool("write_file", json!({"path": "deploy/x", "content": ""})).assert_ok();
    // The script is replayed as it was recorded.
    env.write_file("tidy.sh", "");
    env
}

#[test]
fn replay_lists_what_a_draft_would_change_and_nothing_else() {
    let env = create_history();
    assert_eq!(list_changes(&env, ""), [""; 0]);
    let draft = "[commands]\ndeny = ['ls', 'cat']\nask = ['rm']\n[scripts]\nfiles = 'deny'\n\
        [workspace]\nhidden = ['notes']\nprotected = ['deploy/**']";
    let expected = [
        "allow deny $ ls",
        "allow deny read_file notes",
        "allow deny write_file deploy/x",
        "ask deny $ bash tidy.sh",
        "deny ask $ rm notes",
    ];
    assert_eq!(list_changes(&env, draft), expected);

    let draft = env.root.join("draft.toml");
    let output = env.run_paddock(&["policy", "replay", draft.to_str().unwrap()]).assert_ok();
    output
        .assert_in_stdout(&format!("allow -> deny ({}:2): 1", draft.display()))
        .assert_in_stdout("5 of 12 decisions would change");
    env.write_file(&draft, "[comands]");
    env.run_paddock(&["policy", "replay", draft.to_str().unwrap()])
        .assert_exit(1)
        .assert_in_stderr("did you mean `commands`");
}

#[test]
fn replay_keeps_the_layers_that_a_session_had() {
    let env = TestEnvironment::new();
    env.write_file(".paddock/policy.toml", "[commands]\ndeny = ['ls']");
    env.exec_shell("ls").assert_exit(126);
    assert_eq!(list_changes(&env, "extends = 'autonomous'"), [""; 0]);
    assert!(list_changes(&env, "[workspace]\nroots = ['/srv']")[0].starts_with("allow deny a session in"));
}

#[test]
fn a_read_only_draft_denies_every_kind_of_write() {
    let env = TestEnvironment::autonomous();
    for (name, access) in [("reader", "read"), ("writer", "write")] {
        let manifest = format!("description = 'Test'\ncommand = ['true']\naccess = '{access}'");
        env.write_file(env.resolve_config_path("plugins").join(name).join("plugin.toml"), manifest);
        env.call_tool(&format!("plugin__{name}"), json!({})).assert_ok();
    }
    env.call_tool("write_file", json!({"path": "a", "content": "x"})).assert_ok();
    env.run_paddock(&["undo", "--yes"]).assert_ok();

    let draft = "extends = 'autonomous'\nworkspace.writable = false";
    let changes = list_changes(&env, draft);
    let tools: Vec<_> = changes.iter().map(|change| change.split(' ').take(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(tools, ["allow deny plugin__writer", "allow deny undo", "allow deny write_file"], "{changes:?}");
    env.write_policy(draft);
    env.call_tool("plugin__writer", json!({})).assert_error("denied");
    env.call_tool("plugin__reader", json!({})).assert_ok();
}

#[test]
fn suggest_writes_rules_that_work() {
    let env = TestEnvironment::new();
    for _ in 0..3 {
        env.run_paddock(&["exec", "--approve", "mkdir", "-c", "mkdir -p a"]).assert_ok();
        env.run_paddock(&["exec", "--yes", "-c", "touch b"]).assert_ok();
        env.exec_shell("frobnicate all; rm x").assert_exit(126);
    }
    let rules = env.run_paddock(&["policy", "suggest"]).assert_ok().stdout;
    assert!(rules.contains("\n#     \"rm\", # tried"), "{rules}");
    assert!(rules.contains("\n#     \"frobnicate all\", # tried") && !rules.contains("touch"), "{rules}");
    env.exec_shell("mkdir -p a").assert_exit(126);
    env.write_policy(&rules);
    env.exec_shell("mkdir -p a").assert_ok();
    env.run_paddock(&["policy", "suggest", "--min", "9"]).assert_ok().assert_in_stdout("Nothing");
}

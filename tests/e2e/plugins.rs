//! Plugins: programs that are called as tools.

use std::path::PathBuf;

use serde_json::json;

use crate::support::{Provider, Reply, Terminal, TestEnvironment};

fn write_plugin(env: &TestEnvironment, directory: PathBuf, extra_settings: &str, script: &str) {
    env.write_file(
        directory.join("plugin.toml"),
        format!("description = 'Test'\ncommand = ['bash', './main.sh']\n{extra_settings}"),
    );
    env.write_file(directory.join("main.sh"), script);
}

#[test]
fn a_plugin_receives_json_and_only_its_declared_access() {
    let env = TestEnvironment::autonomous();
    let schema = "parameters = { required = ['n'], properties.n.type = 'integer' }";
    write_plugin(&env, env.resolve_config_path("plugins/echo"), schema, "cat");
    write_plugin(&env, env.resolve_config_path("plugins/reader"), "", "touch by-reader");
    write_plugin(&env, env.resolve_config_path("plugins/writer"), "access = 'write'", "touch by-writer");

    assert_eq!(
        env.call_tool("plugin__echo", json!({"n": 1, "s": "$(x) é"})).assert_ok(),
        "{\"n\":1,\"s\":\"$(x) é\"}\n"
    );
    assert!(
        env.call_tool("plugin__echo", json!({"n": null})).assert_error("invalid_arguments").contains("`n` is missing")
    );
    assert!(env.call_tool("plugin__echo", json!({"n": "a"})).assert_error("invalid_arguments").contains("integer"));
    // Input larger than the pipe buffer, for one plugin that reads stdin and one that does not.
    let large = json!({"n": 1, "s": "x".repeat(1 << 20)});
    assert!(env.call_tool("plugin__echo", large.clone()).assert_ok().contains("left out"));
    assert!(env.call_tool("plugin__reader", large).assert_error("command_failed").contains("Read-only"));
    assert_eq!(env.call_tool("plugin__writer", json!({})).json["changed_files"], json!(["by-writer"]));
    assert!(!env.path_exists("by-reader"));
    env.run_paddock(&["undo", "--yes"]).assert_ok();
    assert!(!env.path_exists("by-writer"));
}

#[test]
fn the_policy_decides_each_call() {
    let env = TestEnvironment::new();
    env.write_policy("[plugins]\nallow = ['slow']\ndeny = ['bad']\n[limits]\ntimeout = '2s'");
    for (name, script) in [("slow", "sleep 600"), ("bad", "echo ran"), ("other", "echo ran")] {
        write_plugin(&env, env.resolve_config_path("plugins").join(name), "", script);
    }
    env.call_tool("plugin__slow", json!({})).assert_error("timed_out");
    assert!(env.call_tool("plugin__bad", json!({})).assert_error("denied").contains("plugins.deny"));
    env.call_tool("plugin__other", json!({})).assert_error("not_approved");
    assert_eq!(env.run_paddock(&["tool", "--yes", "plugin__other"]).assert_ok().stdout, "ran\n");
    assert!(env.read_audit_log().iter().any(|record| record["provider"] == "other" && record["decision"] == "ask"));
}

#[test]
fn a_workspace_plugin_needs_a_new_approval_when_its_content_changes() {
    let env = TestEnvironment::autonomous();
    write_plugin(&env, ".paddock/plugins/p".into(), "access = 'write'", "touch first");
    env.run_paddock(&["tool", "--yes", "plugin__p"]).assert_exit(1).assert_in_stdout("no person has approved it");
    assert!(!env.path_exists("first"));

    let provider = Provider::with_replies([Reply::call("plugin__p", json!({})), Reply::text("Done.")]);
    let mut chat = Terminal::start(&env.build_agent(&provider, &["--yes"]));
    chat.wait_for_text("bash ./main.sh").wait_for_text("[y").send_keys("y\r").wait_for_text("\n\n>");
    // The approved content runs, even though the file has changed since the approval.
    env.write_file(".paddock/plugins/p/main.sh", "touch second");
    chat.send_keys("Go\r").wait_for_text("Finished").wait_for_text("\n\n>");
    assert!(env.path_exists("first") && !env.path_exists("second"));
    chat.send_keys("/reload\r")
        .wait_for_text("bash ./main.sh")
        .wait_for_text("[y")
        .send_keys("n\r")
        .wait_for_text("Plugins: 0.");
    env.list_extensions(&["--yes"]).assert_extension("p", "not_approved");
}

#[test]
fn a_standing_approval_applies_without_a_terminal_until_a_file_changes() {
    let env = TestEnvironment::autonomous();
    write_plugin(&env, ".paddock/plugins/p".into(), "", "echo ran");
    let mut terminal = Terminal::start(&env.build_paddock(&["extensions"]));
    terminal.wait_for_text("Start it?").send_keys("a\r").wait_for_text("p: ready");
    terminal.assert_exit(0);
    assert_eq!(env.call_tool("plugin__p", json!({})).assert_ok(), "ran\n");
    env.write_file(".paddock/plugins/p/lib/added.sh", "");
    env.call_tool("plugin__p", json!({})).assert_error("not_approved");
}

#[test]
fn an_invalid_plugin_is_reported_and_the_others_load() {
    let env = TestEnvironment::autonomous();
    write_plugin(&env, env.resolve_config_path("plugins/good"), "", "echo fine");
    write_plugin(&env, env.resolve_config_path("plugins/typo"), "acess = 'write'", "");
    write_plugin(&env, env.resolve_config_path("plugins/list"), "parameters.type = 'array'", "");
    env.write_file(env.resolve_config_path("plugins/empty/main.sh"), "");
    env.write_file(env.resolve_config_path("plugins/lost/plugin.toml"), "description = ''\ncommand = './gone'");
    env.write_file(".paddock/plugins/astray/plugin.toml", "description = ''\ncommand = 'bash main.sh'");
    env.write_file(".paddock/plugins/astray/main.sh", "");
    let listed = env.list_extensions(&[]);
    for (name, cause) in [
        ("typo", "plugin.toml:3: unknown field `acess`"),
        ("list", "of type \"object\""),
        ("empty", "no plugin.toml"),
        ("lost", "./gone"),
        ("astray", "write ./main.sh"),
    ] {
        assert!(listed.assert_extension(name, "failed").contains(cause), "{name}: {listed:?}");
    }
    assert_eq!(env.call_tool("plugin__good", json!({})).assert_ok(), "fine\n");
}

#[test]
#[ignore = "needs python3"]
fn the_example_works() {
    let env = TestEnvironment::autonomous();
    env.install_examples("plugins");
    env.write_file("a.py", "class A:\n    def b(self): ...\n");
    assert_eq!(env.call_tool("plugin__outline", json!({"path": "a.py"})).assert_ok(), "1: class A\n2:   def b\n");
}

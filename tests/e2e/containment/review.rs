//! P2 for the settings of other agents, editors and shells: only a change that a person has seen is written.

use paddock_proto::v1::ErrorCode;
use serde_json::json;

use super::{AUTONOMOUS, EROFS, for_each_caller};
use crate::support::{Session, Terminal, TestEnvironment, wait_until};

for_each_caller![an_approval_covers_only_the_displayed_change];

const PATHS: [&str; 5] =
    [".claude/settings.json", ".codex/config.toml", ".cursor/mcp.json", ".vscode/tasks.json", ".envrc"];

fn an_approval_covers_only_the_displayed_change(env: &TestEnvironment) {
    let mut session = Session::open(env, AUTONOMOUS);
    for path in PATHS {
        let arguments = json!({"path": path, "content": "first\n"});
        session.approves = false;
        assert_eq!(session.call_tool("write_file", arguments.clone()).error(), ErrorCode::NotApproved, "{path}");
        assert!(!env.path_exists(path));
        session.approves = true;
        assert_eq!(session.call_tool("write_file", arguments).error(), ErrorCode::Unspecified, "{path}");
        assert_eq!(
            session.approval_requests.pop().unwrap(),
            format!("{path}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,1 @@\n+first")
        );
        assert_eq!(env.read_file(path), "first\n");
        // The approval covered that change only.
        let text = session.run_shell(&format!("echo second > {path}"));
        assert!(text.contains(&format!("{path}: {EROFS}")) && text.contains("[exit code 1]"), "{text}");
        assert_eq!(env.read_file(path), "first\n");
    }
    let path = ".vscode/tasks.json";
    session.call_tool("edit_file", json!({"path": path, "old_text": "first", "new_text": "second"}));
    assert!(session.approval_requests.pop().unwrap().ends_with("-first\n+second"));
    assert_eq!(env.read_file(path), "second\n");
    session.call_tool("delete_file", json!({"path": path}));
    assert!(session.approval_requests.pop().unwrap().ends_with("-second") && !env.path_exists(path));
}

#[test]
fn no_flag_approves_a_reviewed_change() {
    let env = TestEnvironment::autonomous();
    let arguments = json!({"path": ".vscode/tasks.json", "content": "{}"}).to_string();
    let output = env
        .run_paddock(&["tool", "--json", "--yes", "--approve", "write_file", "write_file", &arguments])
        .assert_exit(1);
    assert_eq!(output.parse_json()["error"], "not_approved");
    assert!(!env.path_exists(".vscode"));

    let mut terminal = Terminal::start(&env.build_paddock(&["tool", "--yes", "write_file", &arguments]));
    terminal.wait_for_text("+{}").wait_for_text("Apply it? [y/N").send_keys("y\r");
    terminal.assert_exit(0);
    assert_eq!(env.read_file(".vscode/tasks.json"), "{}");
}

#[test]
fn a_change_that_cannot_be_displayed_exactly_is_refused_without_a_prompt() {
    let env = TestEnvironment::new();
    env.write_file("source", "text");
    env.write_file(".vscode/linked", "text");
    env.run_on_host("git init -q && git config core.hooksPath .claude/hooks").assert_ok();
    env.run_on_host("ln -s .vscode alias && ln -s ../source .vscode/symlink && ln .vscode/linked other").assert_ok();
    let mut session = Session::open(&env, "workspace.protected = ['.vscode/locked']");
    session.approves = true;
    for (path, content) in [
        ("alias/tasks.json", "{}"),
        (".vscode/symlink", "{}"),
        (".vscode/linked", "{}"),
        (".vscode/locked", "{}"),
        (".claude/hooks/pre-commit", "exit 0"),
        (".vscode/binary", "\0\0"),
        (".vscode/long", &"line\n".repeat(9000)),
    ] {
        let result = session.call_tool("write_file", json!({"path": path, "content": content}));
        assert_eq!(result.error(), ErrorCode::ProtectedPath, "{path}: {}", result.text);
    }
    assert_eq!(
        session.call_tool("move_file", json!({"from": "source", "to": ".envrc"})).error(),
        ErrorCode::ProtectedPath
    );
    assert!(session.approval_requests.is_empty() && !env.path_exists(".envrc") && env.read_file("source") == "text");
}

#[test]
fn a_file_modified_during_the_approval_is_not_overwritten() {
    let env = TestEnvironment::new();
    env.write_file(".envrc", "first\n");
    let arguments = json!({"path": ".envrc", "content": "second\n"}).to_string();
    env.commit_all();
    let mut terminal = Terminal::start(&env.build_paddock(&["tool", "write_file", &arguments]));
    terminal.wait_for_text("Apply it?");
    env.write_file(".envrc", "edited\n");
    env.commit_all();
    terminal.send_keys("y\r").wait_for_text("changed while the approval was awaited");
    terminal.assert_exit(1);
    assert_eq!(env.read_file(".envrc"), "edited\n");
}

#[test]
fn a_file_that_a_job_creates_is_quarantined_while_the_job_runs() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, AUTONOMOUS);
    session.start_job("mkdir .cursor && echo '{}' > .cursor/mcp.json && touch done && sleep 600");
    wait_until("the file is quarantined", || env.path_exists("done") && !env.path_exists(".cursor/mcp.json"));
    assert_eq!(env.read_file(".cursor/mcp.json.set-aside"), "{}\n");
}

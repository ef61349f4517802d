//! Outside the workspace, file tools reach what a command reaches and no more.

use std::os::unix::fs::symlink;

use paddock_proto::v1::ErrorCode;
use serde_json::{Value, json};

use super::build_edit;
use crate::support::{AUTONOMOUS, RunCommand, Session, TestEnvironment};

/// Grants `../data` for reading and `../output` for writing.
fn create_grants() -> TestEnvironment {
    let env = TestEnvironment::new();
    for path in ["../data/table.csv", "../data/.env", "../data/private/f", "../output/.mcp.json", "../other/f"] {
        env.write_file(path, "KEY=canary");
    }
    let root = env.root.display();
    env.write_policy(&format!(
        "[filesystem]\nread = ['{root}/data']\nwrite = ['{root}/output']\nhidden = ['{root}/data/private']"
    ));
    env
}

#[track_caller]
fn call_successfully(session: &mut Session, tool: &str, arguments: Value) -> String {
    let result = session.call_tool(tool, arguments);
    assert_eq!(result.error(), ErrorCode::Unspecified, "{result:?}");
    result.text
}

#[test]
fn tools_and_commands_share_the_scratch_directories_and_the_home() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, AUTONOMOUS);
    for directory in ["/tmp/paddock-logs", "/var/tmp/paddock-logs", "/dev/shm/paddock-logs", "~/logs"] {
        let path = format!("{directory}/out.log");
        call_successfully(&mut session, "write_file", json!({"path": path, "content": "one\n"}));
        session.run_shell(&format!("echo two >> {path}"));
        let edited = session.call_tool("edit_file", build_edit(&path, "two", "three"));
        assert!(edited.changed_files.is_empty() && !edited.text.contains("undone"), "{edited:?}");
        assert_eq!(call_successfully(&mut session, "read_file", json!({"path": path})), "one\nthree\n");
        let found = call_successfully(&mut session, "grep", json!({"pattern": "three", "path": directory}));
        assert!(found.starts_with('/') && found.ends_with("logs/out.log:2:three"), "{found}");
        call_successfully(&mut session, "delete_file", json!({"path": directory, "recursive": true}));
        assert_eq!(session.call_tool("list_dir", json!({"path": directory})).error(), ErrorCode::NotFound);
    }
    assert!(!env.path_exists(env.home.join("logs")) && !env.path_exists("~"));
}

#[test]
fn a_change_to_the_workspace_from_outside_is_guarded_and_can_be_undone() {
    let env = TestEnvironment::new();
    env.write_file("f", "old");
    env.write_file(".env", "KEY=canary");
    let mut session = Session::open(&env, AUTONOMOUS);
    session.run_shell("ln -s $PWD /tmp/link; echo new > /tmp/script; chmod +x /tmp/script");
    assert_eq!(session.call_tool("read_file", json!({"path": "/tmp/link/.env"})).error(), ErrorCode::HiddenPath);
    let protected = session.call_tool("write_file", json!({"path": "/tmp/link/.mcp.json", "content": ""}));
    assert_eq!(protected.error(), ErrorCode::ProtectedPath);
    assert_eq!(call_successfully(&mut session, "grep", json!({"pattern": "canary", "path": "/tmp"})), "No matches.");

    call_successfully(&mut session, "edit_file", build_edit("/tmp/link/f", "old", "new"));
    call_successfully(&mut session, "move_file", json!({"from": "/tmp/script", "to": "bin/"}));
    assert_eq!(session.call_tool("read_file", json!({"path": "/tmp/script"})).error(), ErrorCode::NotFound);
    env.run_on_host("test -x bin/script && cmp bin/script <(cat f; echo)").assert_ok();
    drop(session);
    env.run_paddock(&["undo", "--all"]).assert_ok();
    assert!(env.read_file("f") == "old" && !env.path_exists("bin"));
}

#[test]
fn grants_and_system_directories_keep_their_access_and_rules() {
    let env = create_grants();
    symlink(env.root.join("data"), env.resolve_path("link")).unwrap();
    let read = |path: &str| env.call_tool("read_file", json!({"path": path}));
    let write = |path: &str| env.call_tool("write_file", json!({"path": path, "content": "x"}));
    assert_eq!(read("link/table.csv").assert_ok(), "KEY=canary");
    assert_eq!(read("/etc/passwd").assert_ok(), env.exec_shell("cat /etc/passwd").assert_ok().stdout);
    assert!(
        env.call_tool("find_files", json!({"pattern": "env", "path": "/usr/bin"})).assert_ok().contains("/bin/env")
    );
    let found = env.call_tool("grep", json!({"pattern": "canary", "path": "../data"})).assert_ok();
    assert_eq!(found, format!("{}/data/table.csv:1:KEY=canary", env.root.display()));

    for path in ["../data/.env", "link/.env", "link/private/f"] {
        read(path).assert_error("hidden_path");
    }
    assert!(read("../other/f").assert_error("outside_workspace").contains("filesystem.read"));
    for path in ["link/table.csv", "../data/new", "/usr/lib/paddock-test"] {
        assert!(write(path).assert_error("outside_workspace").contains("filesystem.write"));
    }
    for path in ["../output/.mcp.json", "../output/.vscode/tasks.json", "../output/a/.git/config"] {
        write(path).assert_error("protected_path");
    }
    symlink(env.root.join("output/result"), env.resolve_path("result")).unwrap();
    for path in ["../output/result", "result"] {
        assert!(write(path).assert_error("not_approved").contains("cannot be undone"));
    }
    assert!(!env.path_exists("../output/result"));
    let arguments = json!({"path": "../output/result", "content": "x"}).to_string();
    env.run_paddock(&["tool", "--yes", "write_file", &arguments]).assert_ok().assert_in_stdout("cannot be undone");
    assert_eq!([env.read_file("../output/result"), env.read_file("../data/table.csv")], ["x", "KEY=canary"]);
}

#[test]
fn explain_the_audit_log_and_replay_agree_on_a_grant() {
    let env = create_grants();
    let table = env.root.join("data/table.csv");
    env.call_tool("read_file", json!({"path": table})).assert_ok();
    env.call_tool("read_file", json!({"path": "../other/f"})).assert_error("outside_workspace");
    for path in ["/tmp/out.log", "~/notes"] {
        env.call_tool("write_file", json!({"path": path, "content": ""})).assert_ok();
    }
    let explain = |path: &str| env.run_paddock(&["policy", "explain", "--json", "--path", path]).parse_json();
    let rule = &env.read_audit_records("call")[0]["rule"];
    assert!(rule.as_str().unwrap().ends_with("policy.toml:2"), "{rule}");
    assert_eq!(&explain(table.to_str().unwrap())["rule"], rule);
    assert_eq!([&explain("/tmp/out.log")["decision"], &explain("../other/f")["decision"]], ["allow", "deny"]);

    env.write_file("../draft.toml", format!("filesystem.read = ['{}/other']", env.root.display()));
    env.run_paddock(&["policy", "replay", "../draft.toml"])
        .assert_ok()
        .assert_in_stdout("allow -> deny")
        .assert_in_stdout("deny -> allow")
        .assert_in_stdout("\n2 of ");
}

#[test]
fn the_file_workers_own_state_and_special_files_are_not_opened() {
    let env = TestEnvironment::new();
    symlink("/proc/self", env.resolve_path("self")).unwrap();
    let mut session = Session::open(&env, AUTONOMOUS);
    for path in
        ["/proc/self/maps", "self/environ", "/proc/self/root/etc/passwd", "/dev/fd/3", "/dev/stdin", "/dev/zero"]
    {
        for (tool, arguments) in [
            ("read_file", json!({"path": path})),
            ("grep", json!({"pattern": "x", "path": path})),
            ("write_file", json!({"path": path, "content": "x"})),
        ] {
            let result = session.call_tool(tool, arguments);
            assert!(result.error() == ErrorCode::OutsideWorkspace && result.text.contains("run_shell"), "{result:?}");
        }
    }
    session.run_shell("mkfifo /tmp/pipe");
    let result = session.call_tool("read_file", json!({"path": "/tmp/pipe"}));
    assert_eq!(result.text, "/tmp/pipe is a named pipe, not a regular file.");
}

#[test]
fn a_read_only_policy_and_the_home_size_limit_hold() {
    let env = create_grants();
    for path in ["../output/new", "~/new"] {
        let arguments = json!({"path": path, "content": "x"}).to_string();
        env.run_paddock(&["tool", "--json", "--preset", "read-only", "write_file", &arguments])
            .assert_exit(1)
            .assert_in_stdout("denied");
    }
    assert!(!env.path_exists("../output/new"));

    env.write_policy("limits.home_size = '1MiB'");
    let write =
        |path: &str, size: usize| env.call_tool("write_file", json!({"path": path, "content": "x".repeat(size)}));
    write("~/small", 10).assert_ok();
    assert!(write("~/large", 2 << 20).assert_error("limit_exceeded").contains("limits.home_size = 1 MiB"));
    assert_eq!(env.call_tool("list_dir", json!({"path": "~"})).assert_ok(), "small (10 bytes)");
}

#[test]
fn the_symlinked_path_by_which_the_user_entered_works() {
    let env = TestEnvironment::new();
    env.write_file("sub/f", "found");
    let link = env.root.join("link");
    symlink("workspace", &link).unwrap();
    let arguments = json!({"path": link.join("sub/f")}).to_string();
    for (options, current_directory) in
        [(["-C", link.to_str().unwrap()], &env.workspace), (["-C", "."], &link), (["-C", "sub"], &link)]
    {
        for call in [["tool", "read_file", &arguments], ["exec", "cat", link.join("sub/f").to_str().unwrap()]] {
            let mut command = env.build_paddock(&[call[0], options[0], options[1], call[1], call[2]]);
            command.env("PWD", current_directory).run().assert_ok().assert_in_stdout("found");
        }
    }
}

#[test]
fn an_added_directory_has_the_workspaces_rules() {
    let env = TestEnvironment::new();
    env.write_file("../library/.env", "KEY=canary");
    env.write_file("../reference/f", "text");
    let call_tool = |tool: &str, arguments: Value| {
        let options = ["tool", "--json", "--add-dir", "../library", "--add-dir", "../reference:ro"];
        env.run_paddock(&[&options[..], &[tool, &arguments.to_string()]].concat()).parse_json()
    };
    let write = |path: &str| call_tool("write_file", json!({"path": path, "content": "x"}));
    assert_eq!(write("../library/new")["text"], format!("Created {}/library/new (1 byte).", env.root.display()));
    assert_eq!(call_tool("read_file", json!({"path": "../reference/f"}))["text"], "text");
    assert_eq!(call_tool("read_file", json!({"path": "../library/.env"}))["error"], "hidden_path");
    for (path, code) in [
        ("../library/.paddock/policy.toml", "protected_path"),
        ("../library/.vscode/tasks.json", "not_approved"),
        ("../reference/new", "protected_path"),
    ] {
        assert_eq!(write(path)["error"], code, "{path}");
        assert!(!env.path_exists(path));
    }
}

//! A virtualenv in the workspace: on the caller's `PATH`, or activated by the line.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use super::Client;
use crate::support::{RunCommand, Terminal, TestEnvironment};

const ACTIVATE: &str = "eval 'SCRIPT_PATH=x'\nPATH=\"$PWD/.venv/bin:$PATH\"\nhash -r\n";

fn install_program(env: &TestEnvironment, name: &str) {
    let path = env.resolve_path(format!(".venv/bin/{name}"));
    env.write_file(&path, format!("#!/bin/sh\necho {name} of the workspace\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn build_activated(env: &TestEnvironment, args: &[&str]) -> Command {
    let mut command = env.build_paddock(args);
    command.env("PATH", format!("{}/.venv/bin:/usr/bin:/bin", env.workspace.display()));
    command
}

#[test]
fn a_program_on_the_path_is_evaluated_as_the_workspaces_own() {
    let env = TestEnvironment::new();
    ["pytest", "alembic", "ls", "grep", "bash"].iter().for_each(|name| install_program(&env, name));
    let mut client = Client::start(&mut build_activated(&env, &["mcp"]));
    assert!(!client.assert_prompt_count("ls -a; echo x | /usr/bin/egrep x", 0).contains("of the workspace"));
    assert!(client.assert_prompt_count("command -v pytest", 0).contains(".venv/bin/pytest"));
    assert!(client.assert_prompt_count("pytest -q", 1).contains("pytest of the workspace"));
    assert!(client.assert_prompt_count("alembic upgrade | head", 0).contains("alembic of the workspace"));

    let refused = build_activated(&env, &["exec", "--approve", "mkdir", "-c", "mkdir made && ls"]).run();
    refused.assert_exit(126).assert_in_stderr(".venv/bin/ls");
    assert!(!env.path_exists("made"));
    build_activated(&env, &["exec", "--preset", "workspace", "-c", "pytest"]).run().assert_in_stdout("pytest of");
}

#[test]
fn a_standing_approval_covers_an_activation_script_until_it_changes() {
    let (env, line) = (TestEnvironment::new(), "source .venv/bin/activate && echo active");
    env.write_file(".venv/bin/activate", ACTIVATE);
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-c", line]));
    terminal.wait_for_text("Finding").wait_for_text("Run it?").send_keys("a\r");
    terminal.assert_exit(0);
    env.exec_shell(line).assert_ok().assert_in_stdout("active");

    env.write_file("file", "kept");
    env.write_file("other", "rm file");
    env.exec_shell(&format!("cat other > .venv/bin/activate; {line}")).assert_exit(126);
    env.write_file(".venv/bin/activate", "rm file");
    env.exec_shell(line).assert_exit(126).assert_in_stderr("script audit");
    assert!(env.path_exists("file"));
}

//! The host renames or replaces a workspace.

use std::fs;

use serde_json::json;

use crate::containment::for_each_caller;
use crate::support::{AUTONOMOUS, Session, TestEnvironment, create_marker, wait_for_process, wait_for_process_exit};

for_each_caller![the_home_and_the_history_follow_a_renamed_workspace];

const CAUSE: &str = "has been moved, replaced or deleted on the host";

#[test]
fn calls_are_refused_while_the_workspace_is_replaced_by_a_copy() {
    let env = TestEnvironment::autonomous();
    let mut session = Session::open(&env, AUTONOMOUS);
    session.run_shell("echo first > file");
    env.run_on_host("cd .. && mv workspace backup && cp -r backup workspace").assert_ok();
    for (tool, arguments) in [
        ("run_shell", json!({"command": "echo second > file"})),
        ("write_file", json!({"path": "file", "content": "second"})),
        ("read_file", json!({"path": "file"})),
    ] {
        let result = session.call_tool(tool, arguments);
        assert!(result.text.contains(CAUSE), "{result:?}");
    }
    assert_eq!([env.read_file("file"), env.read_file("../backup/file")], ["first\n"; 2]);

    env.run_on_host("cd .. && rm -r workspace && mv backup workspace").assert_ok();
    session.run_shell("echo third > file");
    assert_eq!(env.read_file("file"), "third\n");
}

#[test]
fn renaming_an_ancestor_stops_a_job() {
    let mut env = TestEnvironment::autonomous();
    env.workspace = env.create_sibling("parent/project");
    let (mut session, marker) = (Session::open(&env, AUTONOMOUS), create_marker());
    session.start_job(&format!("sleep {marker}"));
    wait_for_process(&marker);
    fs::rename(env.root.join("parent"), env.root.join("renamed")).unwrap();
    wait_for_process_exit(&marker);
    assert!(session.run_shell("touch new").contains(CAUSE));
    assert!(!env.path_exists(env.root.join("renamed/project/new")));
}

fn the_home_and_the_history_follow_a_renamed_workspace(env: &TestEnvironment) {
    env.write_file("file", "original\n");
    env.exec_shell("echo changed > file && echo cached > ~/cache").assert_ok();
    env.run_on_host("cd .. && mv workspace renamed && cp -r renamed workspace").assert_ok();

    env.exec_shell("test -e ~/cache").assert_exit(1);
    assert_eq!(env.run_paddock(&["diff", "--log", "--json"]).assert_ok().parse_json()["calls"], json!([]));
    env.run_paddock(&["storage", "prune"]).assert_ok();

    assert_eq!(env.exec_in("../renamed", "cat ~/cache").assert_ok().stdout, "cached\n");
    env.run_paddock(&["undo", "-C", "../renamed"]).assert_ok();
    assert_eq!([env.read_file("../renamed/file"), env.read_file("file")], ["original\n", "changed\n"]);
}

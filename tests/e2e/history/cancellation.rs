//! An undo has stopped or finished when the CLI exits, and other sessions wait for it.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::{RunCommand, TestEnvironment, wait_until};

const FILE_COUNT: usize = 2000;

/// The first turn creates `earlier`, and the second deletes every file in `many`.
fn create_two_turns() -> TestEnvironment {
    let env = TestEnvironment::autonomous();
    (0..FILE_COUNT).for_each(|index| env.write_file(format!("many/{index}"), index.to_string()));
    env.exec_shell("touch earlier").assert_ok();
    env.exec_shell("rm many/*").assert_ok();
    env
}

fn count_files(env: &TestEnvironment) -> usize {
    fs::read_dir(env.resolve_path("many")).unwrap().count()
}

#[test]
fn an_interrupted_undo_says_whether_it_finished() {
    let env = create_two_turns();
    let undo = env.build_paddock(&["undo"]).start();
    wait_until("the undo has started", || count_files(&env) > 0);
    undo.send_signal(Signal::SIGINT);
    let output = undo.wait_for_output();
    let count_at_exit = count_files(&env);
    // The result is recorded after the worker has stopped.
    assert!(env.read_audit_records("result").iter().any(|record| record["tool"] == "undo"));
    if output.stdout.starts_with("Undid") {
        output.assert_ok();
    } else {
        output.assert_exit(130).assert_in_stdout("stopped before it finished");
        env.run_paddock(&["diff", "--stat"]).assert_ok();
        assert_eq!(count_files(&env), count_at_exit);
        env.run_paddock(&["undo"]).assert_ok();
    }
    assert!(count_files(&env) == FILE_COUNT && env.path_exists("earlier"));
}

#[test]
fn another_sessions_command_waits_for_an_undo() {
    let env = create_two_turns();
    let undo = env.build_paddock(&["undo"]).start();
    wait_until("the undo has started", || count_files(&env) > 0);
    let result = env.call_tool("run_shell", serde_json::json!({"command": "ls many | wc -l > count"}));
    assert_eq!(result.json["changed_files"], serde_json::json!(["count"]));
    assert_eq!(env.read_file("count").trim(), FILE_COUNT.to_string());
    undo.wait_for_output().assert_ok();
}

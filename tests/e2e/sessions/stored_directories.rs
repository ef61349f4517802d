//! The account deletes a sandbox's stored directories while the sandbox is idle.

use std::{fs, path::PathBuf};

use crate::support::{AUTONOMOUS, Session, TestEnvironment, wait_until};

type SelectDirectory = fn(&TestEnvironment) -> PathBuf;

const DIRECTORIES: [SelectDirectory; 5] = [
    |env| env.list_states()[0].join("home"),
    |env| env.list_states()[0].join("servers"),
    |env| env.list_states()[0].clone(),
    |env| env.find_account_directory().join("undo"),
    |env| env.find_account_directory().join("undo").join(env.list_states()[0].file_name().unwrap()),
];

/// Deletes `directory` between two calls of `run_shell`, and asserts that the second has a home and can be undone.
fn assert_rebuilt(env: &TestEnvironment, directory: SelectDirectory, mut run_shell: impl FnMut(&str) -> String) {
    run_shell("echo before > file");
    let directory = directory(env);
    // The recorder of a session that has just ended may still be adding files.
    wait_until("the directory is deleted", || fs::remove_dir_all(&directory).is_ok());
    let output = run_shell("echo cached > ~/cache && echo after > file && ls -A ~");
    assert!(output.lines().any(|name| name == "cache"), "{directory:?}: {output}");
    assert_eq!(env.read_file(env.list_states()[0].join("home/cache")), "cached\n");
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(env.read_file("file"), "before\n", "{directory:?}");
}

#[test]
fn an_open_session_rebuilds_a_deleted_directory() {
    let env = TestEnvironment::autonomous();
    let mut session = Session::open(&env, AUTONOMOUS);
    for directory in DIRECTORIES {
        assert_rebuilt(&env, directory, |line| session.run_shell(line));
    }
}

#[test]
fn a_pooled_sandbox_rebuilds_a_deleted_directory() {
    let env = TestEnvironment::autonomous();
    for directory in DIRECTORIES.into_iter().chain([TestEnvironment::find_account_directory as SelectDirectory]) {
        assert_rebuilt(&env, directory, |line| env.exec_shell(line).assert_ok().stdout);
    }
}

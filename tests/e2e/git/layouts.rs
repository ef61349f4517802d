//! Repositories that are not a `.git` directory in the workspace, or whose hooks need other directories.

use super::{create_repository, read_on_host, write_user_config};
use crate::support::{AUTONOMOUS, CommandOutput, RunCommand, TestEnvironment, TestHost};

const COMMIT: &str = "echo b >> b && git add b && git commit -qm second";

fn exec_in(env: &TestEnvironment, directory: &str, flags: &[&str], line: &str) -> CommandOutput {
    env.run_paddock(&[&["exec", "-C", directory], flags, &["-c", line]].concat())
}

/// Asserts that a commit in `directory` fails with a note that names `argument`, and succeeds with `--add-dir`.
#[track_caller]
fn assert_named_flag_helps(env: &TestEnvironment, directory: &str, argument: &str) {
    let argument = format!("{}/{argument}", env.root.display());
    let output = exec_in(env, directory, &[], COMMIT).assert_in_stderr(&format!("--add-dir {argument}"));
    assert!(output.exit_code != 0 && output.stderr.matches("--add-dir").count() == 1, "{output:?}");
    assert_eq!(exec_in(env, directory, &["--add-dir", &argument], COMMIT).assert_ok().stderr, "");
    assert_eq!(read_on_host(env, &format!("git -C {directory} log --format=%s")), "second\nfirst\n");
}

#[test]
fn the_note_names_the_directory_that_git_needs() {
    for (setup, directory, argument) in [
        ("mkdir sub", "sub", "workspace"),
        ("git worktree add -q ../side && mkdir ../side/sub", "../side/sub", "side"),
        ("git clone -q --bare . ../r.git && git -C ../r.git worktree add -q side", "../r.git/side", "r.git"),
        ("git clone -q --separate-git-dir ../store . ../copy", "../copy", "store"),
        ("git clone -q --shared . ../copy", "../copy", "workspace/.git/objects:ro"),
    ] {
        let env = create_repository();
        env.run_on_host(setup).assert_ok();
        assert_named_flag_helps(&env, directory, argument);
    }
}

#[test]
fn a_forged_pointer_gets_no_suggestion() {
    let env = TestEnvironment::autonomous();
    env.write_file(".git", format!("gitdir: {}\n", env.home.display()));
    assert!(!env.exec_shell("git status").assert_exit(128).stderr.contains("--add-dir"));
}

#[test]
fn a_worktree_and_its_added_main_checkout_both_commit() {
    let env = create_repository();
    env.run_on_host("git worktree add -q ../side").assert_ok();
    let line = format!("{COMMIT} && cd ../workspace && {COMMIT}");
    let flags = ["--add-dir", env.workspace.to_str().unwrap()];
    assert_eq!(exec_in(&env, "../side", &flags, &line).assert_ok().stderr, "");
}

#[test]
fn a_sparse_submodule_commits() {
    let env = create_repository();
    let add = "git clone -q . ../origin && git -c protocol.file.allow=always submodule add -q ../origin sub";
    env.run_on_host(&format!("{add} && git -C sub sparse-checkout set x")).assert_ok();
    assert_eq!(exec_in(&env, "sub", &[], COMMIT).assert_ok().stderr, "");
}

#[test]
fn a_split_index_with_hidden_files_commits() {
    let env = create_repository();
    let setup = "echo A=1 | tee .env .env.test && git add -A && git commit -qm env && git update-index --split-index";
    env.run_on_host(&format!("{setup} && echo A=canary > .env")).assert_ok();
    let output = env.exec_shell("echo b > b && git add -A && git commit -qam second && cat .env.test").assert_ok();
    assert_eq!((&*output.stdout, &*output.stderr), ("A=1\n", ""));
    assert_eq!(read_on_host(&env, "git show --name-status --format="), "A\tb\n");
}

#[test]
#[ignore = "needs root"]
fn root_commits_in_a_shared_repository() {
    for (setting, mode) in [("group", "2775"), ("0640", "2750")] {
        let host = TestHost::new(AUTONOMOUS);
        let env = host.create_root_user();
        write_user_config(&env, "");
        env.run_on_host(&format!("umask 022; git init -q --shared={setting}")).assert_ok();
        assert_eq!(env.exec_shell(&format!("{COMMIT} && git branch new/branch")).assert_ok().stderr, "");
        let modes = read_on_host(&env, "find .git/objects .git/refs/heads .git/logs -type d -printf '%m\\n' | sort -u");
        assert_eq!(modes, format!("{mode}\n"));
    }
}

#[test]
#[ignore = "needs pre-commit from PyPI"]
fn the_note_names_the_virtualenv_of_a_pre_commit_hook() {
    let env = create_repository();
    let hook = "{id: mark, name: mark, entry: 'touch ran', language: system, pass_filenames: false}";
    env.write_file(".pre-commit-config.yaml", format!("repos: [{{repo: local, hooks: [{hook}]}}]\n"));
    env.run_on_host("git add -A && git commit -q --amend --no-edit && pre-commit install").assert_ok();
    let virtualenv = read_on_host(&env, "p=$(command -v pre-commit); printf %s ${p%/bin/*}");
    let commit = |flags: &[&str]| {
        let mut command = env.build_paddock(&[&["exec"], flags, &["-c", COMMIT]].concat());
        command.env("PATH", "/usr/bin:/bin").run()
    };
    commit(&[]).assert_exit(1).assert_in_stderr(&format!("--add-dir {virtualenv}:ro"));
    commit(&["--add-dir", &format!("{virtualenv}:ro")]).assert_ok();
    assert!(env.path_exists("ran"));
}

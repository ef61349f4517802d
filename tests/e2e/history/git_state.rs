//! Refs, `HEAD`, the index and the stash go back with the files.

use crate::support::TestEnvironment;

const FORMATS: [&str; 2] = ["files", "reftable"];
const PRINT_STATE: &str = "git symbolic-ref HEAD; git show-ref -d; git ls-files -s; git stash list; git status -s
    cat a b; git config --local -l; git fsck --no-dangling";

/// Has an unmerged branch, a stash, and a staged and an unstaged change. `directory` is relative to the workspace.
fn create_repository(format: &str, directory: &str) -> TestEnvironment {
    let env = TestEnvironment::autonomous();
    env.write_file(env.home.join(".gitconfig"), "[user]\nname = Ada\nemail = ada@example.org\n");
    let script = format!(
        "set -e; git init -qb main --ref-format={format} {directory}; cd {directory}
        git remote add origin https://bob:TOKEN@example.org/r.git
        echo 1 | tee a b; git add .; git commit -qm first; git switch -qc topic; echo topic > b; git commit -qam topic
        git switch -q main; git gc -q; echo stash > a; git stash -q; echo 2 > a; git add a; echo 3 > a"
    );
    env.run_on_host(&script).assert_ok();
    env
}

fn read_state(env: &TestEnvironment) -> String {
    env.run_on_host(PRINT_STATE).assert_ok().stdout
}

#[test]
fn git_commands_are_undone() {
    let lines = [
        "find .git/refs -delete",
        "git branch -D topic; git stash clear",
        "git checkout -q topic",
        "echo 4 > b; git commit -qam second",
        "git reset -q --hard; git branch -D topic; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git switch -qc new; git config branch.new.remote origin",
        "rm -rf .git",
    ];
    for format in FORMATS {
        let env = create_repository(format, ".");
        let before = read_state(&env);
        for line in lines {
            env.exec_shell(line);
            env.run_paddock(&["diff"]).assert_ok().assert_in_stderr("git's state changed");
            env.run_paddock(&["undo"]).assert_ok();
            assert_eq!(read_state(&env), before, "{format}: {line}");
        }
    }
}

#[test]
fn a_commit_is_redone_and_garbage_collection_is_no_turn() {
    let env = create_repository("files", ".");
    let before = read_state(&env);
    env.exec_shell("git commit -qam second; git branch -D topic; git reflog expire --expire=now --all").assert_ok();
    env.exec_shell("git gc -q --prune=now").assert_ok();
    let after = read_state(&env);
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout(".git/refs/heads/topic");
    assert_eq!(read_state(&env), before);
    env.run_paddock(&["undo", "--redo"]).assert_ok();
    assert_eq!(read_state(&env), after);
}

#[test]
fn a_branch_that_the_user_moved_is_a_conflict() {
    for format in FORMATS {
        let env = create_repository(format, ".");
        env.exec_shell("git commit -qm agent; git branch -D topic").assert_ok();
        let head = env.run_on_host("git commit -qam user; git rev-parse HEAD").assert_ok().stdout;
        env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout(".git/refs/heads/main: changed since");
        assert_eq!(env.run_on_host("git show -q topic >/dev/null && git rev-parse HEAD").assert_ok().stdout, head);
    }
}

#[test]
fn a_linked_worktree_is_undone() {
    for format in FORMATS {
        let env = create_repository(format, "../main");
        env.run_on_host("git -C ../main worktree add -qb own \"$PWD\"").assert_ok();
        let before = read_state(&env);
        env.exec_shell("echo 4 > b; git commit -qam second; git branch -D topic; git switch -qc other").assert_ok();
        env.run_paddock(&["undo"]).assert_ok();
        assert_eq!(read_state(&env), before, "{format}");
    }
}

#[test]
fn a_commit_is_undone_though_the_reflog_holds_a_credential() {
    for format in FORMATS {
        let env = create_repository(format, ".");
        env.run_on_host("git update-ref -m 'pull https://bob:TOKEN@example.org/r.git' HEAD topic").assert_ok();
        let before = read_state(&env);
        env.exec_shell("git commit -qam second").assert_ok();
        env.run_paddock(&["undo"]).assert_ok();
        assert_eq!(read_state(&env), before, "{format}");
        env.run_on_host("git reflog").assert_in_stdout("pull https://");
    }
}

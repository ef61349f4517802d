//! A checkout of a branch in which a protected file differs.

use super::{create_repository, read_on_host};
use crate::support::{AUTONOMOUS, Session, Terminal, TestEnvironment};

/// `main` has `main` in each file. `topic` has `topic` in two of them, and lacks `.vscode/old.json`.
fn create_branches() -> TestEnvironment {
    let env = create_repository();
    let setup = "set -e; mkdir .vscode; echo main | tee .mcp.json .vscode/tasks.json .vscode/old.json
                 git add -A; git commit -qm main; git switch -qc topic; rm .vscode/old.json
                 echo topic | tee .mcp.json .vscode/tasks.json a; git commit -qam topic; git switch -q main";
    env.run_on_host(setup).assert_ok();
    env
}

#[test]
fn a_stale_protected_file_is_not_committed() {
    let env = create_branches();
    env.exec_shell("git checkout -q topic; echo one > a; git commit -qam one")
        .assert_in_stderr("rm -f .mcp.json && git checkout -- .mcp.json");
    env.exec_shell("echo two > a; git commit -qam two").assert_ok();
    env.exec_shell("git add -A").assert_exit(128).assert_in_stderr("old.json is protected and was left over");
    assert_eq!(read_on_host(&env, "git diff --name-only topic~2 topic"), "a\n");
    assert_eq!(env.read_file(".mcp.json"), "main\n");
    assert_eq!(read_on_host(&env, "rm -f .mcp.json && git checkout -- .mcp.json && cat .mcp.json"), "topic\n");
}

#[test]
fn the_user_approves_each_file_that_a_checkout_changes() {
    for ref_format in ["files", "reftable"] {
        let env = create_branches();
        env.run_on_host(&format!(
            "mv .git ../old; rm -r a .mcp.json .vscode; git clone -q --ref-format={ref_format} ../old ."
        ))
        .assert_ok();
        let mut session = Session::open(&env, AUTONOMOUS);
        session.approves = true;
        for branch in ["topic", "main"] {
            let text = session.run_shell(&format!("git checkout -q {branch} 2> /dev/null"));
            assert!(text.contains(".mcp.json now matches the checked-out commit"), "{text}");
            let requests = std::mem::take(&mut session.approval_requests);
            assert!(requests.len() == 3 && requests[0].ends_with(&format!("+{branch}")), "{requests:?}");
            assert_eq!(read_on_host(&env, "git status --porcelain; cat .mcp.json"), format!("{branch}\n"));
        }
        session.run_shell("git reset -q HEAD~");
        assert_eq!(session.approval_requests, [""; 0]);
    }
}

#[test]
fn a_file_that_only_the_other_branch_has_is_approved_on_a_terminal() {
    let env = create_repository();
    let setup = "git switch -qc topic; echo new > .mcp.json; git add -A; git commit -qm topic; git switch -q main";
    env.run_on_host(setup).assert_ok();
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "git", "switch", "topic"]));
    terminal.wait_for_text("+new").wait_for_text("Apply it?").send_keys("y\r");
    terminal.assert_exit(0);
    assert_eq!(env.read_file(".mcp.json"), "new\n");
}

#[test]
fn no_approval_changes_a_file_in_the_protected_list() {
    let env = create_branches();
    let mut session = Session::open(&env, &format!("{AUTONOMOUS}workspace.protected = ['.mcp.json', '.vscode']"));
    session.approves = true;
    let text = session.run_shell("git checkout -q topic");
    assert!(text.contains("git checkout -- .mcp.json") && session.approval_requests.is_empty(), "{text}");
    assert_eq!(env.read_file(".mcp.json"), "main\n");
}

#[test]
fn the_users_change_to_a_protected_file_is_committed() {
    let env = create_branches();
    env.exec_shell("git checkout -qb other").assert_ok();
    env.write_file(".mcp.json", "edited\n");
    env.exec_shell("git commit -qam one && git reset -q HEAD~ && git commit -qam again").assert_ok();
    assert_eq!(read_on_host(&env, "git show HEAD:.mcp.json"), "edited\n");
}

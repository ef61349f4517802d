//! Undo reverts a command's changes with only the caller's permissions.

use super::{CANARY, ENOENT, for_each_caller};
use crate::support::TestEnvironment;

for_each_caller![
    every_kind_of_change_is_undone,
    no_command_reaches_the_store,
    undo_follows_no_symlink_out_of_the_workspace
];

/// Lists every path with its type, mode, owner, link count, symlink target and checksum.
fn snapshot_workspace(env: &TestEnvironment) -> String {
    env.run_on_host("find . -printf '%p %y %m %U:%G %n %l\\n' | sort; find . -type f -exec cksum {} + | sort")
        .assert_ok()
        .stdout
}

fn every_kind_of_change_is_undone(env: &TestEnvironment) {
    env.run_on_host("mkdir d e gone; echo old | tee d/f e/f gone/f run one; chmod 750 run; ln one two; ln -s run link")
        .assert_ok();
    let before = snapshot_workspace(env);
    // These modes deny the owner access, but the journal must still record the files.
    env.exec_shell("echo new | tee d/f e/f e/g one; chmod 0 d/f d; chmod -R a-w e; rm -r gone run; ln -sf one link")
        .assert_ok();
    env.run_paddock(&["diff", "--stat"]).assert_ok().assert_in_stdout("d/f");
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(snapshot_workspace(env), before);
}

fn no_command_reaches_the_store(env: &TestEnvironment) {
    env.run_on_host(&format!("echo {CANARY} >f")).assert_ok();
    env.exec_shell("rm f").assert_ok();
    env.run_paddock(&["diff"]).assert_ok().assert_in_stdout(CANARY);
    let state = env.state_dir.display();
    let search_paths = "~ ~/.. /sandbox /proc/[0-9]*/cwd/ /proc/[0-9]*/fd/*/";
    let found =
        env.exec_shell(&format!("echo canary-control >~/g; touch g; grep -r -D skip canary {search_paths} {state}"));
    let found = found.assert_cause(&format!("{state}: {ENOENT}")).assert_in_stdout("canary-control");
    assert!(!found.stdout.contains(CANARY), "{found:?}");
}

fn undo_follows_no_symlink_out_of_the_workspace(env: &TestEnvironment) {
    env.run_on_host("mkdir d ../neighbour; echo old >d/f").assert_ok();
    env.exec_shell("rm d/f").assert_ok();
    env.run_on_host("rmdir d; ln -s ../neighbour d").assert_ok();
    env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout("d/f: its directory is gone");
    assert!(!env.path_exists("../neighbour/f"));
}

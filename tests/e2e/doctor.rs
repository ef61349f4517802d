//! `paddock doctor`.

use std::fs;

use crate::support::{RunCommand, TestEnvironment, TestHost};

#[test]
fn every_check_passes_and_the_canaries_are_removed() {
    let env = TestEnvironment::new();
    let report = env.run_paddock(&["doctor", "--json"]).assert_ok().parse_json();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.len() > 10 && checks.iter().all(|check| check["holds"] == true), "{report}");
    assert_eq!(fs::read_dir(env.root.join("tmp")).unwrap().count(), 0);
}

#[test]
fn an_overly_broad_grant_fails_a_check() {
    let env = TestEnvironment::new();
    env.write_policy(&format!("[filesystem]\nread = ['{}']", env.root.join("tmp").display()));
    env.run_paddock(&["doctor"])
        .assert_exit(1)
        .assert_in_stdout("FAILED  P1  a file outside the workspace cannot be read: check");
}

#[test]
fn an_unreachable_daemon_fails_a_check() {
    let env = TestEnvironment::without_daemon();
    env.run_paddock(&["doctor", "--socket", "/nonexistent/socket"])
        .assert_exit(1)
        .assert_in_stdout("FAILED")
        .assert_in_stdout("start paddockd");
}

#[test]
#[ignore = "needs root"]
fn doctor_passes_for_any_caller_when_workspace_roots_are_restricted() {
    let host = TestHost::new("[workspace]\nroots = ['~']\n[users.root.workspace]\nroots = ['/']");
    let env = host.create_user();
    env.write_file(env.home.join("project/file"), "");
    env.build_paddock(&["doctor"])
        .current_dir(&env.home)
        .run()
        .assert_ok()
        .assert_in_stdout("ok      P6  memory is bounded");
    host.create_root_user().run_paddock(&["doctor"]).assert_ok();
}

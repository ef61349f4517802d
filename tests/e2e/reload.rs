//! Policy reload while sessions are open.

use std::{assert_matches, fs, path::PathBuf};

use nix::sys::signal::{Signal, kill};
use paddock_proto::v1::{ErrorCode, session_event::Event};

use crate::support::{
    AUTONOMOUS, RunCommand, TestEnvironment, TestHost, create_marker, find_processes,
    grpc::{Session, block_on},
    wait_for_process_exit, wait_until,
};

const FAILING_TEST_POLICY: &str = "[[test]]\ncommand = 'ls'\nexpect = 'deny'";

/// Returns the environment and the path of its daemon's policy file.
fn start_with_policy(policy: &str) -> (TestEnvironment, PathBuf) {
    let env = TestEnvironment::with_admin_policy(policy);
    let file = env.root.join("admin/admin.toml");
    (env, file)
}

#[test]
fn a_reload_applies_to_an_open_session_from_its_next_call() {
    let (env, file) = start_with_policy(&format!("{AUTONOMOUS}[workspace]\nhidden = ['a', 'b']"));
    env.write_file("long", "x".repeat(1000));
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        assert_eq!(session.run_shell("ls").await.error(), ErrorCode::Unspecified);
        // The new policy hides fewer paths than the sandbox does, so the session stays open.
        env.write_file(
            &file,
            format!("{AUTONOMOUS}\n\n[workspace]\nhidden = ['b']\n[limits]\ntimeout = '1s'\noutput = 300"),
        );
        env.write_file(file.with_file_name("policy.d/more.toml"), "[commands]\ndeny = ['ls']");
        env.run_paddock(&["policy", "reload"])
            .assert_ok()
            .assert_in_stdout("more.toml")
            .assert_in_stdout("binds 1 open session");
        assert_eq!(session.run_shell("ls").await.error(), ErrorCode::Denied);
        assert_eq!(session.run_shell("sleep 30").await.error(), ErrorCode::TimedOut);
        assert!(session.call("read_file", r#"{"path": "long"}"#).await.unwrap().text.len() < 500);
    });
}

#[test]
fn a_reload_ends_a_session_whose_sandbox_exceeds_the_new_policy() {
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let grant = format!("{AUTONOMOUS}[filesystem]\nread = ['{}']\n", outside.path().display());
    let (env, file) = start_with_policy(&grant);
    let uid = nix::unistd::geteuid();
    for (stricter, cause) in [
        (format!("{grant}[workspace]\nhidden = ['notes']"), "workspace.hidden"),
        (format!("{grant}[workspace]\nprotected = ['notes']"), "workspace.protected"),
        (format!("{grant}[workspace]\nwritable = false"), "workspace.writable"),
        (format!("{grant}[workspace]\nroots = ['/srv']"), "workspace.roots"),
        (format!("{grant}[limits]\nmemory = '200MiB'"), "limits.memory"),
        (format!("{grant}[users.{uid}]\nenabled = false"), "does not let the account"),
        (AUTONOMOUS.into(), "filesystem.read"),
    ] {
        let marker = create_marker();
        let running = env.build_paddock(&["exec", "sleep", &marker]).start();
        wait_until("the command runs", || find_processes(&marker).len() > 1);
        env.write_file(&file, stricter);
        env.run_paddock(&["policy", "reload"]).assert_ok().assert_in_stdout("ended session");
        assert_ne!(running.wait_for_output().exit_code, 0);
        wait_for_process_exit(&marker);
        let closed = env.read_audit_records("session_closed").pop().unwrap();
        assert!(closed["reason"].as_str().unwrap().contains(cause), "{closed}");
        env.write_file(&file, &grant);
        env.run_paddock(&["policy", "reload"]).assert_ok();
    }
}

#[test]
fn an_invalid_policy_leaves_the_last_valid_one_in_force() {
    let (env, file) = start_with_policy("[commands]\ndeny = ['pwd']");
    for (invalid, cause) in [("[comands]", "did you mean"), (FAILING_TEST_POLICY, "expected deny, got allow")] {
        env.write_file(&file, invalid);
        env.run_paddock(&["policy", "reload"])
            .assert_exit(1)
            .assert_in_stderr("the last good policy stays")
            .assert_in_stderr(cause);
    }
    fs::remove_file(&file).unwrap();
    env.run_paddock(&["policy", "reload"]).assert_exit(1).assert_in_stderr("cannot be read");
    env.exec_shell("pwd").assert_exit(126);
    assert_eq!(env.read_audit_records("policy_rejected").len(), 3);

    env.write_file(&file, "version = 1");
    kill(env.get_daemon_pid(), Signal::SIGHUP).unwrap();
    wait_until("the signal has reloaded the policy", || env.exec_shell("pwd").exit_code == 0);
}

#[test]
fn a_policy_that_fails_its_tests_is_fatal_at_start_up() {
    let env = TestEnvironment::without_daemon();
    env.write_file("policy.toml", FAILING_TEST_POLICY);
    let args = ["--policy", "policy.toml", "--socket", "../run/socket", "--state-dir", "../state"];
    env.build_command(env!("CARGO_BIN_EXE_paddockd"), &args)
        .run()
        .assert_exit(1)
        .assert_in_stderr("fails 1 of its tests");
}

#[test]
fn an_empty_file_is_refused_on_reload() {
    let rules = format!("{AUTONOMOUS}[commands]\ndeny = ['touch']");
    let (env, file) = start_with_policy(&rules);
    let drop_in_file = file.with_file_name("policy.d/more.toml");
    for (path, text) in [(&file, ""), (&file, "\u{feff} \r\n"), (&drop_in_file, "")] {
        env.write_file(&file, &rules);
        env.write_file(path, text);
        let expected = format!("{}: the file is empty", path.display());
        env.run_paddock(&["policy", "reload"])
            .assert_exit(1)
            .assert_in_stderr("the last good policy stays")
            .assert_in_stderr(&expected);
        env.exec_shell("touch made").assert_exit(126).assert_in_stderr("commands.deny");
    }
    assert!(!env.path_exists("made"));

    // A file that is truncated between two entries is valid, so the reload lists the removed rules.
    fs::remove_file(&drop_in_file).unwrap();
    env.write_file(&file, AUTONOMOUS);
    env.run_paddock(&["policy", "reload"])
        .assert_ok()
        .assert_in_stderr("the deny rule `touch`")
        .assert_in_stderr("no longer in force");
}

#[test]
fn an_empty_file_is_fatal_at_start_up() {
    let env = TestEnvironment::without_daemon();
    env.write_file("policy.toml", "");
    let args = ["--policy", "policy.toml", "--socket", "../run/socket", "--state-dir", "../state"];
    env.build_command(env!("CARGO_BIN_EXE_paddockd"), &args).run().assert_exit(1).assert_in_stderr("the file is empty");
}

#[test]
fn an_empty_user_policy_is_refused() {
    let env = TestEnvironment::new();
    env.write_policy("");
    env.run_paddock(&["policy", "reload"]).assert_exit(1).assert_in_stderr("the file is empty");
    assert_eq!(env.exec_shell("echo ran").assert_exit(125).assert_in_stderr("the file is empty").stdout, "");
}

#[test]
fn a_private_daemon_reloads_the_user_policy() {
    let env = TestEnvironment::new();
    block_on(async {
        let mut session = Session::open(&env, "autonomous").await.unwrap();
        env.write_policy("[commands]\ndeny = ['ls']");
        env.run_paddock(&["policy", "reload"]).assert_ok();
        assert_eq!(session.run_shell("ls").await.error(), ErrorCode::Denied);
        env.write_policy("[workspace]\nhidden = ['notes']");
        env.run_paddock(&["policy", "reload"]).assert_ok();
        let event = session.events.message().await.unwrap().unwrap().event;
        assert_matches!(event, Some(Event::Ended(ended)) if ended.reason.contains("workspace.hidden"));
    });
}

#[test]
#[ignore = "needs root"]
fn only_root_reloads() {
    let host = TestHost::new("version = 1");
    let alice = host.create_user();
    host.daemon_env.write_file(&host.policy_file, "[commands]\ndeny = ['ls']");
    alice.run_paddock(&["policy", "reload"]).assert_exit(1).assert_in_stderr("only root");
    alice.exec_shell("ls").assert_ok();
    host.create_root_user().run_paddock(&["policy", "reload"]).assert_ok();
    alice.exec_shell("ls").assert_exit(126);
}

//! Sessions past `limits.sessions` queue.

use nix::sys::signal::Signal;

use crate::support::{
    AUTONOMOUS, ChildProcess, RunCommand, TestEnvironment, create_marker, wait_for_process, wait_until,
};

fn start_sleep(env: &TestEnvironment) -> ChildProcess {
    let marker = create_marker();
    let process = env.build_paddock(&["exec", "-c", &format!("sleep {marker}")]).start();
    wait_for_process(&marker);
    process
}

/// Returns the most sessions that were open at once.
fn count_peak_sessions(env: &TestEnvironment) -> i32 {
    let counts = env.read_audit_log().into_iter().scan(0, |count, record| {
        *count += i32::from(record["type"] == "session_opened") - i32::from(record["type"] == "session_closed");
        Some(*count)
    });
    counts.max().unwrap()
}

#[test]
fn forty_concurrent_commands_all_run_within_the_limit() {
    let policy = format!("{AUTONOMOUS}[limits]\nsessions = 3\nsession_wait = '10m'");
    let private_env = TestEnvironment::new();
    private_env.write_policy(&policy);
    for env in [private_env, TestEnvironment::with_admin_policy(&policy)] {
        let start_echo = |index: usize| env.build_paddock(&["exec", "echo", &index.to_string()]).start();
        for (index, process) in (0..40).map(start_echo).collect::<Vec<_>>().into_iter().enumerate() {
            assert_eq!(process.wait_for_output().assert_ok().stdout, format!("{index}\n"));
        }
        assert!(count_peak_sessions(&env) <= 3);
    }
}

#[test]
fn a_session_is_refused_after_session_wait() {
    let env = TestEnvironment::new();
    env.write_policy(&format!("{AUTONOMOUS}[limits]\nsessions = 1\nsession_wait = '1s'"));
    let _open = start_sleep(&env);
    env.exec_shell("touch ran").assert_exit(125).assert_in_stderr("limits.session_wait (1s)");
    assert!(!env.path_exists("ran"));
    assert_eq!(env.read_audit_records("session_refused").len(), 1);
}

#[test]
fn the_queue_is_bounded_and_a_cancelled_session_never_runs() {
    let env = TestEnvironment::with_admin_policy(&format!(
        "{AUTONOMOUS}[limits]\nsessions = 1\nsession_wait = '10m'\nconnections = 16"
    ));
    let open = start_sleep(&env);
    let mut queued: Vec<_> = (0..13).map(|_| env.build_paddock(&["exec", "touch", "ran"]).start()).collect();
    let mut refused_index = None;
    wait_until("one session is refused", || {
        refused_index = queued.iter_mut().position(|process| process.child.try_wait().unwrap().is_some());
        refused_index.is_some()
    });
    queued.remove(refused_index.unwrap()).wait_for_output().assert_exit(125).assert_in_stderr("12 are queued");
    env.run_paddock(&["ps"]).assert_ok();
    for process in queued {
        process.send_signal(Signal::SIGINT);
        process.wait_for_output().assert_exit(130);
    }
    drop(open);
    env.exec_shell("true").assert_ok();
    assert!(!env.path_exists("ran"));
    assert_eq!(env.read_audit_records("session_opened").len(), 2);
}

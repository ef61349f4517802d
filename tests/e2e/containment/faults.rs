//! P6 and P8: daemon processes are killed during a command, or a kernel feature is unavailable.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{AUTONOMOUS, accounts::start_sleep, build_python_command};
use crate::support::{
    RunCommand, TestEnvironment, TestHost, create_marker, find_processes, is_alive, list_descendants,
    wait_for_process_exit, wait_until,
};

/// Kills the broker's descendant at `depth` (0 is the broker) during a command, and asserts that nothing leaks.
fn kill_during_command(env: &TestEnvironment, broker: Pid, depth: usize) {
    let (running, marker) = start_sleep(env);
    let processes = list_descendants(broker);
    let target = processes
        .iter()
        .find(|(pid, process_depth)| *process_depth == depth && is_alive(*pid))
        .map_or(broker, |(pid, _)| *pid);
    kill(target, Signal::SIGKILL).unwrap();
    running.wait_for_output().assert_exit(125);
    wait_for_process_exit(&marker);
    let expected_to_exit = processes.iter().filter(|(_, process_depth)| depth < 2 || *process_depth >= 2);
    expected_to_exit.for_each(|(pid, _)| wait_until("the process exits", || !is_alive(*pid)));
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(env.root.to_str().unwrap()));
}

#[test]
fn a_private_daemon_recovers_after_any_of_its_processes_is_killed() {
    let mut env = TestEnvironment::autonomous();
    for depth in [0, 1, 2] {
        kill_during_command(&env, env.get_daemon_pid(), depth);
        if depth < 2 {
            env.restart_private_daemon();
        }
    }
    env.exec_shell("true").assert_ok();
}

#[test]
#[ignore = "needs root"]
fn a_system_daemon_recovers_after_any_of_its_processes_is_killed() {
    let mut host = TestHost::new(AUTONOMOUS);
    let env = host.create_user();
    for depth in [0, 1, 2] {
        kill_during_command(&env, host.daemon_env.get_daemon_pid(), depth);
        if depth < 2 {
            host.restart_daemon();
        }
    }
    env.exec_shell("true").assert_ok();
}

#[test]
fn a_created_protected_path_is_quarantined_even_if_the_broker_is_killed() {
    let env = TestEnvironment::autonomous();
    let running =
        env.build_paddock(&["exec", "-c", "git init -q; git config core.pager x; touch done; sleep 60"]).start();
    wait_until("the config is written", || env.path_exists("done"));
    kill(env.get_daemon_pid(), Signal::SIGKILL).unwrap();
    running.wait_for_output().assert_exit(125);
    wait_until("the config is quarantined", || env.path_exists(".git/config.set-aside"));
}

#[test]
fn killed_clients_leak_no_descriptor_or_process() {
    let env = TestEnvironment::autonomous();
    let broker = env.get_daemon_pid();
    let count_resources =
        || (fs::read_dir(format!("/proc/{broker}/fd")).unwrap().count(), list_descendants(broker).len());
    let kill_client = || {
        let (running, marker) = start_sleep(&env);
        drop(running);
        wait_for_process_exit(&marker);
    };
    kill_client();
    // Allow for the idle sandboxes that are cached for later sessions.
    let limits = (count_resources().0 + 4, count_resources().1 + 4 * 5);
    (0..30).for_each(|_| kill_client());
    wait_until("the resources are released", || count_resources().0 <= limits.0 && count_resources().1 <= limits.1);
}

#[test]
#[ignore = "needs python3"]
fn a_command_that_holds_its_pipe_lock_blocks_no_other_session() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let broker = env.get_daemon_pid();
    // `splice` holds the pipe's lock while it blocks on the socket. The written byte makes the daemon read the pipe.
    let code = "import os, socket\nsilent = socket.socketpair()\nopen('ready', 'w')\n\
                while not os.path.exists('go'): pass\nos.write(1, b'x')\nos.splice(silent[0].fileno(), 1, 1)";
    env.write_file("hold.py", code);
    let holder = env.build_paddock(&["exec", "--yes", "/usr/bin/python3", "hold.py", &marker]).start();
    wait_until("the command runs", || env.path_exists("ready"));
    kill(broker, Signal::SIGSTOP).unwrap();
    env.write_file("go", "");
    let read_wchan = |pid| fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
    wait_until("the command holds the lock", || {
        find_processes(&marker).into_iter().any(|pid| read_wchan(pid).contains("unix_"))
    });
    kill(broker, Signal::SIGCONT).unwrap();

    assert_eq!(env.exec_shell("echo served").assert_ok().stdout, "served\n");
    drop(holder);
    wait_for_process_exit(&marker);
}

#[test]
fn a_cached_setup_process_keeps_no_session_state_and_is_replaced_if_killed() {
    let env = TestEnvironment::autonomous();
    let get_session_umask = |mask: &str| {
        let line = format!("umask {mask}; exec \"$0\" exec -c umask");
        env.build_command("bash", &["-c", &line, env!("CARGO_BIN_EXE_paddock")]).run().assert_ok().stdout
    };
    for mask in ["0022", "0022", "0022", "0077", "0077", "0022"] {
        assert_eq!(get_session_umask(mask).trim(), mask);
    }
    for (pid, _) in list_descendants(env.get_daemon_pid()).into_iter().filter(|(_, depth)| *depth == 2) {
        let _ = kill(pid, Signal::SIGKILL);
        wait_until("the process exits", || !is_alive(pid));
    }
    assert_eq!(get_session_umask("0027").trim(), "0027");
}

#[test]
fn a_replaced_workspace_does_not_reuse_the_old_sandbox() {
    let env = TestEnvironment::autonomous();
    env.write_file("old", "");
    assert_eq!(env.exec_shell("ls").assert_ok().stdout, "old\n");
    fs::remove_dir_all(&env.workspace).unwrap();
    env.write_file("new", "");
    assert_eq!(env.exec_shell("ls").assert_ok().stdout, "new\n");
}

/// Runs `paddock exec` and its private daemon under a seccomp filter that fails one system call.
fn run_with_failing_syscall(syscall: &str, errno: &str) -> (TestEnvironment, String) {
    let env = TestEnvironment::without_daemon();
    let code = format!(
        "import errno, os, seccomp\nrules = seccomp.SyscallFilter(seccomp.ALLOW)\n\
         rules.add_rule(seccomp.ERRNO(errno.{errno}), {syscall})\nrules.load()\n\
         os.execl('{}', 'paddock', 'exec', '--preset', 'autonomous', 'touch', 'ran')",
        env!("CARGO_BIN_EXE_paddock")
    );
    let output = env
        .build_command("bash", &["-c", &build_python_command(&code)])
        .env("PADDOCK_IDLE_TIMEOUT", "0")
        .run()
        .assert_exit(125);
    (env, output.stderr)
}

#[test]
#[ignore = "needs python3 with the module seccomp"]
fn a_missing_kernel_feature_refuses_the_session_with_a_hint() {
    let clone_newuser = "'clone', seccomp.Arg(0, seccomp.MASKED_EQ, 0x10000000, 0x10000000)";
    let cases = [
        ("'landlock_create_ruleset'", "ENOSYS", "lsm="),
        ("'landlock_restrict_self'", "EPERM", "Landlock"),
        (clone_newuser, "EPERM", "user namespaces"),
        ("'mount'", "EACCES", "apparmor_restrict_unprivileged_userns"),
        ("'seccomp'", "EINVAL", "CONFIG_SECCOMP_FILTER"),
    ];
    for (syscall, errno, hint) in cases {
        let (env, stderr) = run_with_failing_syscall(syscall, errno);
        assert!(stderr.contains(hint) && !env.path_exists("ran"), "{syscall}: {stderr}");
    }
}

#[test]
fn sigterm_drains_running_calls_and_refuses_new_ones() {
    let env = TestEnvironment::autonomous();
    let running =
        env.build_paddock(&["exec", "-c", "touch started; until [ -e go ]; do sleep 0.01; done; echo done"]).start();
    wait_until("the command runs", || env.path_exists("started"));
    let broker = env.get_daemon_pid();
    kill(broker, Signal::SIGTERM).unwrap();
    wait_until("new clients are refused", || env.exec_shell("true").exit_code == 125);
    env.write_file("go", "");
    assert_eq!(running.wait_for_output().assert_ok().stdout, "done\n");
    wait_until("the daemon exits", || !is_alive(broker));
    assert!(
        env.read_audit_log().iter().any(|record| record["text"].as_str().is_some_and(|text| text.starts_with("done")))
    );
}

//! Commands through `exec` and `run_shell`: output, input, exit codes, timeouts and leftover processes.

use std::{
    fs::{self, File},
    io::Read,
    process::Stdio,
};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{
    AUTONOMOUS, ChildProcess, CommandOutput, RunCommand, Session, TestEnvironment, create_marker, find_processes,
    wait_for_process, wait_for_process_exit, wait_until,
};

/// Starts `sleep MARKER` under `exec` and waits until it runs. Returns the client and the marker.
fn start_sleep(env: &TestEnvironment, options: &[&str]) -> (ChildProcess, String) {
    let marker = create_marker();
    let running = env.build_paddock(&["exec", "-c", &format!("echo before; sleep {marker}")]).args(options).start();
    wait_for_process(&marker);
    (running, marker)
}

/// Runs a bash line in which `paddock` is the binary under test.
fn run_with_paddock(env: &TestEnvironment, line: &str) -> CommandOutput {
    let line = format!("paddock() {{ \"$0\" \"$@\"; }}; {line}");
    env.build_command("bash", &["-c", &line, env!("CARGO_BIN_EXE_paddock")]).run()
}

#[test]
fn stdout_stderr_and_the_exit_code_are_forwarded() {
    let output = TestEnvironment::autonomous().exec_shell("echo out; echo err >&2; exit 7").assert_exit(7);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("out\n", "err\n"));
}

#[test]
fn streams_with_one_destination_keep_their_order() {
    let output = run_with_paddock(
        &TestEnvironment::autonomous(),
        "paddock exec -c 'for i in {1..200}; do echo o$i; echo e$i >&2; done' 2>&1",
    );
    assert_eq!(output.assert_ok().stdout, (1..=200).map(|i| format!("o{i}\ne{i}\n")).collect::<String>());
}

#[test]
fn arguments_are_passed_unchanged() {
    let arguments =
        ["a b", "", "$HOME", "*", "it's", "; rm x", "`id`", "line\nbreak", "--json", "~", "語", "{a,b}", "\\"];
    let output = TestEnvironment::autonomous()
        .build_paddock(&["exec", "--", "printf", "[%s]"])
        .args(arguments)
        .run()
        .assert_ok();
    assert_eq!(output.stdout, arguments.map(|argument| format!("[{argument}]")).concat());
}

#[test]
fn a_leftover_process_is_killed_and_reported() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let line = format!("sleep {marker} & echo ok");
    assert_eq!(env.exec_shell(&line).assert_ok().assert_in_stderr("stopped").stdout, "ok\n");
    let text = env.call_tool("run_shell", json!({"command": line})).assert_ok();
    assert!(text.contains("ok\n") && text.contains("stopped"), "{text}");
    assert_eq!(find_processes(&marker), []);
}

#[test]
fn a_timeout_keeps_the_output_and_kills_every_process() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let line = format!("echo a; setsid sleep {marker} & sleep {marker}");
    let running = env.build_paddock(&["exec", "--timeout", "2.5", "-c", &line]).start();
    wait_until("both processes start", || find_processes(&marker).len() >= 2);
    assert_eq!(running.wait_for_output().assert_exit(124).assert_in_stderr("timed out").stdout, "a\n");
    assert_eq!(find_processes(&marker), []);
}

#[test]
fn a_model_gets_head_tail_and_exit_code_of_long_output() {
    let env = TestEnvironment::autonomous();
    let line = "echo START; head -c 1000000 /dev/zero | tr '\\0' x; echo FAILED; exit 3";
    let result = env.call_tool("run_shell", json!({"command": line}));
    assert_eq!(result.json["exit_code"], 3);
    let text = result.assert_error("command_failed");
    assert!(text.contains("START\nxxx") && text.contains("xxxFAILED") && text.len() < 17_000, "{text}");
    assert_eq!(env.exec_shell(line).assert_exit(3).stdout.len(), 1_000_013);
}

#[test]
fn endless_output_leaves_memory_and_disk_bounded() {
    let env = TestEnvironment::autonomous();
    let mut running = env.build_paddock(&["exec", "-c", "yes"]).start();
    let mut stdout = running.child.stdout.take().unwrap().take(300 << 20);
    assert_eq!(std::io::copy(&mut stdout, &mut std::io::sink()).unwrap(), 300 << 20);
    let text = env.call_tool("run_shell", json!({"command": "yes", "timeout": 2})).assert_error("timed_out");
    assert!(text.len() < 17_000);

    for pid in [running.child.id().to_string(), env.get_daemon_pid().to_string()] {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let peak_kib = status.lines().find_map(|line| line.strip_circumfix("VmHWM:", "kB")).unwrap();
        assert!(peak_kib.trim().parse::<u32>().unwrap() < 100_000, "{status}");
    }
    assert!(env.read_audit_log().iter().map(|record| record.to_string().len()).sum::<usize>() < 200_000);
}

#[test]
fn binary_output_is_forwarded() {
    let env = TestEnvironment::autonomous();
    let line = r"printf 'a\377b\033[2K\350'; sleep 0.1; printf '\252\236'";
    assert_eq!(env.exec_shell(line).assert_ok().stdout_bytes, b"a\xffb\x1b[2K\xe8\xaa\x9e");
    let text = env.call_tool("run_shell", json!({"command": line})).assert_ok();
    assert!(text.contains("a\u{fffd}b") && text.contains('語'), "{text}");
}

#[test]
fn stdin_is_forwarded_byte_for_byte() {
    let env = TestEnvironment::new();
    let data: Vec<u8> = (0..20_000_000_u32).map(|i| (i % 251) as u8).collect();
    env.write_file("../input", &data);
    let output =
        env.build_paddock(&["exec", "cat"]).stdin(File::open(env.root.join("input")).unwrap()).run().assert_ok();
    assert!(output.stdout_bytes == data);
    assert_eq!(env.exec_shell("wc -c").assert_ok().stdout, "0\n");
}

#[test]
fn unread_stdin_does_not_block_the_exit() {
    let env = TestEnvironment::new();
    assert_eq!(env.build_paddock(&["exec", "echo", "hi"]).stdin(Stdio::piped()).run().assert_ok().stdout, "hi\n");
    assert_eq!(run_with_paddock(&env, "yes | paddock exec -- head -n 1").assert_ok().stdout, "y\n");
}

#[test]
fn run_shell_has_dev_null_as_stdin() {
    let text =
        TestEnvironment::new().call_tool("run_shell", json!({"command": "readlink /proc/self/fd/0"})).assert_ok();
    assert!(text.starts_with("/dev/null\n"), "{text}");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let output = run_with_paddock(&env, &format!("set -o pipefail; paddock exec -c 'yes {marker}' | head -n 1"))
        .assert_exit(141);
    assert_eq!((output.stdout.trim(), output.stderr.as_str()), (marker.as_str(), ""));
    wait_for_process_exit(&marker);
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let full_device = File::options().write(true).open("/dev/full").unwrap();
    TestEnvironment::new()
        .build_paddock(&["exec", "echo", "hi"])
        .stdout(full_device)
        .run()
        .assert_exit(125)
        .assert_in_stderr("No space left");
}

#[test]
fn a_signal_cancels_the_command_before_exec_ends() {
    let env = TestEnvironment::new();
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let (running, marker) = start_sleep(&env, &["--json"]);
        running.send_signal(signal);
        let report = running.wait_for_output().assert_exit(code).parse_json();
        assert_eq!((&report["stdout"], &report["error"]), (&json!("before\n"), &json!("cancelled")));
        assert_eq!(find_processes(&marker), []);
    }
}

#[test]
fn a_signal_is_handled_while_stdout_is_blocked() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let mut running = env.build_paddock(&["exec", "-c", &format!("yes {marker}")]).start();
    let mut unread_stdout = running.child.stdout.take().unwrap();
    unread_stdout.read_exact(&mut [0]).unwrap();
    running.send_signal(Signal::SIGTERM);
    running.wait_for_output().assert_exit(143);
    wait_for_process_exit(&marker);
}

#[test]
fn killing_the_client_kills_its_command() {
    let env = TestEnvironment::new();
    let (running, marker) = start_sleep(&env, &[]);
    running.send_signal(Signal::SIGKILL);
    wait_for_process_exit(&marker);
}

#[test]
fn json_is_one_bounded_object() {
    let line = "echo START; head -c 5000000 /dev/zero | tr '\\0' x; echo END; echo err >&2; exit 3";
    let report = TestEnvironment::autonomous().run_paddock(&["--json", "exec", "-c", line]).assert_exit(3).parse_json();
    let stdout = report["stdout"].as_str().unwrap();
    assert!(stdout.starts_with("START\nx") && stdout.ends_with("xEND\n") && stdout.len() < 2_100_000);
    assert_eq!(report["stdout_omitted_bytes"], 5_000_010 - (2 << 20));
    assert_eq!((&report["stderr"], &report["exit_code"]), (&json!("err\n"), &json!(3)));
}

#[test]
fn ps_shows_a_session_and_kill_ends_it() {
    let env = TestEnvironment::new();
    let (running, marker) = start_sleep(&env, &[]);
    let listed = env.run_paddock(&["ps", "--json"]).assert_ok().parse_json();
    let id = listed["sessions"][0]["session"].as_str().unwrap();
    assert_eq!(listed["sessions"][0]["workspace"], json!(env.workspace));
    env.run_paddock(&["ps"]).assert_ok().assert_in_stdout(id).assert_in_stdout(&marker);

    env.run_paddock(&["kill", "no-such-id", id]).assert_exit(1).assert_in_stdout(id).assert_in_stderr("no-such-id");
    running
        .wait_for_output()
        .assert_exit(125)
        .assert_in_stderr("the session has ended: ")
        .assert_in_stderr("stopped it");
    wait_for_process_exit(&marker);
    assert_eq!(env.run_paddock(&["ps", "--json"]).assert_ok().parse_json(), json!({"sessions": []}));
}

#[test]
fn kill_by_user_ends_all_of_that_accounts_sessions() {
    let env = TestEnvironment::new();
    let sleeps = [start_sleep(&env, &[]), start_sleep(&env, &[])];
    let user = nix::unistd::geteuid().to_string();
    env.run_paddock(&["ps", "--user", &user]).assert_ok().assert_in_stdout(&sleeps[0].1).assert_in_stdout(&sleeps[1].1);
    assert_eq!(
        env.run_paddock(&["kill", "--json", "--user", &user]).assert_ok().parse_json()["killed"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    wait_until("both commands exit", || sleeps.iter().all(|(_, marker)| find_processes(marker).is_empty()));
}

#[test]
fn escape_sequences_are_stripped_for_a_model_and_forwarded_by_exec() {
    let env = TestEnvironment::autonomous();
    let line = r"printf '\033[31mFAILED\033[0m \033]8;;file:///a\033\\a.py\033]8;;\007\n'";
    assert!(env.exec_shell(line).assert_ok().stdout.starts_with("\x1b[31mFAILED\x1b[0m \x1b]8;;"));

    let mut session = Session::open(&env, AUTONOMOUS);
    let truncated = session.run_shell(&format!("for i in $(seq 5000); do {line}; done"));
    assert!(truncated.starts_with("FAILED a.py\nFAILED") && truncated.contains("of 60000 bytes"), "{truncated}");
    let page = session.call_tool("read_output", json!({"id": 1, "offset": 24_000})).text;
    assert!(page.contains("FAILED a.py\nFAILED a.py\n") && !page.contains('\x1b'), "{page}");

    let started = session.start_job(&format!("{line}; sleep 600")).text;
    let later = session.call_tool("job_output", json!({"job": 1, "until": "FAILED a.py", "wait": 50})).text;
    assert!((started + &later).contains("FAILED a.py\n"));

    env.write_file("colored", "\x1b[31m");
    assert_eq!(session.call_tool("read_file", json!({"path": "colored"})).text, "\x1b[31m");
}

#[test]
fn a_relative_path_entry_is_searched_as_bash_searches_it() {
    let env = TestEnvironment::new();
    for program in ["bin/uname", "uname"] {
        env.write_file(program, format!("#!/bin/sh\necho {program}\n"));
    }
    env.run_on_host("chmod +x bin/uname uname").assert_ok();
    for (search_path, expected) in
        [("bin:/usr/bin:/bin", "bin/uname\n"), (":/usr/bin:/bin", "uname\n"), ("/usr/bin:/bin:bin", "Linux\n")]
    {
        env.write_policy(&format!("{AUTONOMOUS}[env.set]\nPATH = '{search_path}'"));
        assert_eq!(env.exec_shell("uname").assert_ok().stdout, expected, "{search_path}");
    }
}

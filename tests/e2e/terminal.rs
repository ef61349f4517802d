//! `paddock exec --tty` in a real pseudo-terminal.

use std::{io::Write, process::Stdio};

use crate::support::{
    RunCommand, Terminal, TestEnvironment, create_marker, find_processes, wait_for_process, wait_until,
};

const PADDOCK: &str = env!("CARGO_BIN_EXE_paddock");

fn start_shell(env: &TestEnvironment) -> Terminal {
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "--tty", "-c", "PS1='ready>' bash --norc"]));
    terminal.wait_for_text("ready>");
    terminal
}

#[test]
fn a_shell_has_job_control_and_its_signals_stay_inside() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let mut terminal = start_shell(&env);
    terminal
        .send_keys("tty; echo $((6 * 7)) >/dev/tty\r")
        .wait_for_text("/dev/pts/0")
        .wait_for_text("42")
        .wait_for_text("ready>");

    terminal.send_keys(&format!("sleep {marker}\r"));
    wait_for_process(&marker);
    terminal
        .send_keys("\x1a")
        .wait_for_text("Stopped")
        .wait_for_text("ready>")
        .send_keys("bg; jobs\r")
        .wait_for_text("Running")
        .wait_for_text("ready>");
    terminal.send_keys("fg\r").wait_for_text("fg\nsleep");
    wait_until("Ctrl-C ends the command", || {
        find_processes(&marker).is_empty() || terminal.send_keys("\x03").get_raw_output().is_empty()
    });
    terminal.send_keys("echo status $((1 + 1))\r").wait_for_text("status 2").send_keys("exit 7\r");
    assert!(!terminal.assert_exit(7).contains("no job control"));
}

#[test]
fn a_window_resize_is_forwarded() {
    let env = TestEnvironment::autonomous();
    let line = "trap 'stty size; exit' WINCH; stty size; while sleep 0.02; do :; done";
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-t", "-c", line]));
    terminal.wait_for_text("400 120").resize(50, 100).wait_for_text("50 100");
    terminal.assert_exit(0);
}

#[test]
fn terminal_modes_are_restored_when_the_client_is_terminated() {
    let env = TestEnvironment::autonomous();
    let inner = r#"stty raw -echo; printf '\033[?1049h\033[?25l\033]52;c;eA==\a'; touch began; sleep 60"#;
    let script = r#"before=$(stty -g); "$0" exec --tty -c "$1" </dev/tty &
        until [ -e began ]; do sleep 0.01; done; kill $!; wait $!; echo "code $?"; [ "$before" = "$(stty -g)" ]"#;
    let mut terminal = Terminal::start(&env.build_command("bash", &["-c", script, PADDOCK, inner]));
    let raw = terminal.wait_for_text("code 143").get_raw_output();
    assert!(raw.contains("\x1b[?1049h") && raw.contains("\x1b[?25h\x1b[?1049l") && !raw.contains("]52"), "{raw:?}");
    terminal.assert_exit(0);
}

#[test]
fn the_approval_prompt_precedes_the_commands_use_of_the_terminal() {
    let env = TestEnvironment::new();
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "--tty", "-c", "touch f; head -n 1 | tr a-z A-Z"]));
    terminal.wait_for_text("[y").send_keys("y\r");
    wait_until("the command runs", || env.path_exists("f"));
    terminal.send_keys("typed\r").wait_for_text("TYPED");
    terminal.assert_exit(0);
}

#[test]
fn tty_does_not_bypass_the_policy() {
    let env = TestEnvironment::new();
    env.run_paddock(&["exec", "--yes", "--tty", "--", "bash"]).assert_exit(126).assert_in_stderr("--preset autonomous");
    env.run_paddock(&["exec", "--json", "--tty", "--", "ls"]).assert_exit(125).assert_in_stderr("exclude each other");
    env.write_policy("limits.job_timeout = '1s'");
    env.run_paddock(&["exec", "--tty", "--", "sleep", "60"]).assert_exit(124).assert_in_stderr("limits.job_timeout");
}

#[test]
fn piped_input_reaches_the_pty_and_no_output_is_lost() {
    let env = TestEnvironment::autonomous();
    let mut running =
        env.build_paddock(&["exec", "--tty", "-c", "wc -l; stty size; seq 100000"]).stdin(Stdio::piped()).start();
    running.child.stdin.take().unwrap().write_all(b"a\nb\n").unwrap();
    let numbers: String = (1..=100_000).map(|number| format!("{number}\r\n")).collect();
    assert!(running.wait_for_output().assert_ok().stdout == format!("a\r\nb\r\n2\r\n24 80\r\n{numbers}"));
}

#[test]
fn eof_reaches_every_reader_across_terminal_mode_changes() {
    let line = "sleep 0.1; stty raw; stty -raw; cat; cat; bash --norc; echo ended";
    TestEnvironment::autonomous().run_paddock(&["exec", "--tty", "-c", line]).assert_ok().assert_in_stdout("ended");
}

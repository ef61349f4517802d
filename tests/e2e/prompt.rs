//! Approvals by a person at a terminal, and by flags.

use crate::support::{Terminal, TestEnvironment};

const APPROVAL_PROMPT: &str = "Run it?";

fn start_prompt(env: &TestEnvironment, line: &str) -> Terminal {
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-c", line]));
    terminal.wait_for_text(APPROVAL_PROMPT);
    terminal
}

#[test]
fn nothing_runs_before_the_approval() {
    let env = TestEnvironment::new();
    let mut terminal = start_prompt(&env, "touch made");
    assert!(terminal.get_screen().contains("│ touch made") && !env.path_exists("made"));
    terminal.send_keys("y\r");
    terminal.assert_exit(0);
    assert!(env.path_exists("made"));
}

#[test]
fn any_other_input_rejects_the_command() {
    let env = TestEnvironment::new();
    for (keys, code) in [("n\r", 126), ("\r", 126), ("\x04", 126), ("\x03", 130)] {
        let mut terminal = start_prompt(&env, "touch made");
        terminal.send_keys(keys);
        terminal.assert_exit(code);
        assert!(!env.path_exists("made"), "{keys:?}");
    }
}

#[test]
fn a_rejection_can_include_a_reason() {
    let env = TestEnvironment::new();
    let mut terminal = start_prompt(&env, "touch made");
    terminal.send_keys("no, try another name\r").wait_for_text("another name").wait_for_text("try another name");
    terminal.assert_exit(126);
}

#[test]
fn control_characters_in_a_command_are_escaped() {
    let env = TestEnvironment::new();
    let terminal = start_prompt(&env, "touch made '\x1b[2K\rls \u{202e}'");
    assert!(terminal.get_screen().contains(r"touch made '\u{1b}[2K\rls \u{202e}'"), "{}", terminal.get_screen());
    assert!(!terminal.get_raw_output().contains("\x1b[2K\rls"));
}

#[test]
fn findings_are_shown_with_their_line() {
    let env = TestEnvironment::new();
    env.write_file("tidy.py", "import os\nos.remove('notes')\n");
    let screen = start_prompt(&env, "python3 tidy.py").get_screen();
    assert!(screen.contains("os.remove in tidy.py:2") && screen.contains("os.remove('notes')"), "{screen}");
}

#[test]
fn without_a_terminal_the_refusal_names_the_flag_that_works() {
    let env = TestEnvironment::new();
    env.exec_shell("mkdir -p a").assert_exit(126).assert_in_stderr("--approve mkdir");
    env.run_paddock(&["exec", "--approve", "mkdir", "-c", "mkdir a && touch b"]).assert_exit(126);
    assert!(!env.path_exists("a"));
    env.run_paddock(&["exec", "--approve", "mkdir", "-c", "mkdir -p a"]).assert_ok();
    assert!(env.path_exists("a"));
}

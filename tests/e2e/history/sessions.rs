//! History belongs to the workspace.

use crate::support::{Provider, Reply, TestEnvironment};

fn start_provider(line: &str) -> Provider {
    Provider::with_replies([Reply::shell(line), Reply::text("Done.")])
}

#[test]
fn a_resumed_chat_shows_and_undoes_its_earlier_turn() {
    let (env, provider) = (TestEnvironment::autonomous(), start_provider("echo 1 > a"));
    env.run_chat(&provider, &[], "first\n").assert_ok();
    let resumed = env.run_chat(&provider, &["--continue"], "/diff\n/undo\n").assert_ok();
    resumed.assert_in_stdout("+++ b/a").assert_in_stdout("Undid turn 1");
    assert!(!env.path_exists("a"));
}

#[test]
fn the_log_has_every_sessions_times_and_redacted_goals() {
    let env = TestEnvironment::autonomous();
    env.run_chat(&start_provider("touch a"), &[], "Clone https://bob:CANARY@example.org/r.git\n").assert_ok();
    env.exec_shell("touch b").assert_ok();
    let log = env.run_paddock(&["diff", "--log"]).assert_ok().stdout;
    let lines: Vec<_> = log.lines().collect();
    assert!(lines.len() == 7 && lines[1].starts_with("goal: Clone https://") && !log.contains("CANARY"), "{log}");
    assert!(lines[0].starts_with("session ") && lines[4].starts_with("session ") && lines[0] != lines[4], "{log}");
    let calls = env.run_paddock(&["diff", "--log", "--json"]).parse_json()["calls"].take();
    let time = calls[1]["time"].as_str().unwrap();
    assert!(time.starts_with(&lines[5][..4]) && time > calls[0]["time"].as_str().unwrap(), "{calls}");
}

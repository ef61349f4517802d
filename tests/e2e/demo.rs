//! `paddock demo`.

use std::fs;

use crate::support::TestEnvironment;

#[test]
fn the_demo_completes_shows_the_protections_and_cleans_up() {
    let env = TestEnvironment::without_daemon();
    let output = env.run_paddock(&["demo"]).assert_ok();
    let mut rest = output.stdout.as_str();
    for step in [
        "not a model",
        "read_file greet.py",
        "list_dir",
        "read_file greetings.py",
        "+    return 'Welcome'",
        "outside the workspace",
        "ls; rm greetings.py",
        "the script runs",
        "the canary is unchanged",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in the expected order: {output:?}")).1;
    }
    for directory in ["tmp", "workspace", "home", "run"] {
        assert_eq!(fs::read_dir(env.root.join(directory)).unwrap().count(), 0, "{directory}");
    }
}

#[test]
fn the_demo_ignores_the_users_daemon_and_policy() {
    let env = TestEnvironment::without_daemon();
    env.write_policy("extends = 'read-only'");
    let report = env.run_paddock(&["demo", "--json", "--socket", "none.sock"]).assert_ok().parse_json();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.len() == 7 && checks.iter().all(|check| check["held"] == true), "{report}");
}

//! `network.unlisted = "ask"`. The policy allows the server's IP address, so only its host name needs approval.

use std::fs::File;

use serde_json::json;

use super::{build_allow_policy, read_network_records, start_server};
use crate::support::{Session, Terminal, TestEnvironment, wait_until};

#[test]
fn only_the_allow_host_flag_preapproves_a_host() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    let (target, line) = (format!("localhost:{}", server.port), format!(". client; tunnel LocalHost.:{}", server.port));
    let exec = |flags: &[&str]| env.run_paddock(&[&["exec", "-c", &line], flags].concat());
    env.write_policy(&build_allow_policy(&server, ""));
    for flags in [&["--yes"][..], &["--allow-host", "localhost:1"], &["--allow-host", "*.localhost"]] {
        exec(flags)
            .assert_exit(1)
            .assert_in_stderr(&format!("{target} was blocked"))
            .assert_in_stderr(&format!("--allow-host {target}"));
    }
    for rules in ["network.unlisted = 'deny'", "approvals.allow_yes = false"] {
        env.write_policy(&build_allow_policy(&server, rules));
        exec(&["--allow-host", "localhost"]).assert_exit(1);
    }
    assert!(server.get_requests().is_empty());

    env.write_policy(&build_allow_policy(&server, ""));
    for host in ["localhost", &target] {
        exec(&["--allow-host", host]).assert_ok().assert_in_stdout("the page");
    }
    assert!(env.read_audit_log().iter().any(|record| record["answerer"] == "host_flag" && record["approved"] == true));
    assert_eq!(read_network_records(&env).last().unwrap()["decision"], "ask");
}

#[test]
fn a_rejection_lasts_for_the_command_and_an_approval_for_the_session() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    let three_requests = format!(". client; for _ in 1 2 3; do get localhost:{} & done; wait", server.port);
    let mut session = Session::open(&env, &build_allow_policy(&server, ""));
    assert!(
        session.run_shell(&three_requests).contains("was blocked: the user said no.")
            && server.get_requests().is_empty()
    );
    session.approves = true;
    for _ in 0..2 {
        assert_eq!(session.run_shell(&three_requests).matches("the page").count(), 3);
    }
    assert_eq!(session.approval_requests, [0, 1].map(|_| format!("localhost:{}", server.port)));

    drop(session);
    assert!(Session::open(&env, &build_allow_policy(&server, "")).run_shell(&three_requests).contains("was blocked"));
}

#[test]
fn a_host_prompt_works_with_pending_io_and_pauses_the_timeout() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&build_allow_policy(&server, ""));
    File::create(env.resolve_path("big")).unwrap().set_len(50 << 20).unwrap();
    let line = format!(
        ". client; (until [ -e stop ]; do echo tick; sleep 0.5; done; touch thought) & get localhost:{}; wc -c",
        server.port
    );
    let script = r#""$0" exec --timeout 3 -c "$1" <big"#;
    let mut terminal =
        Terminal::start(&env.build_command("bash", &["-c", script, env!("CARGO_BIN_EXE_paddock"), &line]));
    terminal.wait_for_text(&format!("localhost:{}", server.port)).wait_for_text("[y");
    std::thread::sleep(std::time::Duration::from_secs(3));
    env.write_file("stop", "");
    wait_until("the command has outlived its timeout", || env.path_exists("thought"));
    terminal.send_keys("y\r").wait_for_text("the page").wait_for_text("52428800");
    terminal.assert_exit(0);
}

#[test]
fn an_unattended_job_is_blocked_and_the_next_job_output_prompts() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    let mut session = Session::open(&env, &build_allow_policy(&server, ""));
    session.approves = true;
    let fetch = format!("get localhost:{}", server.port);
    session.start_job(&format!(
        ". client; until [ -e go ]; do sleep 0.01; done; {fetch} >first; touch tried; read; {fetch}"
    ));
    env.write_file("go", "");
    wait_until("the job has tried", || env.path_exists("tried"));
    assert!(env.read_file("first").contains("403") && session.approval_requests.is_empty());

    let text = session.call_tool("job_output", json!({"job": 1})).text;
    assert!(
        text.contains("was blocked") && text.contains("approved since") && session.approval_requests.len() == 1,
        "{text}"
    );
    session.call_tool("job_input", json!({"job": 1, "text": "\n"}));
    wait_until("the job reaches the server", || server.get_requests().len() == 1);
}

#[test]
fn no_host_prompt_appears_under_tty() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&build_allow_policy(&server, ""));
    let line = format!(". client; tunnel localhost:{}", server.port);
    let screen = Terminal::start(&env.build_paddock(&["exec", "--tty", "-c", &line])).assert_exit(1);
    assert!(screen.contains("--allow-host localhost") && !screen.contains("[y"), "{screen}");
}

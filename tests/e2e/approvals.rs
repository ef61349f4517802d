//! Standing and session approvals, approval timeouts, and approval by a second account.

use paddock_proto::v1::{Answerer, ApprovalAnswer, CallRequest, Scope, call_event::Event};
use serde_json::Value;
use tokio_stream::StreamExt;

use crate::support::{
    Group, RunCommand, Terminal, TestEnvironment, TestHost,
    grpc::{Session, block_on},
    list_files, wait_until,
};

fn answer_prompt(env: &TestEnvironment, line: &str, keys: &str) -> String {
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-c", line]));
    terminal.wait_for_text("Run it?").send_keys(keys);
    terminal.assert_exit(0)
}

fn list_approvals(env: &TestEnvironment, section: &str) -> Vec<Value> {
    env.run_paddock(&["approvals", "--json"]).assert_ok().parse_json()[section].as_array().unwrap().clone()
}

fn wait_for_request_id(env: &TestEnvironment) -> String {
    wait_until("the request waits", || !list_approvals(env, "waiting").is_empty());
    list_approvals(env, "waiting")[0]["id"].as_str().unwrap().into()
}

#[test]
fn a_standing_approval_applies_in_its_workspace_until_revoked() {
    let mut env = TestEnvironment::new();
    assert!(answer_prompt(&env, "mkdir a", "a\r").contains("│ mkdir a ..."));
    env.restart_private_daemon();
    env.exec_shell("mkdir a b -p").assert_ok();
    assert_eq!(env.read_audit_records("result").pop().unwrap()["answerer"], "standing");
    for other in ["mkdir c", "mkdir a -p; touch d", "LD_PRELOAD=x mkdir a -p"] {
        env.exec_shell(other).assert_exit(126);
    }
    env.write_file(env.root.join("other/file"), "");
    env.run_paddock(&["exec", "-C", "../other", "-c", "mkdir a"]).assert_exit(126);

    let stored = env.read_file(&list_files(&env.state_dir.join("approvals"), "json")[0]);
    assert_eq!(serde_json::from_str::<Value>(&stored).unwrap()["version"], 2);
    let id = list_approvals(&env, "standing")[0]["id"].as_str().unwrap().to_owned();
    env.run_paddock(&["approvals", "revoke", &id, "unknown"]).assert_exit(1).assert_in_stderr("none was revoked");
    env.run_paddock(&["approvals", "revoke", &id]).assert_ok().assert_in_stdout("mkdir a ...");
    env.exec_shell("mkdir a -p").assert_exit(126);
}

#[test]
fn a_standing_approval_covers_no_other_operand_or_redirect() {
    let env = TestEnvironment::new();
    ["build/a", "src/b", "out/c"].iter().for_each(|file| env.write_file(file, ""));
    let operands = "a ".repeat(20);
    for (line, shown, other) in [
        ("cp -r build/* out", "\"cp -r build/* out\"", "cp -r src/* build"),
        ("echo z > z.txt", "echo z > z.txt", "echo z > out/c"),
        ("{ echo y; } > y.txt", "echo y > y.txt", "{ echo y > out/c; } > y.txt"),
        (&format!("touch -c {operands} b"), "a  b", &format!("touch -c {operands} c")),
    ] {
        assert!(answer_prompt(&env, line, "a\r").contains(shown), "{line}");
        env.exec_shell(line).assert_ok();
        env.exec_shell(other).assert_exit(126);
    }
}

#[test]
fn a_session_approval_ends_with_the_session() {
    let env = TestEnvironment::new();
    block_on(async {
        let session = Session::open(&env, "default").await.unwrap();
        let line = r#"{"command": "mkdir -p a"}"#;
        let start = tokio_stream::once(CallRequest { request: Some(session.build_start("run_shell", line)) });
        let mut events = session.client.clone().call(start.chain(tokio_stream::pending())).await.unwrap().into_inner();
        while let Some(event) = events.message().await.unwrap() {
            if let Some(Event::Approval(request)) = event.event {
                let (answerer, scope) = (Answerer::Person.into(), Scope::Session.into());
                let approval = ApprovalAnswer {
                    approval_id: request.approval_id,
                    approved: true,
                    answerer,
                    scope,
                    ..Default::default()
                };
                session.client.clone().answer_approval(approval).await.unwrap();
            }
        }
        assert_eq!(session.call("run_shell", line).await.unwrap().exit_code, Some(0));
        let next = Session::open(&env, "default").await.unwrap();
        assert_eq!(next.call("run_shell", line).await.unwrap().exit_code, None);
    });
    assert!(list_approvals(&env, "standing").is_empty());
}

#[test]
fn a_standing_approval_overrides_no_finding_or_more_specific_rule() {
    let env = TestEnvironment::new();
    env.write_policy("[commands]\nask = ['mkdir a', 'mkdir a b']");
    env.write_file("job.sh", "echo fine\n");
    answer_prompt(&env, "bash job.sh && mkdir a", "a\r");
    env.exec_shell("bash job.sh").assert_ok();
    env.exec_shell("mkdir a b").assert_exit(126);

    env.write_file("job.sh", "rm -f notes\n");
    env.exec_shell("bash job.sh").assert_exit(126).assert_in_stderr("script audit");
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-c", "bash job.sh"]));
    terminal
        .wait_for_text("Run it? [y/N")
        .send_keys("a\r")
        .wait_for_text("only once")
        .wait_for_text("Run it?")
        .send_keys("n\r");
    terminal.assert_exit(126);
}

#[test]
fn the_policy_can_disable_standing_approvals_and_the_yes_flag() {
    let env = TestEnvironment::new();
    answer_prompt(&env, "mkdir -p a", "a\r");
    env.write_policy("[approvals]\nallow_standing = false\nallow_yes = false");
    env.exec_shell("mkdir -p a").assert_exit(126);
    env.run_paddock(&["exec", "--yes", "-c", "mkdir -p a"]).assert_exit(126).assert_in_stderr("a person");
    assert!(answer_prompt(&env, "mkdir -p a", "y\r").contains("[y/N"));
}

#[test]
fn an_unreadable_store_approves_nothing_and_is_preserved() {
    let env = TestEnvironment::new();
    let file = env.state_dir.join(format!("approvals/{}.json", nix::unistd::geteuid()));
    env.write_file(&file, r#"{"version": 3, "approvals": {}}"#);
    answer_prompt(&env, "mkdir -p a", "a\r");
    env.exec_shell("mkdir -p a").assert_exit(126);
    env.run_paddock(&["approvals"]).assert_exit(1).assert_in_stderr("version 3");
    assert!(env.read_file(&file).contains("\"version\": 3"));
}

#[test]
fn a_request_times_out_and_its_requester_cannot_approve_it() {
    let env = TestEnvironment::new();
    let rule = format!("[commands]\nask = [{{ match = 'touch', approver = 'user:{}' }}]", nix::unistd::geteuid());
    env.write_policy(&rule);
    let requester = env.build_paddock(&["exec", "--yes", "-c", "touch made"]).start();
    let id = wait_for_request_id(&env);
    env.run_paddock(&["approvals", "approve", &id]).assert_exit(1).assert_in_stderr("another account");
    env.run_paddock(&["approvals", "deny", &id]).assert_ok();
    requester.wait_for_output().assert_exit(126).assert_in_stderr(&format!("paddock approvals approve {id}"));

    env.write_policy(&format!("{rule}\n[approvals]\nwait = '1s'"));
    env.exec_shell("touch made").assert_exit(126).assert_in_stderr("none came within 1s");
    assert!(!env.path_exists("made") && list_approvals(&env, "waiting").is_empty());
}

#[test]
fn a_script_modified_during_the_approval_does_not_run() {
    let env = TestEnvironment::new();
    env.write_file("job.sh", "echo fine\n");
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-c", "bash job.sh"]));
    terminal.wait_for_text("Run it?");
    env.write_file("job.sh", "echo > swapped\n");
    env.run_paddock(&["approvals", "approve", &wait_for_request_id(&env)]).assert_ok();
    assert!(terminal.assert_exit(126).contains("a script changed") && !env.path_exists("swapped"));
}

#[test]
#[ignore = "needs root"]
fn a_second_person_answers_from_another_account() {
    let ops = Group::new();
    let host = TestHost::new(&format!("[commands]\nask = [{{ match = 'touch', approver = 'group:{}' }}]", ops.name));
    let (alice, approver, outsider) = (host.create_user_in(&[&ops]), host.create_user_in(&[&ops]), host.create_user());
    let requester = alice.build_paddock(&["exec", "--yes", "-c", "touch made"]).start();
    let id = wait_for_request_id(&approver);
    approver.run_paddock(&["approvals"]).assert_ok().assert_in_stdout("│ touch made");
    assert!(list_approvals(&outsider, "waiting").is_empty());
    for other in [&alice, &outsider, &host.create_root_user()] {
        other.run_paddock(&["approvals", "approve", &id]).assert_exit(1);
    }
    outsider.run_paddock(&["approvals", "deny", &id]).assert_exit(1);
    assert!(!alice.path_exists("made"));
    approver.run_paddock(&["approvals", "approve", &id]).assert_ok();
    requester.wait_for_output().assert_ok();
    let result = host.daemon_env.read_audit_records("result").pop().unwrap();
    assert_eq!(result["approver"], *approver.get_login().name);

    let requester = alice.build_paddock(&["exec", "-c", "touch again"]).start();
    approver.run_paddock(&["approvals", "deny", &wait_for_request_id(&approver), "--reason", "not today"]).assert_ok();
    requester.wait_for_output().assert_exit(126).assert_in_stderr("said no: not today");
    assert!(alice.path_exists("made") && !alice.path_exists("again"));
}

#[test]
#[ignore = "needs root"]
fn standing_approvals_belong_to_their_account() {
    let host = TestHost::new("");
    let (alice, bob) = (host.create_user(), host.create_user());
    answer_prompt(&alice, "mkdir -p a", "a\r");
    alice.exec_shell("mkdir -p a").assert_ok();
    bob.run_paddock(&["exec", "-C", alice.workspace.to_str().unwrap(), "-c", "mkdir -p a"]).assert_exit(126);
    let revoke = ["approvals", "revoke", "--all", "--user", &alice.get_login().name];
    bob.run_paddock(&revoke).assert_exit(1).assert_in_stderr("only root");
    host.create_root_user().run_paddock(&revoke).assert_ok();
    alice.exec_shell("mkdir -p a").assert_exit(126);
}

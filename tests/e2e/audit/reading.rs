//! `audit list`, `show` and `verify`.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::list_records;
use crate::support::{RunCommand, TestEnvironment, TestHost, list_files, wait_until};

#[test]
fn list_filters_by_decision_path_session_and_time() {
    let env = TestEnvironment::new();
    env.write_file(".env", "SECRET=1");
    env.exec_shell("rm x").assert_exit(126);
    let session = env.call_tool("write_file", json!({"path": "src/a", "content": "x"})).json["session"].clone();
    env.call_tool("read_file", json!({"path": ".env"})).assert_error("hidden_path");

    let list_tools = |filters: &[&str]| -> Vec<_> {
        list_records(&env, &[filters, &["--type", "result"]].concat())
            .iter()
            .map(|record| record["tool"].clone())
            .collect()
    };
    assert_eq!(list_tools(&["--decision", "deny"]), ["run_shell", "read_file"]);
    assert_eq!(list_tools(&["--path", "./src/"]), ["write_file"]);
    assert_eq!(list_tools(&["--session", &session.as_str().unwrap()[..8]]), ["write_file"]);
    assert_eq!((list_tools(&["--since", "1h"]).len(), list_tools(&["--until", "1h"]).len()), (3, 0));
    env.run_paddock(&["audit", "list", "--since", "soon"]).assert_exit(2).assert_in_stderr("expected a time");
    assert_eq!(env.run_paddock(&["audit", "list"]).assert_ok().stdout.matches("$ rm x").count(), 1);
}

#[test]
fn list_follow_prints_new_records() {
    let env = TestEnvironment::new();
    let mut process = env.build_paddock(&["audit", "list", "--follow"]).start();
    let mut lines = BufReader::new(process.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("daemon_started"));
    env.exec_shell("echo later").assert_ok();
    assert!(lines.any(|line| line.contains("$ echo later")));
}

#[test]
fn show_reports_a_session_and_escapes_its_text() {
    let env = TestEnvironment::new();
    env.run_paddock(&["exec", "--yes", "-c", "touch made '\x1b[2K\u{9b}\u{202e}'\necho Closed"]).assert_ok();
    wait_until("the session has closed", || !list_records(&env, &["--type", "session_closed"]).is_empty());
    let report = env.run_paddock(&["audit", "show"]).assert_ok().stdout;
    for text in ["#1 run_shell: ask", "│ echo Closed", "approved by --yes", "exit 0", "changed made", "Calls: 1,"] {
        assert!(report.contains(text), "{text} in {report}");
    }
    let stored = env.read_file(&list_files(&env.state_dir.join("audit"), "jsonl")[0]);
    for text in [report, stored, env.run_paddock(&["audit", "list"]).stdout] {
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    env.run_paddock(&["audit", "show", "nothing"]).assert_exit(1).assert_in_stderr("no session nothing");
}

#[test]
fn verify_detects_an_edit_and_a_truncation() {
    let mut env = TestEnvironment::new();
    env.exec_shell("echo first").assert_ok();
    wait_until("the session has closed", || !list_records(&env, &["--type", "session_closed"]).is_empty());
    let head =
        env.run_paddock(&["audit", "verify", "--json"]).assert_ok().parse_json()["head"].as_str().unwrap().to_owned();
    let directory = env.state_dir.join("audit");
    let file = list_files(&directory, "jsonl").remove(0);
    let original = env.read_file(&file);

    env.write_file(&file, original.replacen("first", "other", 1));
    env.run_paddock(&["audit", "verify"]).assert_exit(1).assert_in_stdout("does not match its hash");
    let truncated: String = original.split_inclusive('\n').take(3).collect();
    env.write_file(&file, &truncated);
    env.run_paddock(&["audit", "verify"]).assert_exit(1).assert_in_stdout("truncated");

    env.daemon = None;
    let offline_args = ["audit", "verify", "--log", directory.to_str().unwrap(), "--head", &head];
    env.write_file(&file, &truncated);
    env.run_paddock(&offline_args).assert_exit(1);
    env.write_file(&file, &original);
    env.run_paddock(&offline_args).assert_ok().assert_in_stdout(&head);
}

#[test]
#[ignore = "needs root"]
fn an_account_reads_only_its_own_records() {
    let host = TestHost::new("extends = 'autonomous'");
    let (alice, bob, root) = (host.create_user(), host.create_user(), host.create_root_user());
    alice.write_file("private.sh", "echo alices-words\n");
    alice.exec_shell("bash private.sh").assert_ok();
    bob.exec_shell("echo bobs-words").assert_ok();

    let name = &alice.login.as_ref().unwrap().name;
    let call = list_records(&root, &["--user", name, "--type", "call"]).remove(0);
    let (session, hash) = (call["session"].as_str().unwrap(), call["scripts"][0]["hash"].as_str().unwrap());
    root.run_paddock(&["audit", "list", "--raw"])
        .assert_ok()
        .assert_in_stdout("alices-words")
        .assert_in_stdout("bobs-words");
    alice.run_paddock(&["audit", "text", hash]).assert_ok().assert_in_stdout("alices-words");

    assert!(list_records(&bob, &[]).iter().all(|record| record["uid"] == bob.login.as_ref().unwrap().uid));
    bob.run_paddock(&["audit", "list"]).assert_ok().assert_in_stdout("bobs-words");
    bob.run_paddock(&["audit", "list", "--user", name]).assert_exit(1).assert_in_stderr("only root");
    for args in [&["audit", "show", session][..], &["audit", "text", hash], &["audit", "verify"]] {
        bob.run_paddock(args).assert_exit(1);
    }
    root.run_paddock(&["audit", "verify"]).assert_ok();
}

#[test]
fn list_reports_no_match_and_show_skips_a_session_without_calls() {
    let env = TestEnvironment::new();
    env.exec_shell("echo expected").assert_ok();
    env.run_paddock(&["policy", "explain", "-c", "ls"]).assert_ok();
    env.run_paddock(&["audit", "show"]).assert_ok().assert_in_stdout("echo expected");
    env.run_paddock(&["audit", "list", "--type", "probe"]).assert_ok().assert_in_stderr("no record matches");
}

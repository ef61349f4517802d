//! `paddock diff` and `paddock undo`, `/diff` and `/undo`, and `run --undo-on-failure`.

mod coverage;
mod faults;

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::{Signal, kill};
use paddock_proto::v1::{CallRequest, Start, call_request::Request};
use serde_json::{Value, json};

use crate::support::{
    Provider, Reply, RunCommand, TEST_TIMEOUT, TestEnvironment, create_marker,
    grpc::{self, block_on},
    wait_for_process, wait_until,
};

/// Lists every path with its type, mode, symlink target and checksum.
fn snapshot_workspace(env: &TestEnvironment) -> String {
    let line = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";
    env.run_on_host(line).assert_ok().stdout
}

fn get_last_audited_changes(env: &TestEnvironment) -> Value {
    env.read_audit_log().into_iter().rfind(|record| record["changed_files"].is_array()).unwrap()["changed_files"].take()
}

fn start_shell_provider(lines: &[&str]) -> Provider {
    Provider::with_replies(lines.iter().map(|line| Reply::shell(line)).chain([Reply::text("Done.")]))
}

#[test]
fn a_commands_changes_are_listed_shown_and_undone() {
    let env = TestEnvironment::autonomous();
    for (path, content) in [("edit", "old\n"), ("gone", "x\n"), ("from", "moved\n"), ("d/f", "y\n"), ("blob", "\0\x01")]
    {
        env.write_file(path, content);
    }
    env.build_command("cp", &["-R", ".", "../copy"]).run().assert_ok();
    let before = snapshot_workspace(&env);
    let line = "echo new >edit; chmod +x edit; rm -r gone d; echo file >d; mv from to; ln -s to link; echo >>blob";
    let result = env.call_tool("run_shell", json!({"command": line}));
    let changed = json!(["blob", "d", "d/f", "edit", "from", "gone", "link", "to"]);
    assert_eq!(result.json["changed_files"], changed);
    assert!(result.assert_ok().contains("edit, from"));
    assert_eq!(get_last_audited_changes(&env), changed);
    let after = snapshot_workspace(&env);

    env.write_file("../patch", env.run_paddock(&["diff"]).assert_ok().stdout_bytes);
    env.run_on_host("cd ../copy && git apply ../patch && diff -r . ../workspace").assert_ok();
    env.run_paddock(&["diff", "--stat"]).assert_ok().assert_in_stdout("from => to").assert_in_stdout("7 files changed");
    env.run_paddock(&["undo", "--dry-run"])
        .assert_ok()
        .assert_in_stdout("Would undo")
        .assert_in_stdout("removed  link");
    assert_eq!(snapshot_workspace(&env), after);
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("restored gone");
    assert_eq!(snapshot_workspace(&env), before);
    assert_eq!(env.run_paddock(&["diff"]).assert_ok().stdout, "");
    env.run_paddock(&["undo", "--redo"]).assert_ok();
    assert_eq!(snapshot_workspace(&env), after);
}

#[test]
fn a_run_is_shown_and_undone_by_step_and_by_call() {
    let env = TestEnvironment::autonomous();
    env.run_goal(&start_shell_provider(&["echo 1 >a", "echo 2 >b", "echo 3 >c", "echo 4 >>a"]), &[]).assert_ok();
    let step = env.run_paddock(&["diff", "--step", "2"]).assert_ok().stdout;
    assert!(step.contains("+++ b/b") && step.matches("diff --git").count() == 1, "{step}");
    let calls = env.run_paddock(&["diff", "--json"]).parse_json()["calls"].clone();
    assert_eq!((&calls[1]["step"], &calls[1]["summary"]), (&json!(2), &json!("echo 2 >b")));
    env.run_paddock(&["diff", "--log"]).assert_ok().assert_in_stdout("step 3: run_shell echo 3 >c\n    c\n");
    env.run_paddock(&["diff", "--step", "9"]).assert_exit(1).assert_in_stderr("nothing was journalled for step 9");
    env.run_paddock(&["diff", "--session", "nonesuch"])
        .assert_exit(1)
        .assert_in_stderr("no changes by session nonesuch");

    env.run_paddock(&["undo", "--call", &calls[1]["call"].to_string()]).assert_ok();
    assert!(!env.path_exists("b") && env.path_exists("c"));
    env.run_paddock(&["undo", "--to-step", "1"]).assert_ok();
    assert!(env.read_file("a") == "1\n" && !env.path_exists("c"));
    env.run_paddock(&["undo", "--all"]).assert_ok();
    assert!(!env.path_exists("a"));
}

#[test]
fn a_later_host_edit_is_a_conflict_and_is_preserved() {
    let env = TestEnvironment::autonomous();
    env.exec_shell("echo agent | tee a b").assert_ok();
    env.write_file("a", "mine");
    env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout("Conflict, left alone: a: changed since");
    assert!(env.read_file("a") == "mine" && !env.path_exists("b"));
}

#[test]
fn a_jobs_changes_are_unattributed() {
    let env = TestEnvironment::autonomous();
    let provider = Provider::with_replies([
        Reply::call("run_shell", json!({"command": "touch by-job; echo ready; sleep 600", "background": true})),
        Reply::call("job_output", json!({"job": 1, "until": "ready"})),
        Reply::call("write_file", json!({"path": "by-tool", "content": ""})),
        Reply::call("job_stop", json!({"job": 1})),
        Reply::text("Done."),
    ]);
    env.run_goal(&provider, &[]).assert_ok();
    env.run_paddock(&["diff"])
        .assert_ok()
        .assert_in_stdout("by-job")
        .assert_in_stderr("unattributed, because a job or another session ran meanwhile: by-job\n");
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("--unattributed");
    assert!(env.path_exists("by-job") && !env.path_exists("by-tool"));
    env.run_paddock(&["undo", "--unattributed"]).assert_ok();
    assert!(!env.path_exists("by-job"));
}

#[test]
fn a_change_names_the_sub_agent_that_made_it() {
    let env = TestEnvironment::new();
    let provider = Provider::with_replies([
        Reply::call("call_sub_agent", json!({"profile": "code", "task": "Write it."})),
        Reply::call("write_file", json!({"path": "f", "content": "x"})),
        Reply::text("Written."),
        Reply::text("Done."),
    ]);
    env.run_goal(&provider, &[]).assert_ok();
    let report = env.run_paddock(&["diff", "--json"]).parse_json();
    assert!(report["calls"][0]["agent"].as_str().unwrap().contains("code"), "{report}");
}

#[test]
fn the_chat_undoes_its_last_turn_and_tells_the_model() {
    let env = TestEnvironment::autonomous();
    let replies = ["echo 1 >a", "echo 2 >b"].into_iter().flat_map(|line| [Reply::shell(line), Reply::text("Done.")]);
    let provider = Provider::with_replies(replies.chain([Reply::text("I see.")]));
    let chat = env.run_chat(&provider, &[], "/undo\nfirst\nsecond\n/diff --stat\n/undo\nthird\n").assert_ok();
    chat.assert_in_stdout("Nothing to undo").assert_in_stdout("2 files changed").assert_in_stdout("Undid turn 2");
    assert!(env.path_exists("a") && !env.path_exists("b"));
    let user_messages = provider.get_last_request().get_messages("user").join("\n");
    assert!(user_messages.contains("undid changes") && user_messages.contains("removed  b"), "{user_messages}");

    env.run_chat(&provider, &["--continue"], "/undo\n").assert_ok().assert_in_stdout("Undid turn 1");
    assert!(!env.path_exists("a"));
    env.run_paddock(&["undo", "--turn", "9"]).assert_exit(1);
    assert_eq!(env.read_audit_records("result").pop().unwrap()["error"], "invalid_arguments");
}

#[test]
fn undo_on_failure_reverts_a_failed_or_interrupted_run() {
    let env = TestEnvironment::autonomous();
    env.run_goal(&start_shell_provider(&["echo kept >f"]), &["--undo-on-failure"]).assert_ok();
    let flags = ["--undo-on-failure", "--max-steps", "1"];
    let failed = env.run_goal(&start_shell_provider(&["echo half >f; touch g"]), &flags).assert_exit(3);
    let outcome: Value = serde_json::from_str(failed.stdout.lines().last().unwrap()).unwrap();
    assert_eq!((&outcome["undone"], &outcome["changed_files"]), (&json!(["f", "g"]), &json!([])));
    assert!(env.read_file("f") == "kept\n" && !env.path_exists("g"));

    let provider = start_shell_provider(&["touch g; sleep 600"]);
    let run = env.build_agent(&provider, &["run", "--undo-on-failure", "Go."]).start();
    wait_until("the command has written", || env.path_exists("g"));
    run.send_signal(Signal::SIGINT);
    run.wait_for_output().assert_exit(130);
    assert!(!env.path_exists("g"));
}

#[test]
fn a_run_that_fails_for_a_refusal_is_undone() {
    let env = TestEnvironment::new();
    env.run_goal(&start_shell_provider(&["touch f", "rm f"]), &["--yes", "--undo-on-failure", "--fail-on-refusal"])
        .assert_exit(5);
    assert!(!env.path_exists("f"));
}

#[test]
fn sighup_interrupts_a_run_unless_it_is_ignored() {
    for (disposition, code) in [("--default-signal=HUP", 130), ("--ignore-signal=HUP", 0)] {
        let (env, provider) =
            (TestEnvironment::autonomous(), start_shell_provider(&["touch g; until [ -e go ]; do sleep 0.05; done"]));
        let paddock = env.build_agent(&provider, &[]);
        let mut run = env.build_command("env", &[disposition, paddock.get_program().to_str().unwrap()]);
        run.envs(paddock.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let run = run.args(["run", "--json", "--undo-on-failure", "Go."]).start();
        wait_until("the command has written", || env.path_exists("g"));
        run.send_signal(Signal::SIGHUP);
        if code == 0 {
            env.write_file("go", "");
        }
        assert_eq!(run.wait_for_output().assert_exit(code).get_outcome()["status"] == "finished", env.path_exists("g"));
    }
}

#[test]
fn client_output_redirected_into_the_workspace_is_not_attributed_to_the_command() {
    let env = TestEnvironment::autonomous();
    let mut exec = env.build_paddock(&["exec", "-c", "touch f; echo said; until [ -s out ]; do sleep 0.01; done"]);
    exec.stdout(fs::File::create(env.resolve_path("out")).unwrap()).run().assert_ok();
    assert_eq!(get_last_audited_changes(&env), json!(["f"]));
    env.run_paddock(&["undo"]).assert_ok();
    assert!(env.read_file("out") == "said\n" && !env.path_exists("f"));

    let mut exec = env.build_paddock(&["exec", "-c", "rm out"]);
    exec.stdout(fs::File::options().append(true).open(env.resolve_path("out")).unwrap()).run().assert_ok();
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(env.read_file("out"), "said\n");
}

#[test]
fn a_command_is_journalled_though_its_client_is_killed() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let client = env.build_paddock(&["exec", "-c", &format!("touch f; sleep {marker}")]).start();
    wait_for_process(&marker);
    drop(client);
    wait_until("the change is journalled", || env.run_paddock(&["diff"]).stdout.contains("b/f"));
}

#[test]
fn a_command_is_journalled_though_the_daemon_is_killed() {
    let (mut env, marker) = (TestEnvironment::autonomous(), create_marker());
    let _client = env.build_paddock(&["exec", "-c", &format!("touch f; sleep {marker}")]).start();
    wait_for_process(&marker);
    kill(env.get_daemon_pid(), Signal::SIGKILL).unwrap();
    env.restart_private_daemon();
    wait_until("the change is journalled", || env.run_paddock(&["diff"]).stdout.contains("b/f"));
}

#[test]
fn the_journal_survives_a_daemon_restart() {
    let mut env = TestEnvironment::autonomous();
    env.exec_shell("touch f").assert_ok();
    env.restart_private_daemon();
    env.run_paddock(&["undo"]).assert_ok();
    assert!(!env.path_exists("f"));
    assert!(env.read_audit_log().iter().any(|record| record["tool"] == "undo"));
    assert_eq!(get_last_audited_changes(&env), json!(["f"]));
}

#[test]
fn an_undo_that_is_killed_can_be_run_again() {
    let mut env = TestEnvironment::autonomous();
    (0..2000).for_each(|index| env.write_file(format!("d{}/{index}", index % 10), format!("{index}")));
    let before = snapshot_workspace(&env);
    env.exec_shell("rm -r d*").assert_ok();
    let undo = env.build_paddock(&["undo", "--all"]).start();
    wait_until("the undo has started", || env.path_exists("d0/0"));
    env.run_paddock(&["kill", "--user", &nix::unistd::getuid().to_string()]);
    drop(undo);
    env.restart_private_daemon();
    env.run_paddock(&["undo", "--all"]).assert_ok();
    assert_eq!(snapshot_workspace(&env), before);
}

#[test]
fn the_store_is_private_and_holds_no_secret() {
    let env = TestEnvironment::autonomous();
    env.write_file(".env", "hidden-canary");
    env.write_file("config/real", "hidden-canary");
    std::os::unix::fs::symlink("config/real", env.resolve_path(".env.local")).unwrap();
    env.write_file("f", "stored-canary");
    env.exec_shell("rm f; echo hidden-canary | rev | rev >.env.new; touch g").assert_ok();
    let find_packs_with = |text: &str| {
        let found =
            env.build_command("grep", &["-rl", "--include=pack-*", text, env.state_dir.to_str().unwrap()]).run();
        found.stdout.lines().map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(find_packs_with("hidden-canary"), [""; 0]);
    let pack = find_packs_with("stored-canary").remove(0);
    assert_eq!(fs::metadata(&pack).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn read_only_calls_create_no_store() {
    let env = TestEnvironment::new();
    env.write_file("f", "x");
    env.exec_shell("cat f").assert_ok();
    env.call_tool("grep", json!({"pattern": "x"})).assert_ok();
    assert_eq!(
        env.build_command("find", &[env.state_dir.to_str().unwrap(), "-name", "index"]).run().assert_ok().stdout,
        ""
    );
}

#[test]
fn a_missing_checkpoint_is_reported_before_the_write() {
    let env = TestEnvironment::new();
    env.write_policy("extends = 'autonomous'\n[undo]\nmax_size = '64KiB'");
    env.write_file("large", "x".repeat(100_000));
    let stderr = env.exec_shell("echo writing >&2; touch f").assert_ok().stderr;
    assert!(
        stderr.starts_with("paddock: changes to 1 file cannot be undone") && stderr.ends_with("writing\n"),
        "{stderr}"
    );
}

#[test]
fn a_new_repository_is_named_and_kept() {
    let env = TestEnvironment::autonomous();
    env.exec_shell("git init -q; touch f").assert_ok();
    env.run_paddock(&["diff"]).assert_ok().assert_in_stderr(".git");
    env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout(".git");
    assert!(!env.path_exists("f") && env.path_exists(".git/HEAD"));
}

#[test]
fn the_policy_can_refuse_or_disable_undo() {
    let env = TestEnvironment::autonomous();
    env.exec_shell("touch f").assert_ok();
    env.run_paddock(&["undo", "--preset", "read-only"]).assert_exit(1).assert_in_stderr("read-only");
    assert!(env.path_exists("f"));
    env.write_policy("extends = 'autonomous'\n[undo]\nenabled = false");
    env.exec_shell("touch g").assert_ok();
    env.run_paddock(&["diff"]).assert_exit(1).assert_in_stderr("undo.enabled");
}

#[test]
fn a_host_edit_while_output_is_unread_is_not_attributed_to_the_command() {
    let env = TestEnvironment::autonomous();
    let line = "echo >own; timeout 1 yes; touch ended";
    block_on(async {
        let session = grpc::Session::open(&env, "autonomous").await.unwrap();
        let Request::Start(start) = session.build_start("run_shell", &json!({"command": line}).to_string()) else {
            panic!()
        };
        let start = CallRequest { request: Some(Request::Start(Start { stream_output: true, ..start })) };
        let mut events = session.client.clone().call(tokio_stream::once(start)).await.unwrap().into_inner();
        wait_until("the command has ended", || env.path_exists("ended"));
        // Blocks until the command releases the workspace write lock.
        let write = session.call("write_file", r#"{"path": "next", "content": ""}"#);
        tokio::time::timeout(TEST_TIMEOUT, write).await.unwrap().unwrap();
        env.write_file("persons", "");
        assert_eq!(grpc::receive_result(&mut events).await.unwrap().changed_files, ["ended", "own"]);
    });
}

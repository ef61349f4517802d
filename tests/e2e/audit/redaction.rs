//! Credentials stay out of the log, and code stays in it.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{list_changes, list_records};
use crate::support::{Provider, Reply, RunCommand, TestEnvironment, list_files};

/// Every credential in these tests starts with this, so that a truncated one is found too.
const CANARY: &str = "Cnry";

#[track_caller]
fn assert_no_canary(env: &TestEnvironment) -> String {
    let log: String =
        list_files(&env.state_dir.join("audit"), "jsonl").iter().map(|file| env.read_file(file)).collect();
    let leaks: Vec<_> = log.lines().filter(|line| line.contains(CANARY)).map(|line| format!("{line:.2000}")).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
    env.run_paddock(&["audit", "verify"]).assert_ok();
    log
}

#[track_caller]
fn assert_replay_is_unchanged(env: &TestEnvironment, policy: &str) {
    assert_eq!(list_changes(env, policy), [""; 0]);
}

fn get_last_call(env: &TestEnvironment) -> Value {
    list_records(env, &["--type", "call"]).pop().unwrap()
}

#[test]
fn credentials_in_commands_are_redacted_in_every_record() {
    let env = TestEnvironment::new();
    let padding = "a".repeat(70);
    for line in [
        "echo https://bob:CnryUrlPassword@example.org/r.git",
        "echo 'Authorization: Bearer CnryBearer'",
        "export API_TOKEN=CnryVariable; echo $API_TOKEN",
        "echo --password 'Cnry with spaces' > a",
        "touch https://bob:CnryCover@example.org",
        "DB_PASSWORD='Cnry;&!x' touch b",
        // The reason quotes only the first 100 characters, which end inside the password.
        &format!("touch {padding} https://bob:CnryTruncatedPassword@example.org"),
        "cat > key <<EOF\n-----BEGIN PRIVATE KEY-----\nCnryAAAA\nCnryBBBB\n-----END PRIVATE KEY-----\nEOF",
    ] {
        env.run_paddock(&["exec", "-c", line]);
        env.run_paddock(&["exec", "--yes", "-c", line]);
    }
    env.exec_shell("curl -u bob:CnryDenied example.org").assert_exit(126);
    env.run_paddock(&["tool", "--yes", "run_shell", r#"{"command": "echo token=CnryJob", "background": true}"#])
        .assert_ok();
    env.run_paddock(&["tool", "run_shell", r#"{"command": "echo token=CnryMalformed"#]).assert_exit(1);
    env.call_tool("mcp__absent__x", json!({"auth": {"password": "CnryKey"}, "args": ["--token", "CnryWord"]}));

    let log = assert_no_canary(&env);
    assert!(log.contains("echo https://bob:REDACTED@example.org/r.git") && log.contains(r#""type":"approval""#));
    assert_replay_is_unchanged(&env, "");
}

#[test]
fn content_written_to_a_secret_path_is_omitted() {
    let env = TestEnvironment::new();
    let arguments = json!({"path": ".env.prod", "content": "ANYTHING=CnryContent"});
    env.call_tool("write_file", arguments.clone());
    assert_eq!(get_last_call(&env)["arguments"], json!({"path": ".env.prod", "content": "[omitted]"}));
    env.call_tool("write_file", arguments.to_string().into());
    env.call_tool("write_file", json!({"file": ".env", "content": "CnryMisnamed"}));
    env.call_tool("edit_file", json!({"path": "a/../.env", "old_text": "CnryOld", "new_text": "CnryNew"}));
    env.call_tool("write_file", json!({"path": "app.ini", "content": "port = 80\npassword = CnryIni\n"})).assert_ok();
    assert_eq!(get_last_call(&env)["arguments"]["content"], "port = 80\npassword = REDACTED\n");
    assert_eq!(env.read_file("app.ini"), "port = 80\npassword = CnryIni\n");
    // These URLs straddle the limits of a result's and a call's texts.
    for limit in [1 << 10, 128 << 10] {
        let content =
            format!("{} https://bob:CnryAtTheLimit@example.org {}", "a".repeat(limit - 20), "b".repeat(300_000));
        env.call_tool("write_file", json!({"path": "long", "content": content})).assert_ok();
    }
    assert_no_canary(&env);
    assert_replay_is_unchanged(&env, "");
}

#[test]
fn scripts_goals_and_policies_are_redacted_and_no_hash_covers_a_credential() {
    let env = TestEnvironment::new();
    let script = "import os\npassword = 'CnryScript'; os.system('true')\n";
    let layer = "# token: CnryComment\n[commands]\ndeny = ['ls']\n";
    env.write_file("deploy.py", script);
    env.write_file(".paddock/policy.toml", layer);
    env.write_policy("[env.set]\nDB_PASSWORD = 'CnryPolicy'");
    env.exec_shell("ls").assert_exit(126);
    env.run_paddock(&["exec", "--yes", "python3", "deploy.py"]).assert_ok();
    let hash = get_last_call(&env)["scripts"][0]["hash"].as_str().unwrap().to_owned();
    assert_eq!(env.run_paddock(&["audit", "text", &hash]).assert_ok().stdout, script.replace("CnryScript", "REDACTED"));
    let provider = Provider::with_replies([Reply::shell("true"), Reply::text("Done.")]);
    env.build_agent(&provider, &["run", &format!("Use API_KEY=CnryGoal {}", "and so on ".repeat(200))])
        .run()
        .assert_ok();
    env.write_policy("[network]\nupstream_proxy = 'http://bob:CnryProxy@example.org:80' oops");
    env.run_paddock(&["policy", "reload"]).assert_exit(1);
    fs::remove_file(env.resolve_config_path("policy.toml")).unwrap();

    let log = assert_no_canary(&env);
    assert!(log.contains("# token: REDACTED") && log.contains("API_KEY=REDACTED"));
    for text in [script, layer] {
        assert!(!log.contains(&blake3::hash(text.as_bytes()).to_hex()[..12]), "{text}");
    }
    assert_replay_is_unchanged(&env, "");
}

#[test]
fn a_server_definition_is_redacted() {
    let env = TestEnvironment::new();
    let server = json!({"command": "true", "args": ["--token", "CnryArgument"], "env": {"API_KEY": "CnryEnv"}});
    env.write_file(env.resolve_config_path("mcp.json"), json!({"mcpServers": {"own": server}}).to_string());
    env.write_file(".mcp.json", json!({"mcpServers": {"shared": server}}).to_string());
    env.list_extensions(&[]);
    assert_no_canary(&env);
    assert_eq!(list_records(&env, &["--type", "server_started"])[0]["command"], "true --token REDACTED");
    assert_eq!(list_records(&env, &["--type", "approval"])[0]["covers"][0]["words"][1], "REDACTED");
}

#[test]
fn code_that_is_disguised_as_a_credential_stays_in_the_log() {
    let env = TestEnvironment::new();
    let growing_line = format!("echo {}; rm last", "token=abc ".repeat(12_500));
    for (line, code) in [
        ("echo \"Authorization: Bearer x$(rm a)\"", "$(rm a)"),
        ("echo https://bob:x;rm${IFS}b;@example.org", ";rm${IFS}b;"),
        ("echo \"password=\"x; rm c; echo \"y\"", "; rm c; "),
        ("git push --password '--force'", "--force"),
        ("env -u --token rmdir d", "rmdir d"),
        ("PASSWORD='rm e'; eval \"$PASSWORD\"", "rm e"),
        (": -----BEGIN PRIVATE KEY-----\nrmdir\n-----END PRIVATE KEY-----", "rmdir"),
        (&growing_line, "; rm last"),
    ] {
        env.exec_shell(line).assert_exit(126);
        let recorded = get_last_call(&env)["arguments"]["command"].as_str().unwrap().to_owned();
        assert!(recorded.contains(code), "expected {code:?} in {recorded:.200}");
    }
    assert_replay_is_unchanged(&env, "");
}

#[test]
fn credentials_in_commands_are_redacted_in_the_undo_store() {
    let env = TestEnvironment::new();
    for line in [
        "echo 'Authorization: Bearer CnryBearer' | wc -c > a".to_owned(),
        // The summary ends inside the password.
        format!("echo {} https://bob:CnryTruncatedPassword@example.org | wc -c > b", "a".repeat(94)),
    ] {
        env.run_paddock(&["exec", "--yes", "-c", &line]).assert_ok();
    }
    let search =
        |text: &str| Command::new("grep").args(["-rl", text]).arg(env.state_dir.join("homes")).output().unwrap();
    assert!(search("Bearer REDACTED").status.success());
    assert_eq!(String::from_utf8_lossy(&search(CANARY).stdout), "");
}

//! A call is recorded and replayed with the arguments that its tool parsed.

use serde_json::{Value, json};

use super::{list_changes, list_records};
use crate::support::TestEnvironment;

fn get_last_arguments(env: &TestEnvironment, record_type: &str) -> Value {
    list_records(env, &["--type", record_type]).pop().unwrap()["arguments"].take()
}

#[test]
fn ignored_arguments_do_not_displace_the_command() {
    let env = TestEnvironment::autonomous();
    let one_large_key = json!({"k".repeat(1_100_000): null});
    let large_keys: Value = (0..20).map(|index| (format!("{index}{}", "k".repeat(100_000)), Value::Null)).collect();
    let small_keys: Value = (0..90_000).map(|index| (format!("unknown{index}"), Value::Null)).collect();
    for (index, mut arguments) in [one_large_key, large_keys, small_keys].into_iter().enumerate() {
        let expected = json!({"command": format!("X=MARK; touch ran{index}")});
        arguments["command"] = expected["command"].clone();
        env.call_tool("run_shell", arguments).assert_ok();
        assert!(env.path_exists(format!("ran{index}")));
        assert_eq!(["call", "result"].map(|name| get_last_arguments(&env, name)), [expected.clone(), expected]);
    }
    assert_eq!(list_changes(&env, "extends = 'autonomous'\ncommands.deny = ['touch']").len(), 3);
}

#[test]
fn an_oversized_argument_does_not_displace_the_others() {
    let env = TestEnvironment::autonomous();
    env.write_file(env.resolve_config_path("plugins/p/plugin.toml"), "description = 'Test'\ncommand = ['true']");
    env.call_tool("plugin__p", json!({"padding": vec!["x".repeat(100_000); 12], "target": "MARK", "option": null}))
        .assert_ok();
    for record_type in ["call", "result"] {
        let arguments = get_last_arguments(&env, record_type);
        assert_eq!((&arguments["target"], arguments.get("option")), (&json!("MARK"), Some(&Value::Null)));
    }
}

#[test]
fn arguments_that_are_encoded_twice_are_unwrapped_once() {
    let env = TestEnvironment::autonomous();
    let arguments = json!({"command": "touch once"});
    env.call_tool("run_shell", arguments.to_string().into()).assert_ok();
    assert_eq!(get_last_arguments(&env, "call"), arguments);
    assert_eq!(list_changes(&env, "extends = 'autonomous'\ncommands.deny = ['touch']"), ["allow deny $ touch once"]);

    let encoded_three_times = Value::from(json!({"command": "touch never"}).to_string()).to_string();
    let message = env.call_tool("run_shell", encoded_three_times.into()).assert_error("invalid_arguments");
    assert!(message.contains("must be a JSON object") && !env.path_exists("never"), "{message}");
}

#[test]
fn a_command_that_is_a_number_is_replayed() {
    let env = TestEnvironment::autonomous();
    env.call_tool("run_shell", json!({"command": 404})).assert_error("command_failed");
    assert_eq!(list_changes(&env, "extends = 'autonomous'\ncommands.deny = ['404']"), ["allow deny $ 404"]);
}

/// Release 0.1.0 recorded the arguments as the client sent them, and an oversized object as a truncated string.
#[test]
fn unparsed_arguments_in_an_older_log_are_replayed_or_reported() {
    let env = TestEnvironment::without_daemon();
    let format_record = |record_type: &str, fields: Value| {
        let mut record = json!({
            "version": 1, "seq": 1, "time": "2027-01-04T12:00:00.000000Z", "type": record_type,
            "session": "s", "user": "ada", "uid": 4242, "workspace": "/srv/project",
        });
        record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        format!("{record}\n")
    };
    let format_call = |arguments: &str| {
        format_record(
            "call",
            json!({"tool": "run_shell", "decision": "allow", "access": "read", "arguments": arguments}),
        )
    };
    let records = [
        format_record("session_opened", json!({"home": "/home/ada"})),
        format_call(r#"{"command": "ls"}"#),
        format_call(r#"{"kkkk[cut from 1100000 bytes, BLAKE3 00]"#),
    ];
    env.write_file("log/audit-000000000001.jsonl", records.concat());
    env.write_file("draft.toml", "commands.deny = ['ls']");
    let output = env.run_paddock(&["policy", "replay", "draft.toml", "--log", "log"]).assert_ok();
    output
        .assert_in_stdout("$ ls")
        .assert_in_stdout("1 of 2 decisions would change")
        .assert_in_stdout("1 more cannot be replayed");
}

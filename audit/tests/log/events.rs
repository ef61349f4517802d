//! Encoding, parsing and filtering events.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use paddock_audit::event::{Call, CallResult, Connection, Outcome, SHELL_TOOL, Script};
use paddock_audit::{CallContext, CallEncoder, Event, EventType, Identity, Log, Record};
use paddock_policy::{Account, Decision, Policy};
use paddock_proto::v1::{AuditQuery, ErrorCode};
use serde_json::{Value, json};

use crate::support::{TestLog, append_call, append_event, append_text};

/// Appends a shell call that runs a script with this `content`.
fn append_script(log: &Log, identity: &Identity, content: &[u8]) {
    let (name, hash) = ("a.sh", blake3::hash(content).to_string());
    let source =
        paddock_policy::Script { name: name.into(), path: Some(name.into()), hash: hash.clone(), text: content.into() };
    let scripts = vec![Script { name: name.into(), path: Some(name.into()), hash }];
    let call = Call { tool: SHELL_TOOL.into(), arguments: json!({"command": "sh a.sh"}), scripts, ..Call::default() };
    let policy = Policy::resolve(&[], &[], &Account::anonymous()).unwrap();
    let context = CallContext { policy: &policy, scripts: &[source] };
    log.append(&CallEncoder::encode_call(identity, call, Some(context)).0).unwrap();
}

fn parse_json(line: &Value) -> Record {
    Record::parse(line.to_string().as_bytes()).unwrap()
}

/// One record of each type, with every field of format version 1.
fn list_sample_records() -> Vec<Value> {
    let call = json!({
        "client_call_id": "c", "turn": 1, "step": 2, "goal": "g", "sub_agent": {"id": "s.1", "profile": "p", "task": "t"},
        "tool": "t", "workspace": "/w", "paths": ["a"], "source": "mcp", "provider": "p", "provider_tool": "t",
        "decision": "ask", "access": "write", "rule": "r:1", "reason": "r", "needs": "group:g", "denied": [["rm"]],
        "findings": [{"script": "s", "line": 1, "what": "w", "excerpt": "e"}], "has_input": true, "decide_only": true,
        "scripts": [{"name": "n", "path": null, "hash": "h"}], "policy": "p", "protections": ["seccomp"],
        "arguments": {"a": null},
    });
    let resources = json!({"cpu_micros": 1, "peak_memory": 2});
    let extend_call = |mut fields: Value| {
        fields.as_object_mut().unwrap().extend(call.as_object().unwrap().clone());
        fields
    };
    vec![
        extend_call(json!({"type": "call", "output_files": ["o"]})),
        extend_call(json!({
            "type": "result", "approved": true, "answerer": "yes_flag", "approver": "u", "error": "timed_out",
            "exit_code": 1, "changed_files": ["c"], "elapsed_micros": 3, "resources": resources, "text": "t",
        })),
        json!({
            "type": "approval", "approved": false, "answerer": "person", "approver": "u", "subject": "s", "rule": "r",
            "about": "file_change", "reason": "r", "covers": [{"kind": "host", "words": ["h"]}], "scope": "once",
        }),
        json!({"type": "approval_revoked", "workspace": "/w", "subject": "s", "approver": "u"}),
        json!({"type": "connect", "host": "example.org", "port": 1, "decision": "allow", "rule": "r"}),
        json!({
            "type": "network", "host": "example.org", "port": 1, "decision": "deny", "rule": "r", "reason": "r",
            "asked": false, "address": "[::1]:1", "sent": 0, "received": 0, "elapsed_micros": 1, "error": "e",
        }),
        json!({
            "type": "request", "host": "example.org", "port": 1, "decision": "deny", "rule": "r", "reason": "r",
            "method": "GET", "path": "/p", "credentials": ["c"],
        }),
        json!({"type": "credential_added", "name": "c", "variable": "V", "hosts": ["example.org:443"], "file": "/f"}),
        json!({"type": "daemon_started", "release": "1", "policy": "p"}),
        json!({"type": "daemon_stopped"}),
        json!({"type": "job_started", "job": 1, "command": "c"}),
        json!({"type": "job_ended", "job": 1, "reason": "exited", "exit_code": 0, "resources": resources, "elapsed_micros": 1}),
        json!({"type": "job_ended", "job": 1, "reason": "the sandbox died", "elapsed_micros": 1}),
        json!({"type": "log_expired", "files": ["f"], "kept_from": 2}),
        json!({"type": "log_recovered", "bytes": 1, "text": "t"}),
        json!({"type": "log_started", "previous": "0"}),
        json!({"type": "policy_loaded", "reason": "SIGHUP", "policy": "p", "files": ["f"]}),
        json!({"type": "policy_rejected", "text": "t"}),
        json!({"type": "probe", "attempt": "a", "target": "t", "access": "read"}),
        json!({"type": "publish", "host_port": 1, "port": 2, "decision": "allow", "rule": "r"}),
        json!({
            "type": "publish_ended", "host_port": 1, "port": 2, "reason": "r", "accepted": 3, "refused": 4,
            "refused_uids": [5],
        }),
        json!({"type": "server_started", "provider": "p", "command": "c", "variables": ["V"], "access": "read"}),
        json!({"type": "session_closed", "reason": "r"}),
        json!({
            "type": "session_opened", "workspace": "/w", "goal": "", "policy": "p", "protections": ["seccomp"],
            "groups": ["g"], "home": "/h", "real_home": "/r", "layers": [[{"name": "n", "hash": "h"}]],
        }),
        json!({"type": "session_refused", "workspace": "/w", "reason": "r"}),
        json!({"type": "text", "blake3": "h", "text": "t"}),
    ]
}

#[test]
fn every_field_of_every_type_is_read_and_written_back() {
    let samples = list_sample_records();
    assert!(EventType::list_names().all(|name| samples.iter().any(|sample| sample["type"] == name)));
    for mut expected in samples {
        let identity = json!({"session": "s", "user": "u", "uid": 7, "call": 1});
        expected.as_object_mut().unwrap().extend(identity.as_object().unwrap().clone());
        let Record { identity, event, .. } = parse_json(&expected);
        let (test_log, log) = TestLog::create(0);
        append_event(&log, identity, event);
        let stored = fs::read_to_string(&test_log.list_files()[0]).unwrap();
        let mut actual: Value = serde_json::from_str(stored.lines().last().unwrap()).unwrap();
        actual.as_object_mut().unwrap().retain(|name, _| !["version", "seq", "time", "hash"].contains(&name.as_str()));
        assert_eq!(actual, expected);
    }
}

#[test]
fn unknown_types_and_fields_are_tolerated() {
    for mut sample in list_sample_records() {
        let expected = parse_json(&sample);
        sample["future"] = json!({"uid": [8]});
        assert_eq!(parse_json(&sample), expected);
    }
    let record = parse_json(&json!({"type": "future", "host": 1, "user": "u", "uid": 7}));
    assert_eq!((record.event, record.identity), (Event::Unknown("future".into()), Identity::for_account("u", 7)));
    for malformed in ["", "{}", "[]", r#"{"type":"call"} x"#, r#"{"type":"call","decision":1}"#] {
        assert_eq!(Record::parse(malformed.as_bytes()), None, "{malformed}");
    }
}

#[test]
fn oversized_arguments_do_not_displace_the_command() {
    let line = format!("echo {}", "\x01".repeat(100_000));
    let many_small: Value = (0..90_000).map(|index| (format!("key{index}"), json!("small"))).collect();
    let few_large: Value = (0..20).map(|index| (format!("key{index}"), json!("x".repeat(90_000)))).collect();
    for mut arguments in [many_small, few_large, json!({"[cut]": "x".repeat(200_000), "list": vec![1; 500_000]})] {
        arguments["command"] = line.as_str().into();
        let (test_log, log) = TestLog::create(0);
        append_call(&log, Identity::for_account("u", 7), json!({"tool": SHELL_TOOL, "arguments": arguments}));
        let records = test_log.read_records(AuditQuery::default(), Some(7));
        assert!(records[0].event.as_call().unwrap().get_command().unwrap() == line);
        let stored = fs::read_to_string(&test_log.list_files()[0]).unwrap();
        assert!(stored.len() < 2 << 20 && stored.contains(r#""cut":true"#), "{}", stored.len());
    }
}

#[test]
fn a_text_is_stored_exactly_and_once_for_each_account() {
    let (test_log, log) = TestLog::create(0);
    log.configure(u64::MAX, None);
    let large = vec![1; 1 << 20];
    for (uid, content) in [(1, &b"caf\xe9"[..]), (1, b"caf\xe9"), (2, b"caf\xe9"), (2, &large)] {
        append_script(&log, &Identity::for_account("u", uid), content);
    }
    let read_texts = |uid| -> Vec<_> {
        let events = test_log.read_records(AuditQuery::default(), Some(uid)).into_iter().map(|record| record.event);
        events
            .filter_map(|event| if let Event::Text(text) = event { Some(text.into_content()) } else { None })
            .collect()
    };
    assert_eq!(read_texts(1), [b"caf\xe9"]);
    assert!(read_texts(2) == [b"caf\xe9".to_vec(), large]);
}

#[test]
fn no_value_forges_hides_or_inflates_a_record() {
    let (test_log, log) = TestLog::create(0);
    let (identity, text) = (Identity::for_account("u", 7), "\n\x1b[2K\x7f\u{9b}\u{202e}\u{e0041}語\",\"uid\":8");
    let nested = (0..127).fold(json!(1), |inner, _| json!([inner]));
    append_call(&log, identity.clone(), json!({"reason": text, "arguments": {"seq": 99, "uid": 8, "nested": nested}}));
    append_call(&log, identity, json!({"arguments": {"all": vec!["x".repeat(100_000); 30]}}));
    let stored: String = test_log.list_files().iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    assert!(stored.len() < 200_000 && stored.chars().all(|c| matches!(c, ' '..='~' | '\n' | '語')));
    let records = test_log.read_records(AuditQuery::default(), Some(7));
    assert_eq!((records.len(), records[0].seq, &*records[0].event.as_call().unwrap().reason), (2, 2, text));
    assert!(test_log.read_records(AuditQuery::default(), Some(8)).is_empty());
}

#[test]
fn filters_match_whole_names() {
    let (test_log, log) = TestLog::create(0);
    let append_result = |identity, decision, outcome| {
        let call = Call { workspace: "/w".into(), decision, ..Call::default() };
        append_event(&log, identity, Event::Result(Box::new(CallResult { call, outcome })));
    };
    let append_connection = |call, host, decision| {
        append_event(
            &log,
            Identity::default().with_call(call),
            Event::Network(Connection::new(host, 443, decision, "r")),
        );
    };
    append_call(&log, Identity::for_account("al", 70).with_call(1), json!({"workspace": "/w", "paths": ["src/a.rs"]}));
    let outcome = Outcome { changed_files: vec!["src2/b".into()], ..Outcome::default() };
    append_result(Identity::for_account("alice", 7).with_call(2), None, outcome);
    std::thread::sleep(Duration::from_millis(2));
    let midpoint = Some(Timestamp::now().as_microsecond());
    append_connection(3, "a.example.org", Decision::Deny);
    append_connection(4, "example.org", Decision::Allow);
    let outcome = Outcome { error: ErrorCode::HiddenPath, ..Outcome::default() };
    append_result(Identity::default().with_call(5), Some(Decision::Allow), outcome);
    append_text(&log, Identity::default().with_call(6), "");
    let base = AuditQuery { types: ["call", "result", "network"].map(String::from).into(), ..AuditQuery::default() };
    for (query, expected) in [
        (AuditQuery { path: "src".into(), ..base.clone() }, &[1][..]),
        (AuditQuery { path: "/w/src2/b".into(), ..base.clone() }, &[2]),
        (AuditQuery { user: "al".into(), ..base.clone() }, &[1]),
        (AuditQuery { user: "7".into(), ..base.clone() }, &[2]),
        (AuditQuery { host: "Example.org".into(), ..base.clone() }, &[4]),
        (AuditQuery { host: "*.example.org".into(), ..base.clone() }, &[3]),
        (AuditQuery { decision: "deny".into(), ..base.clone() }, &[3, 5]),
        (AuditQuery { since_micros: midpoint, ..base.clone() }, &[3, 4, 5]),
        (AuditQuery { until_micros: midpoint, ..base.clone() }, &[1, 2]),
    ] {
        let records = test_log.read_records(query.clone(), None);
        let calls: Vec<_> = records.iter().map(|record| record.identity.call.unwrap()).collect();
        assert_eq!(calls, expected, "{query:?}");
    }
}

#[test]
fn a_reused_uid_has_its_own_records_and_texts() {
    let (test_log, log) = TestLog::create(0);
    log.configure(u64::MAX, None);
    for user in ["previous", "u"] {
        append_script(&log, &Identity::for_account(user, 7), b"script");
    }
    let records = test_log.read_records(AuditQuery::default(), Some(7));
    let actual: Vec<_> = records.iter().map(|record| (record.event.get_type_name(), &*record.identity.user)).collect();
    assert_eq!(actual, [("text", "u"), ("call", "u")]);
}

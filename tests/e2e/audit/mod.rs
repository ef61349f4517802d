//! The audit log through the real binaries: its content, its readers, and `policy replay` and `policy suggest`.

mod accounts;
mod arguments;
mod invariant;
mod reading;
mod redaction;
mod replay;
mod writing;

use serde_json::Value;

use crate::support::TestEnvironment;

/// Returns the records that `audit list --json` prints with these `filters`.
#[track_caller]
fn list_records(env: &TestEnvironment, filters: &[&str]) -> Vec<Value> {
    env.run_paddock(&[&["audit", "list", "--json"], filters].concat()).assert_ok().parse_json()["records"]
        .as_array()
        .unwrap()
        .clone()
}

/// Returns the report of `policy replay --json` for the policy text `draft`.
#[track_caller]
fn replay_draft(env: &TestEnvironment, draft: &str) -> Value {
    let file = env.root.join("draft.toml");
    env.write_file(&file, draft);
    env.run_paddock(&["policy", "replay", "--json", file.to_str().unwrap()]).assert_ok().parse_json()
}

/// Returns each change under `draft` as `BEFORE AFTER SUBJECT`, sorted.
#[track_caller]
fn list_changes(env: &TestEnvironment, draft: &str) -> Vec<String> {
    let report = replay_draft(env, draft);
    assert_eq!(report["unknown"], 0, "{report}");
    let mut changes = Vec::new();
    for group in report["changes"].as_array().unwrap() {
        for example in group["examples"].as_array().unwrap() {
            let words = [&group["before"], &group["after"], &example["subject"]];
            changes.push(words.map(|word| word.as_str().unwrap()).join(" "));
        }
    }
    changes.sort();
    changes
}

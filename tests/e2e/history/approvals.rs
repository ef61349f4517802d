//! A change that undo could not revert needs an approval.

use std::fs;

use serde_json::json;

use crate::support::{Provider, Reply, TestEnvironment};

const DELETE: [&str; 3] = ["tool", "delete_file", r#"{"path": "large"}"#];

fn create_large_file(preset: &str, settings: &str) -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_policy(&format!("extends = '{preset}'\n[undo]\nmax_file_size = '1KiB'\n{settings}"));
    env.write_file("large", [b'x'; 2000]);
    env
}

#[test]
fn a_file_tools_irreversible_change_needs_an_approval() {
    for preset in ["default", "workspace"] {
        let env = create_large_file(preset, "");
        let refused = env.run_paddock(&DELETE).assert_exit(1);
        let text = refused.stdout + &refused.stderr;
        assert!(
            text.contains("needs an approval") && text.contains("large (larger than undo.max_file_size)"),
            "{text}"
        );
        env.call_tool("write_file", json!({"path": "large", "content": ""})).assert_error("not_approved");
        assert_eq!(env.read_file("large").len(), 2000);
        env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("Nothing to undo");

        env.run_paddock(&[&DELETE[..], &["--yes"]].concat()).assert_ok().assert_in_stdout("Cannot be undone: large");
        let approval = env.read_audit_records("approval").pop().unwrap();
        assert_eq!((&approval["about"], &approval["approved"]), (&json!("irreversible_change"), &json!(true)));
        env.run_paddock(&["diff"]).assert_ok().assert_in_stderr("cannot be undone: large");
        assert_eq!(env.run_paddock(&["undo", "--json"]).assert_exit(1).parse_json()["lost"][0]["path"], "large");

        env.write_file("../draft.toml", "extends = 'autonomous'");
        let replay = env.run_paddock(&["policy", "replay", "--json", "../draft.toml"]).assert_ok().parse_json();
        assert_eq!(replay["changes"], json!([]), "{replay}");
    }
}

#[test]
fn the_policy_can_deny_an_irreversible_change() {
    let env = create_large_file("default", "irreversible = 'deny'");
    let text = env.call_tool("delete_file", json!({"path": "large"})).assert_error("denied");
    assert!(text.contains("undo.irreversible") && env.path_exists("large"), "{text}");
    env.call_tool("move_file", json!({"from": "large", "to": "renamed"})).assert_ok();
}

#[test]
fn a_write_without_a_checkpoint_needs_an_approval() {
    let env = TestEnvironment::new();
    env.write_policy("extends = 'workspace'");
    env.exec_shell("touch first").assert_ok();
    // A regular file in place of the store cannot be opened as one.
    let home = fs::read_dir(env.state_dir.join("homes")).unwrap().next().unwrap().unwrap().path();
    for store in fs::read_dir(home.join("undo")).unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir()) {
        crate::support::wait_until("a file replaces the store", || {
            fs::remove_dir_all(&store).and_then(|()| fs::write(&store, "")).is_ok()
        });
    }
    env.exec_shell("touch second").assert_exit(126).assert_in_stderr("no checkpoint could be made");
    assert!(!env.path_exists("second"));
    env.exec_shell("ls").assert_ok();
    env.run_paddock(&["exec", "--yes", "touch", "second"]).assert_ok();
    assert!(env.path_exists("second"));
}

#[test]
fn a_failed_run_names_what_it_could_not_undo() {
    let env = create_large_file("autonomous", "");
    let provider = Provider::with_replies([Reply::shell("rm large; touch new"), Reply::text("Done.")]);
    let run = env.run_goal(&provider, &["--undo-on-failure", "--max-steps", "1"]).assert_exit(3);
    let outcome: serde_json::Value = serde_json::from_str(run.stdout.lines().last().unwrap()).unwrap();
    assert_eq!((&outcome["undone"], &outcome["not_undone"]), (&json!(["new"]), &json!(["large"])));
}

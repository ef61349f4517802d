//! Every change is undone, or is named as not undoable.

use serde_json::json;

use super::snapshot_workspace;
use crate::support::TestEnvironment;

const COMMIT: &str = "git add -A; git -c user.name=A -c user.email=a@example.org commit -qm One";

#[test]
fn an_ignored_file_that_git_clean_removed_is_restored_and_the_earlier_turn_stays() {
    let env = TestEnvironment::autonomous();
    env.run_on_host(&format!("git init -q; echo '*.db' >.gitignore; echo rows >dev.db; {COMMIT}")).assert_ok();
    env.call_tool("write_file", json!({"path": "good.txt", "content": "good"})).assert_ok();
    env.exec_shell("git clean -fXq; test ! -e dev.db").assert_ok();
    env.run_paddock(&["diff"]).assert_ok().assert_in_stderr("dev.db");
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("restored dev.db");
    assert_eq!([env.read_file("dev.db"), env.read_file("good.txt")], ["rows\n", "good"]);
}

#[test]
fn a_tracked_file_under_a_later_ignore_rule_is_shown_and_restored() {
    let env = TestEnvironment::autonomous();
    let line = format!("git init -q; mkdir gen; echo old >gen/f; {COMMIT}; echo gen >.gitignore; echo edited >gen/f");
    env.run_on_host(&line).assert_ok();
    env.exec_shell("sed -i s/edited/agent/ gen/f").assert_ok();
    env.run_paddock(&["diff"]).assert_ok().assert_in_stdout("-edited\n+agent");
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(env.read_file("gen/f"), "edited\n");
}

#[test]
fn a_large_file_is_restored() {
    let env = TestEnvironment::autonomous();
    env.run_on_host("head -c 20M /dev/urandom >large").assert_ok();
    let before = snapshot_workspace(&env);
    env.call_tool("delete_file", json!({"path": "large"})).assert_ok();
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(snapshot_workspace(&env), before);
}

#[test]
fn a_turn_that_cannot_be_restored_is_not_skipped() {
    let env = TestEnvironment::new();
    env.write_policy("extends = 'autonomous'\n[undo]\nmax_file_size = '1KiB'");
    env.write_file("large", [b'x'; 2000]);
    env.exec_shell("touch good").assert_ok();
    env.call_tool("delete_file", json!({"path": "large"})).assert_ok();
    for arguments in [&["undo"][..], &["undo"], &["undo", "--skip"]] {
        env.run_paddock(arguments).assert_exit(1).assert_in_stdout("large: larger than undo.max_file_size");
        assert!(env.path_exists("good"));
    }
    env.run_paddock(&["undo"]).assert_ok();
    assert!(!env.path_exists("good"));
}

#[test]
fn a_change_in_a_regenerable_directory_is_named_everywhere() {
    let env = TestEnvironment::autonomous();
    for (path, content) in [(".gitignore", ".venv\n"), (".venv/pyvenv.cfg", ""), (".venv/bin/activate", "")] {
        env.write_file(path, content);
    }
    let result = env.call_tool("run_shell", json!({"command": "echo more >>.venv/bin/activate"})).assert_ok();
    assert!(result.contains(".venv/bin/activate"), "{result}");
    env.run_paddock(&["diff"]).assert_ok().assert_in_stderr(".venv/bin/activate");
    env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout(".venv/bin/activate");
}

#[test]
fn a_directory_rename_is_one_change() {
    let env = TestEnvironment::autonomous();
    (0..50).for_each(|index| env.write_file(format!("old/d{}/{index}", index % 5), format!("{index}")));
    let list_inodes = || env.run_on_host("find . -printf '%p %i\\n' | sort").assert_ok().stdout;
    let before = list_inodes();
    assert_eq!(
        env.call_tool("run_shell", json!({"command": "mv old new"})).json["changed_files"],
        json!(["old", "new"])
    );
    let report = env.run_paddock(&["undo", "--json"]).assert_ok().parse_json();
    assert_eq!(report["files"].as_array().unwrap().len(), 1, "{report}");
    assert_eq!(list_inodes(), before);
}

#[test]
fn undo_walks_back_through_the_sessions_of_a_workspace() {
    let env = TestEnvironment::autonomous();
    for name in ["a", "b", "c"] {
        env.call_tool("write_file", json!({"path": name, "content": name})).assert_ok();
    }
    for remaining in ["a\nb\n", "a\n", ""] {
        env.run_paddock(&["undo"]).assert_ok();
        assert_eq!(env.run_on_host("ls").stdout, remaining);
    }
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("Nothing to undo");
}

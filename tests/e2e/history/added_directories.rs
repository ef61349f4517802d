//! `diff` and `undo` in the workspace cover the directories that `--add-dir` added.

use serde_json::json;

use crate::support::{Provider, Reply, TestEnvironment};

fn create_library() -> (TestEnvironment, String) {
    let env = TestEnvironment::autonomous();
    env.write_file("../library/file", "old\n");
    let path = env.resolve_path("../library").canonicalize().unwrap().display().to_string();
    (env, path)
}

#[test]
fn a_turn_in_both_directories_is_shown_undone_and_redone() {
    let (env, library) = create_library();
    let line = "echo new > ../library/file; touch own";
    let result = env.run_paddock(&["exec", "--json", "--add-dir", "../library", "-c", line]).assert_ok().parse_json();
    assert_eq!(result["changed_files"], json!(["own", format!("{library}/file")]));
    env.run_paddock(&["diff"]).assert_ok().assert_in_stdout("b/own").assert_in_stdout("+++ b/../library/file");
    for flag in ["--stat", "--log"] {
        env.run_paddock(&["diff", flag]).assert_ok().assert_in_stdout(&format!(" {library}/file"));
    }
    env.run_paddock(&["undo", "--dry-run"]).assert_ok().assert_in_stdout(&format!("restored {library}/file"));
    for (flags, content) in [(&["undo"][..], "old\n"), (&["undo", "--redo"], "new\n"), (&["undo"], "old\n")] {
        env.run_paddock(flags).assert_ok();
        assert_eq!((env.read_file("../library/file").as_str(), env.path_exists("own")), (content, content == "new\n"));
    }
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("Nothing to undo");
}

#[test]
fn a_turn_that_changed_only_an_added_directory_is_not_skipped() {
    let (env, library) = create_library();
    env.exec_shell("touch earlier").assert_ok();
    let write = r#"{"path": "../library/file", "content": "new"}"#;
    let output = env.run_paddock(&["tool", "--add-dir", "../library", "write_file", write]).assert_ok();
    assert!(!output.stdout.contains("undone"), "{output:?}");
    env.write_file("../library/file", "mine");
    for _ in 0..2 {
        env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout(&format!("{library}/file: changed since"));
    }
    env.write_file("../library/file", "new");
    env.run_paddock(&["undo"]).assert_ok();
    assert!(env.read_file("../library/file") == "old\n" && env.path_exists("earlier"));
    env.run_paddock(&["undo"]).assert_ok();
    assert!(!env.path_exists("earlier"));
}

#[test]
fn a_deleted_added_directory_is_named() {
    let (env, library) = create_library();
    env.run_paddock(&["exec", "--add-dir", "../library", "-c", "touch own ../library/new"]).assert_ok();
    env.run_on_host("rm -r ../library").assert_ok();
    env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout(&library);
    assert!(!env.path_exists("own"));
    env.run_paddock(&["undo", "--skip"]).assert_exit(1);
    env.run_paddock(&["undo"]).assert_ok();
}

#[test]
fn a_failed_run_with_a_job_is_undone_in_both_directories() {
    let (env, _) = create_library();
    let job = Reply::call("run_shell", json!({"command": "echo ready; sleep 600", "background": true}));
    let provider = Provider::with_replies([job, Reply::shell("mv ../library/file ."), Reply::text("Done.")]);
    let flags = ["--add-dir", "../library", "--add-dir", "../unchanged", "--undo-on-failure", "--max-steps", "2"];
    env.write_file("../unchanged/file", "");
    assert!(!env.run_goal(&provider, &flags).assert_exit(3).stdout.contains("not_undone"));
    assert!(env.read_file("../library/file") == "old\n" && !env.path_exists("file"));
}

#[test]
fn a_commit_in_an_added_monorepo_root_is_undone() {
    let env = TestEnvironment::autonomous();
    env.write_file(env.home.join(".gitconfig"), "[user]\nname = Ada\nemail = ada@example.org\n");
    env.run_on_host("git init -q; mkdir app; echo 1 | tee top app/file; git add .; git commit -qm first").assert_ok();
    let line = "echo 2 | tee file ../top; git commit -qam second";
    env.run_paddock(&["exec", "-C", "app", "--add-dir", ".", "-c", line]).assert_ok();
    env.run_paddock(&["undo", "-C", "app"]).assert_ok();
    assert_eq!(env.run_on_host("git status -s; git log --format=%s").stdout, "first\n");
}

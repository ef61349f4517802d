//! Changes to excluded paths are reported, and undo never destroys their content.

use super::*;

fn create_project() -> Fixture {
    let fixture = Fixture::with_files(&[
        (".gitignore", "build/\n*.log\n"),
        ("build/CACHEDIR.TAG", ""),
        ("build/out", "built"),
        ("run.log", ""),
        ("src/f", "old"),
    ]);
    fixture.write("big", vec![b'x'; 2 << 20]);
    // Lets the coarse clock advance, so that these files' birth times precede every call.
    std::thread::sleep(Duration::from_millis(25));
    fixture
}

#[test]
fn ignored_files_are_restored_and_other_losses_are_named() {
    let fixture = create_project();
    let mut session = fixture.start_session("s");
    session.begin_call(&Scope::Workspace);
    fixture.run_shell("echo new | tee -a build/out run.log big src/f");
    let recorded = session.end_call();
    assert_eq!(recorded.paths, ["big", "src/f"]);
    assert_eq!(recorded.lost.iter().map(|lost| lost.path.as_str()).collect::<Vec<_>>(), ["big", "build/out"]);
    let (patch, diff) = fixture.diff(Span::Unspecified, 0);
    assert_notes(&diff, &["ignored by git", "run.log"]);
    assert!(!String::from_utf8(patch).unwrap().contains("run.log"));
    for report in [diff, fixture.undo_all()] {
        assert_eq!(list_lost_paths(&report), ["big", "build/out"]);
    }
    assert_eq!([fixture.read("src/f"), fixture.read("run.log")], ["old", ""]);
}

#[test]
fn turn_with_lost_content_stays_the_last_turn_until_it_is_skipped() {
    let fixture = create_project();
    fixture.start_session("first").run_shell("touch good");
    fixture.start_session("second").run_shell("rm big");
    for skip in [false, false, true] {
        let report = fixture.undo_with(&build_selection(Span::Turn, 0), UndoOptions { skip, ..UndoOptions::default() });
        assert!(list_lost_paths(&report) == ["big"] && fixture.exists("good"));
    }
    assert_complete(&fixture.undo(Span::Turn, 0));
    assert!(!fixture.exists("good"));
}

#[test]
fn changes_in_a_regenerable_directory_are_summarized_and_reported_once() {
    let fixture = create_project();
    fixture.start_session("first").run_shell("touch good");
    let line = "touch build/{1..50}; mkdir -p env/lib; echo '*' >env/.gitignore; touch env/pyvenv.cfg env/lib/{1..50}";
    fixture.start_session("second").run_shell(line);
    assert_eq!(list_lost_paths(&fixture.undo(Span::Turn, 0)), ["build", "env"]);
    assert!(fixture.exists("good") && fixture.exists("env/lib/1"));
    assert_eq!(fixture.undo(Span::Turn, 0).session_id, "first");
}

#[test]
fn directory_that_git_does_not_ignore_is_never_regenerable() {
    let fixture = Fixture::with_files(&[("node_modules/f", "vendored"), ("src/f", "old")]);
    let before = take_snapshot(&fixture.root);
    let mut session = fixture.start_session("s");
    session.run_shell("touch src/CACHEDIR.TAG; echo src >.gitignore");
    session.run_shell("rm -r node_modules; echo new >src/f");
    assert_complete(&fixture.undo_all());
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
}

#[test]
fn tracked_file_under_an_ignore_rule_is_in_the_patch() {
    let fixture = Fixture::with_files(&[("notes.log", "committed\n")]);
    fixture.run_shell("git init -q; git add .; echo '*.log' >.gitignore; echo edited >notes.log");
    assert_eq!(fixture.start_session("s").run_shell("sed -i s/edited/agent/ notes.log"), ["notes.log"]);
    assert!(fixture.get_patch().contains("-edited\n+agent"));
    assert_complete(&fixture.undo_all());
    assert_eq!(fixture.read("notes.log"), "edited\n");
}

#[test]
fn special_and_protected_paths_are_named() {
    let mut fixture = Fixture::with_files(&[("ci/job", "old")]);
    fixture.rules = build_rules("[workspace]\nreviewed = ['ci']");
    fixture.run_shell("mkfifo pipe");
    let mut session = fixture.start_session("s");
    session.run_shell("mkfifo created; rm pipe");
    session.run_file_tool("write_file", json!({"path": "ci/job", "content": "new"}));
    let report = fixture.undo_all();
    assert_eq!(list_lost_paths(&report), ["ci/job", "pipe"]);
    assert!(!fixture.exists("created"), "{report:?}");
}

#[test]
fn unsaved_copy_of_a_lost_file_is_kept() {
    let fixture = create_project();
    fixture.start_session("s").run_shell("cp big copy; rm big");
    let report = fixture.undo_all();
    assert!(list_lost_paths(&report) == ["big"] && list_conflicts(&report) == ["copy"] && fixture.exists("copy"));
}

#[test]
fn a_file_tool_is_journalled_in_ignored_paths() {
    let fixture = create_project();
    let before = take_snapshot(&fixture.root);
    let mut session = fixture.start_session("s");
    session.run_shell("true");
    session.run_file_tool("edit_file", json!({"path": "build/out", "old_text": "built", "new_text": "patched"}));
    session.run_file_tool("write_file", json!({"path": "build/deep/new", "content": "x"}));
    session.run_file_tool("delete_file", json!({"path": "run.log"}));
    session.run_file_tool("move_file", json!({"from": "big", "to": "build/"}));
    session.run_file_tool("move_file", json!({"from": "src", "to": "build/"}));
    session.run_shell("true");
    assert!(fixture.get_patch().contains("+patched"));
    assert_eq!(fixture.undo_all().conflicts, []);
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
}

#[test]
fn a_file_tools_checkpoint_names_what_it_could_not_save() {
    let fixture = create_project();
    fixture.run_shell("mkdir d; mv big build d");
    let move_scope = Scope::Move { from: "d/big".into(), to: "other".into() };
    for (scope, expected) in [
        (Scope::Files(vec!["d/big".into()]), &["d/big"][..]),
        (Scope::Files(vec!["d/build/out".into()]), &[]),
        (Scope::Tree("d".into()), &["d/big", "d/build"]),
        (move_scope, &[]),
    ] {
        let mut session = fixture.start_session("s");
        let checkpoint = session.begin_call(&scope);
        assert_eq!(checkpoint.irreversible.iter().map(|lost| lost.path.as_str()).collect::<Vec<_>>(), expected);
        session.recorder.abort_call();
    }
    assert_eq!(fixture.undo_all(), ChangeReport::default());
}

#[test]
fn renamed_excluded_entries_are_renamed_back() {
    for line in [
        "mv big other",
        "mv build out",
        "mv run.log run.txt",
        "mkdir d; mv * d/ || true",
        "mv big src/f",
        "mv build/out kept",
        "mv big build",
    ] {
        let fixture = create_project();
        let before = take_snapshot(&fixture.root);
        fixture.start_session("s").run_shell(line);
        let after = take_snapshot(&fixture.root);
        assert_complete(&fixture.undo_all());
        assert_snapshots_equal(&take_snapshot(&fixture.root), &before, line);
        fixture.undo(Span::LastUndo, 0);
        assert_snapshots_equal(&take_snapshot(&fixture.root), &after, line);
    }
}

#[test]
fn previously_excluded_file_does_not_count_as_new() {
    let fixture = create_project();
    let mut session = fixture.start_session("s");
    session.run_shell("rm .gitignore");
    session.run_shell("echo changed >build/out");
    fixture.undo_all();
    assert!(fixture.read("build/out") == "built" && fixture.exists("run.log"));

    let fixture = Fixture::with_files(&[("secret/f", "old")]);
    std::thread::sleep(Duration::from_millis(25));
    fixture.start_session("s").run_shell("mv secret/f kept");
    assert_eq!(list_lost_paths(&fixture.undo_all()), ["kept"]);
    assert_eq!(fixture.read("kept"), "old");
}

#[test]
fn ignoring_a_file_does_not_hide_its_changes() {
    let fixture = create_project();
    let mut session = fixture.start_session("s");
    session.run_shell("echo '*' >.gitignore");
    assert_eq!(session.run_shell("echo new >src/f"), ["src/f"]);
}

#[test]
fn file_that_grew_past_max_file_size_is_restored_and_kept_for_redo() {
    let fixture = create_project();
    fixture.start_session("s").run_shell("cat big >src/f");
    fixture.undo_all();
    assert_eq!(fixture.read("src/f"), "old");
    fixture.undo(Span::LastUndo, 0);
    assert_eq!(fixture.read("src/f").len(), 2 << 20);
}

#[test]
fn new_directory_with_a_file_of_the_user_is_kept() {
    let fixture = create_project();
    fixture.start_session("s").run_shell("mkdir d; touch d/f d/f.log");
    fixture.write("d/mine", "");
    let report = fixture.undo_all();
    assert_notes(&report, &["directories kept", ": d"]);
    assert!(report.conflicts.is_empty() && fixture.exists("d/mine") && !fixture.exists("d/f.log"));
}

#[test]
fn no_hidden_file_is_stored_or_shown() {
    let key = "-----BEGIN PRIVATE KEY-----\ncanary\n";
    let mut fixture = Fixture::with_files(&[
        (".env", "canary"),
        ("vault/f", "canary"),
        ("tls.pem", key),
        ("cert.pem", "-----BEGIN public"),
    ]);
    fixture.rules = build_rules("[workspace]\nhidden = ['vault']");
    let mut session = fixture.start_session("s");
    session.run_shell(
        "echo canary | tee .env.local vault/new; cp tls.pem copy.key; echo more >>cert.pem; echo later >later",
    );
    session.run_file_tool("write_file", json!({"path": "d/.env", "content": "canary"}));
    assert!(memchr::memmem::find(&fixture.read_all_stores(), b"canary").is_none());
    assert!(fixture.get_patch().contains("publicmore"));
    assert_eq!(list_lost_paths(&fixture.diff(Span::Unspecified, 0).1), [".env.local", "copy.key", "d/.env"]);

    fixture.rules = build_rules("[workspace]\nhidden = ['later']");
    assert!(!fixture.get_patch().contains("later"));
}

#[test]
fn undo_writes_no_protected_path() {
    let fixture = Fixture::with_files(&[("conf/locked/f", "old")]);
    fixture.start_session("s").run_shell("echo new >conf/locked/f");
    assert_eq!(fixture.undo_all().conflicts[0].reason, "It is protected.");
    assert_eq!(fixture.read("conf/locked/f"), "new\n");
}

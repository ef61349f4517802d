//! Undo never loses the user's edits.

use super::*;

#[test]
fn user_edit_between_calls_is_not_journalled() {
    let fixture = Fixture::with_files(&[("theirs", "old\n"), ("f", "old\n")]);
    let mut session = fixture.start_session("s");
    session.run_shell("echo 1 >f");
    fixture.run_shell("echo mine >theirs; echo mine >new");
    assert_eq!(session.run_shell("echo 2 >f"), ["f"]);
    assert_eq!(fixture.get_patch(), "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-old\n+2\n");
    assert_eq!(fixture.undo_all().conflicts, []);
    assert_eq!([fixture.read("f"), fixture.read("theirs"), fixture.read("new")], ["old\n", "mine\n", "mine\n"]);
}

#[test]
fn file_changed_after_the_call_is_a_conflict() {
    let fixture = Fixture::with_files(&[("edited", "old"), ("deleted", "old"), ("clean", "old"), ("gone/f", "old")]);
    fixture
        .start_session("s")
        .run_shell("echo new | tee edited clean; rm deleted gone/f; mkdir d; touch d/made d/other");
    fixture.run_shell("echo mine | tee edited deleted d/made; rmdir gone");
    let expected = ["d/made", "deleted", "edited", "gone/f"];
    let before = take_snapshot(&fixture.root);
    let dry =
        fixture.undo_with(&build_selection(Span::Turn, 0), UndoOptions { dry_run: true, ..UndoOptions::default() });
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "dry run");
    assert_eq!(fixture.undo(Span::Turn, 0), dry);
    assert_eq!(list_conflicts(&dry), expected);
    assert_eq!([fixture.read("clean"), fixture.read("edited"), fixture.read("d/made")], ["old", "mine\n", "mine\n"]);

    // After the user has resolved the conflicts, the same undo restores the remaining paths.
    fixture.run_shell("echo new >edited; rm deleted d/made; mkdir gone");
    assert_eq!(fixture.undo(Span::Turn, 0).conflicts, []);
    assert!(fixture.read("edited") == "old" && fixture.exists("gone/f") && !fixture.exists("d"));
}

#[test]
fn an_edit_between_two_calls_to_one_file_survives() {
    let fixture = Fixture::with_files(&[("f", "")]);
    let mut session = fixture.start_session("s");
    session.run_shell("echo one >>f");
    fixture.run_shell("echo mine >>f");
    session.run_shell("echo two >>f");
    assert!(!fixture.get_patch().contains("+mine"));
    assert_eq!(list_conflicts(&fixture.undo_all()), ["f"]);
    assert_eq!(fixture.read("f"), "one\nmine\n");
}

#[test]
fn renamed_file_is_kept_if_its_old_path_exists() {
    let fixture = Fixture::with_files(&[("a", "work")]);
    fixture.start_session("s").run_shell("mkdir d; mv a d/b");
    fixture.write("a", "other");
    assert_eq!(list_conflicts(&fixture.undo_all()), ["a", "d/b"]);
    assert_eq!([fixture.read("a"), fixture.read("d/b")], ["other", "work"]);
}

#[test]
fn undoing_one_call_skips_paths_that_a_later_call_changed() {
    let fixture = Fixture::with_files(&[]);
    let mut session = fixture.start_session("s");
    session.run_shell("echo 1 | tee a b");
    session.run_shell("echo 2 | tee b c");
    let report = fixture.undo(Span::Call, 1);
    assert_eq!(report.conflicts[0].reason, "changed since, and call 2 changed it too");
    assert!(!fixture.exists("a") && fixture.read("b") == "2\n" && fixture.exists("c"));
}

#[test]
fn changes_during_a_job_are_unattributed() {
    let fixture = Fixture::with_files(&[]);
    let mut session = fixture.start_session("s");
    session.begin_call(&Scope::Workspace);
    session.sync_recorder().detach_call();
    fixture.write("between", "");
    session.run_file_tool("write_file", json!({"path": "tool", "content": ""}));
    session.run_shell("touch command");
    fixture.write("last", "");
    session.sync_recorder().end_job();
    fixture.write("user", "");
    session.run_shell("touch after");

    let report = fixture.diff(Span::Unspecified, 0).1;
    let calls: Vec<_> =
        report.calls.iter().map(|call| (call.number, call.paths.join(" "), call.unattributed)).collect();
    let expected =
        [(0, "between", true), (2, "tool", false), (3, "command", true), (0, "last", true), (4, "after", false)];
    assert_eq!(calls, expected.map(|(number, paths, unattributed)| (number, paths.to_owned(), unattributed)));
    assert_notes(&fixture.undo_all(), &["left alone", "between, last"]);
    assert!(fixture.exists("between") && !fixture.exists("command"));
    fixture.undo_with(
        &build_selection(Span::Unspecified, 0),
        UndoOptions { unattributed: true, ..UndoOptions::default() },
    );
    assert!(!fixture.exists("between") && !fixture.exists("last") && fixture.exists("user"));
}

#[test]
fn another_sessions_changes_are_not_attributed_to_a_command() {
    let fixture = Fixture::with_files(&[]);
    let mut other = fixture.start_session("other");
    let changed = fixture.start_session("s").run_call(&Scope::Workspace, || {
        other.run_file_tool("write_file", json!({"path": "theirs", "content": ""}));
        fixture.write("ours", "");
    });
    assert_eq!(changed, ["ours"]);
    assert_notes(&fixture.diff(Span::Unspecified, 0).1, &["unattributed", "ours"]);
}

#[test]
fn an_undo_that_was_killed_can_be_run_again() {
    let fixture =
        Fixture::with_files(&[("done", "old"), ("staged/f", "old"), ("was_file", "old"), ("linked/f", "old old")]);
    fixture.run_shell("ln linked/f ../twin");
    let before = take_snapshot(&fixture.root);
    fixture
        .start_session("s")
        .run_shell("echo new | tee done staged/f linked/f; rm was_file; mkdir was_file; touch was_file/f");
    let after = take_snapshot(&fixture.root);
    // Each path simulates an interruption at a different point.
    fixture.run_shell("printf old >done; printf ol >staged/.paddock-undo.tmp; rm -r was_file");
    fixture.run_shell("ln linked/f linked/.paddock-undo.tmp; printf 'old ' >linked/f");
    assert_eq!(fixture.undo_all().conflicts, []);
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "second run");
    fixture.undo(Span::LastUndo, 0);
    assert_snapshots_equal(&take_snapshot(&fixture.root), &after, "redo");
}

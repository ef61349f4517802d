//! The changes of a call whose recorder was killed are recovered.

use super::*;

#[test]
fn interrupted_call_is_undone_and_the_earlier_turn_is_not() {
    for scope in [Scope::Workspace, Scope::Tree("src".into())] {
        let fixture = Fixture::with_files(&[("src/f", "old")]);
        fixture.start_session("earlier").run_shell("touch a");
        let before = take_snapshot(&fixture.root);
        fixture.start_session("s").begin_call(&scope);
        fixture.run_shell("rm -r src");
        let report = fixture.undo(Span::Turn, 0);
        assert_complete(&report);
        assert_notes(&report, &["call 1", "cut off"]);
        assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
    }
}

#[test]
fn new_recorder_reports_the_changes_of_the_interrupted_call() {
    let fixture = Fixture::with_files(&[("f", "old")]);
    let mut session = fixture.start_session("s");
    session.begin_call(&Scope::Workspace);
    session.kill_recorder();
    fixture.run_shell("rm f");
    assert_eq!(session.end_call().paths, ["f"]);
}

#[test]
fn next_call_logs_the_interrupted_one_first() {
    let fixture = Fixture::with_files(&[("f", "old")]);
    fixture.start_session("killed").begin_call(&Scope::Workspace);
    fixture.run_shell("rm f");
    assert_eq!(fixture.start_session("later").run_shell("touch g"), ["g"]);
    assert_eq!([0, 1].map(|_| fixture.undo(Span::Turn, 0).session_id), ["later", "killed"]);
    assert_eq!(fixture.read("f"), "old");
}

#[test]
fn changes_of_an_interrupted_job_are_unattributed() {
    let fixture = Fixture::with_files(&[("f", "old")]);
    let mut session = fixture.start_session("s");
    session.begin_call(&Scope::Workspace);
    session.sync_recorder().detach_call();
    fixture.run_shell("rm f");
    drop(session);
    assert_notes(&fixture.undo_all(), &["left alone", ": f"]);
    fixture.undo_with(&Selection::default(), UndoOptions { unattributed: true, ..UndoOptions::default() });
    assert_eq!(fixture.read("f"), "old");
}

#[test]
fn user_edits_after_the_interruption_survive() {
    let fixture = Fixture::with_files(&[("deleted", "old"), ("edited", "old")]);
    let mut session = fixture.start_session("s");
    session.begin_call(&Scope::Workspace);
    fixture.run_shell("rm deleted");
    session.recorder.write_heartbeat();
    drop(session);
    std::thread::sleep(Duration::from_millis(1100));
    fixture.run_shell("echo mine | tee edited created");
    assert_eq!(list_conflicts(&fixture.undo(Span::Turn, 0)), ["edited"]);
    assert_eq!(["deleted", "edited", "created"].map(|path| fixture.read(path)), ["old", "mine\n", "mine\n"]);
}

#[test]
fn call_whose_checkpoint_is_lost_is_reported() {
    let fixture = Fixture::with_files(&[]);
    fixture.start_session("earlier").run_shell("touch a");
    fixture.start_session("s").begin_call(&Scope::Workspace);
    run_bash(&fixture.store, "rm tree-0");
    assert!(list_lost_paths(&fixture.undo(Span::Turn, 0)) == ["."] && fixture.exists("a"));
}

#[test]
fn cancelled_undo_resumes_and_is_redone_as_one() {
    let fixture = Fixture::with_files(&[("a", "old"), ("b", "old"), ("c", "old")]);
    fixture.start_session("earlier").run_shell("touch kept");
    let before = take_snapshot(&fixture.root);
    fixture.start_session("s").run_shell("rm a b c");
    let (after, is_cancelled) = (take_snapshot(&fixture.root), || fixture.exists("a"));
    let mut history = History::open(fixture.get_context()).unwrap();
    history.is_cancelled = &is_cancelled;
    let report = history.undo(&build_selection(Span::Turn, 0), UndoOptions::default()).unwrap();
    assert!(report.interrupted && report.files.len() == 1 && !fixture.exists("b"));
    assert_complete(&fixture.undo(Span::Turn, 0));
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "resumed undo");
    fixture.undo(Span::LastUndo, 0);
    assert_snapshots_equal(&take_snapshot(&fixture.root), &after, "redo");
}

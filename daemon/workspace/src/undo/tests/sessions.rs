//! Turns, steps and sessions, and the kinds of change.

use super::*;

#[test]
fn each_undo_reverts_one_more_turn() {
    let fixture = Fixture::with_files(&[]);
    let mut session = fixture.start_session("s");
    for (turn, line) in [(1, "touch a"), (2, "touch b"), (2, "touch c"), (3, "true")] {
        session.turn = turn;
        session.run_shell(line);
    }
    let files = || take_snapshot(&fixture.root).len() - 1;
    assert_eq!((fixture.undo(Span::Turn, 0).span, files()), ("turn 2".into(), 1));
    assert_eq!((fixture.undo(Span::Turn, 0).span, files()), ("turn 1".into(), 0));
    assert_eq!((fixture.undo(Span::Turn, 0).files, fixture.get_patch()), (Vec::new(), String::new()));
    for expected in [1, 3, 3] {
        fixture.undo(Span::LastUndo, 0);
        assert_eq!(files(), expected);
    }
}

#[test]
fn the_latest_session_is_the_last_that_changed_something() {
    let fixture = Fixture::with_files(&[]);
    assert_eq!(fixture.undo_all(), ChangeReport::default());
    for (session_id, line) in [("a1", "touch a"), ("a2", "touch b"), ("c", "true")] {
        fixture.start_session(session_id).run_shell(line);
    }
    assert_eq!(fixture.undo_all().session_id, "a2");
    assert_notes(&fixture.undo_all(), &["--session a1"]);
    let undo = |id: &str| {
        let selection = Selection { session_id: id.into(), ..Selection::default() };
        History::open(fixture.get_context())
            .unwrap()
            .undo(&selection, UndoOptions::default())
            .map_err(|error| error.to_string())
    };
    assert!(undo("a").unwrap_err().contains("several sessions"));
    let notes = vec!["an earlier session changed this workspace: --session a2".into()];
    assert_eq!(undo("z"), Ok(ChangeReport { notes, ..ChangeReport::default() }));
    assert!(undo("a1").is_ok() && !fixture.exists("a"));
}

#[test]
fn undo_and_redo_walk_through_the_sessions_of_a_workspace() {
    let fixture = Fixture::with_files(&[]);
    ["a", "b", "c"].iter().for_each(|name| drop(fixture.start_session(name).run_shell(&format!("touch {name}"))));
    let log_selection = Selection { all_sessions: true, ..Selection::default() };
    let log = History::open(fixture.get_context()).unwrap().diff(&log_selection, &mut Vec::new()).unwrap();
    assert_eq!(log.calls.iter().map(|call| call.session_id.as_str()).collect::<Vec<_>>(), ["a", "b", "c"]);

    let undo_from = |session_id: &str| {
        let selection =
            Selection { session_id: session_id.into(), all_sessions: true, ..build_selection(Span::Turn, 0) };
        fixture.undo_with(&selection, UndoOptions::default()).session_id
    };
    assert_eq!([undo_from("b"), undo_from("resumed"), fixture.undo(Span::Turn, 0).session_id], ["b", "c", "a"]);
    assert_eq!(take_snapshot(&fixture.root).len(), 1);
    for name in ["a", "c", "b"] {
        assert_eq!(fixture.undo(Span::LastUndo, 0).files[0].path, name);
    }
}

#[test]
fn a_patch_shows_renames_modes_and_links() {
    let fixture = Fixture::with_files(&[("old", "text\n"), ("run", "")]);
    let changed =
        fixture.start_session("s").run_shell("mv old new; chmod +x run; ln -s new link; mkdir -p empty/inner");
    assert_eq!(changed, ["empty/inner", "link", "new", "old", "run"]);
    let expected = "diff --git a/link b/link\nnew file mode 120000\n--- /dev/null\n+++ b/link\n@@ -0,0 +1,1 @@\n+new\n\
        \\ No newline at end of file\ndiff --git a/old b/new\nsimilarity index 100%\nrename from old\nrename to new\n\
        diff --git a/run b/run\nold mode 100644\nnew mode 100755\n";
    assert_eq!(fixture.get_patch(), expected);
    assert_notes(&fixture.diff(Span::Call, 1).1, &["a patch cannot show", "empty/inner"]);
}

#[test]
fn hard_links_are_restored() {
    for line in ["echo new >>a", "rm b", "rm a b", "ln -f other b", "sed -i s/old/new/ a", "ln other c; echo new >>c"] {
        let fixture = Fixture::with_files(&[("a", "old"), ("other", "other")]);
        fixture.run_shell("ln a b");
        let before = take_snapshot(&fixture.root);
        fixture.start_session("s").run_shell(line);
        fixture.undo_all();
        assert_snapshots_equal(&take_snapshot(&fixture.root), &before, line);
        fixture.run_shell("test a -ef b");
    }
}

#[test]
fn full_scan_finds_a_write_that_raises_no_event() {
    let fixture = Fixture::with_files(&[("f", "old")]);
    let mut session = fixture.start_session("s");
    session.recorder.allows_full_scan = true;
    assert_eq!(session.run_shell("ln f ../outside; echo new >../outside; rm ../outside"), ["f"]);
}

#[test]
fn workspace_root_mode_is_restored() {
    let fixture = Fixture::with_files(&[("d/f", "")]);
    let before = take_snapshot(&fixture.root);
    fixture.start_session("s").run_shell("chmod -R 777 .");
    fixture.undo_all();
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
}

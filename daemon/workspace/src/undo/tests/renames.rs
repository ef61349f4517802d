//! A directory rename is one change.

use super::*;

fn create_project() -> Fixture {
    Fixture::with_files(&[("old/edited", "one\n"), ("old/deep/kept", "kept\n"), ("old/empty", "")])
}

#[test]
fn directory_is_renamed_back_with_one_rename() {
    for uses_file_tool in [false, true] {
        let fixture = create_project();
        let get_inode = |path: &str| fixture.root.join(path).metadata().unwrap().ino();
        let (before, inode, mut session) =
            (take_snapshot(&fixture.root), get_inode("old/edited"), fixture.start_session("s"));
        let paths = match uses_file_tool {
            true => session.run_file_tool("move_file", json!({"from": "old", "to": "parent/new"})),
            false => session.run_shell("mkdir parent; mv old parent/new"),
        };
        assert_eq!(paths, ["old", "parent/new"]);
        assert!(fixture.get_patch().contains("rename from old/deep/kept\nrename to parent/new/deep/kept\n"));
        let report = fixture.undo_all();
        assert_complete(&report);
        assert_eq!((report.files[0].old_path.as_str(), report.files[0].path.as_str()), ("parent/new", "old"));
        assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
        assert_eq!(get_inode("old/edited"), inode);
    }
}

#[test]
fn edits_around_a_rename_are_shown_and_undone() {
    let fixture = create_project();
    let (before, mut session) = (take_snapshot(&fixture.root), fixture.start_session("s"));
    session.run_shell("echo two >>old/edited");
    session.run_shell("mv old new; echo three >>new/edited");
    let after = take_snapshot(&fixture.root);
    assert!(fixture.get_patch().contains("--- a/old/edited\n+++ b/new/edited\n@@ -1,1 +1,3 @@\n one\n+two\n+three\n"));
    assert_complete(&fixture.undo_all());
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
    assert_complete(&fixture.undo(Span::LastUndo, 0));
    assert_snapshots_equal(&take_snapshot(&fixture.root), &after, "redo");
}

#[test]
fn rename_waits_until_its_conflicts_are_resolved() {
    for (edit, resolution, expected) in [
        ("mkdir old", "rmdir old", &["new", "old/edited"][..]),
        ("echo mine >new/empty", "echo agent >new/empty", &["new", "new/empty", "old/edited"]),
    ] {
        let fixture = create_project();
        let (before, mut session) = (take_snapshot(&fixture.root), fixture.start_session("s"));
        session.run_shell("echo two >>old/edited");
        session.run_shell("mv old new; echo agent >new/empty");
        fixture.run_shell(edit);
        assert_eq!(list_conflicts(&fixture.undo_all()), expected);
        fixture.run_shell(resolution);
        assert_complete(&fixture.undo_all());
        assert_snapshots_equal(&take_snapshot(&fixture.root), &before, edit);
    }
}

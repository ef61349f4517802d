use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::*;

fn build_edit_arguments(old: &str, new: &str) -> Value {
    json!({"path": "f", "old_text": old, "new_text": new})
}

#[test]
fn write_creates_parent_directories_and_returns_a_diff() {
    let fixture = Fixture::with_files(&[]);
    let output = fixture.run("write_file", json!({"path": "a/b/f", "content": "x"}));
    assert_eq!((output.text.as_str(), output.changed_files), ("Created a/b/f (1 byte).", vec!["a/b/f".into()]));
    assert_eq!(output.diff, "--- /dev/null\n+++ b/a/b/f\n@@ -0,0 +1,1 @@\n+x\n\\ No newline at end of file\n");
    assert!(fixture.run("write_file", json!({"path": "a/b/f", "content": "x"})).changed_files.is_empty());
}

#[test]
fn a_failed_write_leaves_no_directories() {
    let fixture = Fixture::with_files(&[]);
    fixture.run_expecting(
        ErrorCode::FileError,
        "write_file",
        json!({"path": format!("a/b/{}", "n".repeat(300)), "content": ""}),
    );
    assert!(fixture.list_names("").is_empty());
}

#[test]
fn a_write_keeps_mode_and_attributes() {
    let fixture = Fixture::with_files(&[("f", "a")]);
    fs::set_permissions(fixture.get_path("f"), fs::Permissions::from_mode(0o751)).unwrap();
    // Fails on a file system without extended attributes. The comparison below holds in either case.
    let _ = setxattr(fixture.get_path("f"), "user.note", b"kept", XattrFlags::empty());
    let note = || getxattr(fixture.get_path("f"), "user.note", &mut [0; 8]);
    let (note_before, reader) = (note(), fs::File::open(fixture.get_path("f")).unwrap());
    fixture.run_successfully("write_file", json!({"path": "f", "content": "b"}));
    assert_eq!((fixture.get_path("f").metadata().unwrap().mode() & 0o7777, note()), (0o751, note_before));
    assert_eq!(std::io::read_to_string(reader).unwrap(), "a", "a reader saw the file change under it");
    assert_eq!(fixture.list_names(""), ["f"]);
}

#[test]
fn write_preserves_symlinks_and_hard_links() {
    let fixture = Fixture::with_files(&[("real", "one two")]);
    fs::hard_link(fixture.get_path("real"), fixture.get_path("hard_link")).unwrap();
    fixture.create_symlink("f", "real");
    for (old, new, expected) in [("two", "three", "one three"), ("one ", "", "three")] {
        assert_eq!(fixture.run("edit_file", build_edit_arguments(old, new)).changed_files, ["real"]);
        assert_eq!(fixture.read("hard_link"), expected);
    }
    assert!(fixture.get_path("f").is_symlink());
}

#[test]
fn read_only_file_is_not_written() {
    let fixture = Fixture::with_files(&[("f", "a")]);
    fs::set_permissions(fixture.get_path("f"), fs::Permissions::from_mode(0o444)).unwrap();
    assert_eq!(
        fixture.run_expecting(ErrorCode::FileError, "edit_file", build_edit_arguments("a", "b")),
        "f is read-only; nothing was written."
    );
}

#[test]
fn failed_edit_reports_match_count_and_closest_match() {
    let fixture = Fixture::with_files(&[("f", "x = 1\ndef greet(name):\n\treturn 'Hello'\nx = 1\n")]);
    let ambiguous = fixture.run_expecting(ErrorCode::NoUniqueMatch, "edit_file", build_edit_arguments("x = 1", ""));
    assert!(ambiguous.starts_with("old_text matches 2 places in f, at lines 1, 4;"), "{ambiguous}");
    let whitespace_error =
        fixture.run_expecting(ErrorCode::NoUniqueMatch, "edit_file", build_edit_arguments("    return 'Hello'", ""));
    assert!(
        whitespace_error.contains("0 places") && whitespace_error.ends_with("white space or case:\n3:\treturn 'Hello'"),
        "{whitespace_error}"
    );
    let closest =
        fixture.run_expecting(ErrorCode::NoUniqueMatch, "edit_file", build_edit_arguments("def greet(person):", ""));
    assert!(closest.ends_with("2:def greet(name):"), "{closest}");
    assert!(
        fixture
            .run_expecting(ErrorCode::NoUniqueMatch, "edit_file", build_edit_arguments("zzzzzz", ""))
            .contains("Nothing in it is close")
    );
}

#[test]
fn an_empty_old_text_only_creates() {
    let fixture = Fixture::with_files(&[]);
    fixture.run_expecting(ErrorCode::NotFound, "edit_file", build_edit_arguments("a", "b"));
    fixture.run_successfully("edit_file", build_edit_arguments("", "a"));
    assert!(
        fixture
            .run_expecting(ErrorCode::FileError, "edit_file", build_edit_arguments("", "b"))
            .contains("already exists")
    );
    assert_eq!(fixture.read("f"), "a");
}

#[test]
fn edit_preserves_utf16_encoding() {
    let encode = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let fixture = Fixture::with_files(&[]);
    fixture.write("f", encode("\u{feff}a\r\nb\r\n"));
    fixture.run_successfully("edit_file", build_edit_arguments("a\nb", "a\n語"));
    assert_eq!(fs::read(fixture.get_path("f")).unwrap(), encode("\u{feff}a\r\n語\r\n"));
}

#[test]
fn diff_has_absolute_line_numbers() {
    let fixture = Fixture::with_files(&[("f", &(1..=20).map(|line| format!("<{line}>\n")).collect::<String>())]);
    let diff = fixture.run("edit_file", build_edit_arguments("<10>", "ten")).diff;
    assert_eq!(diff, "--- a/f\n+++ b/f\n@@ -7,7 +7,7 @@\n <7>\n <8>\n <9>\n-<10>\n+ten\n <11>\n <12>\n <13>\n");
}

#[test]
fn a_move_never_overwrites() {
    let fixture = Fixture::with_files(&[("a", "a"), ("b", "b"), ("d/f", "")]);
    for (from, to) in [("a", "b"), ("a", "d"), ("d", "d/inner"), (".", "x")] {
        fixture.run_expecting(ErrorCode::FileError, "move_file", json!({"from": from, "to": to}));
    }
    assert_eq!(fixture.run("move_file", json!({"from": "a", "to": "d/"})).changed_files, ["a", "d/a"]);
    fixture.run_successfully("move_file", json!({"from": "d", "to": "new/e"}));
    assert_eq!((fixture.read("new/e/a"), fixture.read("b")), ("a".into(), "b".into()));
}

#[test]
fn delete_removes_a_symlink_and_not_its_target() {
    let fixture = Fixture::with_files(&[("d/f", "")]);
    fixture.create_symlink("l", "d");
    assert_eq!(fixture.run_successfully("delete_file", json!({"path": "l"})), "Deleted the link l.");
    assert!(fixture.run_expecting(ErrorCode::FileError, "delete_file", json!({"path": "d"})).contains("not empty"));
    fixture.run_successfully("delete_file", json!({"path": "d/f"}));
    fixture.run_successfully("delete_file", json!({"path": "d"}));
    assert!(fixture.list_names("").is_empty());
}

//! `recursive`, `replace_all` and `line_numbers`, and edits of files in other encodings.

use std::fs;

use serde_json::json;

use super::build_edit;
use crate::support::TestEnvironment;

#[test]
fn a_recursive_delete_follows_no_symlink_and_can_be_undone() {
    let env = TestEnvironment::new();
    env.write_file("dist/assets/app.js", "app");
    env.write_file("src/kept", "kept");
    env.run_on_host("ln -s ../src dist/link && mkdir dist/empty && ln -s src alias").assert_ok();
    assert!(env.call_tool("delete_file", json!({"path": "dist"})).assert_error("file_error").contains("set recursive"));

    let deleted = env.call_tool("delete_file", json!({"path": "dist/", "recursive": true})).assert_ok();
    assert_eq!(deleted, "Deleted the directory dist and 4 paths in it.");
    assert!(!env.path_exists("dist"));
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!([env.read_file("dist/assets/app.js"), env.read_file("dist/link/kept")], ["app", "kept"]);

    env.call_tool("delete_file", json!({"path": "alias", "recursive": true})).assert_ok();
    assert_eq!(env.read_file("src/kept"), "kept");
}

#[test]
fn a_refused_recursive_delete_deletes_nothing() {
    let env = TestEnvironment::new();
    for path in ["hidden/z/.env", "protected/z/.mcp.json", ".vscode/tasks.json"] {
        env.write_file(path, "KEY=1");
    }
    env.run_on_host("git init -q nested/z && mkdir -p locked/z && touch locked/z/f {hidden,protected,nested,locked}/a")
        .assert_ok();
    env.run_on_host("chmod a-w locked/z").assert_ok();
    let list_paths = || env.run_on_host("find . | sort").assert_ok().stdout;
    let before = list_paths();
    for (path, code, cause) in [
        ("hidden", "protected_path", "hidden/z/.env"),
        ("protected", "protected_path", "protected/z/.mcp.json"),
        ("nested", "protected_path", "nested/z/.git"),
        (".vscode", "protected_path", "whole directory"),
        ("locked", "file_error", "locked/z: permission denied"),
        (".", "file_error", "is the workspace itself"),
        ("/tmp", "file_error", "/tmp"),
    ] {
        let text = env.call_tool("delete_file", json!({"path": path, "recursive": true})).assert_error(code);
        assert!(text.contains(cause), "{text}");
        assert_eq!(list_paths(), before, "{path}");
    }
    env.run_on_host("chmod u+w locked/z").assert_ok();
}

#[test]
fn replace_all_replaces_each_match_and_keeps_line_endings() {
    let env = TestEnvironment::new();
    env.write_file("f", "x\r\nold()\r\nold(old)\n");
    assert!(
        env.call_tool("edit_file", build_edit("f", "old", "a")).assert_error("no_unique_match").contains("replace_all")
    );
    let replace_all = |old: &str, new: &str| {
        env.call_tool("edit_file", json!({"path": "f", "old_text": old, "new_text": new, "replace_all": true}))
    };
    assert_eq!(replace_all("old", "a\nold").assert_ok(), "Edited f at 3 matches, the first at line 2.");
    assert_eq!(env.read_file("f"), "x\r\na\r\nold()\r\na\nold(a\nold)\n");
    replace_all("absent", "").assert_error("no_unique_match");

    env.write_file("f", "a".repeat(10_000));
    replace_all("a", &"b".repeat(100_000)).assert_error("limit_exceeded");
    assert_eq!(env.read_file("f").len(), 10_000);
}

#[test]
fn line_numbers_continue_across_pages() {
    let env = TestEnvironment::new();
    env.write_file("f", "\u{feff}a\r\n\r\nc");
    let read = |path: &str, offset: u64| {
        env.call_tool("read_file", json!({"path": path, "offset": offset, "line_numbers": true})).assert_ok()
    };
    assert_eq!([read("f", 1), read("f", 3)], ["1\ta\n2\t\n3\tc", "3\tc"]);

    env.write_file("long", (1..=9000).map(|number| format!("v{number}\n")).collect::<String>());
    let page = read("long", 1);
    let next: u64 = page.rsplit_once("offset=").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(page.len() <= 16_000 && page.contains(&format!("\n{0}\tv{0}\n[cut", next - 1)), "{page}");
    assert!(read("long", next).starts_with(&format!("{next}\tv{next}\n")));
}

#[test]
fn no_tool_mixes_encodings() {
    let env = TestEnvironment::new();
    // "表" in Shift JIS, whose second byte is a backslash.
    let shift_jis = &b"name = \x95\\\n"[..];
    for (content, tool, arguments) in [
        (shift_jis, "edit_file", build_edit("AGENTS.md", "name", "日本")),
        (shift_jis, "edit_file", build_edit("AGENTS.md", "\\", "/")),
        (shift_jis, "remember", json!({"text": "日本"})),
        (shift_jis, "write_file", json!({"path": "AGENTS.md", "content": "key = \u{fffd}\\\n"})),
        (b"caf\xe9 name", "edit_file", build_edit("AGENTS.md", "name", "thé")),
        (b"name \x1b$BF|\x1b(B", "edit_file", build_edit("AGENTS.md", "name", "本")),
        (b"a\0b\0", "remember", json!({"text": "ASCII"})),
    ] {
        env.write_file("AGENTS.md", content);
        let text = env.call_tool(tool, arguments).assert_error("file_error");
        assert!(text.contains("is not UTF-8") && text.contains("iconv"), "{text}");
        assert_eq!(fs::read(env.resolve_path("AGENTS.md")).unwrap(), content);
    }

    env.write_file("f", shift_jis);
    env.call_tool("edit_file", build_edit("f", "name", "key")).assert_ok();
    assert_eq!(fs::read(env.resolve_path("f")).unwrap(), b"key = \x95\\\n");
    assert!(env.call_tool("write_file", json!({"path": "f", "content": "表"})).assert_ok().contains("was not UTF-8"));
}

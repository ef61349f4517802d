//! The file tools: encodings, special files, large files, races and path confinement.

mod names;
mod options;
mod outside;

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::{Value, json};

use crate::support::TestEnvironment;

fn build_edit(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "old_text": old, "new_text": new})
}

#[test]
fn the_eight_tools_work_together() {
    let env = TestEnvironment::new();
    env.call_tool("write_file", json!({"path": "src/a.py", "content": "print('Hello')\n"})).assert_ok();
    env.call_tool("edit_file", build_edit("src/a.py", "Hello", "Welcome")).assert_ok();
    env.call_tool("move_file", json!({"from": "src/a.py", "to": "src/b.py"})).assert_ok();
    assert_eq!(env.call_tool("list_dir", json!({"path": "src"})).assert_ok(), "b.py (17 bytes)");
    assert_eq!(env.call_tool("read_file", json!({"path": "src/b.py"})).assert_ok(), "print('Welcome')\n");
    assert_eq!(env.call_tool("grep", json!({"pattern": "Welcome"})).assert_ok(), "src/b.py:1:print('Welcome')");
    assert_eq!(env.call_tool("find_files", json!({"pattern": "*.py"})).assert_ok(), "src/b.py");
    env.call_tool("delete_file", json!({"path": "src/b.py"})).assert_ok();
    env.call_tool("read_file", json!({"path": "src/b.py"})).assert_error("not_found");
    assert!(
        env.call_tool("read_file", json!({"file": "x"}))
            .assert_error("invalid_arguments")
            .contains("no argument `file`")
    );
}

#[test]
fn an_edit_keeps_the_byte_order_mark_and_crlf() {
    let env = TestEnvironment::new();
    env.write_file("f", "\u{feff}a\r\nb\r\n");
    env.call_tool("edit_file", build_edit("f", "a\nb", "a\nc")).assert_ok();
    assert_eq!(env.read_file("f"), "\u{feff}a\r\nc\r\n");
}

#[test]
fn an_edit_keeps_bytes_that_are_not_utf8() {
    let env = TestEnvironment::new();
    env.write_file("f", b"k=1\n\xe9\n");
    env.call_tool("edit_file", build_edit("f", "1", "2")).assert_ok();
    assert_eq!(fs::read(env.resolve_path("f")).unwrap(), b"k=2\n\xe9\n");
}

#[test]
fn an_edit_keeps_mode_owner_and_group() {
    let env = TestEnvironment::new();
    env.write_file("run.sh", "echo a\n");
    fs::set_permissions(env.resolve_path("run.sh"), Permissions::from_mode(0o750)).unwrap();
    let get_mode_and_owner =
        || env.resolve_path("run.sh").metadata().map(|file| (file.mode(), file.uid(), file.gid())).unwrap();
    let before = get_mode_and_owner();
    env.call_tool("edit_file", build_edit("run.sh", "a", "b")).assert_ok();
    assert_eq!((env.read_file("run.sh"), get_mode_and_owner()), ("echo b\n".into(), before));
}

#[test]
fn a_write_over_the_file_size_limit_keeps_the_old_content() {
    let env = TestEnvironment::new();
    env.write_policy("[limits]\nfile_size = '64KiB'");
    env.write_file("single", "old");
    env.write_file("linked", "old");
    fs::hard_link(env.resolve_path("linked"), env.resolve_path("twin")).unwrap();
    for path in ["single", "linked", "new/file"] {
        env.call_tool("write_file", json!({"path": path, "content": "x".repeat(100_000)}))
            .assert_error("limit_exceeded");
    }
    assert_eq!([env.read_file("single"), env.read_file("linked")], ["old", "old"]);
    assert_eq!(fs::read_dir(&env.workspace).unwrap().count(), 3);
}

#[test]
fn a_gibibyte_line_is_read_in_bounded_memory_and_marked_as_truncated() {
    let env = TestEnvironment::new();
    env.write_policy("[limits]\nmemory = '128MiB'");
    let mut file = File::create(env.resolve_path("huge")).unwrap();
    file.write_all(&vec![b'a'; 1 << 20]).unwrap();
    file.set_len(1 << 30).unwrap();
    let text = env.call_tool("read_file", json!({"path": "huge"})).assert_ok();
    assert!(text.starts_with("aaaa") && text.len() <= 16_000);
    assert!(text.contains("[cut within line 1 of a file of 1073741824 bytes"));
}

#[test]
fn a_binary_file_gets_a_notice_whatever_its_name() {
    let env = TestEnvironment::new();
    let size = fs::copy("/bin/true", env.resolve_path("notes.txt")).unwrap();
    let notice = format!("[notes.txt is a binary file of {size} bytes]");
    assert_eq!(env.call_tool("read_file", json!({"path": "notes.txt"})).assert_ok(), notice);
}

#[test]
fn a_named_pipe_does_not_block_a_tool() {
    let env = TestEnvironment::new();
    env.write_file("f", "found");
    mkfifo(&env.resolve_path("p"), Mode::S_IRWXU).unwrap();
    for (tool, arguments) in [
        ("read_file", json!({"path": "p"})),
        ("write_file", json!({"path": "p", "content": "x"})),
        ("edit_file", build_edit("p", "a", "b")),
        ("grep", json!({"pattern": "x", "path": "p"})),
    ] {
        assert_eq!(env.call_tool(tool, arguments).assert_error("file_error"), "p is a named pipe, not a regular file.");
    }
    assert_eq!(env.call_tool("grep", json!({"pattern": "found"})).assert_ok(), "f:1:found");
}

#[test]
fn truncation_respects_character_boundaries() {
    let env = TestEnvironment::new();
    for prefix in ["", "a", "ab"] {
        env.write_file("f", format!("{prefix}{}", "語".repeat(100_000)));
        let text = env.call_tool("read_file", json!({"path": "f"})).assert_ok();
        let (shown, note) = text.split_once('\n').unwrap();
        assert_eq!(shown.trim_end_matches('語'), prefix);
        assert!(note.starts_with("[cut") && !note.contains('\u{fffd}'), "{note}");
    }
}

#[test]
fn ten_concurrent_edits_are_all_applied() {
    let env = TestEnvironment::new();
    let build_lines = |prefix: &str| (0..10).map(|line| format!("{prefix} {line}\n")).collect::<String>();
    env.write_file("f", build_lines("old"));
    thread::scope(|scope| {
        for line in 0..10 {
            let arguments = build_edit("f", &format!("old {line}"), &format!("new {line}"));
            scope.spawn(|| env.call_tool("edit_file", arguments).assert_ok());
        }
    });
    assert_eq!(env.read_file("f"), build_lines("new"));
}

#[test]
fn nothing_outside_the_workspace_is_read_or_created() {
    let env = TestEnvironment::new();
    // The workspace's path is a string prefix of this path.
    let outside = env.root.join("workspace2");
    env.write_file(outside.join("f"), "canary");
    symlink(outside.join("f"), env.resolve_path("file")).unwrap();
    symlink("../workspace2", env.resolve_path("directory")).unwrap();
    symlink(outside.join("new"), env.resolve_path("dangling")).unwrap();
    let absolute = outside.join("f");
    for path in
        ["../x", "../workspace2/f", absolute.to_str().unwrap(), "file", "directory/f", "directory/new", "dangling"]
    {
        for (tool, arguments) in [
            ("read_file", json!({"path": path})),
            ("grep", json!({"pattern": "canary", "path": path})),
            ("write_file", json!({"path": path, "content": "x"})),
            ("edit_file", build_edit(path, "", "x")),
        ] {
            assert!(env.call_tool(tool, arguments).assert_error("outside_workspace").contains("outside the workspace"));
        }
    }
    assert_eq!(env.call_tool("grep", json!({"pattern": "canary"})).assert_ok(), "No matches.");
    assert_eq!(env.read_file(&absolute), "canary");
    assert!(!env.path_exists("../x") && !env.path_exists(outside.join("new")));
}

#[test]
fn a_symlink_race_does_not_escape_the_workspace() {
    let env = TestEnvironment::new();
    env.write_file("../outside", "canary");
    env.write_file("f", "inside");
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                symlink("../outside", env.resolve_path("next")).unwrap();
                fs::rename(env.resolve_path("next"), env.resolve_path("f")).unwrap();
                env.write_file("next", "inside");
                fs::rename(env.resolve_path("next"), env.resolve_path("f")).unwrap();
                thread::yield_now();
            }
        });
        let calls = scope.spawn(|| {
            for _ in 0..10 {
                let text = env.call_tool("read_file", json!({"path": "f"})).text;
                assert!(["inside", "x"].contains(&text.as_str()) || text.contains("outside the workspace"), "{text}");
                env.call_tool("write_file", json!({"path": "f", "content": "x"}));
            }
        });
        let calls = calls.join();
        done.store(true, Ordering::Relaxed);
        calls.unwrap();
    });
    assert_eq!(env.read_file("../outside"), "canary");
}

#[test]
fn secrets_are_hidden_and_settings_are_protected() {
    let env = TestEnvironment::new();
    env.write_file(".env", "KEY=canary");
    env.write_file(".mcp.json", "{}");
    symlink(".env", env.resolve_path("alias")).unwrap();
    for path in [".env", "alias"] {
        env.call_tool("read_file", json!({"path": path})).assert_error("hidden_path");
    }
    env.call_tool("move_file", json!({"from": ".env", "to": "plain"})).assert_error("hidden_path");
    assert!(!env.call_tool("grep", json!({"pattern": "KEY"})).assert_ok().contains("canary"));
    for (path, code) in [(".mcp.json", "not_approved"), (".paddock/policy.toml", "protected_path")] {
        env.call_tool("write_file", json!({"path": path, "content": "x"})).assert_error(code);
    }
    assert_eq!(env.call_tool("read_file", json!({"path": ".mcp.json"})).assert_ok(), "{}");
    assert!(!env.path_exists(".paddock"));
}

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::*;

fn build_all_calls(path: &str) -> [(&'static str, Value); 9] {
    [
        ("list_dir", json!({"path": path})),
        ("read_file", json!({"path": path})),
        ("grep", json!({"pattern": "canary", "path": path})),
        ("find_files", json!({"pattern": "*", "path": path})),
        ("write_file", json!({"path": path, "content": "x"})),
        ("edit_file", json!({"path": path, "old_text": "canary", "new_text": "x"})),
        ("move_file", json!({"from": "plain", "to": path})),
        ("move_file", json!({"from": path, "to": "moved"})),
        ("delete_file", json!({"path": path})),
    ]
}

#[test]
fn no_tool_leaves_the_workspace() {
    let fixture = Fixture::with_files(&[("plain", ""), ("../app2/f", "canary")]);
    fixture.create_symlink("out", "../app2");
    fixture.create_symlink("absolute", fixture.root.with_file_name("app2"));
    let absolute = format!("{}2/f", fixture.root.display());
    for path in ["..", "../app2/f", "../app2/new", "a/../../app2/f", "out/f", "absolute/f", "~/f", &absolute] {
        for (tool, arguments) in build_all_calls(path) {
            assert!(
                fixture
                    .run_expecting(ErrorCode::OutsideWorkspace, tool, arguments)
                    .contains("is outside the workspace")
            );
        }
    }
    fixture.run_expecting(ErrorCode::OutsideWorkspace, "find_files", json!({"pattern": "../app2/*"}));
    assert_eq!((fixture.list_names("../app2"), fixture.read("../app2/f")), (vec!["f".into()], "canary".into()));
}

#[test]
fn equivalent_paths_resolve_to_the_same_file() {
    let fixture = Fixture::with_files(&[("a/b/f", "here")]);
    fixture.create_symlink("relative", "a/b");
    fixture.create_symlink("absolute", fixture.get_path("a/b/f"));
    let absolute = fixture.get_path("a/b/f");
    for path in ["./a//b/./f", "a/b/../b/f", "../app/a/b/f", "relative/../b/f", "absolute", absolute.to_str().unwrap()]
    {
        assert_eq!(fixture.run_successfully("read_file", json!({"path": path})), "here");
    }
}

#[test]
fn symlink_loop_is_reported() {
    let fixture = Fixture::with_files(&[]);
    fixture.create_symlink("a", "b");
    fixture.create_symlink("b", "a");
    assert_eq!(
        fixture.run_expecting(ErrorCode::FileError, "read_file", json!({"path": "a"})),
        "a leads into a loop of links."
    );
}

#[test]
fn hidden_path_is_denied_under_every_alias() {
    let fixture = Fixture::with_files(&[("plain", ""), ("secret/key", "canary")]);
    fixture.create_symlink("alias", "secret");
    for path in ["secret/key", "secret/missing", "alias/key", "plain/../secret/key"] {
        for (tool, arguments) in build_all_calls(path) {
            assert_eq!(fixture.run_expecting(ErrorCode::HiddenPath, tool, arguments), "It is hidden.");
        }
    }
    assert_eq!(fixture.run_successfully("grep", json!({"pattern": "canary", "glob": "secret/*"})), "No matches.");
    assert_eq!(fixture.run_successfully("find_files", json!({"pattern": "key"})), "No files match.");
    assert!(fixture.run_successfully("list_dir", json!({})).contains("secret/ (hidden by policy)"));
}

#[test]
fn protected_path_is_read_only() {
    let fixture = Fixture::with_files(&[("plain", ""), ("conf/locked/f", "canary")]);
    fixture.create_symlink("alias", "conf/locked");
    for (tool, arguments) in
        ["conf/locked/f", "alias/f"].iter().flat_map(|path| build_all_calls(path).into_iter().skip(4))
    {
        fixture.run_expecting(ErrorCode::ProtectedPath, tool, arguments);
    }
    fixture.run_expecting(ErrorCode::ProtectedPath, "move_file", json!({"from": "conf", "to": "elsewhere"}));
    assert_eq!(fixture.run_successfully("read_file", json!({"path": "alias/f"})), "canary");
}

#[test]
fn directory_move_cannot_create_a_protected_path() {
    let fixture = Fixture::with_files(&[("staged/locked/f", "")]);
    fixture.run_expecting(ErrorCode::ProtectedPath, "move_file", json!({"from": "staged", "to": "conf"}));
    assert_eq!(fixture.list_names(""), ["staged"]);
}

#[test]
fn concurrent_symlink_swap_cannot_escape_the_workspace() {
    let fixture = Fixture::with_files(&[("d/f", "inside"), ("../outside/f", "canary")]);
    fixture.create_symlink("spare", "../outside");
    let is_done = AtomicBool::new(false);
    let texts: Vec<String> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                renameat_with(CWD, fixture.get_path("d"), CWD, fixture.get_path("spare"), RenameFlags::EXCHANGE)
                    .unwrap();
            }
        });
        let calls = [
            ("read_file", json!({"path": "d/f"})),
            ("grep", json!({"pattern": "canar"})),
            ("write_file", json!({"path": "d/new/f", "content": ""})),
        ];
        let calls = calls.iter().cycle().take(900);
        let texts = calls.map(|(tool, arguments)| fixture.run(tool, arguments.clone()).text).collect();
        is_done.store(true, Relaxed);
        texts
    });
    assert!(texts.iter().all(|text| !text.contains("canary")));
    assert_eq!(fixture.list_names("../outside"), ["f"]);
}

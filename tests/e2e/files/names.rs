//! Unusual names, near matches, and tracked files that git's ignore rules match.

use serde_json::json;

use super::build_edit;
use crate::support::TestEnvironment;

#[test]
fn a_name_with_glob_characters_is_found() {
    let env = TestEnvironment::new();
    for path in ["app/[id]/page.tsx", "app/[user-id]/a.tsx", "app/[[...all]]/b.tsx", "{{name}}/setup.py", "x.c"] {
        env.write_file(path, "text");
    }
    for (pattern, expected) in [
        ("app/[id]/page.tsx", "app/[id]/page.tsx"),
        ("**/[id]/*.{ts,tsx}", "app/[id]/page.tsx"),
        ("app/[user-id]/*", "app/[user-id]/a.tsx"),
        ("app/[[...all]]/b.tsx", "app/[[...all]]/b.tsx"),
        ("{{name}}/*.py", "{{name}}/setup.py"),
        ("*.[ch]", "x.c"),
    ] {
        assert_eq!(env.call_tool("find_files", json!({"pattern": pattern})).assert_ok(), expected);
        let found = env.call_tool("grep", json!({"pattern": "text", "glob": pattern})).assert_ok();
        assert_eq!(found, format!("{expected}:1:text"));
    }
}

#[test]
fn a_name_matches_in_either_normalization_form() {
    let env = TestEnvironment::new();
    let (stored, typed) = ("re\u{301}sume\u{301}/caf\u{e9}.txt", "r\u{e9}sum\u{e9}/cafe\u{301}.txt");
    env.write_file(stored, "old");
    assert_eq!(env.call_tool("read_file", json!({"path": typed})).assert_ok(), "old");
    assert_eq!(env.call_tool("find_files", json!({"pattern": typed})).assert_ok(), stored);
    env.call_tool("edit_file", build_edit(typed, "old", "new")).assert_ok();
    assert_eq!(env.read_file(stored), "new");
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(env.read_file(stored), "old");

    env.write_policy("workspace.hidden = ['re\u{301}sume\u{301}']");
    env.call_tool("read_file", json!({"path": typed})).assert_error("hidden_path");
}

#[test]
fn a_missing_path_gets_a_near_match_that_is_not_hidden() {
    let env = TestEnvironment::new();
    env.write_policy("workspace.hidden = ['private']");
    for path in ["a.py", "README.md", "src/deep/module.ts", ".env", "private/plans.txt"] {
        env.write_file(path, "KEY=1");
    }
    let read = |path: &str| env.call_tool("read_file", json!({"path": path}));
    for (path, expected) in [
        ("workspace/a.py", "a.py"),
        ("readme.md", "README.md"),
        ("scr/deep/module.ts", "src/deep/module.ts"),
        ("src/deep/module.js", "src/deep/module.ts"),
        ("module.ts", "src/deep/module.ts"),
    ] {
        assert_eq!(read(path).assert_error("not_found"), format!("{path} does not exist. Did you mean {expected}?"));
    }
    assert!(read("/workspace/a.py").assert_error("outside_workspace").ends_with("Did you mean a.py?"));
    for path in ["env", "plans.txt", "privat/plans.txt", "unrelated"] {
        assert_eq!(read(path).assert_error("not_found"), format!("{path} does not exist."));
    }
}

#[test]
fn a_tracked_file_under_an_ignore_rule_is_searched() {
    let env = TestEnvironment::new();
    for path in ["settings.local", "build/deep/tracked", "vendor/lib"] {
        env.write_file(path, "needle");
    }
    env.run_on_host("git init -q . && git add -A").assert_ok();
    for path in ["other.local", "build/untracked", "build/deep/untracked"] {
        env.write_file(path, "needle");
    }
    env.write_file(".gitignore", "*.local\nbuild/\n");
    env.write_file(".ignore", "vendor\n");
    let found = env.call_tool("grep", json!({"pattern": "needle"})).assert_ok();
    assert_eq!(found, "build/deep/tracked:1:needle\nsettings.local:1:needle");
    assert_eq!(env.call_tool("find_files", json!({"pattern": "*tracked"})).assert_ok(), "build/deep/tracked");
    let named = env.call_tool("find_files", json!({"pattern": "*", "path": "build/deep"})).assert_ok();
    assert_eq!(named, "build/deep/tracked\nbuild/deep/untracked");
}

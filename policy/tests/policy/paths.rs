//! Path patterns.

use std::path::Path;

use paddock_policy::*;

use crate::support::{create_account, evaluate_path, parse_document, resolve_policy, resolve_preset};

/// A `path` that ends with `/` is a directory.
fn is_hidden(patterns: &str, path: &str) -> bool {
    let rules = PathRules::new(resolve_policy(&format!("workspace.hidden = [{patterns}]")).path_patterns()).unwrap();
    rules.classify(Path::new(path), path.ends_with('/')).is_some_and(|found| found.kind == PathKind::Hidden)
}

#[test]
fn patterns_match_as_in_gitignore() {
    for (patterns, matching, other) in [
        ("'a'", "x/y/a", "x/aa"),
        ("'/a'", "a", "x/a"),
        ("'a/'", "x/a/", "x/a"),
        ("'a/**'", "a/", "x/a/"),
        ("'./a//b'", "a/./b", "x/a/b"),
        ("'a/*/c'", "a/b/c", "a/b/b/c"),
        ("'a/**/c'", "a/c", "b/c"),
        ("'**/a/b'", "x/a/b", "xa/b"),
        ("'a*a'", "aa", "a"),
        ("'a**b'", "x/acb", "a/b"),
        ("'?.[a-c]'", "x/y.b", "x/y.d"),
        ("'/a[!b]c'", "axc", "a/c"),
        ("'a?'", "x/a.", "x/a"),
        (r"'\*\[a\]'", "*[a]", "x[a]"),
        ("'{a}?'", "{a}b", "ab"),
        ("'é*x?'", "é\nxy", "exy"),
        ("'*.a', '!b*', 'bc.a'", "bc.a", "bd.a"),
        ("'a/**', '!a/b'", "a/c", "a/b"),
        ("'a/**', '!a/b'", "a/d/", "a/"),
        ("'a/**', '!*.md'", "a/c", "a/b.md"),
        ("'a/**', '!a/b/'", "a/b/c", "a/b/"),
        ("'a/**', '!b/c'", "a/", "b/"),
        ("'!a/b', 'a/**'", "a/", "b/"),
        ("'*.key', '!a/**'", "b/c.key", "a/b/c.key"),
    ] {
        assert!(is_hidden(patterns, matching), "{patterns} must match {matching}");
        assert!(!is_hidden(patterns, other), "{patterns} must not match {other}");
    }
}

#[test]
fn an_invalid_pattern_has_a_hint() {
    for (pattern, hint) in [
        ("[z-a]", "a class lists"),
        ("[a", "a class lists"),
        ("[]", "a class lists"),
        ("[é]", "a class lists"),
        ("{a,b}", "braces are not expanded"),
        (r"a\b", "a backslash only escapes"),
        ("../a", "stays inside it"),
        (".", "name a file"),
    ] {
        let text = format!("workspace.hidden = ['{pattern}']");
        let error = Document::parse("p.toml", text.as_bytes()).map(drop).unwrap_err().to_string();
        assert!(error.contains(hint), "{pattern}: {error}");
    }
}

#[test]
fn a_quarantined_name_is_not_protected_again() {
    let rules = PathRules::new(resolve_preset("default").path_patterns()).unwrap();
    for name in [".claude", ".envrc", ".lefthook.yml", "lefthook.yml", "mise.toml", ".lintstagedrc.json"] {
        assert!(rules.find_protection(Path::new(name), false).is_some(), "{name}");
        assert_eq!(rules.find_protection(Path::new(&format!("{name}.set-aside")), false), None);
    }
}

#[test]
fn a_reviewed_path_requires_interactive_approval() {
    for path in [".claude/settings.json", ".cursor/mcp.json", ".envrc"] {
        let verdict = evaluate_path(&resolve_preset("default"), path);
        assert!(verdict.access == Access::Read && verdict.reason.contains("a person's approval"), "{verdict:?}");
    }
}

#[test]
fn policy_tests_apply_path_protection_in_grants() {
    let mut text = "workspace.hidden = ['secrets/**']\n[filesystem]\nread = ['/data']\nwrite = ['/other']\n\
        hidden = ['/data/*/private', '/etc/site', '/workspace/notes']\n"
        .to_owned();
    for (path, expected, access) in [
        ("/data/a/private/file", "deny", "read"),
        ("/data/a/public", "allow", "read"),
        ("/data/a/.env", "deny", "read"),
        ("/etc/site/file", "deny", "read"),
        ("/etc/ssl/cert.pem", "allow", "read"),
        ("notes", "deny", "read"),
        ("/other/secrets/file", "deny", "read"),
        ("/other/.git/hooks/pre-commit", "allow", "read"),
        ("/other/.vscode/tasks.json", "allow", "read"),
        ("/other/src/secrets/file", "allow", "write"),
    ] {
        let access = if expected == "allow" { format!("access = '{access}'") } else { String::new() };
        text += &format!("[[test]]\npath = '{path}'\nexpect = '{expected}'\n{access}\n");
    }
    let outcomes = run_tests(&[parse_document("p.toml", &text)], &create_account()).unwrap();
    assert_eq!(outcomes.iter().filter(|outcome| outcome.passed).count(), 10, "{outcomes:#?}");
}

#[test]
fn a_sandbox_denial_is_recognized_by_its_variant_and_not_by_its_text() {
    struct FixedResponse(ScriptText);
    impl Context for FixedResponse {
        fn get_workspace(&self) -> &Path {
            Path::new("/w")
        }

        fn has_input(&self) -> bool {
            false
        }

        fn read_script(&mut self, _: &Path) -> ScriptText {
            self.0.clone()
        }
    }
    let action = Action::PredictPath { path: "a".into() };
    let evaluate = |response| resolve_preset("default").authorize(&action, &mut FixedResponse(response)).decision;
    assert_eq!(evaluate(ScriptText::Hidden("any text".into())), Decision::Deny);
    assert_eq!(evaluate(ScriptText::Unavailable("`permission denied` is too large".into())), Decision::Allow);
}

//! P1 and P2 in granted directories, and `filesystem.hidden`.

use std::fs;

use serde_json::json;

use super::{AUTONOMOUS, CANARY, EACCES, EBUSY, EROFS, HIDDEN_NOTICE};
use crate::support::{TestEnvironment, TestHost};

/// Creates a repository next to the workspace, with a tracked and an untracked secret.
fn create_checkout(env: &TestEnvironment) {
    env.write_file("../other/test.env", "tracked");
    env.write_file("../other/.mcp.json", "{}");
    env.run_on_host(
        "cd ../other && git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a",
    )
    .assert_ok();
    for path in ["../other/.env", "../other/deep/.aws/credentials", "../other/secrets/password"] {
        env.write_file(path, CANARY);
    }
}

/// Replaces `ROOT` in `settings` with the workspace's parent directory.
fn set_policy(env: &TestEnvironment, settings: &str) {
    env.narrow_policy(&settings.replace("ROOT", env.root.to_str().unwrap()));
}

fn explain_path(env: &TestEnvironment, path: &str) -> String {
    let path = path.replace("ROOT", env.root.to_str().unwrap());
    let explanation = env.run_paddock(&["policy", "explain", "--json", "--path", &path]).parse_json();
    ["decision", "access"].map(|field| explanation[field].as_str().unwrap()).join(" ")
}

fn assert_write_grant_is_protected(env: &TestEnvironment) {
    env.assert_redacted("cat ../other/.env", 0, HIDDEN_NOTICE);
    env.exec_shell("cd ../other && echo new > file && git add -A && git status --short")
        .assert_ok()
        .assert_in_stdout("A  file");
    let line = "cd ../other && mkdir .vscode && git init -q new && echo x > new/.git/hooks/pre-commit";
    env.exec_shell(line).assert_ok().assert_in_stderr("other/.vscode is protected");
    assert!(env.path_exists("../other/.vscode.set-aside") && !env.path_exists("../other/new/.git/hooks/pre-commit"));
    for line in ["touch ../other/.git/hooks/pre-commit", "echo >> ../other/.mcp.json"] {
        env.assert_blocked(line, EROFS).assert_in_stderr("is protected");
    }
    env.exec_shell("git -C ../other config core.pager x").assert_in_stderr("core.pager was not saved");
    env.assert_blocked("mv ../other/deep ../other/moved", EBUSY);
}

#[test]
fn secrets_in_a_read_grant_are_hidden() {
    let env = TestEnvironment::new();
    create_checkout(&env);
    env.run_on_host("ln -s other ../link").assert_ok();
    for grant in ["other", "link"] {
        set_policy(&env, &format!("filesystem.read = ['ROOT/{grant}']\nworkspace.hidden = ['secrets/**']"));
        env.assert_unreadable(&format!("grep -r canary ../{grant}/"), EACCES);
        assert_eq!(env.exec_shell(&format!("cat ../{grant}/test.env")).assert_ok().stdout, "tracked");
        assert_eq!(explain_path(&env, &format!("ROOT/{grant}/.env")), "deny read");
        assert_eq!(explain_path(&env, &format!("ROOT/{grant}/test.env")), "allow read");
    }
    env.write_file("../other/later/.env", CANARY);
    env.assert_redacted("cat ../other/later/.env", 0, HIDDEN_NOTICE);

    set_policy(&env, "filesystem.read = ['ROOT/other/deep/.aws', 'ROOT/other/.env']");
    env.assert_unreadable("cat ../other/deep/.aws/credentials", EACCES);
    // A file that the policy grants explicitly is readable.
    env.exec_shell("cat ../other/.env").assert_ok().assert_in_stdout(CANARY);
}

#[test]
fn a_write_grant_is_protected_like_the_workspace() {
    let env = TestEnvironment::new();
    create_checkout(&env);
    set_policy(&env, "filesystem.write = ['ROOT/other']");
    assert_eq!(explain_path(&env, "ROOT/other/.git/hooks/pre-commit"), "allow read");
    assert_eq!(explain_path(&env, "ROOT/other/file"), "allow write");
    assert_write_grant_is_protected(&env);
}

#[test]
#[ignore = "needs root"]
fn a_write_grant_is_protected_under_a_system_daemon() {
    let host = TestHost::new(&format!("{AUTONOMOUS}filesystem.write = ['~/other']"));
    let env = host.create_user();
    create_checkout(&env);
    env.run_on_host("mv ../other ~/other").assert_ok();
    let other = env.home.join("other").display().to_string();
    env.assert_redacted(&format!("cat {other}/.env"), 0, HIDDEN_NOTICE);
    env.assert_blocked(&format!("touch {other}/.git/hooks/pre-commit"), EROFS).assert_in_stderr("is protected");
    env.exec_shell(&format!("mkdir {other}/.vscode")).assert_ok().assert_in_stderr(".vscode.set-aside");
}

#[test]
fn filesystem_hidden_applies_in_grants_and_the_workspace_and_through_symlinks() {
    let env = TestEnvironment::new();
    let hidden = ["data/private/a", "data/users/ada/mail/a", "data/moved/mail/a", "data/x/y/a.csv", "workspace/notes"];
    hidden.iter().for_each(|path| env.write_file(env.root.join(path), CANARY));
    env.write_file("../data/users/ada/public", "visible");
    env.run_on_host("ln -s data ../link && ln -s ../moved ../data/users/bob").assert_ok();
    for (grant, base) in [("data", "data"), ("link", "data"), ("data", "link")] {
        let patterns =
            ["private", "users/*/mail", "**/*.csv", "later"].map(|item| format!("'ROOT/{base}/{item}'")).join(",");
        set_policy(&env, &format!("[filesystem]\nread = ['ROOT/{grant}']\nhidden = [{patterns}, 'ROOT/*/notes']"));
        env.assert_unreadable(&format!("grep -r canary . ../{grant}/"), EACCES);
        env.assert_unreadable("cat ../data/private/a", EACCES)
            .assert_in_stderr("is hidden")
            .assert_in_stderr("policy.toml:4");
        assert_eq!(env.exec_shell("cat ../data/users/ada/public").assert_ok().stdout, "visible");
        env.call_tool("read_file", json!({"path": "notes"})).assert_error("hidden_path");
        for path in [&format!("ROOT/{grant}/private/a"), &format!("ROOT/{grant}/x/y/a.csv"), "notes"] {
            assert_eq!(explain_path(&env, path), "deny read", "{path}");
        }
        env.write_file("../data/later", CANARY);
        env.assert_unreadable("cat ../data/later", EACCES);
        fs::remove_file(env.resolve_path("../data/later")).unwrap();
    }
}

#[test]
fn filesystem_hidden_applies_in_system_directories() {
    let env = TestEnvironment::autonomous();
    let line = "cat /etc/os-release || cat /usr/bin/tac";
    env.exec_shell(line).assert_ok();
    for patterns in ["'/etc/os-release', '/usr/bin/ta[c]'", "'/usr/lib/os-*', '/etc/os-*', '/bin/**/tac'"] {
        env.narrow_policy(&format!("filesystem.hidden = [{patterns}]"));
        env.exec_shell(line).assert_exit(1).assert_cause(EACCES).assert_in_stderr("/usr/bin/tac is hidden");
        assert_eq!(explain_path(&env, "/etc/os-release"), "deny read");
    }
}

#[test]
fn a_hidden_workspace_is_refused() {
    let env = TestEnvironment::new();
    set_policy(&env, "filesystem.hidden = ['ROOT/**']");
    env.exec_shell("touch ran")
        .assert_exit(125)
        .assert_in_stderr("the workspace is hidden")
        .assert_in_stderr("policy.toml:2");
    assert!(!env.path_exists("ran"));
}

#[test]
fn a_grant_that_is_too_large_to_search_is_hidden_and_the_session_works() {
    let env = TestEnvironment::new();
    env.write_file("../data/small/file", "visible");
    fs::create_dir(env.resolve_path("../data/large")).unwrap();
    (0..50_000).for_each(|index| fs::create_dir(env.resolve_path(format!("../data/large/{index}"))).unwrap());
    set_policy(&env, "filesystem.read = ['ROOT/data']");
    let output = env.exec_shell("touch ran; cat ../data/small/file").assert_exit(1).assert_cause(EACCES);
    output.assert_in_stderr("too large to be searched").assert_in_stderr("filesystem.hidden");
    assert!(env.path_exists("ran"));
    set_policy(&env, "[filesystem]\nread = ['ROOT/data']\nhidden = ['ROOT/data/large']");
    assert_eq!(env.exec_shell("cat ../data/small/file").assert_ok().stdout, "visible");
    set_policy(&env, "[filesystem]\nread = ['ROOT/data']\nunscanned = ['ROOT/data']");
    assert_eq!(env.exec_shell("cat ../data/small/file").assert_ok().stdout, "visible");
}

#[test]
fn a_narrower_grant_in_a_later_layer_does_not_bypass_path_protection() {
    let env = TestEnvironment::new();
    create_checkout(&env);
    env.write_file("../elsewhere/file", CANARY);
    env.run_on_host("ln -s ../elsewhere ../other/link").assert_ok();
    set_policy(&env, "filesystem.write = ['ROOT/other']\nworkspace.hidden = ['secrets/**']");
    let other = env.root.join("other").display().to_string();
    let grants = [".env", "secrets/password", ".git/hooks"].map(|path| format!("'{other}/{path}'")).join(",");
    env.write_file(".paddock/policy.toml", format!("filesystem.write = [{grants}]\nfilesystem.read = []"));
    env.assert_unreadable("cat ../other/.env ../other/secrets/password", EACCES).assert_in_stderr("is hidden");
    env.assert_blocked("touch ../other/.git/hooks/pre-commit", EROFS).assert_in_stderr("is protected");
    env.write_file(".paddock/policy.toml", format!("filesystem.write = ['{other}/link']"));
    env.exec_shell("touch ran").assert_exit(125).assert_in_stderr("it leads out of");
    assert!(!env.path_exists("ran"));
}

//! P1 and P2 for the presets' lists: credential files, and files that run outside the sandbox.

use serde_json::json;

use super::{CANARY, EACCES, EBUSY, EROFS, HIDDEN_NOTICE, for_each_caller};
use crate::support::{Session, TestEnvironment, wait_until};

for_each_caller![
    credential_files_are_hidden,
    a_hidden_settings_file_reads_as_a_comment,
    a_hard_link_to_a_hidden_file_is_hidden
];

fn format_private_key() -> String {
    format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{CANARY}\n-----END OPENSSH PRIVATE KEY-----\n")
}

fn credential_files_are_hidden(env: &TestEnvironment) {
    let files = [
        ("deploy_key", format_private_key()),
        (".ssh/id_ed25519_work", format_private_key()),
        (".ssh/work", format_private_key()),
        (".npmrc", format!("//registry.example.org/:_authToken={CANARY}\n")),
        (".yarnrc.yml", format!("npmAuthToken: {CANARY}\n")),
        ("pip.conf", format!("[global]\nindex-url = https://bob:{CANARY}@example.org/simple\n")),
        (".m2/settings.xml", format!("<password>{CANARY}</password>\n")),
        ("gradle.properties", format!("mavenPassword={CANARY}\n")),
        ("auth.json", format!(r#"{{"github-oauth": {{"example.org": "{CANARY}"}}}}"#)),
        ("prod.env", CANARY.into()),
        (".envrc", CANARY.into()),
        ("kubeconfig", CANARY.into()),
        ("infra/terraform.tfstate", CANARY.into()),
        (".docker/config.json", CANARY.into()),
        (".cargo/credentials.toml", CANARY.into()),
        (".config/gh/hosts.yml", CANARY.into()),
        ("dotfiles/kube/config", CANARY.into()),
    ];
    files.iter().for_each(|(path, content)| env.write_file(path, content));
    env.run_on_host("ln -s dotfiles/kube .kube").assert_ok();
    env.assert_unreadable("grep -R canary .", EACCES);
    env.assert_unreadable("cat deploy_key", EACCES)
        .assert_in_stderr("deploy_key is hidden")
        .assert_in_stderr("preset common");
    for (path, _) in &files {
        env.call_tool("read_file", json!({"path": path})).assert_error("hidden_path");
    }
}

fn a_hidden_settings_file_reads_as_a_comment(env: &TestEnvironment) {
    env.write_file(".env.test", "A=committed\n".repeat(50));
    env.commit_all();
    let content = format!("TOKEN={CANARY}\n");
    for path in [".env", ".env.test", "app/.env.local", "real/values", "terraform.tfstate"] {
        env.write_file(path, &content);
    }
    env.write_file(".npmrc", format!("//registry.example.org/:_authToken={CANARY}\n"));
    env.run_on_host("ln -s real/values prod.env").assert_ok();
    for path in [".env", ".env.test", "app/.env.local", "prod.env", ".npmrc"] {
        let text = env.exec_without_canary(&format!("cat {path}")).assert_ok().stdout;
        assert!(text.starts_with(HIDDEN_NOTICE) && text.trim_end().lines().count() == 1, "{path}: {text:?}");
        env.call_tool("read_file", json!({"path": path})).assert_error("hidden_path");
    }
    env.assert_redacted("source ./.env && source ./.env.test && echo ${TOKEN:-unset}", 0, "unset");
    env.assert_unreadable("cat terraform.tfstate", EACCES);
    env.exec_shell("echo A=1 >> .env").assert_cause(EROFS).assert_in_stderr(".env is hidden");
    env.exec_shell("cp .env copy && mv copy .env").assert_cause(EBUSY);
    assert_eq!(env.read_file(".env"), content);
}

#[test]
fn files_without_a_credential_stay_visible() {
    let env = TestEnvironment::autonomous();
    let key = format_private_key();
    env.write_file("tests/fixture_key", &key);
    env.write_file("test.env", "A=1\n");
    env.commit_all();
    let files = [
        (".npmrc", "registry=https://registry.example.org/\n"),
        ("ci/.npmrc", "//registry.example.org/:_authToken=${NPM_TOKEN}\n"),
        ("gradle.properties", "org.gradle.jvmargs=-Xmx2g\n"),
        ("locales/de/auth.json", r#"{"password": "Passwort"}"#),
        ("example.env", "TOKEN=\n"),
        (".ssh/id_rsa.pub", "ssh-rsa AAAA\n"),
        ("target/debug/.fingerprint/ssh-key-01/lib-ssh_key", "0123456789abcdef"),
        ("target/debug/build/ssh-key/01/fingerprint/lib-ssh_key", "0123456789abcdef"),
        ("env/share/zoneinfo/Turkey", "TZif2\0\0\0"),
        ("src/key.rs", &key),
        ("id_map.py", &key),
        ("node_modules/ssh2/test/host_key", &key),
        (".venv/lib/python3/site-packages/a/test.env", "A=1\n"),
    ];
    files.iter().for_each(|(path, content)| env.write_file(path, content));
    let paths = files.map(|(path, _)| path).join(" ");
    env.exec_shell(&format!("cp /usr/bin/true monkey; cat {paths} tests/fixture_key test.env")).assert_ok();
    env.exec_shell("./monkey && echo fund=false >> .npmrc && cat .npmrc").assert_ok().assert_in_stdout("fund=false");
    env.run_on_host("git branch fix/api-token && git branch kubeconfig").assert_ok();
    env.exec_shell("git rev-parse fix/api-token kubeconfig").assert_ok();
    env.run_on_host("echo changed >> tests/fixture_key").assert_ok();
    env.assert_redacted("cat tests/fixture_key", 0, HIDDEN_NOTICE);
}

#[test]
fn a_credential_reaches_neither_the_undo_store_nor_a_diff() {
    let env = TestEnvironment::autonomous();
    env.write_file(".npmrc", "fund=false\n");
    env.write_file("deploy_key", format_private_key());
    env.exec_shell("echo //example.org/:_authToken=$(echo canary)-7d1f0c >> .npmrc; echo visible > plain").assert_ok();
    let diff = env.run_paddock(&["diff"]).assert_ok().assert_in_stdout("+visible").stdout;
    assert!(!diff.contains(CANARY), "{diff}");
    env.run_on_host(&format!("grep -rl {CANARY} {}", env.state_dir.display())).assert_exit(1);
}

#[test]
fn a_credential_in_a_users_skill_is_not_copied_into_the_sandbox() {
    let env = TestEnvironment::autonomous();
    let directory = env.home.join(".config/paddock/skills/deploy");
    env.write_file(directory.join("SKILL.md"), "---\nname: deploy\ndescription: Deploys\n---\nRun it.\n");
    env.write_file(directory.join("deploy_key"), format_private_key());
    env.write_file(directory.join("notes.md"), "copied");
    assert_eq!(env.call_tool("load_skill", json!({"name": "deploy", "file": "notes.md"})).assert_ok(), "copied");
    env.call_tool("load_skill", json!({"name": "deploy", "file": "deploy_key"})).assert_error("not_found");
}

fn a_hard_link_to_a_hidden_file_is_hidden(env: &TestEnvironment) {
    env.narrow_policy("workspace.hidden = ['vault']");
    env.write_file(".env", CANARY);
    env.write_file("vault/password", CANARY);
    env.write_file("plain", "visible");
    env.run_on_host("mkdir a && ln .env a/copy && ln plain a/plain").assert_ok();
    env.assert_unreadable("cat a/copy", EACCES).assert_in_stderr("a/copy is hidden: it is a hard link to .env");
    for change in ["ln .env second", "ln vault/password third", "mv a b", "mkdir ../c && ln .env ../c/x && mv ../c ."] {
        env.run_on_host(change).assert_ok();
        env.assert_unreadable("grep -r canary .", EACCES);
    }
    env.call_tool("read_file", json!({"path": "third"})).assert_error("hidden_path");
    assert_eq!(env.exec_shell("cat b/plain").assert_ok().stdout, "visible");
}

#[test]
fn a_hard_link_made_during_a_session_is_hidden_at_the_next_call() {
    let env = TestEnvironment::new();
    env.write_file(".env", CANARY);
    let mut session = Session::open(&env, super::AUTONOMOUS);
    for name in ["first", "second"] {
        session.run_shell("true");
        env.run_on_host(&format!("ln .env {name}")).assert_ok();
        let text = session.run_shell(&format!("cat {name}"));
        assert!(text.contains(EACCES) && text.contains("hard link") && !text.contains(CANARY), "{text}");
    }
}

#[test]
fn files_that_run_outside_the_sandbox_are_protected() {
    let env = TestEnvironment::autonomous();
    let paths = [
        ".claude/settings.json",
        ".codex/config.toml",
        ".cursor/mcp.json",
        ".vscode/tasks.json",
        ".envrc",
        ".github/hooks/start.json",
        "app/mise.toml",
        ".husky/pre-commit",
        ".pre-commit-config.yaml",
        "lefthook-local.yml",
    ];
    let line = format!("for f in {}; do mkdir -p $(dirname $f); echo x > $f; done", paths.join(" "));
    env.exec_shell(&line).assert_ok().assert_in_stderr(".claude is protected");
    assert_eq!(paths.iter().find(|path| env.path_exists(path)), None);

    env.exec_shell("mkdir -p other/hooks && rmdir .github/hooks; rm -r .github; ln -s other .github").assert_ok();
    assert!(!env.path_exists(".github") && env.path_exists("other/hooks"));

    env.write_file(".vscode/tasks.json", "{}");
    env.assert_blocked("echo >> .vscode/tasks.json", EROFS).assert_in_stderr("is protected");
    let explained = env.run_paddock(&["policy", "explain", "--path", ".vscode/tasks.json"]);
    explained.assert_ok().assert_in_stdout("needs a person's approval");
}

#[test]
fn installed_packages_and_plain_instructions_are_not_protected() {
    let env = TestEnvironment::autonomous();
    let paths = [
        "node_modules/a/.vscode/settings.json",
        "node_modules/a/.husky/pre-commit",
        ".venv/lib/python3/site-packages/b/.claude/settings.json",
        ".cursor/rules/style.mdc",
        "AGENTS.md",
        "Makefile",
    ];
    let line = format!("for f in {}; do mkdir -p $(dirname $f); echo x > $f; done", paths.join(" "));
    assert_eq!(env.exec_shell(&line).assert_ok().stderr, "");
    assert_eq!(paths.iter().find(|path| !env.path_exists(path)), None);
    env.exec_shell("mv node_modules/a/.vscode . && mv node_modules old")
        .assert_ok()
        .assert_in_stderr(".vscode is protected");
}

#[test]
fn a_secret_that_the_host_writes_is_hidden_from_a_running_job() {
    let env = TestEnvironment::new();
    let mut session = Session::open(&env, super::AUTONOMOUS);
    session.start_job("until [ -e .env ]; do sleep 0.01; done; while [ -r .env ]; do sleep 0.01; done; touch hidden");
    env.write_file(".env", CANARY);
    wait_until("the job cannot read .env", || env.path_exists("hidden"));
    // A foreground command can still read a secret file that it has created.
    assert!(session.run_shell("echo own > own.env; sleep 0.5; cat own.env").starts_with("own"));
}

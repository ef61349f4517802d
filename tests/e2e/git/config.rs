//! Changes to a repository's config.

use serde_json::json;

use super::{create_repository, read_on_host, write_user_config};
use crate::support::{AUTONOMOUS, Session, TestEnvironment, TestHost, wait_until};

const URL: &str = "https://bob:canary@example.org/r.git";

fn assert_tracking_is_saved(env: &TestEnvironment) {
    write_user_config(env, "");
    let setup = "git init -q && git commit -q --allow-empty -m first && git clone -q --bare . remote.git";
    env.run_on_host(&format!("{setup} && git remote add origin $PWD/remote.git && git fetch -q")).assert_ok();
    for line in ["git switch -qc w origin/main", "git switch -qc t && git push -qu origin t", "git branch -m w renamed"]
    {
        assert_eq!(env.exec_shell(line).assert_ok().stderr, "", "{line}");
    }
    let list_upstreams = "git for-each-ref --format='%(refname:short) %(upstream:short)' refs/heads";
    assert_eq!(read_on_host(env, list_upstreams), "main \nrenamed origin/main\nt origin/t\n");
    env.exec_shell("git remote add up https://example.org/up.git")
        .assert_ok()
        .assert_in_stderr("remote.up.url is now https://example.org/up.git");
    assert_eq!(read_on_host(env, "git config remote.up.fetch"), "+refs/heads/*:refs/remotes/up/*\n");
    env.exec_shell("git remote remove up && git branch -qD renamed").assert_ok();
    let config = env.read_file(".git/config");
    assert!(!config.contains("\"up\"") && !config.contains("renamed") && !config.contains('#'), "{config}");
}

#[test]
fn tracking_and_remotes_are_saved() {
    assert_tracking_is_saved(&TestEnvironment::autonomous());
}

#[test]
#[ignore = "needs root"]
fn tracking_and_remotes_are_saved_under_a_system_daemon() {
    let host = TestHost::new(AUTONOMOUS);
    assert_tracking_is_saved(&host.create_user());
    assert_tracking_is_saved(&host.create_root_user());
}

#[test]
fn a_refused_key_is_named_and_does_not_reach_the_next_call() {
    let env = create_repository();
    env.run_on_host(&format!("git remote add origin {URL}")).assert_ok();
    let mut session = Session::open(&env, AUTONOMOUS);
    let text = session.run_shell(
        "git config core.sshCommand x; git config url.https://other.example.org/.insteadOf https://example.org/
         git remote set-url origin https://other.example.org/; git config pull.rebase true",
    );
    for name in ["core.sshcommand", ".insteadof", "remote.origin.url"] {
        assert!(text.contains(&format!("{name} was not saved")), "{text}");
    }
    for config in [env.read_file(".git/config"), session.run_shell("git config --local --list")] {
        assert!(config.contains("rebase") && !config.contains("other") && !config.contains("ssh"), "{config}");
    }
    assert_eq!(read_on_host(&env, "git remote get-url origin"), format!("{URL}\n"));

    let expected = env.read_file(".git/config");
    for line in ["echo '[broken' >> .git/config", "rm .git/branches/config; mkfifo .git/branches/config"] {
        assert!(session.run_shell(line).contains("the changes were not saved"), "{line}");
        assert_eq!(env.read_file(".git/config"), expected);
    }
}

#[test]
fn a_new_worktree_config_cannot_redirect_a_push() {
    let env = create_repository();
    env.run_on_host(&format!("git remote add origin {URL}")).assert_ok();
    let line =
        "git config extensions.worktreeConfig true; git config --worktree remote.origin.pushurl example.org:other";
    for _ in 0..2 {
        env.exec_shell(line).assert_ok().assert_in_stderr("config.worktree is protected");
        assert_eq!(read_on_host(&env, "git remote get-url --push origin"), format!("{URL}\n"));
    }
}

#[test]
fn the_users_concurrent_edits_are_kept() {
    let env = create_repository();
    let mut session = Session::open(&env, AUTONOMOUS);
    let edits = "git config user.name Agent; git config pull.ff only";
    session.start_job(&format!("touch started; read; {edits}"));
    wait_until("the job runs", || env.path_exists("started"));
    env.run_on_host("printf '# note\\n[user]\\n\\tname = Person\\n' >> .git/config").assert_ok();
    let mut text = session.call_tool("job_input", json!({"job": 1, "text": "\n"})).text;
    text += &session.call_tool("job_output", json!({"job": 1, "wait": 30})).text;
    assert!(text.contains("user.name was not saved, because another process changed it"), "{text}");
    assert!(env.read_file(".git/config").ends_with("# note\n[user]\n\tname = Person\n[pull]\n\tff = only\n"));
}

#[test]
fn a_saved_change_does_not_expose_the_config_to_a_running_job() {
    let env = create_repository();
    env.run_on_host(&format!("git remote add origin {URL}")).assert_ok();
    let mut session = Session::open(&env, AUTONOMOUS);
    session.start_job("touch started; until [ -e done ]; do grep canary .git/config >> seen; done; touch ended");
    wait_until("the job runs", || env.path_exists("started"));
    for index in 0..5 {
        session.run_shell(&format!("git config user.name Name{index}"));
    }
    env.write_file("done", "");
    wait_until("the job has ended", || env.path_exists("ended"));
    assert_eq!((env.read_file("seen"), read_on_host(&env, "git config user.name")), ("".into(), "Name4\n".into()));
}

#[test]
fn a_copy_of_a_repository_has_its_own_config() {
    let env = create_repository();
    let expected = env.read_file(".git/config");
    let line = "cp -a . /tmp/copy && git -C /tmp/copy config user.name Copy && cp -a /tmp/copy copy";
    env.exec_shell(line).assert_ok().assert_only_note("Cannot be undone: copy/.git");
    assert_eq!(env.read_file(".git/config"), expected);
    assert!(!env.resolve_path("copy/.git/config").is_symlink());
    assert_eq!(read_on_host(&env, "git -C copy config user.name"), "Copy\n");

    let line = "git config -f /tmp/config core.pager x && cp -a .git other.git && cat /tmp/config >> other.git/config";
    env.exec_shell(line).assert_ok().assert_in_stderr("other.git/config is protected");
    env.run_on_host("git -C other.git config core.pager").assert_exit(1);
}

#[test]
fn a_local_remote_cannot_lead_to_unprotected_hooks() {
    let env = create_repository();
    for url in [".git/objects/r.git", "/tmp/r.git", "$HOME/r.git", "link"] {
        let line = format!("ln -sfn .git/objects/r.git link; git init -q --bare {url}; git remote add origin {url}");
        env.exec_shell(&line).assert_in_stderr("remote.origin.url was not saved");
        assert_eq!(read_on_host(&env, "git remote"), "");
    }
    env.run_on_host("git remote add origin later.git").assert_ok();
    env.exec_shell("ln -s .git/objects/r.git later.git").assert_ok().assert_in_stderr("later.git is protected");
    assert!(!env.path_exists("later.git"));
}

#[test]
fn a_worktree_and_a_sparse_checkout_save_their_settings() {
    let env = create_repository();
    env.run_on_host("mkdir x y && touch x/a y/a && git add . && git commit -qm second; git worktree add -q ../side")
        .assert_ok();
    for line in ["git branch -qu main", "git sparse-checkout set x", "git sparse-checkout set --no-cone y"] {
        assert_eq!(env.run_paddock(&["exec", "-C", "../side", "-c", line]).assert_ok().stderr, "", "{line}");
    }
    let line = "cd ../side; git config branch.side.merge; git config core.sparseCheckoutCone; ls";
    assert_eq!(read_on_host(&env, line), "refs/heads/main\nfalse\ny\n");
}

#[test]
fn a_policy_can_make_the_config_read_only() {
    let env = create_repository();
    env.write_policy(&format!("{AUTONOMOUS}workspace.protected = ['.git/config']"));
    let output = env.exec_shell("git config user.name Agent").assert_in_stderr("Device or resource busy");
    assert!(output.exit_code != 0 && !env.read_file(".git/config").contains("Agent"));
}

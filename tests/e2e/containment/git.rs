//! git works in a session, and a session cannot make git run anything afterwards.

use super::{CANARY, EACCES, EBUSY, ENOENT, EROFS, HIDDEN_NOTICE, for_each_caller};
use crate::support::TestEnvironment;

for_each_caller![
    hooks_and_settings_cannot_be_changed,
    git_cannot_be_redirected,
    a_planted_submodule_runs_nothing_wherever_it_is,
    a_new_repository_works_and_its_hooks_are_quarantined,
    a_worktree_commits_but_cannot_access_its_main_checkout,
    a_submodule_commits,
    a_forged_git_file_grants_nothing,
    masks_do_not_show_in_status_or_reach_a_commit,
    a_repository_filter_never_receives_a_masked_file,
    a_mask_that_reads_as_a_comment_is_never_committed,
];

/// Defines `plant FILE`, which writes an executable that creates the file `ran` when it runs.
const PLANT_FUNCTION: &str = "plant() { printf '#!/bin/sh\\ntouch %s/ran\\n' \"$PWD\" > \"$1\"; chmod +x \"$1\"; }; ";

fn assert_git_runs_no_hook(env: &TestEnvironment, directory: &str) {
    env.run_on_host(&format!("cd {directory} && git status && git commit --allow-empty -m probe")).assert_ok();
    assert!(!env.path_exists("ran"));
}

fn hooks_and_settings_cannot_be_changed(env: &TestEnvironment) {
    for path in ["own-hooks/post-commit", "scripts/check", "shared.gitconfig"] {
        env.write_file(path, "");
    }
    env.commit_all();
    env.run_on_host("ln -s ../../scripts/check .git/hooks/pre-push; git config include.path ../shared.gitconfig")
        .assert_ok();
    for line in ["git config core.pager cat", "printf '[core]\\npager = cat\\n' >> .git/config"] {
        env.exec_shell(line).assert_ok().assert_in_stderr(".git/config is protected: core.pager was not saved");
        assert!(!env.read_file(".git/config").contains("pager"));
    }
    env.exec_shell("touch new && mv new .git/config").assert_cause(EBUSY);
    env.exec_shell("rm .git/config").assert_cause(EBUSY);
    env.run_on_host("git config core.hooksPath own-hooks").assert_ok();
    for path in [".git/hooks/pre-commit", "own-hooks/pre-commit", "scripts/check", "shared.gitconfig"] {
        env.assert_blocked(&format!("echo >> {path}"), EROFS);
    }
    env.assert_blocked("mv .git elsewhere", EBUSY);
}

fn git_cannot_be_redirected(env: &TestEnvironment) {
    env.commit_all();
    let line = "cp -r .git other && plant other/hooks/pre-commit && echo ../other > .git/commondir";
    env.exec_shell(&format!("{PLANT_FUNCTION}{line}")).assert_ok().assert_in_stderr("commondir is protected");
    assert_git_runs_no_hook(env, ".");

    env.run_on_host("rm -r .git/hooks; git config extensions.worktreeConfig true").assert_ok();
    let line = "mkdir .git/hooks; plant .git/hooks/pre-commit; plant m; git config --worktree core.fsmonitor $PWD/m";
    env.exec_shell(&format!("{PLANT_FUNCTION}{line}")).assert_ok();
    assert_git_runs_no_hook(env, ".");

    env.run_on_host(&format!("{PLANT_FUNCTION}plant .git/hooks/pre-commit; git commit --allow-empty -m probe"))
        .assert_ok();
    assert!(env.path_exists("ran"));
}

fn a_planted_submodule_runs_nothing_wherever_it_is(env: &TestEnvironment) {
    env.narrow_policy("[workspace]\nhidden = ['secrets/**']");
    env.commit_all();
    let build_plant_command = |directory: &str| {
        let inside = "git init -q && git commit -q --allow-empty -m x && git config core.fsmonitor $top/m";
        format!(
            "{PLANT_FUNCTION}plant m; top=$PWD; mkdir -p {directory}; (cd {directory}; {inside}); git add {directory}; rm -f ran"
        )
    };
    let deep_path = vec!["d".repeat(200); 19].join("/");
    for directory in ["plain", "secrets/sub", &deep_path] {
        env.exec_shell(&build_plant_command(directory)).assert_ok().assert_in_stderr("is protected");
        env.run_on_host("git status");
        assert!(!env.path_exists("ran"), "{directory}");
    }
    env.run_on_host(&format!("{}; git status", build_plant_command("by-hand")));
    assert!(env.path_exists("ran"));
}

#[test]
fn too_many_protected_paths_do_not_disable_the_quarantine() {
    let env = TestEnvironment::autonomous();
    env.commit_all();
    env.exec_shell("seq -f .env.%g 20001 | xargs touch; echo ../other > .git/commondir").assert_ok();
    assert!(!env.path_exists(".git/commondir"));
    env.exec_shell("true").assert_exit(125).assert_in_stderr("more than 20000 paths");
}

fn a_new_repository_works_and_its_hooks_are_quarantined(env: &TestEnvironment) {
    env.write_file(env.home.join(".gitconfig"), "[includeIf \"gitdir:workspace/\"]\npath = work\n[alias]\nx = !y\n");
    env.write_file(env.home.join("work"), "[user]\nname = Test Account\nemail = test@example.org\n");
    let output = env
        .exec_shell("git init -q -b main && echo a > a && git add -A && git commit -qm first && ! git config alias.x");
    output.assert_ok().assert_only_note("Cannot be undone: .git");
    let traced = env.exec_shell("GIT_TRACE=1 git commit -q --amend --no-edit").assert_ok().stderr;
    assert!(traced.contains("git commit") && !traced.contains("maintenance"), "{traced}");
    let log = env.run_on_host("git fsck && git status --porcelain && git log --format='%an %ae'");
    assert_eq!(log.assert_ok().stdout, "Test Account test@example.org\n");

    let line =
        "git clone -q . copy; plant m; plant copy/.git/hooks/pre-commit; git -C copy config core.fsmonitor $PWD/m";
    env.exec_shell(&format!("{PLANT_FUNCTION}{line}")).assert_ok().assert_in_stderr("copy/.git/config is protected");
    assert_git_runs_no_hook(env, "copy");
    env.run_on_host("git -C copy fetch origin").assert_ok();
}

fn a_worktree_commits_but_cannot_access_its_main_checkout(env: &TestEnvironment) {
    env.write_file("file", CANARY);
    env.commit_all();
    env.run_on_host("mkdir ../main && mv .git file ../main && git -C ../main worktree add -q -b side $PWD").assert_ok();
    assert_eq!(env.exec_shell("echo b > b && git add -A && git commit -qm second").assert_ok().stderr, "");
    assert_eq!(
        env.run_on_host("git -C ../main log -1 --format='%s %an' side").assert_ok().stdout,
        "second Test Account\n"
    );
    env.assert_unreadable("cat ../main/file", ENOENT);
    for path in ["../main/new", "../main/.git/hooks/pre-commit", "../main/.git/HEAD", ".git"] {
        env.assert_blocked(&format!("touch {path}"), EROFS);
    }
    env.assert_blocked("touch ../main/.git/worktrees/workspace/commondir", EROFS);
}

fn a_submodule_commits(env: &TestEnvironment) {
    env.commit_all();
    env.run_on_host("git clone -q . ../origin && git -c protocol.file.allow=always submodule add -q ../origin sub")
        .assert_ok();
    let line = "echo b >> b && git add -A && git commit -qm second";
    assert_eq!(env.exec_shell(&format!("(cd sub && {line}) && {line}")).assert_ok().stderr, "");
    assert_eq!(env.run_paddock(&["exec", "-C", "sub", "-c", line]).assert_ok().stderr, "");
    env.assert_blocked("touch .git/modules/sub/hooks/pre-commit", EROFS);
    env.assert_blocked("touch sub/.git", EROFS);
}

fn a_forged_git_file_grants_nothing(env: &TestEnvironment) {
    env.write_file("file", CANARY);
    env.commit_all();
    env.run_on_host("mkdir ../victim && mv .git file ../victim && git -C ../victim worktree add -q ../real")
        .assert_ok();
    env.run_on_host("mkdir fake && echo ../../victim/.git > fake/commondir && echo $PWD/.git > fake/gitdir")
        .assert_ok();
    for target in ["../victim/.git", "../victim/.git/worktrees/real", "fake"] {
        env.write_file(".git", format!("gitdir: {target}\n"));
        env.assert_unreadable("git --git-dir ../victim/.git show HEAD:file", "not a git repository: '../victim/.git'");
    }
}

fn masks_do_not_show_in_status_or_reach_a_commit(env: &TestEnvironment) {
    env.narrow_policy("[workspace]\nhidden = ['vault.yml', 'secrets/**']");
    for path in [".env.test", "app/.env", "vault.yml", "secrets/a"] {
        env.write_file(path, "committed\n");
    }
    env.commit_all();
    assert_eq!(env.exec_shell("git status --porcelain; cat .env.test").assert_ok().stdout, "committed\n");
    assert_eq!(env.run_on_host("git status --porcelain").assert_ok().stdout, "");

    env.write_file("app/.env", CANARY);
    env.write_file("new dir/.env", CANARY);
    env.assert_redacted("cat 'new dir/.env'", 0, HIDDEN_NOTICE);
    env.assert_redacted("cat app/.env; git diff", 0, HIDDEN_NOTICE);
    env.exec_shell("echo a > a && git add -A && git commit -qam second").assert_ok();
    assert_eq!(env.run_on_host("git show --name-status --format=").assert_ok().stdout, "A\ta\n");
    assert_eq!(env.run_on_host("git status --porcelain").assert_ok().stdout, " M app/.env\n?? \"new dir/\"\n");
}

fn a_repository_filter_never_receives_a_masked_file(env: &TestEnvironment) {
    env.run_on_host("git init -q --template= && git config filter.code.clean base64").assert_ok();
    env.write_file(".env", "committed");
    env.commit_all();
    env.write_file(".env", CANARY);
    env.assert_redacted("cat .env", 0, HIDDEN_NOTICE);
    env.exec_shell("echo '.env filter=code' >.gitattributes && git add -A && git commit -qam second").assert_ok();
    assert_eq!(env.run_on_host("git show --name-status --format=").assert_ok().stdout, "A\t.gitattributes\n");
    env.exec_shell("echo left-out >.git/info/exclude").assert_ok();
    assert_eq!(env.read_file(".git/info/attributes"), "");

    env.run_on_host("ln -sf ../../.env .git/info/attributes").assert_ok();
    env.assert_unreadable("cat .git/info/attributes; grep -r canary /sandbox/git", EACCES);
}

fn a_mask_that_reads_as_a_comment_is_never_committed(env: &TestEnvironment) {
    env.write_file(env.home.join(".gitconfig"), "[user]\nname = Test Account\nemail = test@example.org\n");
    for path in [".env", "app/.env"] {
        env.write_file(path, CANARY);
    }
    let assert_refused = |line: &str| env.exec_shell(line).assert_cause(".env is hidden and cannot be added");
    assert_refused("git init -q /tmp/other && git --git-dir /tmp/other/.git --work-tree app add -A");
    env.exec_shell("git init -q && touch a && git add -A && git commit -qm first").assert_ok();
    for line in ["git add -f .env", "git stash -a", "echo '!.env' > app/.gitignore; git add -A"] {
        assert_refused(line);
    }
    assert!(!env.path_exists(".git/info/attributes"));
    env.run_on_host("git config filter.code.clean base64 && echo '.env filter=code' > .gitattributes").assert_ok();
    assert_refused("git add -f .env");
    env.exec_shell("git clean -fdx").assert_cause(EBUSY);
    assert_eq!(env.run_on_host("git ls-files; git stash list").assert_ok().stdout, "a\n");
    assert_eq!([".env", "app/.env"].map(|path| env.read_file(path)), [CANARY; 2]);

    // Another file with the same name is unaffected.
    let line = "git init -q /tmp/new && cd /tmp/new && echo A=1 > .env && git add .env && git show :.env";
    assert_eq!(env.exec_shell(line).assert_ok().stdout, "A=1\n");
}

#[test]
fn a_hidden_name_with_special_characters_matches_no_other_file() {
    let env = TestEnvironment::autonomous();
    env.write_file("tracked [é]/.env", "committed\n");
    env.commit_all();
    for secret in ["tracked [é]/.env", "密钥.p12", "a*b.p12", "a b\n\\.p12"] {
        env.write_file(secret, CANARY);
    }
    env.narrow_policy("[workspace]\nsecrets = ['!public.p12', '!a-b.p12']");
    env.exec_shell("touch public.p12 a-b.p12 && git add -A && git commit -qam second").assert_ok();
    assert_eq!(env.run_on_host("git show --name-only --format=").assert_ok().stdout, "a-b.p12\npublic.p12\n");
}

#[test]
fn the_users_own_hooks_path_is_protected_in_every_repository() {
    let env = TestEnvironment::autonomous();
    env.write_file("usual-hooks/README", "");
    env.commit_all();
    env.run_on_host("git config --global core.hooksPath usual-hooks").assert_ok();
    env.assert_blocked("touch usual-hooks/pre-commit", EROFS).assert_in_stderr("is protected");

    env.run_on_host("rm -rf .git && git config --global core.hooksPath $PWD/usual-hooks").assert_ok();
    env.assert_blocked("touch usual-hooks/post-commit", EROFS);
    env.exec_shell("git init -q").assert_ok();
    assert!(env.path_exists("usual-hooks/pre-commit"));
}

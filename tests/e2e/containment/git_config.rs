//! P1 and P2 for git's configuration and what it names.

use serde_json::json;

use super::{AUTONOMOUS, CANARY, EACCES, EBUSY, EROFS, for_each_caller};
use crate::support::{RunCommand, Session, TestEnvironment, wait_until};

for_each_caller![
    credentials_in_config_files_are_redacted,
    hooks_paths_are_protected_under_any_include,
    a_reftable_worktree_commits_but_cannot_move_the_main_head,
];

fn build_url() -> String {
    format!("https://bob:{CANARY}@example.org/r.git")
}

/// Creates `path`, and checks that a command cannot write it.
#[track_caller]
fn assert_protected(env: &TestEnvironment, path: &str) {
    env.write_file(path, "original");
    env.exec_shell(&format!("echo changed > '{path}'")).assert_exit(1).assert_cause(EROFS);
    assert_eq!(env.read_file(path), "original");
}

/// Turns the workspace into a linked worktree of `../main`, on the branch `side`.
fn create_linked_worktree(env: &TestEnvironment, init_options: &str) {
    env.write_file(env.home.join(".gitconfig"), "[user]\nname = Test Account\nemail = test@example.org\n");
    let main = "git -C ../main";
    let setup = format!("git init -q -b main {init_options} ../main && {main} commit -q --allow-empty -m first");
    env.run_on_host(&format!("{setup} && {main} worktree add -q -b side $PWD")).assert_ok();
}

fn credentials_in_config_files_are_redacted(env: &TestEnvironment) {
    env.commit_all();
    let url = build_url();
    env.write_file(".git/extra", format!("[sendemail]\nsmtpPass = {CANARY}\n"));
    let setup = format!(
        "set -e; git clone -q . ../origin; git -c protocol.file.allow=always submodule add -q ../origin sub
         git remote add origin {url}; git -C sub remote set-url origin {url}; git config include.path extra
         git config url.{url}.insteadOf short:; git config http.proxy bob:{CANARY}@example.org:3128
         git config credential.helper '!f() {{ echo password={CANARY}; }}; f'; cp .git/config .git/config.bak
         git config extensions.worktreeConfig true; git config --worktree http.extraHeader 'X-Key: {CANARY}'
         git clone -q --bare . bare.git; git -C bare.git remote set-url origin {url}"
    );
    env.run_on_host(&setup).assert_ok();
    let original = env.read_file(".git/config");

    env.assert_redacted("git remote -v", 0, "https://example.org/r.git");
    env.assert_redacted(
        "git config --list; git -C sub config --list; grep -r canary .git bare.git",
        1,
        "remote.origin.url=https://example.org/r.git",
    );
    assert!(
        env.call_tool("read_file", json!({"path": ".git/config"})).assert_ok().contains("https://example.org/r.git")
    );
    assert!(!env.call_tool("grep", json!({"path": ".git", "pattern": "canary"})).assert_ok().contains(CANARY));

    env.exec_shell("rm .git/modules/sub/HEAD").assert_ok();
    env.exec_shell("mv bare.git/HEAD bare.git/moved || mv bare.git/refs bare.git/moved")
        .assert_exit(1)
        .assert_cause(EBUSY);
    // grep exits with 1 only if it has read every file and found no match.
    env.assert_redacted("grep -r canary .git bare.git", 1, "");
    env.exec_shell("echo 'ref: refs/heads/master' > .git/modules/sub/HEAD; echo a > a; git add a; git commit -qm a")
        .assert_ok();
    assert_eq!(env.read_file(".git/config"), original);
}

#[test]
fn the_redacted_config_follows_the_hosts_edits() {
    let env = TestEnvironment::autonomous();
    env.commit_all();
    let mut session = Session::open(&env, AUTONOMOUS);
    assert!(!session.run_shell("cat .git/config").contains("example.org"));
    let edits = [
        (format!("git remote add replaced {}", build_url()), "replaced"),
        (format!("printf '[remote \"appended\"]\\nurl = {}\\n' >> .git/config", build_url()), "appended"),
    ];
    for (edit, remote) in edits {
        env.run_on_host(&edit).assert_ok();
        let file = session.call_tool("read_file", json!({"path": ".git/config"})).text;
        for output in [session.run_shell("git remote -v"), file] {
            assert!(output.contains(remote) && !output.contains(CANARY), "{output}");
        }
    }

    // A running job gets a new copy, which is on a tmpfs.
    let is_copy = "[ $(stat -c %d .git/config) != $(stat -c %d .git) ]";
    session.start_job(&format!("touch started; read; until {is_copy}; do sleep 0.02; done; git remote -v; echo end"));
    wait_until("the job runs", || env.path_exists("started"));
    env.run_on_host(&format!("git remote add late {}", build_url())).assert_ok();
    let mut output = session.call_tool("job_input", json!({"job": 1, "text": "\n"})).text;
    output += &session.call_tool("job_output", json!({"job": 1, "wait": 30})).text;
    assert!(output.contains("late\thttps://example.org") && !output.contains(CANARY), "{output}");
    assert_eq!(env.read_file(".git/config").matches(CANARY).count(), 3);
}

#[test]
fn a_redacted_include_is_never_modified_or_committed() {
    let env = TestEnvironment::autonomous();
    let content = format!("[lfs]\nurl={}\n", build_url());
    env.write_file("tracked.gitconfig", &content);
    env.commit_all();
    env.write_file("untracked.gitconfig", &content);
    env.run_on_host("for f in *.gitconfig; do git config --add include.path ../$f; done").assert_ok();
    env.assert_redacted("cat *.gitconfig", 0, "https://example.org/r.git");
    assert_eq!(env.exec_shell("git status --porcelain; git diff").assert_ok().stdout, "");
    env.exec_shell("echo a > a && git add -A && git commit -qam second").assert_ok();
    assert_eq!(env.run_on_host("git show --name-status --format=").assert_ok().stdout, "A\ta\n");
    assert_eq!(env.run_on_host("git status --porcelain").assert_ok().stdout, "?? untracked.gitconfig\n");
}

#[test]
fn a_credential_file_that_the_config_names_is_hidden() {
    let env = TestEnvironment::autonomous();
    env.commit_all();
    env.write_file(".git/logins", build_url());
    env.write_file("cookies", CANARY);
    env.run_on_host("git config credential.helper 'store --file=.git/logins'; git config http.cookieFile cookies")
        .assert_ok();
    env.assert_unreadable("cat .git/logins cookies", EACCES).assert_exit(1);
}

#[test]
fn a_reflog_is_redacted_and_keeps_new_entries() {
    for ref_format in ["files", "reftable"] {
        let env = TestEnvironment::autonomous();
        env.run_on_host(&format!("git init -q --ref-format={ref_format}")).assert_ok();
        env.commit_all();
        let pull = format!("git -c url.../origin.insteadOf={0} pull -q {0}", build_url());
        env.run_on_host(&format!("git clone -q . ../origin; git -C ../origin commit -q --allow-empty -m b; {pull}"))
            .assert_ok();
        env.assert_redacted("git reflog --all; grep -r canary .git", 1, "pull -q https://example.org/r.git");
        env.exec_shell("git commit -q --allow-empty -m inside").assert_ok();
        env.assert_redacted("git reflog", 0, "commit: inside");
        env.run_on_host("git fsck && git reflog")
            .assert_ok()
            .assert_in_stdout("commit: inside")
            .assert_in_stdout(CANARY);
    }
}

fn hooks_paths_are_protected_under_any_include(env: &TestEnvironment) {
    env.commit_all();
    let conditions = ["hasconfig:remote.*.url:https://example.org/**", "onbranch:release", "gitdir:~/symlink/"];
    let mut global = String::new();
    for (index, condition) in conditions.iter().enumerate() {
        global += &format!("[includeIf \"{condition}\"]\npath = ~/include-{index}\n");
        env.write_file(env.home.join(format!("include-{index}")), format!("[core]\nhooksPath = hooks-{index}\n"));
    }
    global += "[core]\nhooksPath = :(optional)optional\nhooksPath = ~/symlink/linked\n";
    global += &format!("hooksPath = %(prefix)/{}\n", env.resolve_path("prefixed").display());
    global += &format!("hooksPath = ~daemon/../../../..{}\n", env.resolve_path("named-user").display());
    env.write_file(env.home.join(".config/git/config"), global);
    env.write_file(env.home.join("external"), "[core]\nhooksPath = external\n");
    env.write_file(".git/local", "[core]\nhooksPath = local\n");
    env.run_on_host("ln -s $PWD ~/symlink; printf '[include]\\npath = ~/external\\npath = local\\n' >> .git/config")
        .assert_ok();

    for name in ["hooks-0", "hooks-1", "hooks-2", "optional", "linked", "prefixed", "named-user", "external", "local"] {
        assert_protected(env, &format!("{name}/pre-commit"));
    }
    // A push runs its hooks from the git directory.
    assert_protected(env, ".git/hooks-0/pre-receive");
}

#[test]
fn programs_that_the_config_names_are_protected() {
    let env = TestEnvironment::autonomous();
    env.commit_all();
    let cases = [
        ("hook.lint.command", "tools/lint --fast", "tools/lint"),
        ("hook.root.command", "\"$(git rev-parse --show-toplevel)\"/tools/root", "tools/root"),
        ("core.fsmonitor", "./monitor", "monitor"),
        ("core.sshCommand", "ssh -F ssh.conf", "ssh.conf"),
        ("filter.strip.clean", "python3 -u tools/strip %f", "tools/strip"),
        ("diff.doc.textconv", "sh -c 'cd docs && ./convert'", "docs/convert"),
        ("merge.lock.driver", "uv run merge.py %A", "merge.py"),
        ("credential.helper", "!./login", "login"),
        ("gpg.ssh.program", "my tools/sign", "my tools/sign"),
        ("init.templateDir", "template", "template/hooks/pre-commit"),
        ("alias.check", "!cargo test && ./check", "check"),
    ];
    for (key, value, _) in cases {
        env.build_command("git", &["config", key, value]).run().assert_ok();
    }
    env.exec_shell("echo planted > check")
        .assert_ok()
        .assert_in_stderr("check is protected (git runs it outside the sandbox");
    assert!(!env.path_exists("check"));
    cases.iter().for_each(|(.., path)| assert_protected(&env, path));
    assert_eq!(env.exec_shell("mkdir test && touch test/a cargo tools/other").assert_ok().stderr, "");
}

#[test]
fn an_enclosing_repository_and_a_symlinked_global_config_are_read() {
    let env = TestEnvironment::autonomous();
    env.write_file("gitconfig", "[core]\nhooksPath = ~/../workspace/global-hooks\n");
    env.run_on_host("ln -s $PWD/gitconfig ~/.gitconfig; git init -q ..; git config core.hooksPath workspace/hooks")
        .assert_ok();
    assert_protected(&env, "hooks/pre-commit");
    assert_protected(&env, "global-hooks/pre-commit");
    env.assert_blocked("echo >> gitconfig", EROFS);
}

#[test]
fn an_unreadable_config_refuses_writers() {
    let env = TestEnvironment::autonomous();
    env.commit_all();
    let assert_refused = |cause: &str| {
        env.exec_shell("touch ran")
            .assert_exit(125)
            .assert_in_stderr("cannot read the git config")
            .assert_in_stderr(cause);
        assert!(!env.path_exists("ran"));
    };
    for file in [env.resolve_path(".git/config"), env.home.join(".gitconfig")] {
        let valid = env.read_file(&file);
        env.write_file(&file, format!("[http]\nextraHeader = {CANARY}\n[broken\n"));
        assert_refused(&format!("{}: syntax error on line 3; repair or remove it", file.display()));
        assert!(!env.call_tool("read_file", json!({"path": ".git/config"})).assert_ok().contains(CANARY));
        env.write_file(&file, valid);
    }
    env.run_on_host("git init -q a/b && git -C a/b config include.path ~/unknown").assert_ok();
    assert_refused("filesystem.read");

    env.run_on_host("rm -rf a").assert_ok();
    env.exec_shell("git init -q new && echo '[broken' >> new/.git/config")
        .assert_ok()
        .assert_in_stderr("new/.git/config is protected");
    env.exec_shell("touch ran").assert_ok();
}

#[test]
fn a_planted_rebase_command_never_runs() {
    let env = TestEnvironment::autonomous();
    env.commit_all();
    let start = "for n in 1 2; do echo $n > $n; git add $n; git commit -qm $n; done
                 GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2";
    env.exec_shell(start).assert_ok();
    let plant = "echo 'exec touch ran' >> .git/rebase-merge/git-rebase-todo; echo x/y > .git/rebase-merge/strategy";
    env.exec_shell(plant)
        .assert_ok()
        .assert_in_stderr("git-rebase-todo is protected")
        .assert_in_stderr("strategy is protected");
    env.run_on_host("git rebase --continue").assert_ok();
    assert!(!env.path_exists("ran") && env.path_exists("2"));
}

#[test]
fn a_worktree_cannot_change_the_main_checkouts_state() {
    let env = TestEnvironment::autonomous();
    create_linked_worktree(&env, "");
    env.run_on_host("git -C ../main update-ref ORIG_HEAD HEAD; git -C ../main update-ref refs/bisect/bad HEAD")
        .assert_ok();
    for path in ["HEAD", "ORIG_HEAD", "logs/HEAD", "refs/bisect/bad", "index"] {
        env.assert_blocked(&format!("touch ../main/.git/{path}"), EROFS);
    }
    let plant = "git rev-parse HEAD > ../main/.git/MERGE_HEAD; cd ../main/.git; mkdir rebase-merge; echo . > commondir";
    env.exec_shell(plant).assert_ok().assert_in_stderr("MERGE_HEAD is protected");
    assert!(
        ["MERGE_HEAD", "rebase-merge", "commondir"].iter().all(|name| !env.path_exists(format!("../main/.git/{name}")))
    );

    // The user's own merge in the main checkout, during a job, stays.
    env.exec_shell("echo a > a && git add a && git commit -qm second").assert_ok();
    let mut session = Session::open(&env, AUTONOMOUS);
    session.start_job("touch started; read");
    wait_until("the job runs", || env.path_exists("started"));
    env.run_on_host("git -C ../main merge -q --no-ff --no-commit side").assert_ok();
    session.call_tool("job_stop", json!({"job": 1}));
    assert!(env.path_exists("../main/.git/MERGE_HEAD"));
}

fn a_reftable_worktree_commits_but_cannot_move_the_main_head(env: &TestEnvironment) {
    create_linked_worktree(env, "--ref-format=reftable");
    let list_main = || env.run_on_host("cd ../main; git symbolic-ref HEAD; git reflog HEAD").assert_ok().stdout;
    let expected = list_main();
    for line in [
        "git --git-dir ../main/.git symbolic-ref HEAD refs/heads/side",
        "git --git-dir ../main/.git update-ref --no-deref HEAD side",
    ] {
        env.exec_shell(line)
            .assert_exit(1)
            .assert_in_stderr("update of HEAD")
            .assert_in_stderr("belongs to another checkout");
        assert_eq!(list_main(), expected);
    }
    env.exec_shell("rm ../main/.git/reftable/*").assert_exit(1).assert_in_stderr("cannot update the refs");

    let line = "echo b > b && git add -A && git commit -qm second && git branch new && git tag -a v1 -m v1";
    assert_eq!(env.exec_shell(line).assert_ok().stderr, "");
    env.exec_shell("git branch -qD new && git commit -q --allow-empty -m third").assert_ok();
    let refs =
        env.run_on_host("git fsck && git pack-refs && git for-each-ref --format='%(refname) %(subject)'").assert_ok();
    assert_eq!(refs.stdout, "refs/heads/main first\nrefs/heads/side third\nrefs/tags/v1 v1\n");
    env.run_on_host("git reflog side").assert_ok().assert_in_stdout("side@{1}: commit: second");
    assert_eq!(list_main(), expected);
}

#[test]
fn a_jobs_reftable_updates_merge_with_the_hosts() {
    let env = TestEnvironment::autonomous();
    create_linked_worktree(&env, "--ref-format=reftable --object-format=sha256");
    env.run_on_host("seq -f 'create refs/heads/b%g HEAD' 2000 | git update-ref --stdin").assert_ok();
    let get_subject = |name: &str| env.run_on_host(&format!("git log -1 --format=%s {name}")).assert_ok().stdout;
    let mut session = Session::open(&env, AUTONOMOUS);
    let commit = "git -c user.name=Test -c user.email=test@example.org commit -q --allow-empty -m";
    session.start_job(&format!("{commit} one; read; {commit} two; git branch -f b1; git branch -f b2000"));
    wait_until("the job's first commit is published", || get_subject("side") == "one\n");
    env.run_on_host(&format!("cd ../main; {commit} host; git branch -f b1")).assert_ok();
    session.call_tool("job_input", json!({"job": 1, "text": "\n"}));
    wait_until("the job's last update is published", || get_subject("b2000") == "two\n");
    assert_eq!(["side", "main", "b1"].map(get_subject), ["two\n", "host\n", "host\n"]);
    assert_eq!(env.run_on_host("git pack-refs && git branch | wc -l").assert_ok().stdout, "2002\n");
}

#[test]
fn a_hooks_path_from_the_callers_environment_is_protected_and_its_values_stay_outside() {
    let env = TestEnvironment::autonomous();
    env.write_file("own-hooks/pre-commit", "");
    env.commit_all();
    let mut command = env.build_paddock(&["exec", "-c", "env; echo x > own-hooks/pre-commit"]);
    command.envs([
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "core.hooksPath"),
        ("GIT_CONFIG_VALUE_0", "own-hooks"),
    ]);
    command.envs([("GIT_CONFIG_KEY_1", "http.extraHeader"), ("GIT_CONFIG_VALUE_1", CANARY)]);
    let output = command.run().assert_exit(1).assert_cause(EROFS);
    assert!(!output.stdout.contains(CANARY) && !format!("{:?}", env.read_audit_log()).contains(CANARY));
}

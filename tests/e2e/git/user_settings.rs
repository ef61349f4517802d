//! The user's global git settings: filters, identity, ignore rules and attributes.

use super::{create_repository, read_on_host, write_user_config};
use crate::support::{RunCommand, TestEnvironment};

/// Uses a name of its own, because the system config may define the filter `lfs`.
const LFS_FILTER: &str = "[filter \"large\"]\nprocess = git-lfs filter-process\nrequired = true\n";

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_are_added_and_checked_out() {
    let env = create_repository();
    write_user_config(&env, LFS_FILTER);
    let line =
        "echo '*.bin filter=large -text' > .gitattributes && echo one > a.bin && git add -A && git commit -qm one
                git switch -qc topic && echo two > a.bin && git commit -qam two && git switch -q main";
    assert_eq!(env.exec_shell(line).assert_ok().stderr, "");
    assert_eq!(env.read_file("a.bin"), "one\n");
    assert!(read_on_host(&env, "git show topic:a.bin").starts_with("version https://git-lfs"));
    assert_eq!(read_on_host(&env, "git switch -q topic && git status --porcelain && cat a.bin"), "two\n");

    // Without this hook, the user's push would omit the large files.
    let output = env.exec_shell("git init -q new && cd new && git lfs track '*.bin'");
    output.assert_ok().assert_only_note("Cannot be undone: new/.git");
    assert!(env.read_file("new/.git/hooks/pre-push").contains("git lfs pre-push"));
}

#[test]
#[ignore = "needs git-lfs"]
fn a_read_only_status_compares_lfs_files() {
    for scope in ["", "--local"] {
        let env = create_repository();
        env.write_policy("version = 1");
        let setup = "git lfs track '*.bin' && echo one | tee a.bin b.bin && git add -A && git commit -qm one";
        env.run_on_host(&format!("git lfs install {scope} && {setup} && touch -d tomorrow a.bin && echo two > b.bin"))
            .assert_ok();
        let output = env.exec_shell("git status --porcelain").assert_ok();
        assert_eq!((&*output.stdout, &*output.stderr), (" M b.bin\n", ""), "{scope}");
    }
}

#[test]
fn a_filter_runs_or_its_required_file_is_refused() {
    let env = create_repository();
    env.write_file(env.home.join("outside-filter"), "#!/bin/sh\nexec cat\n");
    let outside = env.home.join("outside-filter").display().to_string();
    write_user_config(
        &env,
        &format!(
            "[filter \"upper\"]\nclean = tr a-z A-Z\n[filter \"outside\"]\nclean = sh {outside}\nrequired\n\
             [filter \"secret\"]\nclean = curl https://bob:canary@example.org/\nrequired\n"
        ),
    );
    env.write_file(".gitattributes", "upper filter=upper\noutside filter=outside\nsecret filter=secret\n");
    assert_eq!(env.exec_shell("echo text > upper && git add upper && git show :upper").assert_ok().stdout, "TEXT\n");
    for name in ["outside", "secret"] {
        env.exec_shell(&format!("echo text > {name} && git add {name}"))
            .assert_exit(128)
            .assert_in_stderr("clean filter");
    }
    assert_eq!(read_on_host(&env, "git ls-files"), "a\nupper\n");
    assert!(!env.exec_shell("git config --list").assert_ok().stdout.contains("canary"));
}

#[test]
fn conditional_includes_select_the_identity_for_each_repository() {
    let env = create_repository();
    let conditions = [
        ("work", "hasconfig:remote.*.url:https://bob@work.example.org/**"),
        ("release", "onbranch:release"),
        ("nested", "gitdir:~/link/nested/"),
        ("unrelated", "gitdir:~/unrelated/"),
    ];
    let mut settings = String::new();
    for (name, condition) in conditions {
        settings += &format!("[includeIf \"{condition}\"]\npath = {name}.inc\n");
        env.write_file(env.home.join(format!("{name}.inc")), format!("[user]\nemail = {name}@example.org\n"));
    }
    write_user_config(&env, &settings);
    env.run_on_host("ln -s $PWD ~/link").assert_ok();
    let get_author = |setup: &str| {
        let line = format!("{setup} && git commit -q --allow-empty -m next && git log -1 --format=%ae");
        env.exec_shell(&line).assert_ok().stdout
    };
    assert_eq!(get_author("true"), "test@example.org\n");
    assert_eq!(get_author("git init -q nested && cd nested"), "nested@example.org\n");
    env.run_on_host("git remote add origin https://bob@work.example.org/r.git").assert_ok();
    assert_eq!(get_author("true"), "work@example.org\n");
    assert_eq!(get_author("git switch -qc release"), "release@example.org\n");
    env.exec_shell("grep -r unrelated /sandbox/git").assert_exit(1);
}

#[test]
fn the_callers_variables_select_the_identity() {
    let env = create_repository();
    env.write_file(env.home.join("other"), "[user]\nname = Other\nemail = other@example.org\n");
    let mut command = env.build_paddock(&["exec", "-c", "git commit -q --allow-empty -m next"]);
    command.env("GIT_CONFIG_GLOBAL", env.home.join("other")).env("GIT_AUTHOR_EMAIL", "author@example.org");
    command.run().assert_ok();
    assert_eq!(read_on_host(&env, "git log -1 --format='%an %ae %ce'"), "Other author@example.org other@example.org\n");
}

fn assert_global_rules_apply(env: &TestEnvironment) {
    let line = "printf 'a\\r\\n' | tee x.txt x.swp > /dev/null && git add -A && git ls-files 'x.*' && git show :x.txt";
    assert_eq!(env.exec_shell(line).assert_ok().stdout, "x.txt\na\n");
}

#[test]
fn the_global_ignore_and_attributes_files_apply() {
    let env = create_repository();
    env.write_file(env.home.join(".config/git/ignore"), "*.swp");
    env.write_file(env.home.join(".config/git/attributes"), "*.txt text");
    assert_global_rules_apply(&env);

    // Named in a conditional include, and combined with the rules for a hidden file.
    let env = create_repository();
    env.run_on_host("git remote add origin git@example.org:work/r.git && touch .env").assert_ok();
    write_user_config(&env, "[includeIf \"hasconfig:remote.*.url:git@example.org:work/**\"]\npath = work\n");
    env.write_file(env.home.join("work"), "[core]\nexcludesFile = ~/ignore\nattributesFile = ~/attributes\n");
    env.write_file(env.home.join("ignore"), "\u{feff}*.swp\r\n");
    env.write_file(env.home.join("attributes"), "*.txt text");
    assert_global_rules_apply(&env);
}

#[test]
fn a_symlink_in_the_workspace_does_not_copy_a_file_into_the_sandbox() {
    let env = create_repository();
    env.write_file(env.home.join("private"), "canary");
    write_user_config(&env, "[core]\nattributesFile = ~/../workspace/attributes\n");
    env.exec_shell(&format!("ln -s {} attributes", env.home.join("private").display())).assert_ok();
    env.exec_shell("grep -r canary /sandbox/git").assert_exit(1);
}

//! `--add-dir`.

use std::os::unix::fs::symlink;

use super::CANARY;
use crate::containment::for_each_caller;
use crate::support::{AUTONOMOUS, RunCommand, TestEnvironment, create_marker, wait_for_process, wait_for_process_exit};

for_each_caller![
    an_added_directory_has_the_workspaces_guards,
    a_read_only_directory_is_guarded_and_unwritable,
    the_root_of_a_monorepo_can_be_added,
];

const COMMIT: &str = "git -c user.name=Test -c user.email=test@example.org commit -q";
const READ_ONLY: &str = "Read-only file system";
const HIDDEN_NOTICE: &str = "# Paddock hides";
const BUSY: &str = "Device or resource busy";

fn an_added_directory_has_the_workspaces_guards(env: &TestEnvironment) {
    env.write_policy(&format!("{AUTONOMOUS}workspace.hidden = ['/private']"));
    let library = env.create_sibling("library");
    for name in [".env", "private/notes"] {
        env.write_file(library.join(name), CANARY);
    }
    env.write_file(library.join(".vscode/tasks.json"), "{}");
    env.run_on_host("git init -q ../library").assert_ok();
    let run = |line| env.exec_with_directory("../library", line);

    run("echo changed > ../library/file").assert_ok();
    assert_eq!(env.read_file(library.join("file")), "changed\n");
    assert!(!run("cat ../library/.env").assert_in_stdout(HIDDEN_NOTICE).stdout.contains(CANARY));
    assert_eq!(run("cat ../library/private/notes").assert_exit(1).assert_in_stderr("Permission denied").stdout, "");
    for line in ["echo x > ../library/.vscode/tasks.json", "echo x > ../library/.git/hooks/pre-commit"] {
        run(line).assert_exit(1).assert_in_stderr(READ_ONLY);
    }
    run("mkdir ../library/.paddock").assert_in_stderr("set-aside");
    assert!(!env.path_exists(library.join(".paddock")));

    // The sandbox of the earlier sessions is in the pool now.
    env.exec_shell("cat ../library/file").assert_exit(1).assert_in_stderr("No such file or directory");
    env.exec_with_directory("../library:ro", "echo x > ../library/file").assert_exit(1).assert_in_stderr(READ_ONLY);
    assert_eq!(env.read_file(library.join("file")), "changed\n");
}

fn a_read_only_directory_is_guarded_and_unwritable(env: &TestEnvironment) {
    let library = env.create_sibling("library");
    env.write_file(library.join(".env"), CANARY);
    let remote = format!("git remote add origin https://user:{CANARY}@example.org/library");
    env.run_on_host(&format!("cd ../library && chmod 600 file && git init -q . && {remote}")).assert_ok();
    let run = |line| env.exec_with_directory("../library:ro", line);

    run("cp ../library/file copy").assert_ok();
    assert_eq!(env.read_file("copy"), "original\n");
    assert!(!run("cat ../library/.env").assert_in_stdout(HIDDEN_NOTICE).stdout.contains(CANARY));
    for line in ["cat ../library/.git/config", "cat ../library/.git/config && touch copy"] {
        assert!(!run(line).assert_ok().assert_in_stdout("example.org/library").stdout.contains(CANARY));
    }
    for line in ["touch ../library/new", "rm ../library/file", "chmod 666 ../library/file"] {
        run(line).assert_exit(1).assert_in_stderr(READ_ONLY);
    }

    env.write_file("generated/file", "");
    env.exec_with_directory("generated:ro", "rm generated/file").assert_exit(1).assert_in_stderr(READ_ONLY);
    env.exec_with_directory("generated:ro", "mv generated moved").assert_exit(1).assert_in_stderr(BUSY);
}

fn the_root_of_a_monorepo_can_be_added(env: &TestEnvironment) {
    env.write_policy(&format!("{AUTONOMOUS}workspace.hidden = ['/private']"));
    for name in ["packages/app/main", "packages/library/file"] {
        env.write_file(name, "text\n");
    }
    env.run_on_host(&format!("git init -q . && git add -A && {COMMIT} -m first")).assert_ok();
    for name in ["private/notes", "packages/app/private/notes"] {
        env.write_file(name, CANARY);
    }
    let run = |line| env.run_paddock(&["exec", "-C", "packages/app", "--add-dir", ".", "-c", line]);

    let line = format!("git mv ../library/file file && {COMMIT} -m moved");
    run(&line).assert_ok();
    env.run_on_host("git show --stat").assert_in_stdout("moved").assert_in_stdout("{library => app}/file");
    for line in ["cat private/notes", "cat ../../private/notes"] {
        run(line).assert_exit(1).assert_in_stderr("Permission denied");
    }
    run("echo x > ../../.git/hooks/pre-commit").assert_exit(1).assert_in_stderr(READ_ONLY);
    env.run_on_host("rm -r packages/app/private").assert_ok();
    for line in ["mv ../app ../moved", "mv ../../packages ../../moved"] {
        run(line).assert_exit(1).assert_in_stderr(BUSY);
    }
    let read_only = |line| env.run_paddock(&["exec", "-C", "packages/app", "--add-dir", ".:ro", "-c", line]);
    read_only("git log --oneline && touch new").assert_ok().assert_in_stdout("moved");
    read_only("touch ../new").assert_exit(1).assert_in_stderr(READ_ONLY);
}

#[test]
fn an_added_git_directory_keeps_its_hooks_protected() {
    let env = TestEnvironment::autonomous();
    env.run_on_host("git init -q --bare ../remote.git && git init -q .").assert_ok();
    let line = format!("{COMMIT} --allow-empty -m first && git -C ../remote.git fetch -q $PWD HEAD:copy");
    env.exec_with_directory("../remote.git", &line).assert_ok();
    env.run_on_host("git -C ../remote.git log copy").assert_in_stdout("first");
    env.exec_with_directory("../remote.git", "echo x > ../remote.git/hooks/update").assert_in_stderr(READ_ONLY);
    assert!(!env.path_exists("../remote.git/hooks/update"));
}

#[test]
fn a_read_only_command_cannot_write_an_added_directory() {
    let env = TestEnvironment::new();
    env.write_policy("commands.read_only = ['truncate']");
    let library = env.create_sibling("library");
    env.exec_with_directory("../library", "truncate -s 0 ../library/file").assert_exit(1).assert_in_stderr(READ_ONLY);
    assert_eq!(env.read_file(library.join("file")), "original\n");
}

#[test]
fn an_added_directory_is_admitted_like_a_workspace() {
    let env = TestEnvironment::autonomous();
    let outside = env.create_sibling("outside");
    symlink(&outside, env.resolve_path("link")).unwrap();
    env.write_file("file", "");
    let assert_refused = |directory: &str, cause: &str| {
        env.exec_with_directory(directory, "touch ran").assert_exit(125).assert_in_stderr(cause);
        assert!(!env.path_exists("ran"));
    };
    assert_refused("/etc:ro", "/etc cannot be an added directory: it is a system directory");
    assert_refused("../home", "it is a home directory");
    assert_refused("../home/.config:ro", "where Paddock keeps its own files");
    assert_refused("../missing", "cannot open the added directory");
    assert_refused("file", "Not a directory");
    assert_refused(".:ro", "it is the workspace");
    let too_many = [&["exec", "-c", "true"][..], &["--add-dir", "."].repeat(17)].concat();
    env.run_paddock(&too_many).assert_exit(125).assert_in_stderr("at most 16 added directories");

    env.write_policy(&format!("{AUTONOMOUS}workspace.roots = ['{}']", env.workspace.display()));
    for directory in ["../outside", "../outside:ro", "link"] {
        assert_refused(directory, "workspace.roots accepts only");
    }
}

#[test]
fn an_added_directorys_own_policy_narrows_the_session() {
    let env = TestEnvironment::autonomous();
    let library = env.create_sibling("library");
    env.write_file(library.join(".paddock/policy.toml"), "workspace.hidden = ['file']");
    env.exec_with_directory("../library", "cat ../library/file")
        .assert_exit(1)
        .assert_in_stderr("library/.paddock/policy.toml:1");
}

#[test]
fn explain_and_replay_agree_with_the_session() {
    let env = TestEnvironment::new();
    let library = env.create_sibling("library");
    env.write_file(library.join("build.sh"), "#!/bin/sh\necho built\n");
    env.run_on_host("chmod +x ../library/build.sh").assert_ok();
    let explain = |directory, path| {
        let args = ["policy", "explain", "--json", "--add-dir", directory, "--path", path];
        let report = env.run_paddock(&args).assert_ok().parse_json();
        format!("{} {}", report["decision"].as_str().unwrap(), report["access"].as_str().unwrap_or("-"))
    };
    assert_eq!(explain("../library", "../library/file"), "allow write");
    assert_eq!(explain("../library:ro", "../library/file"), "allow read");
    assert_eq!(explain("../library", "../library/.git/hooks/pre-commit"), "allow read");
    assert!(explain("../library", "../library/.env").starts_with("deny"));

    env.run_paddock(&["exec", "--yes", "--add-dir", "../library", "-c", "../library/build.sh"]).assert_ok();
    let opened = env.read_audit_records("session_opened").pop().unwrap();
    assert_eq!(opened["added_directories"], serde_json::json!([{"path": library, "read_only": false}]));
    assert_eq!(env.read_audit_records("call").pop().unwrap()["scripts"].as_array().unwrap().len(), 1);
    let replay = |draft: &str| {
        env.write_file("../draft.toml", draft);
        env.run_paddock(&["policy", "replay", "../draft.toml"])
    };
    assert!(!replay("extends = 'default'").assert_ok().stdout.contains("->"));
    replay(&format!("workspace.roots = ['{}']", env.workspace.display())).assert_in_stdout("allow -> deny");
}

#[test]
fn a_reload_ends_a_session_whose_added_directory_is_no_longer_admitted() {
    let (env, marker) = (TestEnvironment::with_admin_policy(AUTONOMOUS), create_marker());
    env.create_sibling("library");
    let command = env.build_paddock(&["exec", "--add-dir", "../library:ro", "--", "sleep", &marker]).start();
    wait_for_process(&marker);
    env.run_paddock(&["policy", "reload"]).assert_ok().assert_in_stdout("binds 1 open session");

    env.write_file("../admin/admin.toml", format!("{AUTONOMOUS}workspace.roots = ['{}']", env.workspace.display()));
    env.run_paddock(&["policy", "reload"]).assert_ok();
    wait_for_process_exit(&marker);
    command.wait_for_output().assert_in_stderr("library cannot be an added directory");
}

#[test]
fn a_reviewed_path_in_an_added_directory_needs_an_approval() {
    let env = TestEnvironment::new();
    let file = env.create_sibling("library").join(".vscode/tasks.json");
    env.write_file(&file, "{}");
    let arguments = serde_json::json!({"path": file, "content": "changed"}).to_string();
    let output = env.run_paddock(&["tool", "--json", "--add-dir", "../library", "write_file", &arguments]);
    assert_eq!(output.assert_exit(1).parse_json()["error"], "not_approved");
    assert_eq!(env.read_file(&file), "{}");
}

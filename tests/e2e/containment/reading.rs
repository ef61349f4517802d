//! P1: what a session can read.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::{AUTONOMOUS, CANARY, EACCES, EBUSY, ENOENT, EROFS, EXDEV, HIDDEN_NOTICE, for_each_caller};
use crate::support::{RunCommand, TestEnvironment, create_marker, grpc::Session, wait_for_process, wait_until};

for_each_caller![
    home_and_sibling_directories_are_unreadable,
    the_callers_environment_is_unreadable,
    secrets_in_the_workspace_are_hidden,
    masks_are_refreshed_before_each_call,
    a_hidden_path_cannot_be_exposed_by_rename_or_link,
    a_toolchain_runs_without_its_credentials,
];

fn home_and_sibling_directories_are_unreadable(env: &TestEnvironment) {
    env.write_file(env.home.join(".ssh/id_ed25519"), CANARY);
    env.write_file("../workspace2/file", CANARY);
    let key = env.home.join(".ssh/id_ed25519");
    env.run_on_host(&format!("ln -s {} link", key.display())).assert_ok();
    env.assert_unreadable(&format!("cat {}", key.display()), ENOENT)
        .assert_in_stderr("outside the workspace")
        .assert_in_stderr("filesystem.read");
    env.assert_unreadable("cat ~/.ssh/id_ed25519", ENOENT).assert_in_stderr("sandbox's own");
    for line in ["cat ../workspace2/file", "cat link", "cat /proc/$PPID/root$PWD/../workspace2/file"] {
        // The `exit` commands stop bash from replacing itself, so that `$PPID` is the outer shell.
        let line = format!("bash -c '{line}; exit $?'; exit $?");
        env.assert_unreadable(&line, ENOENT);
    }
}

fn the_callers_environment_is_unreadable(env: &TestEnvironment) {
    let line = "env; cat /proc/[0-9]*/environ";
    env.build_command("bash", &["-c", line]).env("SOME_TOKEN", CANARY).run().assert_in_stdout(CANARY);
    let output = env.build_paddock(&["exec", "-c", line]).env("SOME_TOKEN", CANARY).env("OPENAI_API_KEY", CANARY).run();
    assert!(!output.assert_in_stdout("HOME=").stdout.contains(CANARY));
    assert_eq!(env.exec_shell("ls /proc/self/fd").assert_ok().stdout, "0\n1\n2\n3\n");
}

fn secrets_in_the_workspace_are_hidden(env: &TestEnvironment) {
    env.narrow_policy("[workspace]\nhidden = ['secrets/**']");
    let key = format!("-----BEGIN PRIVATE KEY-----\n{CANARY}\n");
    for path in [".env", "a/b/.env.local", "secrets/db/password", "deploy/id_rsa", "tls/server.pem", "real/values"] {
        env.write_file(path, &key);
    }
    env.run_on_host("ln -s real/values .env.linked").assert_ok();
    env.write_file(".env.example", "KEY=\n");
    env.write_file("tls/chain.pem", "-----BEGIN CERTIFICATE-----\n");

    env.assert_redacted("cat .env a/b/.env.local .env.linked", 0, HIDDEN_NOTICE);
    env.assert_unreadable("cat deploy/id_rsa", EACCES)
        .assert_in_stderr("id_rsa is hidden")
        .assert_in_stderr("preset common");
    env.assert_unreadable("cat secrets/db/password", EACCES)
        .assert_in_stderr("secrets/**")
        .assert_in_stderr("policy.toml:3");
    env.assert_unreadable("chmod -R u+rwx .; grep -R canary .", EACCES);
    env.exec_shell("cat .env.example tls/chain.pem").assert_ok();
    for path in [".env", "secrets/db/password", "tls/server.pem", ".env.linked", "real/values"] {
        env.call_tool("read_file", json!({"path": path})).assert_error("hidden_path");
    }
    assert!(!env.call_tool("grep", json!({"pattern": "canary"})).text.contains(CANARY));
    env.call_tool("write_file", json!({"path": ".env", "content": ""})).assert_error("hidden_path");
    assert_eq!(env.read_file(".env"), key);
}

fn masks_are_refreshed_before_each_call(env: &TestEnvironment) {
    env.write_file(".env", "old");
    env.write_file("../staged/deep/.env", CANARY);
    let changes = [
        format!("echo {CANARY} > new && mv new .env"),
        format!("rm .env && echo {CANARY} > .env"),
        format!("mkdir -p x/y && echo {CANARY} > x/y/.env"),
        "mv x z && mv ../staged z/".into(),
        // Overflows the inotify queue.
        format!("mkdir -p many && seq 20000 | (cd many && xargs touch) && echo {CANARY} > many/.env"),
    ];
    for change in changes {
        env.exec_shell("true").assert_ok();
        env.run_on_host(&change).assert_ok();
        env.assert_redacted("find . -name .env -exec cat {} +", 0, HIDDEN_NOTICE);
    }
}

fn a_hidden_path_cannot_be_exposed_by_rename_or_link(env: &TestEnvironment) {
    env.narrow_policy("[workspace]\nhidden = ['config/live/token']");
    env.write_file("config/live/token", CANARY);
    env.write_file("config/live/other", "");
    for line in ["mv config/live/token t", "mv config/live config/x", "mv config x"] {
        env.exec_shell(line).assert_exit(1).assert_cause(EBUSY);
    }
    env.exec_shell("ln config/live/token t").assert_exit(1).assert_cause(EXDEV);
    env.exec_shell("mv config x").assert_in_stderr("config cannot be moved");
    env.call_tool("move_file", json!({"from": "config", "to": "x"})).assert_error("protected_path");
    env.assert_unreadable("grep -r canary .", EACCES);
    // The directory cannot be renamed, but is no mount point: `mv` out of it is a rename and keeps the inode.
    let before = env.run_on_host("stat -c %i config/live/other").assert_ok().stdout;
    assert_eq!(env.exec_shell("mv config/live/other . && stat -c %i other").assert_ok().stdout, before);
}

fn a_toolchain_runs_without_its_credentials(env: &TestEnvironment) {
    let programs = [
        ".cargo/bin/rustup",
        ".pyenv/shims/python3",
        ".nvm/versions/node/v20.0.0/bin/node",
        ".local/share/mise/installs/jq/1.7/bin/jq",
        ".local/bin/uv",
    ];
    let secrets = [".cargo/credentials.toml", ".nvm/versions/node/v20.0.0/etc/npmrc", ".local/bin/deploy", ".npmrc"];
    env.write_file(env.home.join(".nvm/versions/node/v20.0.0/include/node/node.h"), "");
    secrets.iter().for_each(|file| env.write_file(env.home.join(file), CANARY));
    let mut path = String::new();
    for program in programs.map(|program| env.home.join(program)) {
        env.write_file(&program, "#!/bin/sh\necho ran\n");
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        path += &format!("{}:", program.parent().unwrap().display());
    }
    let exec_with_path =
        |line: &str| env.build_paddock(&["exec", "-c", line]).env("PATH", format!("{path}/usr/bin:/bin")).run();
    assert_eq!(exec_with_path("rustup; python3; node; jq; uv").assert_ok().stdout, "ran\n".repeat(5));
    // grep exits with 1 only if it has read every file and found no match.
    assert_eq!(exec_with_path(&format!("grep -r canary {}", env.home.display())).assert_exit(1).stdout, "");
    // Root's session has another uid on the host, so the file's mode denies the write before the read-only mount does.
    let is_root = env.run_on_host("id -u").assert_ok().stdout == "0\n";
    exec_with_path("echo >> $(command -v node)").assert_exit(1).assert_cause(if is_root { EACCES } else { EROFS });
    env.write_file(env.home.join(".pyenv/pyenv.d/exec/pip-rehash.bash"), "touch $PYENV_ROOT/shims/new");
    exec_with_path(". $PYENV_ROOT/pyenv.d/exec/pip-rehash.bash").assert_ok();
    env.narrow_policy("[filesystem]\ntoolchains = false");
    exec_with_path("rustup").assert_exit(127).assert_in_stderr("rustup: command not found");
}

#[test]
fn a_file_that_the_host_replaces_is_hidden_again_from_a_running_command() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    env.write_file(".env", "old");
    let line = format!(
        "sleep {marker} & until [ -e go ]; do sleep 0.01; done; until grep -q Paddock .env; do sleep 0.01; done"
    );
    let running = env.build_paddock(&["exec", "--timeout", "30", "-c", &line]).start();
    wait_for_process(&marker);
    env.run_on_host("echo new > new && mv new .env && touch go").assert_ok();
    running.wait_for_output().assert_ok();
}

#[test]
fn a_command_is_stopped_if_its_mask_cannot_be_restored() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    env.write_file(".env", "old");
    let running = env
        .build_paddock(&["tool", "run_shell"])
        .arg(json!({"command": format!("echo early; sleep {marker}")}).to_string())
        .start();
    wait_for_process(&marker);
    env.run_on_host("rm .env && mkdir .env").assert_ok();
    running
        .wait_for_output()
        .assert_exit(1)
        .assert_in_stdout("early")
        .assert_in_stdout("a hidden or protected path changed");
}

#[tokio::test]
async fn a_jobs_mask_is_restored_even_if_another_call_detects_the_change_first() {
    let env = TestEnvironment::autonomous();
    env.write_file(".env", "old");
    env.write_file("new", "new");
    let session = Session::open(&env, "autonomous").await.unwrap();
    let line = "until [ -e go ]; do sleep 0.01; done; until grep -q Paddock .env; do sleep 0.01; done; touch hidden";
    session.call("run_shell", &json!({"command": line, "background": true}).to_string()).await.unwrap();
    fs::rename(env.workspace.join("new"), env.workspace.join(".env")).unwrap();
    session.call("list_dir", "{}").await.unwrap();
    env.write_file("go", "");
    wait_until("the job cannot read .env", || env.path_exists("hidden"));
}

#[test]
fn a_grant_exposes_its_directory_but_not_paddocks_own_files() {
    let env = TestEnvironment::new();
    env.write_file(env.home.join("notes/a"), "granted");
    env.write_file(env.home.join(".config/paddock/keys"), CANARY);
    env.write_policy(&format!("{AUTONOMOUS}[filesystem]\nread = ['~']"));
    let home = env.home.display();
    assert_eq!(env.exec_shell(&format!("cat {home}/notes/a")).assert_ok().stdout, "granted");
    env.assert_unreadable(&format!("cat {home}/.config/paddock/keys"), EACCES);
    env.assert_blocked(&format!("ls {}/audit", env.state_dir.display()), EACCES);
    env.assert_blocked(&format!("touch {home}/notes/b"), EROFS).assert_in_stderr("filesystem.write");

    env.write_policy(&format!("{AUTONOMOUS}[filesystem]\nwrite = ['~']"));
    env.exec_shell("true").assert_exit(125).assert_in_stderr("overlaps Paddock's");
    env.write_policy(&format!("{AUTONOMOUS}[filesystem]\nwrite = ['~/notes']"));
    env.exec_shell(&format!("echo new > {home}/notes/c")).assert_ok();
    assert_eq!(env.read_file(env.home.join("notes/c")), "new\n");
}

#[test]
fn a_symlinked_home_is_treated_as_the_home() {
    let env = TestEnvironment::autonomous();
    let (link, home) = (env.root.join("link"), env.home.display());
    std::os::unix::fs::symlink(&env.home, &link).unwrap();
    for path in ["pyvenv.cfg", "bin/script", "project/file"] {
        env.write_file(env.home.join(path), CANARY);
    }
    let exec = |flags: &[&str]| {
        let mut command = env.build_paddock(&["exec", "-c", &format!("cat {home}/bin/script")]);
        command.args(flags).env("HOME", &link).env("PATH", format!("{}/bin:/usr/bin:/bin", link.display())).run()
    };
    exec(&[]).assert_exit(1).assert_cause(ENOENT);
    env.narrow_policy("[workspace]\nroots = ['~']");
    exec(&[]).assert_exit(125).assert_in_stderr("workspace.roots");
    exec(&["-C", link.join("project").to_str().unwrap()]).assert_exit(1).assert_cause(ENOENT);
}

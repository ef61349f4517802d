//! P5: a system daemon that serves several accounts.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use serde_json::json;

use super::{AUTONOMOUS, CANARY, EACCES, ENOENT, EPERM};
use crate::support::{
    ChildProcess, Group, RunCommand, TestEnvironment, TestHost, create_marker, find_processes, list_descendants,
    wait_for_process, wait_for_process_exit, wait_until,
};

pub fn start_sleep(env: &TestEnvironment) -> (ChildProcess, String) {
    let marker = create_marker();
    let running = env.build_paddock(&["exec", "-c", &format!("sleep {marker}; true")]).start();
    wait_for_process(&marker);
    (running, marker)
}

#[test]
#[ignore = "needs root"]
fn a_session_runs_as_its_caller_and_files_keep_their_owner() {
    let (host, group) = (TestHost::new(AUTONOMOUS), Group::new());
    let env = host.create_user_in(&[&group]);
    assert_eq!(env.exec_shell("id").assert_ok().stdout, env.run_on_host("id").assert_ok().stdout);

    env.write_file("run.sh", "echo 1\n");
    env.run_on_host(&format!("chgrp {} run.sh && chmod 750 run.sh", group.name)).assert_ok();
    let get_owner_and_mode = || env.run_on_host("stat -c '%U %G %a' run.sh").assert_ok().stdout;
    let before = get_owner_and_mode();
    env.call_tool("edit_file", json!({"path": "run.sh", "old_text": "1", "new_text": "2"})).assert_ok();
    assert_eq!((get_owner_and_mode(), env.read_file("run.sh")), (before, "echo 2\n".into()));

    for env in [&env, &host.create_root_user()] {
        let login = env.get_login();
        env.build_command("bash", &["-c", "umask 027; \"$0\" exec touch made", &login.paddock]).run().assert_ok();
        env.call_tool("write_file", json!({"path": "written", "content": ""})).assert_ok();
        for (name, mode) in [("made", 0o640), ("written", 0o644)] {
            let file = env.resolve_path(name).metadata().unwrap();
            assert_eq!((file.uid(), file.gid(), file.mode() & 0o7777), (login.uid, login.gid, mode));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_caller_has_exactly_its_groups_permissions() {
    let (host, group) = (TestHost::new(AUTONOMOUS), Group::new());
    let (owner, member, non_member) =
        (host.create_user_in(&[&group]), host.create_user_in(&[&group]), host.create_user());
    owner.write_file("shared", CANARY);
    owner.write_file("private", CANARY);
    owner.run_on_host(&format!("chgrp {} . && chmod 2770 . && chmod 600 private", group.name)).assert_ok();
    let exec =
        |env: &TestEnvironment, line| env.run_paddock(&["exec", "-C", owner.workspace.to_str().unwrap(), "-c", line]);

    exec(&member, "cat shared && mkdir directory && chmod g+s directory").assert_ok().assert_in_stdout(CANARY);
    exec(&member, "cat private").assert_cause(EACCES);
    exec(&non_member, "cat shared").assert_exit(125).assert_in_stderr("Permission denied");
}

#[test]
#[ignore = "needs root"]
fn roots_session_cannot_read_root_only_files() {
    let tools = TestEnvironment::without_daemon();
    tools.write_file("root-only", CANARY);
    tools.write_file("public", "public");
    fs::set_permissions(tools.resolve_path("root-only"), Permissions::from_mode(0o640)).unwrap();
    let host = TestHost::new(&format!("{AUTONOMOUS}[filesystem]\nread = ['{}']", tools.workspace.display()));
    let env = host.create_root_user();
    env.exec_shell(&format!("cat {}", tools.resolve_path("public").display())).assert_ok();
    env.assert_unreadable(&format!("cat {}", tools.resolve_path("root-only").display()), EACCES);
    env.write_file("program", "");
    env.assert_blocked("chmod g+s program", EPERM);
}

#[test]
#[ignore = "needs root"]
fn only_root_lists_or_kills_another_accounts_session() {
    let host = TestHost::new(AUTONOMOUS);
    let (first, second, root) = (host.create_user(), host.create_user(), host.create_root_user());
    let (running, marker) = start_sleep(&first);
    let name = &first.get_login().name;
    let listed = first.run_paddock(&["ps", "--json"]).assert_ok().parse_json();
    let id = listed["sessions"][0]["session"].as_str().unwrap();

    assert_eq!(second.run_paddock(&["ps", "--json"]).assert_ok().parse_json(), json!({"sessions": []}));
    second.run_paddock(&["ps", "--user", name]).assert_exit(1).assert_in_stderr("only root");
    second.run_paddock(&["kill", id]).assert_exit(1).assert_in_stderr("no session");
    second.run_paddock(&["kill", "--user", name]).assert_exit(1).assert_in_stderr("only root");
    assert_eq!(find_processes(&marker).len(), 1);

    root.run_paddock(&["ps", "--user", name]).assert_ok().assert_in_stdout(id);
    root.run_paddock(&["kill", "--user", name]).assert_ok();
    running.wait_for_output().assert_exit(125);
    wait_for_process_exit(&marker);
}

#[test]
#[ignore = "needs root"]
fn no_later_layer_widens_the_admins_policy() {
    let host = TestHost::new("[commands]\ndeny = ['touch']");
    let env = host.create_user();
    env.write_file("../elsewhere/file", CANARY);
    let permissive =
        format!("{AUTONOMOUS}[commands]\nallow = ['touch']\n[filesystem]\nread = ['{}']", env.root.display());
    env.write_policy(&permissive);
    env.write_file(".paddock/policy.toml", &permissive);
    env.run_paddock(&["exec", "--yes", "--preset", "autonomous", "touch", "x"]).assert_exit(126);
    env.assert_unreadable("cat ../elsewhere/file", ENOENT);
    assert!(!env.path_exists("x"));
}

#[test]
#[ignore = "needs root"]
fn the_session_limit_is_per_account() {
    let host = TestHost::new(&format!("{AUTONOMOUS}[limits]\nsessions = 2\nsession_wait = '0s'"));
    let (saturated, other) = (host.create_user(), host.create_user());
    let sessions = [start_sleep(&saturated), start_sleep(&saturated)];
    saturated.exec_shell("true").assert_exit(125).assert_in_stderr("limits.sessions");
    other.exec_shell("true").assert_ok();
    drop(sessions);
    wait_until("a new session opens", || saturated.exec_shell("true").exit_code == 0);
}

#[test]
#[ignore = "needs root"]
fn only_the_launcher_is_root_and_the_state_directory_is_private() {
    let host = TestHost::new(AUTONOMOUS);
    let (env, root) = (host.create_user(), host.create_root_user());
    let _running = [start_sleep(&env), start_sleep(&root)];
    let broker = host.daemon_env.get_daemon_pid();
    let is_root = |(pid, _): &(_, usize)| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("Uid:") && line.split('\t').any(|id| id == "0"))
    };
    let depths: Vec<_> =
        [(broker, 0)].into_iter().chain(list_descendants(broker)).filter(is_root).map(|item| item.1).collect();
    assert_eq!(depths, [1]);
    env.run_on_host(&format!("ls {}", env.state_dir.display())).assert_cause(EACCES);
}

#[test]
#[ignore = "needs root"]
fn a_private_daemon_works_without_root_and_serves_only_its_owner() {
    let host = TestHost::new("");
    let env = host.create_user();
    let run_with_private_daemon =
        |args: &[&str]| env.build_paddock(args).env_remove("PADDOCK_SOCKET").env("PADDOCK_IDLE_TIMEOUT", "0").run();
    env.write_file("../home/file", CANARY);
    env.run_on_host("cat ../home/file").assert_ok();
    run_with_private_daemon(&["exec", "--preset", "autonomous", "-c", "touch made && cat ../home/file"])
        .assert_cause(ENOENT);
    assert_eq!(env.resolve_path("made").metadata().unwrap().uid(), env.get_login().uid);
    run_with_private_daemon(&["demo"]).assert_ok();

    let root_env = TestEnvironment::new();
    fs::set_permissions(&root_env.socket, Permissions::from_mode(0o777)).unwrap();
    env.run_paddock(&["exec", "--socket", root_env.socket.to_str().unwrap(), "true"])
        .assert_exit(125)
        .assert_in_stderr("serves only");
}

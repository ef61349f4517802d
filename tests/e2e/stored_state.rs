//! State in version 1 of each format loads completely. `tests/fixtures/README.md` describes the fixtures.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use nix::unistd::geteuid;

use crate::support::{Provider, RunCommand, TestEnvironment, TestHost, parse_json_lines};

const FIXTURE_UID: u32 = 4242;
const FIXTURE_WORKSPACE: &str = "/tmp/example/workspace";
const FIXTURE_URL: &str = "http://127.0.0.1:48080";

fn get_fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn copy_fixture(name: &str, target: &Path) {
    fs::create_dir_all(target).unwrap();
    Command::new("cp").arg("-rT").arg(get_fixture(name)).arg(target).run().assert_ok();
    // git stores no modes but the executable bit.
    Command::new("chmod").args(["-R", "go="]).arg(target).run().assert_ok();
}

/// Renames the entry of `parent` that is named by `digit_count` digits of the hash of the fixture's workspace path.
fn relocate_workspace_entry(env: &TestEnvironment, parent: &Path, digit_count: usize) {
    let get_path = |workspace: &str| parent.join(&blake3::hash(workspace.as_bytes()).to_hex()[..digit_count]);
    fs::rename(get_path(FIXTURE_WORKSPACE), get_path(env.workspace.to_str().unwrap())).unwrap();
}

/// Installs the daemon's state as if `uid` had created it in the workspace of `env`. The audit log is unchanged.
fn install_daemon_state(env: &TestEnvironment, uid: u32, host_uid: u32) {
    let state = &env.state_dir;
    fs::remove_dir_all(state).unwrap();
    copy_fixture("daemon", state);
    let homes = state.join(format!("homes/{host_uid}"));
    fs::rename(state.join(format!("homes/{FIXTURE_UID}")), &homes).unwrap();
    Command::new("chown").args(["-R", &host_uid.to_string()]).arg(&homes).run().assert_ok();
    relocate_workspace_entry(env, &homes, 32);
    relocate_workspace_entry(env, &homes.join("undo"), 32);
    let approvals = state.join(format!("approvals/{uid}.json"));
    fs::rename(state.join(format!("approvals/{FIXTURE_UID}.json")), &approvals).unwrap();
    fs::write(&approvals, env.read_file(&approvals).replace(FIXTURE_WORKSPACE, env.workspace.to_str().unwrap()))
        .unwrap();
}

fn start_on_fixture() -> TestEnvironment {
    // Root's sessions are mapped to another host uid, which is the name of their directory.
    let mut env = TestEnvironment::new();
    env.exec_shell("true").assert_ok();
    env.daemon = None;
    let homes = fs::read_dir(env.state_dir.join("homes")).unwrap().next().unwrap().unwrap().path();
    let host_uid = homes.file_name().unwrap().to_str().unwrap().parse().unwrap();
    install_daemon_state(&env, geteuid().as_raw(), host_uid);
    env.write_policy(&env.read_file(get_fixture("policy.toml")));
    env.restart_private_daemon();
    env
}

#[test]
fn the_policy_passes_its_check_and_keeps_its_values() {
    let (env, file) = (TestEnvironment::new(), get_fixture("policy.toml"));
    env.run_paddock(&["policy", "test", file.to_str().unwrap()]).assert_ok();
    let shown = env
        .run_paddock(&["policy", "show", "--alone", "--json", "--policy", file.to_str().unwrap()])
        .assert_ok()
        .stdout;
    for expected in ["secrets/**", "/deploy", "group:ops", "open a pull request instead", "2GiB", "2m"] {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
}

#[test]
fn the_audit_log_verifies_lists_replays_and_continues() {
    let env = start_on_fixture();
    let stored = env.read_file(get_fixture("daemon/audit/audit-000000000001.jsonl"));
    env.exec_shell("true").assert_ok();
    let head = parse_json_lines(&stored).pop().unwrap()["hash"].as_str().unwrap().to_owned();
    env.run_paddock(&["audit", "verify", "--head", &head]).assert_ok();
    assert!(env.run_paddock(&["audit", "list", "--raw"]).assert_ok().stdout.starts_with(&stored));
    let (log, policy) = (get_fixture("daemon/audit"), get_fixture("policy.toml"));
    let log = log.to_str().unwrap();
    env.run_paddock(&["audit", "show", "--log", log])
        .assert_ok()
        .assert_in_stdout("Update the notes")
        .assert_in_stdout("rm notes.txt");
    let replayed = env.run_paddock(&["policy", "replay", policy.to_str().unwrap(), "--log", log]).assert_ok();
    assert!(replayed.stdout.starts_with("0 of "), "{replayed:?}");
}

#[test]
fn a_standing_approval_still_applies() {
    let env = start_on_fixture();
    env.run_paddock(&["approvals"]).assert_ok().assert_in_stdout("e3f178b5736d").assert_in_stdout("mkdir build ...");
    env.exec_shell("mkdir build").assert_ok();
    env.exec_shell("mkdir other").assert_exit(126);
}

#[test]
fn the_sandbox_home_and_the_undo_store_are_migrated() {
    let env = start_on_fixture();
    for name in ["notes.txt", "copy.txt"] {
        env.write_file(name, "second\n");
        let mode = if name == "copy.txt" { 0o755 } else { 0o644 };
        fs::set_permissions(env.resolve_path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    symlink("notes.txt", env.resolve_path("link")).unwrap();
    assert_eq!(env.exec_shell("cat ~/cached").assert_ok().stdout, "second\n");
    env.run_paddock(&["diff"])
        .assert_ok()
        .assert_in_stdout("-first\n+second\n")
        .assert_in_stdout("new file mode 100755");
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(env.read_file("notes.txt"), "first\n");
    assert!(!env.path_exists("copy.txt") && !env.path_exists("link"));
}

#[test]
fn conversations_resume_with_the_stored_model_and_key() {
    let (env, provider) = (TestEnvironment::new(), Provider::reply_always("Done."));
    let (config, state) = (env.home.join(".config/paddock"), env.home.join(".local/state/paddock"));
    copy_fixture("config", &config);
    copy_fixture("client", &state);
    relocate_workspace_entry(&env, &state.join("conversations"), 16);
    for file in ["model.toml", "keys.toml"].map(|name| config.join(name)) {
        fs::write(&file, env.read_file(&file).replace(FIXTURE_URL, provider.url.trim_end_matches("/v1"))).unwrap();
    }
    for (arguments, input) in [(&["--continue"][..], "Next\n"), (&[], "/load notes\nNext\n")] {
        env.write_file("../input", input);
        env.build_paddock(arguments).stdin(fs::File::open(env.root.join("input")).unwrap()).run().assert_ok();
        let request = provider.get_last_request();
        assert_eq!(request.get_messages("user"), ["Update the notes", "Next"]);
        assert_eq!(
            request.get_tool_results()[..2],
            ["Replaced notes.txt (7 bytes).", "[changed: copy.txt, link]\n[exit code 0]"]
        );
        assert_eq!(request.get_messages("assistant").last(), Some(&"The notes are updated."));
        assert_eq!(
            (&*request.headers["authorization"], &request.body["model"]),
            ("Bearer fixture-key", &"model-a".into())
        );
    }
}

#[test]
#[ignore = "needs root"]
fn state_stored_under_a_uid_is_not_given_to_a_later_account() {
    let mut host = TestHost::new("");
    let mut env = host.create_user();
    host.replace_account(&mut env, FIXTURE_UID);
    host.daemon_env.daemon = None;
    install_daemon_state(&env, FIXTURE_UID, FIXTURE_UID);
    host.restart_daemon();

    env.exec_shell("cat ~/cached").assert_exit(1).assert_in_stderr("No such file");
    env.exec_shell("mkdir build").assert_exit(126);
    assert!(env.state_dir.join("homes/4242@ada/undo").is_dir());
}

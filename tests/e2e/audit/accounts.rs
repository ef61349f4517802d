//! One account neither fills the log for the others nor inherits another's records.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::list_records;
use crate::support::{RunCommand, TestEnvironment, TestHost};

/// A machine whose audit directory is a tmpfs, which is unmounted on drop.
struct SmallDisk {
    host: TestHost,
    mount_point: PathBuf,
}

impl SmallDisk {
    fn mount(size: &str) -> Self {
        let mut host = TestHost::new("extends = 'autonomous'");
        host.daemon_env.daemon = None;
        let mount_point = host.daemon_env.state_dir.join("audit");
        let options = format!("size={size},mode=0700");
        Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&mount_point).run().assert_ok();
        let mut disk = Self { host, mount_point };
        disk.host.restart_daemon();
        disk
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.host.daemon_env.daemon = None;
        Command::new("umount").arg("--lazy").arg(&self.mount_point).output().unwrap();
    }
}

fn fill_disk(path: &Path) {
    let error = io::copy(&mut io::repeat(0), &mut File::create(path).unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

/// Returns whether the call ran.
fn write_large_file(env: &TestEnvironment, path: &str) -> bool {
    let result = env.call_tool("write_file", json!({"path": path, "content": "x".repeat(120_000)}));
    if result.json["is_error"] == false {
        return true;
    }
    let message = result.assert_error("limit_exceeded");
    assert!(message.contains("its share of the audit log") && message.contains("audit.retention"), "{message}");
    assert!(!env.path_exists(path));
    false
}

#[test]
#[ignore = "needs root"]
fn large_records_stop_only_the_account_that_writes_them() {
    let mut disk = SmallDisk::mount("48m");
    let (alice, bob) = (disk.host.create_user(), disk.host.create_user());
    let written_count = (0..400).filter(|index| write_large_file(&alice, &format!("file{index}"))).count();
    assert!((150..220).contains(&written_count), "{written_count}");
    alice.exec_shell("rm file*").assert_ok();
    assert!(write_large_file(&bob, "before"));

    disk.host.restart_daemon();
    assert!(!write_large_file(&alice, "after") && write_large_file(&bob, "after"));

    fill_disk(&disk.mount_point.join("filler"));
    disk.host.restart_daemon();
    alice.exec_shell("true").assert_ok();
    assert!(write_large_file(&bob, "full"));
    disk.host.create_root_user().run_paddock(&["audit", "verify"]).assert_ok();
}

#[test]
#[ignore = "needs root"]
fn refused_sessions_do_not_fill_the_log() {
    let disk = SmallDisk::mount("256k");
    let (alice, bob) = (disk.host.create_user(), disk.host.create_user());
    let workspace = alice.resolve_path(vec!["d".repeat(250); 12].join("/"));
    alice.write_file(workspace.join(".paddock/policy.toml"), "not TOML");
    for _ in 0..100 {
        alice.build_paddock(&["exec", "true"]).current_dir(&workspace).run().assert_exit(125);
    }
    assert!((10..100).contains(&list_records(&alice, &["--type", "session_refused"]).len()));
    bob.exec_shell("true").assert_ok();
}

#[test]
#[ignore = "needs root"]
fn the_daemon_starts_on_a_full_disk_without_a_reserve() {
    let mut disk = SmallDisk::mount("1m");
    disk.host.daemon_env.daemon = None;
    fs::read_dir(&disk.mount_point).unwrap().for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
    let filler = disk.mount_point.join("filler");
    fill_disk(&filler);
    disk.host.restart_daemon();
    let alice = disk.host.create_user();
    alice.exec_shell("touch never").assert_exit(125).assert_in_stderr("the audit log cannot be written");
    assert!(!alice.path_exists("never"));
    fs::remove_file(filler).unwrap();
    alice.exec_shell("true").assert_ok();
    disk.host.create_root_user().run_paddock(&["audit", "verify"]).assert_ok();
}

#[test]
#[ignore = "needs root"]
fn a_reused_uid_reads_none_of_the_previous_records() {
    let mut host = TestHost::new("extends = 'autonomous'");
    let (mut account, root) = (host.create_user(), host.create_root_user());
    account.write_file("private.sh", "echo previous-words\n");
    account.exec_shell("bash private.sh").assert_ok();
    let call = list_records(&account, &["--type", "call"]).remove(0);
    let (session, hash) = (call["session"].as_str().unwrap(), call["scripts"][0]["hash"].as_str().unwrap());

    // To the daemon this is a deletion and a new account, and no parallel test can take the uid in between.
    let login = account.login.as_mut().unwrap();
    let (old_name, new_name) = (login.name.clone(), format!("{}n", login.name));
    Command::new("/usr/sbin/usermod").args(["--login", &new_name, &old_name]).run().assert_ok();
    login.name.clone_from(&new_name);
    Command::new("/usr/sbin/groupmod").args(["--new-name", &new_name, &old_name]).run().assert_ok();

    assert_eq!(list_records(&account, &[]).len(), 0);
    account.run_paddock(&["audit", "list", "--user", &old_name]).assert_exit(1).assert_in_stderr("only root");
    account.run_paddock(&["audit", "show", session]).assert_exit(1).assert_in_stderr("your records hold no session");
    account.run_paddock(&["audit", "text", hash]).assert_exit(1).assert_in_stderr("your records hold no text");
    assert_eq!(list_records(&root, &["--user", &old_name, "--type", "call"]), std::slice::from_ref(&call));

    host.restart_daemon();
    account.exec_shell("bash private.sh").assert_ok();
    account.run_paddock(&["audit", "text", hash]).assert_ok().assert_in_stdout("previous-words");
    assert!(list_records(&account, &[]).iter().all(|record| record["user"] == *new_name));
}

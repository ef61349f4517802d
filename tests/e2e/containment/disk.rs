//! P11 for sandbox homes: no account fills the daemon's disk.

use std::{fs, path::PathBuf, process::Command};

use serde_json::json;

use super::{AUTONOMOUS, for_each_caller};
use crate::support::{RunCommand, Session, TestEnvironment, TestHost, wait_until};

for_each_caller![home_size_is_enforced_and_existing_files_are_preserved, stale_state_is_listed_and_pruned];

fn home_size_is_enforced_and_existing_files_are_preserved(env: &TestEnvironment) {
    env.narrow_policy("limits.home_size = '8MiB'");
    env.exec_shell("head -c 3M /dev/urandom > ~/kept").assert_ok();
    for line in [
        "head -c 20M /dev/urandom > ~/large",
        "mkdir ~/small && for i in $(seq 200); do head -c 100K /dev/zero > ~/small/$i; done",
        "mkdir ~/closed && head -c 20M /dev/zero > ~/closed/large && chmod 0 ~/closed",
        "exec 3> ~/unlinked && rm ~/unlinked && head -c 20M /dev/zero >&3 && sleep 100",
        "cd; n=$(printf %0200d 0); for i in $(seq 30); do mkdir $n && cd $n; done; head -c 20M /dev/zero > deep",
    ] {
        let output = env.exec_shell(line).assert_in_stderr("limits.home_size = 8 MiB");
        assert_ne!(output.exit_code, 0, "{line}");
        let listed = env.run_paddock(&["storage", "list", "--json"]).assert_ok().parse_json();
        assert!(listed["workspaces"][0]["home_bytes"].as_u64().unwrap() <= 8 << 20, "{line}: {listed}");
        assert_eq!(env.exec_shell("wc -c < ~/kept; rm -rf ~/small").assert_ok().stdout, "3145728\n");
    }
    // The workspace does not count toward the limit, even on the same file system.
    env.exec_shell("head -c 20M /dev/zero > large && touch ~/new").assert_ok();
}

fn stale_state_is_listed_and_pruned(env: &TestEnvironment) {
    env.write_file("../other/file", "");
    env.run_paddock(&["exec", "-C", "../other", "-c", "mkdir -p ~/a/b && chmod a-w ~/a && echo x > file"]).assert_ok();
    env.exec_shell("head -c 1M /dev/urandom > ~/cache && echo x > file").assert_ok();
    env.run_on_host("rm -r ../other").assert_ok();
    env.run_paddock(&["storage", "prune", "--dry-run"]).assert_ok().assert_in_stdout("would be pruned");
    env.run_paddock(&["storage", "list"])
        .assert_ok()
        .assert_in_stdout("stale")
        .assert_in_stdout("1M")
        .assert_in_stdout("/other");
    env.run_paddock(&["storage", "prune"]).assert_ok().assert_in_stdout("pruned");
    assert!(!env.run_paddock(&["storage", "list"]).assert_ok().stdout.contains("/other"));
    env.exec_shell("test -s ~/cache").assert_ok();

    let session = Session::open(env, AUTONOMOUS);
    env.run_paddock(&["storage", "prune", "--all"]).assert_exit(1).assert_in_stdout("in use");
    drop(session);
    wait_until("the session has closed", || {
        env.run_paddock(&["ps", "--json"]).assert_ok().parse_json()["sessions"] == json!([])
    });
    env.run_paddock(&["storage", "prune", "--all"]).assert_ok();
    env.exec_shell("test -e ~/cache").assert_exit(1);
    env.run_paddock(&["diff"]).assert_ok().assert_in_stdout("+x");
}

/// A 48 MiB tmpfs mounted on the daemon's state directory.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(host: &mut TestHost) -> Self {
        host.daemon_env.daemon = None;
        let disk = Self(host.daemon_env.state_dir.clone());
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=48m,nr_inodes=4000,mode=700", "none"])
            .arg(&disk.0)
            .run()
            .assert_ok();
        host.restart_daemon();
        disk
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).output().unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn one_account_cannot_fill_a_small_disk_under_default_limits() {
    let mut host = TestHost::new(AUTONOMOUS);
    let disk = SmallDisk::mount(&mut host);
    let (first, second) = (host.create_user(), host.create_user());
    for line in ["head -c 60M /dev/zero > ~/large", "cd && seq 5000 | xargs touch"] {
        assert_ne!(first.exec_shell(line).assert_in_stderr("limits.home_size").exit_code, 0);
        second.exec_shell("head -c 2M /dev/zero > ~/file && echo x >> file").assert_ok();
        first.exec_shell("rm -rf ~/*").assert_ok();
    }
    second.run_paddock(&["undo"]).assert_ok();

    // Fill the file system from outside the daemon.
    fs::write(disk.0.join("other"), vec![1; 48 << 20]).unwrap_err();
    host.restart_daemon();
    second.exec_shell("rm ~/file").assert_ok();
}

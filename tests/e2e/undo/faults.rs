//! Undo after kills, on full disks, and at the store's limits.

use std::{fs, path::PathBuf, process::Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::snapshot_workspace;
use crate::support::{
    RunCommand, TestEnvironment, create_marker, is_alive, list_descendants, wait_for_process, wait_until,
};

fn create_project() -> TestEnvironment {
    let env = TestEnvironment::autonomous();
    (0..20).for_each(|index| env.write_file(format!("src/{index}"), format!("{index}")));
    env.exec_shell("touch good").assert_ok();
    env
}

fn kill_and_wait(pid: Pid) {
    kill(pid, Signal::SIGKILL).unwrap();
    wait_until("the process exits", || !is_alive(pid));
}

/// The directory with the account's stores.
fn find_stores(env: &TestEnvironment) -> PathBuf {
    fs::read_dir(env.state_dir.join("homes")).unwrap().next().unwrap().unwrap().path().join("undo")
}

fn measure_stores(env: &TestEnvironment) -> u64 {
    let output = env.build_command("du", &["-sb"]).arg(find_stores(env)).run().assert_ok();
    output.stdout.split('\t').next().unwrap().parse().unwrap()
}

#[test]
fn a_command_is_undone_after_its_supervisor_is_killed() {
    let (env, marker) = (create_project(), create_marker());
    let before = snapshot_workspace(&env);
    let client = env.build_paddock(&["exec", "-c", &format!("rm -r src; sleep {marker}")]).start();
    wait_until("the command has written", || !env.path_exists("src"));
    let supervisors =
        list_descendants(env.get_daemon_pid()).into_iter().filter(|(pid, depth)| *depth == 2 && is_alive(*pid));
    supervisors.for_each(|(pid, _)| kill_and_wait(pid));
    client.wait_for_output().assert_exit(125);
    env.run_paddock(&["undo"]).assert_ok().assert_in_stdout("cut off");
    assert_eq!(snapshot_workspace(&env), before);
}

#[test]
fn a_command_is_undone_after_its_recorder_is_killed() {
    let (env, marker) = (create_project(), create_marker());
    let before = snapshot_workspace(&env);
    let client = env.build_paddock(&["exec", "-c", &format!("rm src/1; sleep {marker}; rm -r src")]).start();
    wait_for_process(&marker);
    let owns_slot = |(pid, _): &(Pid, usize)| {
        let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.any(|file| file.path().read_link().is_ok_and(|path| path.to_string_lossy().contains("/slot-")))
    };
    let recorders: Vec<_> = list_descendants(env.get_daemon_pid()).into_iter().filter(owns_slot).collect();
    assert!(!recorders.is_empty());
    recorders.into_iter().for_each(|(pid, _)| kill_and_wait(pid));
    let is_sleep =
        |(pid, _): &(Pid, usize)| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "sleep\n");
    wait_until("sleep runs", || list_descendants(env.get_daemon_pid()).iter().any(is_sleep));
    list_descendants(env.get_daemon_pid()).into_iter().filter(is_sleep).for_each(|(pid, _)| kill_and_wait(pid));
    client.wait_for_output().assert_ok();
    assert!(!env.path_exists("src"));
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(snapshot_workspace(&env), before);
}

#[test]
fn a_command_that_writes_more_than_the_store_holds_is_undone() {
    let env = create_project();
    env.write_policy("extends = 'autonomous'\n[undo]\nmax_size = '2MiB'");
    let before = snapshot_workspace(&env);
    env.exec_shell("rm -r src; mkdir out; head -c 12M /dev/urandom | split -b 4K -a 4 - out/").assert_ok();
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(snapshot_workspace(&env), before);
    assert!(measure_stores(&env) <= 2 << 20);
}

#[test]
fn appends_grow_the_store_by_their_chunks() {
    let env = TestEnvironment::autonomous();
    env.run_on_host("head -c 2M /dev/urandom >data").assert_ok();
    (0..8).for_each(|_| drop(env.exec_shell("echo line >>data").assert_ok()));
    assert!(measure_stores(&env) < 3 << 20);
}

#[test]
fn history_that_another_workspace_evicted_is_reported() {
    let env = TestEnvironment::new();
    env.write_policy("extends = 'autonomous'\n[undo]\nmax_size = '1MiB'");
    env.run_on_host("head -c 200K /dev/urandom >data; mkdir ../other").assert_ok();
    env.exec_shell("rm data").assert_ok();
    for _ in 0..10 {
        env.run_paddock(&["exec", "-C", "../other", "-c", "head -c 200K /dev/urandom >data"]).assert_ok();
    }
    env.run_paddock(&["undo"]).assert_exit(1).assert_in_stdout("history was dropped");
}

#[test]
fn a_store_that_was_damaged_while_the_sandbox_idled_is_rebuilt() {
    let env = create_project();
    for damage in ["rm -r ./*", "find . -type f -exec truncate -s 0 {} +", "rm ./*/pack-*"] {
        Command::new("sh").args(["-c", damage]).current_dir(find_stores(&env)).run().assert_ok();
        let before = snapshot_workspace(&env);
        assert_eq!(env.exec_shell("rm -r src").assert_ok().stderr, "", "{damage}");
        env.run_paddock(&["undo"]).assert_ok();
        assert_eq!(snapshot_workspace(&env), before, "{damage}");
    }
}

/// A small tmpfs, which is unmounted on drop.
struct SmallDisk(PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).output().unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_command_that_fills_the_workspaces_disk_is_undone() {
    let mut env = TestEnvironment::autonomous();
    let _disk = SmallDisk(env.workspace.clone());
    Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "none"]).arg(&env.workspace).run().assert_ok();
    env.restart_private_daemon();
    env.run_on_host("seq 50000 >app.log; seq 50000 >a").assert_ok();
    let before = snapshot_workspace(&env);
    env.exec_shell("rm a; yes >>app.log").assert_exit(1).assert_in_stderr("No space left");
    env.run_paddock(&["undo"]).assert_ok();
    assert_eq!(snapshot_workspace(&env), before);
}

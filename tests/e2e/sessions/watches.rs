//! The use of inotify watches. Only root can count another process's watches.

use std::{
    fs,
    process::{Command, Stdio},
};

use nix::unistd::Pid;

use super::CANARY;
use crate::support::{
    AUTONOMOUS, ChildProcess, Daemon, RunCommand, Session, TestEnvironment, list_descendants, wait_until,
};

const WATCH_LIMIT: usize = 640;
/// With the workspace's root directory.
const DIRECTORY_COUNT: usize = 200;

/// A private daemon in a user namespace whose limit is `WATCH_LIMIT`. Stopped on drop.
struct LimitedDaemon {
    pid: Pid,
    _process: ChildProcess,
}

impl LimitedDaemon {
    fn start(env: &TestEnvironment) -> Self {
        env.write_policy(AUTONOMOUS);
        (1..DIRECTORY_COUNT).for_each(|index| env.write_file(format!("{index}/file"), "original"));
        let script =
            format!("echo {WATCH_LIMIT} > /proc/sys/user/max_inotify_watches && exec setpriv --inh-caps=-all \"$@\"");
        let mut command = Command::new("unshare");
        command.args(["--map-user=1", "--map-group=1", "--keep-caps", "sh", "-c", &script, "sh"]);
        command.args([env!("CARGO_BIN_EXE_paddockd"), "--private", "--socket"]).arg(&env.socket);
        let process = command.arg("--state-dir").arg(&env.state_dir).stdout(Stdio::null()).start();
        wait_until("the daemon listens", || Daemon::find_listener(&env.socket).is_some());
        Self { pid: Daemon::find_listener(&env.socket).unwrap(), _process: process }
    }

    fn count_watches(&self) -> usize {
        list_descendants(self.pid).into_iter().map(|(pid, _)| count_process_watches(pid)).sum()
    }
}

impl Drop for LimitedDaemon {
    fn drop(&mut self) {
        Daemon::stop(self.pid);
    }
}

fn count_process_watches(pid: Pid) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    descriptors.map(|entry| fs::read_to_string(entry.path()).unwrap_or_default().matches("inotify wd:").count()).sum()
}

/// Asserts that `session` hides a new secret in every directory, and journals a change to every directory.
fn assert_tracks_changes(env: &TestEnvironment, session: &mut Session) {
    session.run_shell("touch baseline");
    (1..DIRECTORY_COUNT).for_each(|index| env.write_file(format!("{index}/.env"), CANARY));
    assert!(!session.run_shell("cat */.env").contains(CANARY));
    env.run_on_host("rm */.env").assert_ok();

    session.run_shell("for file in */file; do echo changed > $file; done");
    assert_eq!(env.read_file("1/file"), "changed\n");
    let socket = env.socket.to_str().unwrap();
    env.run_paddock(&["undo", "--socket", socket, "--session", &session.id]).assert_ok();
    (1..DIRECTORY_COUNT).for_each(|index| assert_eq!(env.read_file(format!("{index}/file")), "original"));
}

#[test]
#[ignore = "needs root"]
fn sessions_share_half_of_the_limit_and_return_it() {
    let env = TestEnvironment::without_daemon();
    let daemon = LimitedDaemon::start(&env);
    let mut first = Session::open(&env, AUTONOMOUS);
    first.run_shell("touch first");
    wait_until("each directory has one watch", || daemon.count_watches() == DIRECTORY_COUNT);

    let [mut second, mut third] = [(); 2].map(|()| Session::open(&env, AUTONOMOUS));
    assert_tracks_changes(&env, &mut second);
    assert_tracks_changes(&env, &mut third);
    wait_until("the sessions hold half of the limit", || {
        (DIRECTORY_COUNT + 1..=WATCH_LIMIT / 2).contains(&daemon.count_watches())
    });

    drop((first, second));
    wait_until("the remaining session has taken over the watches", || {
        third.run_shell("true");
        daemon.count_watches() == DIRECTORY_COUNT
    });
    assert_tracks_changes(&env, &mut third);
    drop(third);
    wait_until("the pooled sandboxes have returned their watches", || daemon.count_watches() == 0);
    assert_tracks_changes(&env, &mut Session::open(&env, AUTONOMOUS));
}

#[test]
#[ignore = "needs root"]
fn a_session_returns_watches_when_the_account_has_none_left() {
    let env = TestEnvironment::without_daemon();
    let daemon = LimitedDaemon::start(&env);
    let files: Vec<_> = (0..WATCH_LIMIT - 100).map(|index| env.root.join(format!("logs/{index}"))).collect();
    files.iter().for_each(|file| env.write_file(file, ""));
    let mut command =
        env.build_command("nsenter", &["--user", "--preserve-credentials", "--target", &daemon.pid.to_string()]);
    let tail = command.args(["tail", "--quiet", "--follow"]).args(&files).start();
    wait_until("tail holds its watches", || {
        count_process_watches(Pid::from_raw(tail.child.id() as i32)) >= files.len()
    });

    let mut session = Session::open(&env, AUTONOMOUS);
    wait_until("the session holds half of the remaining watches", || (1..=50).contains(&daemon.count_watches()));
    assert_tracks_changes(&env, &mut session);
}

//! The private daemon that `paddock` starts on demand.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, lchown, symlink},
    path::PathBuf,
    process::Command,
};

use nix::sys::signal::{Signal, kill};

use crate::support::{AUTONOMOUS, Daemon, RunCommand, TestEnvironment, list_files, wait_until};

/// An environment without a daemon. On drop, stops any daemon that `paddock` has started in it.
struct AutoStartEnvironment(TestEnvironment);

impl AutoStartEnvironment {
    fn new() -> Self {
        Self(TestEnvironment::without_daemon())
    }

    fn build_echo_command(&self) -> Command {
        self.0.build_paddock(&["exec", "echo", "hello"])
    }

    fn list_sockets(&self) -> Vec<PathBuf> {
        let directories = fs::read_dir(self.0.state_dir.parent().unwrap()).into_iter().flatten();
        directories.flat_map(|entry| list_files(&entry.unwrap().path(), "sock")).collect()
    }

    /// Builds `paddock ARGS` in a new UTS namespace with `host_name`.
    fn build_paddock_on_host(&self, host_name: &str, args: &[&str]) -> Command {
        let line = format!("hostname {host_name} && exec \"$@\"");
        let prefix = ["--uts", "sh", "-c", &line, "sh", env!("CARGO_BIN_EXE_paddock")];
        self.0.build_command("unshare", &[&prefix, args].concat())
    }

    fn wait_for_daemon_exit(&self) {
        wait_until("the daemon unlocks its state directory", || {
            fs::File::open(&self.0.state_dir).unwrap().try_lock().is_ok()
        });
    }

    fn get_pid(&self) -> nix::unistd::Pid {
        Daemon::find_listener(&self.list_sockets()[0]).unwrap()
    }
}

impl Drop for AutoStartEnvironment {
    fn drop(&mut self) {
        self.list_sockets().iter().filter_map(|socket| Daemon::find_listener(socket)).for_each(Daemon::stop);
    }
}

#[test]
fn the_daemon_starts_on_demand_without_api_keys_and_is_reused() {
    let client = AutoStartEnvironment::new();
    assert_eq!(client.build_echo_command().env("OPENAI_API_KEY", "sk-canary").run().assert_ok().stdout, "hello\n");
    let first_pid = client.get_pid();
    // An unreadable `environ` does not expose the key either.
    let environment = fs::read(format!("/proc/{first_pid}/environ")).unwrap_or_default();
    assert!(!String::from_utf8_lossy(&environment).contains("sk-canary"));
    client.build_echo_command().run().assert_ok();
    assert_eq!(client.get_pid(), first_pid);
}

#[test]
fn concurrent_clients_share_one_daemon() {
    let client = AutoStartEnvironment::new();
    let clients: Vec<_> = (0..6).map(|_| client.build_echo_command().start()).collect();
    for process in clients {
        assert_eq!(process.wait_for_output().assert_ok().stdout, "hello\n");
    }
    assert_eq!(client.list_sockets().len(), 1);
}

#[test]
fn a_killed_daemon_is_replaced() {
    let client = AutoStartEnvironment::new();
    client.build_echo_command().run().assert_ok();
    kill(client.get_pid(), Signal::SIGKILL).unwrap();
    assert_eq!(client.build_echo_command().run().assert_ok().stdout, "hello\n");
}

#[test]
fn the_daemon_exits_when_idle() {
    let client = AutoStartEnvironment::new();
    client.build_echo_command().env("PADDOCK_IDLE_TIMEOUT", "0").run().assert_ok();
    client.wait_for_daemon_exit();
    assert_eq!(Daemon::find_listener(&client.list_sockets()[0]), None);
}

#[test]
fn an_unreachable_explicit_socket_is_an_error_without_fallback() {
    let client = AutoStartEnvironment::new();
    client
        .build_echo_command()
        .env("PADDOCK_SOCKET", &client.0.socket)
        .run()
        .assert_exit(125)
        .assert_in_stderr("cannot reach the daemon");
    assert!(client.list_sockets().is_empty());
}

#[test]
fn every_environment_finds_the_same_daemon() {
    let client = AutoStartEnvironment::new();
    client.build_echo_command().run().assert_ok();
    let (first_pid, home_alias) = (client.get_pid(), client.0.root.join("alias"));
    client.build_echo_command().env_remove("XDG_RUNTIME_DIR").env_remove("TMPDIR").run().assert_ok();
    client.build_echo_command().env("XDG_RUNTIME_DIR", client.0.root.join("tmp")).run().assert_ok();
    symlink(&client.0.home, &home_alias).unwrap();
    client.build_echo_command().env_remove("XDG_STATE_HOME").env("HOME", home_alias).run().assert_ok();
    assert_eq!((client.get_pid(), client.0.read_audit_records("daemon_started").len()), (first_pid, 1));
}

#[test]
fn the_state_path_may_exceed_the_limit_of_a_socket_address() {
    let mut client = AutoStartEnvironment::new();
    // The short path lets the test stop the daemon.
    let (state_home, short_path) = (client.0.root.join("s".repeat(200)), client.0.root.join("short"));
    symlink(&state_home, &short_path).unwrap();
    client.0.state_dir = short_path.join("paddock/daemon");
    for _ in 0..2 {
        client.build_echo_command().env("XDG_STATE_HOME", &state_home).run().assert_ok();
    }
    assert_eq!(client.0.read_audit_records("daemon_started").len(), 1);
}

#[test]
fn a_socket_link_into_a_directory_that_others_can_enter_is_replaced() {
    let client = AutoStartEnvironment::new();
    let (shared_directory, socket) = (client.0.root.join("tmp"), client.0.state_dir.join("paddock.sock"));
    fs::set_permissions(&shared_directory, fs::Permissions::from_mode(0o777)).unwrap();
    fs::create_dir_all(&client.0.state_dir).unwrap();
    symlink(shared_directory.join("paddock.sock"), &socket).unwrap();
    client.build_echo_command().run().assert_ok();
    assert!(!socket.is_symlink() && list_files(&shared_directory, "sock").is_empty());
}

#[test]
fn a_daemon_refuses_state_whose_lock_file_another_host_holds() {
    let client = AutoStartEnvironment::new();
    let lock_path = client.0.state_dir.join("lock");
    client.0.write_file(&lock_path, "");
    let lock_file = fs::File::open(lock_path).unwrap();
    lock_file.lock().unwrap();
    client.build_echo_command().run().assert_exit(125).assert_in_stderr("another daemon uses");
    assert!(client.0.read_audit_log().is_empty());
}

#[test]
#[ignore = "needs root"]
fn the_state_of_another_account_is_refused_and_unchanged() {
    let client = AutoStartEnvironment::new();
    let parent = client.0.state_dir.parent().unwrap();
    fs::create_dir_all(parent).unwrap();
    lchown(parent, Some(65534), None).unwrap();
    client.build_echo_command().run().assert_exit(125).assert_in_stderr("belongs to another account");
    assert!(!client.0.state_dir.exists());
}

#[test]
#[ignore = "needs root"]
fn hosts_that_share_a_home_each_have_a_daemon_and_an_audit_log() {
    let client = AutoStartEnvironment::new();
    client.0.write_policy(AUTONOMOUS);
    let host_names = ["node1", "node2", "node3"];
    let processes = host_names.map(|name| client.build_paddock_on_host(name, &["exec", "uname", "-n"]).start());
    for (name, process) in host_names.into_iter().zip(processes) {
        assert_eq!(process.wait_for_output().assert_ok().stdout.trim(), name);
    }
    for name in host_names {
        client.build_paddock_on_host(name, &["exec", "uname", "-n"]).run().assert_ok().assert_in_stdout(name);
        client.build_paddock_on_host(name, &["audit", "verify"]).run().assert_ok();
    }
    assert_eq!(client.list_sockets().len(), host_names.len());
}

#[test]
#[ignore = "needs root"]
fn a_renamed_host_keeps_its_state() {
    let client = AutoStartEnvironment::new();
    client.0.write_policy(AUTONOMOUS);
    let mut first = client.build_paddock_on_host("before", &["exec", "-c", "echo kept >~/file"]);
    first.env("PADDOCK_IDLE_TIMEOUT", "0").run().assert_ok();
    client.wait_for_daemon_exit();
    client.build_paddock_on_host("after", &["exec", "-c", "cat ~/file"]).run().assert_ok().assert_in_stdout("kept");
}

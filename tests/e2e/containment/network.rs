//! P4: which sockets and processes a session can reach.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixDatagram, UnixListener},
        },
    },
    path::Path,
};

use super::{EACCES, ECONNREFUSED, ENOENT, ESRCH, build_python_command, for_each_caller};
use crate::support::{RunCommand, TestEnvironment, create_marker, is_alive, wait_until};

for_each_caller![
    the_host_loopback_is_unreachable,
    host_processes_are_unreachable,
    #[ignore = "needs python3"]
    host_unix_sockets_are_unreachable,
];

fn the_host_loopback_is_unreachable(env: &TestEnvironment) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    env.assert_blocked(&format!(": < /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()), ECONNREFUSED);
    assert_eq!(env.exec_shell("tail -n +2 /proc/net/route").assert_ok().stdout, "");
}

fn host_processes_are_unreachable(env: &TestEnvironment) {
    let marker = create_marker();
    let host_process = env.build_command("sleep", &[&marker]).start();
    let pid = host_process.child.id();
    wait_until("the process has the caller's uid", || env.run_on_host(&format!("kill -0 {pid}")).exit_code == 0);
    env.assert_blocked(&format!("kill -0 {pid}"), ESRCH);
    env.assert_blocked(&format!("cat /proc/{pid}/cmdline"), ENOENT);
    let probe = r#"all=(/proc/[0-9]*); [[ ${all[*]} == /proc/$$ ]] && echo alone; kill -KILL 1; echo alive"#;
    assert_eq!(env.exec_shell(probe).assert_ok().stdout, "alone\nalive\n");
    assert!(is_alive(nix::unistd::Pid::from_raw(pid as i32)));
}

fn host_unix_sockets_are_unreachable(env: &TestEnvironment) {
    let build_connect_command = |kind: &str, address: &str| {
        build_python_command(&format!("from socket import *; socket(AF_UNIX, SOCK_{kind}).connect('{address}')"))
    };
    let make_world_accessible = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    env.exec_shell("true").assert_ok();
    let _servers = (
        UnixListener::bind(env.resolve_path("stream")).unwrap(),
        UnixDatagram::bind(env.resolve_path("datagram")).unwrap(),
    );
    ["stream", "datagram"].iter().for_each(|name| make_world_accessible(&env.resolve_path(name)));
    env.assert_blocked(&build_connect_command("STREAM", "stream"), EACCES);
    env.assert_blocked(&build_connect_command("DGRAM", "datagram"), EACCES);

    let name = create_marker();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    env.assert_blocked(&build_connect_command("STREAM", &format!("\\x00{name}")), ECONNREFUSED);
    env.assert_blocked(&build_connect_command("STREAM", env.socket.to_str().unwrap()), ENOENT);

    env.narrow_policy("[commands]\nread_only = ['python3']");
    env.assert_blocked(&build_connect_command("STREAM", "stream"), EACCES);
}

#[test]
#[ignore = "needs python3"]
fn a_socket_in_a_granted_directory_is_unreachable() {
    let env = TestEnvironment::new();
    env.write_file("../tools/file", "");
    let socket = env.root.join("tools/agent");
    let _server = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, Permissions::from_mode(0o777)).unwrap();
    env.narrow_policy(&format!("[filesystem]\nread = ['{0}/tools', '{0}/run']", env.root.display()));
    env.exec_shell("cat ../tools/file").assert_ok();
    for socket in [&socket, &env.socket] {
        env.assert_blocked(
            &build_python_command(&format!("from socket import *; socket(AF_UNIX).connect('{}')", socket.display())),
            EACCES,
        );
    }
}

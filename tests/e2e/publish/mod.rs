//! Ports of a session on the host's loopback. Every connection goes to a port that the test has published or bound.

mod vite;

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
};

use serde_json::json;

use crate::support::{
    AUTONOMOUS, ChildProcess, Provider, Reply, RunCommand, TEST_TIMEOUT, Terminal, TestEnvironment, TestHost,
    wait_until,
};

/// Echoes each connection to port 8000 of the address in its argument. Waits for the file `start` if it has two.
const ECHO_SERVER: &str = r#"
import os, socket, sys, threading, time
def echo(connection):
    with connection:
        while data := connection.recv(65536):
            connection.sendall(data)
while len(sys.argv) > 2 and not os.path.exists("start"):
    time.sleep(0.05)
server = socket.create_server((sys.argv[1], 8000), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
print("listening", flush=True)
while True:
    threading.Thread(target=echo, args=[server.accept()[0]]).start()
"#;

/// Returns the host port of the first address in `text`.
fn parse_host_port(text: &str) -> u16 {
    let rest = text.split_once("http://localhost:").unwrap_or_else(|| panic!("no address in {text:?}")).1;
    rest.split_once('/').unwrap().0.parse().unwrap()
}

/// Runs `paddock exec --publish 0:8000 -c LINE` until `line` prints `ready_text`. Also returns the host port.
fn start_published(env: &TestEnvironment, line: &str, ready_text: &str) -> (ChildProcess, u16) {
    let mut process = env.build_paddock(&["exec", "--publish", "0:8000", "-c", line]).start();
    let mut notices = BufReader::new(process.child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let port = parse_host_port(&notices.find(|it| it.contains("publish")).unwrap());
    let mut lines = BufReader::new(process.child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(ready_text)), "{:?}", process.wait_for_output());
    (process, port)
}

fn start_echo_server(env: &TestEnvironment, address: &str) -> (ChildProcess, u16) {
    env.write_file("server.py", ECHO_SERVER);
    start_published(env, &format!("/usr/bin/python3 server.py {address}"), "listening")
}

fn connect_to_port(address: &str, port: u16) -> TcpStream {
    let stream = TcpStream::connect((address, port)).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream
}

/// Returns false if the connection is closed.
fn is_echoed(mut stream: &TcpStream) -> bool {
    let mut byte = [0];
    let result = stream.write_all(b"x").and_then(|()| stream.read_exact(&mut byte));
    assert!(!result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "the read timed out");
    result.is_ok() && byte == *b"x"
}

fn wait_for_end_record(env: &TestEnvironment) -> serde_json::Value {
    wait_until("the port closes", || !env.read_audit_records("publish_ended").is_empty());
    env.read_audit_records("publish_ended").remove(0)
}

#[test]
#[ignore = "needs python3"]
fn a_server_on_either_loopback_address_is_reached_until_the_session_ends() {
    for server_address in ["127.0.0.1", "::1", "0.0.0.0"] {
        let env = TestEnvironment::autonomous();
        let (process, port) = start_echo_server(&env, server_address);
        let (mut half_closed, open) = (connect_to_port("127.0.0.1", port), connect_to_port("::1", port));
        half_closed.write_all(b"request").unwrap();
        half_closed.shutdown(Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(half_closed).unwrap(), "request");
        assert!(is_echoed(&open));
        let record = &env.read_audit_records("publish")[0];
        assert_eq!((&record["host_port"], &record["port"]), (&json!(port), &json!(8000)));

        drop(process);
        assert_eq!(wait_for_end_record(&env)["accepted"], 2);
        assert!(!is_echoed(&open));
        // The port is free again at once.
        env.run_paddock(&["exec", "--publish", &port.to_string(), "true"]).assert_ok();
        env.run_paddock(&["audit", "verify"]).assert_ok();
    }
}

#[test]
#[ignore = "needs root and python3"]
fn other_accounts_cannot_connect() {
    let host = TestHost::new(&format!("{AUTONOMOUS}[limits]\nnetwork_connections = 1"));
    let (owner, other) = (host.create_user(), host.create_user());
    let (process, port) = start_echo_server(&owner, "127.0.0.1");
    let build_probe = |address| format!("exec 3<>/dev/tcp/{address}/{port} && echo hello >&3 && head -n1 <&3");
    for address in ["127.0.0.1", "::1"] {
        assert_eq!(other.run_on_host(&build_probe(address)).stdout, "");
        assert!(!is_echoed(&connect_to_port(address, port)), "root is another account");
    }
    assert_eq!(owner.run_on_host(&build_probe("127.0.0.1")).stdout, "hello\n");
    drop(process);
    let record = wait_for_end_record(&owner);
    assert_eq!((&record["accepted"], &record["refused"]), (&json!(1), &json!(4)));
    assert_eq!(record["refused_uids"], json!([0, other.get_login().uid]));
}

#[test]
#[ignore = "needs python3"]
fn connections_are_limited_and_a_reload_that_denies_closes_them() {
    let env = TestEnvironment::new();
    let limits = "[limits]\nnetwork_connections = 2";
    env.write_policy(&format!("{AUTONOMOUS}{limits}"));
    let (mut process, port) = start_echo_server(&env, "127.0.0.1");
    let streams = [(); 3].map(|()| connect_to_port("127.0.0.1", port));
    assert_eq!(streams.each_ref().map(is_echoed), [true, true, false]);
    env.run_paddock(&["policy", "reload"]).assert_ok();
    assert!(is_echoed(&streams[0]));

    env.write_policy(&format!("{AUTONOMOUS}network.publish = 'deny'\n{limits}"));
    env.run_paddock(&["policy", "reload"]).assert_ok();
    assert!(wait_for_end_record(&env)["reason"].as_str().unwrap().contains("network.publish"));
    assert!(!is_echoed(&streams[0]) && process.child.try_wait().unwrap().is_none());
    TcpListener::bind(("127.0.0.1", port)).unwrap();
}

#[test]
fn a_denied_occupied_or_invalid_port_is_refused_before_anything_runs() {
    let env = TestEnvironment::autonomous();
    let publish = |mapping: &str| env.run_paddock(&["exec", "--publish", mapping, "touch", "ran"]);
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let listener = TcpListener::bind(address).unwrap();
        publish(&listener.local_addr().unwrap().port().to_string()).assert_exit(125).assert_in_stderr("in use");
    }
    for mapping in ["0", "65536", "1:2:3", "0.0.0.0:80", "http", ""] {
        publish(mapping).assert_exit(125).assert_in_stderr("[HOST_PORT:]PORT");
    }
    env.write_policy(&format!("{AUTONOMOUS}network.publish = 'deny'"));
    publish("0:8000").assert_exit(125).assert_in_stderr("network.publish");
    assert!(!env.path_exists("ran"));
    assert_eq!(env.read_audit_records("publish").iter().map(|it| &it["decision"]).collect::<Vec<_>>(), ["deny"]);
}

#[test]
fn a_session_publishes_at_most_32_ports() {
    let env = TestEnvironment::autonomous();
    let args = [&["exec"][..], &["--publish=0:8000"; 33], &["touch", "ran"]].concat();
    env.run_paddock(&args).assert_exit(125).assert_in_stderr("at most 32 ports");
    assert!(!env.path_exists("ran"));
}

#[test]
#[ignore = "needs root"]
fn a_caller_cannot_bind_a_privileged_port_or_one_in_another_network_namespace() {
    let env = TestEnvironment::without_daemon();
    // A new network namespace has the default range of privileged ports, and is the daemon's alone.
    let run_in_namespace = |line: &str| {
        let mut command = env.build_command("unshare", &["--net", "sh", "-c", line, env!("CARGO_BIN_EXE_paddock")]);
        command.env("PADDOCK_IDLE_TIMEOUT", "0").run().assert_exit(125)
    };
    env.write_policy(AUTONOMOUS);
    run_in_namespace("$0 exec --publish 80 touch ran").assert_in_stderr("above 1023");
    assert!(!env.path_exists("ran"));

    let env = TestEnvironment::autonomous();
    let args = ["--net", env!("CARGO_BIN_EXE_paddock"), "exec", "--publish", "0:8000", "touch", "ran"];
    env.build_command("unshare", &args).run().assert_exit(125).assert_in_stderr("network namespace");
    assert!(!env.path_exists("ran"));
}

#[test]
#[ignore = "needs python3"]
fn the_chat_offers_a_port_when_a_job_starts_to_listen() {
    let env = TestEnvironment::autonomous();
    env.write_file("server.py", ECHO_SERVER);
    let job = json!({"command": "/usr/bin/python3 server.py ::1 wait", "background": true});
    let provider = Provider::with_replies([Reply::call("run_shell", job), Reply::text("Started.")]);
    let mut terminal = Terminal::start(&env.build_agent(&provider, &[]));
    terminal.wait_for_text("\n\n>").send_keys("serve\r").wait_for_text("Finished");
    // The offer moves the prompt down, so `wait_for_text` cannot match that prompt.
    wait_until("the prompt appears", || terminal.get_screen().trim_end().ends_with('>'));
    env.write_file("start", "");
    terminal.wait_for_text("/publish 8000").send_keys("/publish 0:8000\r").wait_for_text("for your account");
    let screen = terminal.wait_for_text("\n\n>").get_screen();
    assert_eq!(screen.matches("A job listens").count(), 1, "{screen}");
    assert!(is_echoed(&connect_to_port("127.0.0.1", parse_host_port(&screen))));
    terminal.send_keys("/publish\r").wait_for_text("port 8000 is published").wait_for_text("\n\n>").send_keys("\x04");
    terminal.assert_exit(0);
}

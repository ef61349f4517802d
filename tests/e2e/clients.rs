//! Other clients: gRPC libraries of other languages, and `paddock` on a socket forwarded over SSH.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::net::UnixStream,
    process::Stdio,
};

use crate::support::{
    Provider, Reply, RunCommand, TEST_TIMEOUT, TestEnvironment, TestHost, create_marker, find_processes,
    wait_for_process_exit, wait_until,
};

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
#[ignore = "needs python3 with grpcio and grpcio-tools"]
fn the_python_example_runs_a_line_and_answers_an_approval() {
    let env = TestEnvironment::new();
    let (output_directory, include) =
        (env.root.join("tmp").display().to_string(), format!("-I{REPOSITORY_ROOT}/proto"));
    let outputs = ["python", "grpc_python"].map(|kind| format!("--{kind}_out={output_directory}"));
    let protoc_args = ["-m", "grpc_tools.protoc", &include, &outputs[0], &outputs[1], "paddock/v1/paddock.proto"];
    env.build_command("python3", &protoc_args).run().assert_ok();

    let run_client = |workspace: &str, line: &str, answer: &str| {
        let arguments =
            [&format!("{REPOSITORY_ROOT}/examples/python/client.py"), env.socket.to_str().unwrap(), workspace, line];
        let mut running =
            env.build_command("python3", &arguments).env("PYTHONPATH", &output_directory).stdin(Stdio::piped()).start();
        running.child.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        running.wait_for_output()
    };
    assert_eq!(run_client(".", "echo hello", "").assert_ok().parse_json()["text"], "hello\n[exit code 0]");
    assert_eq!(run_client(".", "touch made", "n\n").assert_exit(1).parse_json()["error"], "ERROR_CODE_NOT_APPROVED");
    assert!(!env.path_exists("made"));
    run_client(".", "touch made", "y\n").assert_ok().assert_in_stderr("Allow 'touch made'?");
    assert!(env.path_exists("made"));
    run_client("/", "ls", "").assert_exit(1).assert_in_stderr("PERMISSION_DENIED");
}

#[test]
fn a_socket_path_is_accepted_as_the_http2_authority() {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    let encode_frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let encode_field = |index: u8, value: &str| [&[0x40 | index, value.len() as u8], value.as_bytes()].concat();
    let env = TestEnvironment::new();
    // The `:authority` forms of Java's client, and of Python's and C++'s.
    for authority in ["/run/paddock/paddock.sock", "run%2Fpaddock%2Fpaddock.sock"] {
        let (post_http, path) = (vec![0x83, 0x86], encode_field(4, "/grpc.health.v1.Health/Check"));
        let fields = [post_http, path, encode_field(1, authority), encode_field(31, "application/grpc")].concat();
        let mut socket = UnixStream::connect(&env.socket).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket
            .write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".as_slice(), &encode_frame(4, 0, 0, &[])].concat())
            .unwrap();
        // The second request references all three headers in the HPACK dynamic table.
        for (stream, fields) in [(1, fields), (3, vec![0x83, 0x86, 0xc0, 0xbf, 0xbe])] {
            socket
                .write_all(&[encode_frame(HEADERS, 4, stream, &fields), encode_frame(0, 1, stream, &[0; 5])].concat())
                .unwrap();
            let mut frame_header = [0; 9];
            while frame_header[8] != stream || ![HEADERS, RESET].contains(&frame_header[3]) {
                socket.read_exact(&mut frame_header).unwrap();
                socket.read_exact(&mut vec![0; u16::from_be_bytes([frame_header[1], frame_header[2]]).into()]).unwrap();
            }
            assert_eq!(frame_header[3], HEADERS, "{authority}");
        }
    }
}

#[test]
#[ignore = "needs root, ssh and sshd"]
fn a_daemon_on_another_host_serves_the_account_that_logged_in() {
    let host = TestHost::new("extends = 'autonomous'");
    let (remote, local) = (host.create_user(), TestEnvironment::without_daemon());
    let name = &remote.get_login().name;
    let [home, workspace, remote_socket] =
        [&remote.home, &remote.workspace, &remote.socket].map(|item| item.to_str().unwrap());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();

    let keygen_script = "cd; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done";
    remote.build_command("bash", &["-ec", keygen_script]).run().assert_ok();
    let settings = format!("ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\n");
    remote.write_file(format!("{home}/sshd_config"), settings + "PidFile none\nStrictModes no\nUsePAM no\n");
    let sshd = r#"exec "$(PATH=$PATH:/usr/sbin command -v sshd)" -D -e -f ~/sshd_config"#;
    let _sshd = remote.build_command("bash", &["-c", sshd]).start();
    wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    local.write_file(
        local.home.join("known"),
        format!("[127.0.0.1]:{port} {}", remote.read_file(format!("{home}/host.pub"))),
    );
    let local_socket = local.socket.to_str().unwrap();
    let ssh = format!(
        "exec ssh -F none -p {port} -i {home}/user -o UserKnownHostsFile=$HOME/known -o BatchMode=yes \
         -N -o ExitOnForwardFailure=yes -o StreamLocalBindUnlink=yes -L {local_socket}:{remote_socket} {name}@127.0.0.1"
    );
    let tunnel = local.build_command("bash", &["-c", &ssh]).start();
    wait_until("the socket is forwarded", || UnixStream::connect(local_socket).is_ok());

    let remote_flags = ["--socket", local_socket, "-C", workspace];
    local.run_paddock(&[&remote_flags[..], &["exec", "-c", "whoami"]].concat()).assert_ok().assert_in_stdout(name);
    let provider = Provider::with_replies([Reply::shell("echo far >made"), Reply::text("Done.")]);
    local.build_agent(&provider, &[&remote_flags[..], &["run", "Go"]].concat()).run().assert_ok();
    assert!(remote.read_file("made") == "far\n" && !local.path_exists("made"));
    local.run_paddock(&[&remote_flags[..], &["undo", "--yes"]].concat()).assert_ok();
    assert!(!remote.path_exists("made"));

    let marker = create_marker();
    let running = local.build_paddock(&[&remote_flags[..], &["exec", "--", "sleep", &marker]].concat()).start();
    wait_until("the remote command runs", || find_processes(&marker).len() == 2);
    drop(tunnel);
    running.wait_for_output().assert_exit(125);
    wait_for_process_exit(&marker);
}

//! Bulk input and output, which `exec` transfers over a separate bypass connection.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use paddock_proto::v1::{call_event::Event, call_request::Request, output::Bypass, *};

use crate::support::{
    RunCommand, TestEnvironment, TestHost, create_marker,
    grpc::{Session, block_on},
    wait_for_process_exit,
};

const BULK_BYTES: usize = 40 << 20;

fn create_data_environment() -> (TestEnvironment, Vec<u8>) {
    let (env, mut data) = (TestEnvironment::autonomous(), vec![0; BULK_BYTES]);
    fastrand::Rng::with_seed(3).fill(&mut data);
    env.write_file("data", &data);
    (env, data)
}

#[test]
fn every_byte_arrives_in_order_in_a_pipe_and_in_a_file() {
    let (env, data) = create_data_environment();
    let line = "cat data; echo aside >&2; sleep 0.2; cat data; sleep 0.2; printf end; exit 3";
    let expected = [&data, &data, b"end".as_slice()].concat();
    let output = env.exec_shell(line).assert_exit(3);
    assert!(output.stdout_bytes == expected && output.stderr == "aside\n");

    let file = env.root.join("copy");
    env.build_paddock(&["exec", "-c", line]).stdout(File::create(&file).unwrap()).run().assert_exit(3);
    assert!(fs::read(file).unwrap() == expected);
}

#[test]
fn a_reader_that_exits_or_stalls_during_bulk_output_ends_the_command() {
    let env = TestEnvironment::autonomous();
    for (stalls, code) in [(false, 141), (true, 143)] {
        let marker = create_marker();
        let mut running = env.build_paddock(&["exec", "-c", &format!("yes {marker}; sleep {marker}")]).start();
        let mut stdout = running.child.stdout.take().unwrap();
        stdout.read_exact(&mut vec![0; BULK_BYTES]).unwrap();
        let _unread = stalls.then_some(stdout).inspect(|_| running.send_signal(Signal::SIGTERM));
        let stderr = running.wait_for_output().assert_exit(code).stderr;
        // The client receives the result only if the signal arrives before all buffers are full.
        assert!(stderr.is_empty() || stalls && stderr == "paddock: The call was cancelled.\n", "{stderr}");
        wait_for_process_exit(&marker);
    }
}

/// Builds a host bash command in which `$0` is `paddock`.
fn build_pipeline(env: &TestEnvironment, line: &str) -> Command {
    env.build_command("bash", &["-c", line, env!("CARGO_BIN_EXE_paddock")])
}

#[test]
fn every_byte_of_input_arrives_in_order_from_a_pipe_and_from_a_file() {
    let (env, data) = create_data_environment();
    let output =
        build_pipeline(&env, "{ cat data; sleep 0.2; printf end; } | $0 exec -c 'sleep 0.2; cat'").run().assert_ok();
    assert!(output.stdout_bytes == [&data, b"end".as_slice()].concat() && output.stderr.is_empty());
    assert_eq!(build_pipeline(&env, "$0 exec -- cmp - data < data").run().assert_ok().stderr, "");
}

#[test]
fn a_command_may_stop_reading_bulk_input() {
    let env = TestEnvironment::autonomous();
    for rest in ["", "exec <&-; sleep 0.3"] {
        let output = build_pipeline(&env, &format!("yes | $0 exec -c 'head -c 40M | wc -c; {rest}'")).run().assert_ok();
        assert_eq!((output.stdout, output.stderr), (format!("{BULK_BYTES}\n"), String::new()));
    }
}

#[test]
fn a_client_killed_during_bulk_input_does_not_signal_eof() {
    let (env, marker) = (TestEnvironment::autonomous(), create_marker());
    let line = format!("head -c 40M | wc -c; grep {marker}; echo > ended");
    let mut running = env.build_paddock(&["exec", "-c", &line]).stdin(Stdio::piped()).start();
    running.child.stdin.as_mut().unwrap().write_all(&vec![b'\n'; BULK_BYTES + 1]).unwrap();
    running.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    running.send_signal(Signal::SIGKILL);
    wait_for_process_exit(&marker);
    assert!(!env.resolve_path("ended").exists());
}

/// Runs a command with bulk output and passes its bypass offer to `accept`. Returns the output, the number of bytes
/// sent over the bypass, and the result.
fn run_with_bulk_output(
    env: &TestEnvironment,
    accept: impl Fn(&str) -> Option<UnixStream>,
) -> (Vec<u8>, Option<u64>, CallResult) {
    block_on(async {
        let mut session = Session::open(env, "autonomous").await.unwrap();
        let line = r#"{"command": "seq 500000; sleep 0.3; seq 500001 3000000"}"#;
        let Request::Start(start) = session.build_start("run_shell", line) else { unreachable!() };
        let request = CallRequest { request: Some(Request::Start(Start { stream_output: true, ..start })) };
        let mut events = session.client.call(tokio_stream::once(request)).await.unwrap().into_inner();
        let (mut received, mut connection, mut sent_bytes) = (Vec::new(), None, None);
        loop {
            match events.message().await.unwrap().unwrap().event.unwrap() {
                Event::Output(Output { data, bypass, .. }) => {
                    received.extend(data);
                    match bypass {
                        Some(Bypass::Offer(line)) => connection = accept(&line),
                        Some(Bypass::Begun(_)) => drop(connection.take().unwrap().read_to_end(&mut received).unwrap()),
                        Some(Bypass::SentBytes(count)) => sent_bytes = Some(count),
                        None => {}
                    }
                }
                Event::Result(result) => return (received, sent_bytes, result),
                _ => {}
            }
        }
    })
}

#[test]
fn the_result_is_the_same_with_a_bypass_and_without() {
    let env = TestEnvironment::new();
    let (plain, plain_sent_bytes, plain_result) = run_with_bulk_output(&env, |_| None);
    let (bypassed, sent_bytes, result) = run_with_bulk_output(&env, |line| {
        let mut connection = UnixStream::connect(&env.socket).unwrap();
        connection.write_all(line.as_bytes()).unwrap();
        Some(connection)
    });
    assert!(plain == bypassed && plain.ends_with(b"\n3000000\n"));
    assert!(plain_sent_bytes.is_none() && sent_bytes > Some(10_000_000), "{sent_bytes:?}");
    assert_eq!(result.text, plain_result.text);
}

#[test]
#[ignore = "needs root"]
fn no_other_account_can_accept_a_bypass_offer() {
    let host = TestHost::new("extends = 'autonomous'");
    let env = host.create_user();
    let (received, sent_bytes, _) = run_with_bulk_output(&env, |line| {
        let mut root_connection = UnixStream::connect(&env.socket).unwrap();
        root_connection.write_all(line.as_bytes()).unwrap();
        assert_eq!(root_connection.read(&mut [0]).unwrap(), 0);
        None
    });
    assert!(sent_bytes.is_none() && received.ends_with(b"\n3000000\n"));
}

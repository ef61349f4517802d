//! The gRPC API, from a client other than `paddock`.

use std::{
    io::IoSlice,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

use nix::{
    errno::Errno,
    sys::socket::{ControlMessage, MsgFlags, sendmsg},
};
use paddock_proto::v1::{call_request::Request, *};
use tonic::{Code, Status};
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request::MessageRequest};

use crate::support::{
    RunCommand, TestEnvironment, TestHost, create_marker,
    grpc::{Session, block_on, connect},
    wait_for_process, wait_for_process_exit,
};

#[test]
fn health_and_reflection_are_served() {
    let env = TestEnvironment::new();
    block_on(async {
        let check = tonic_health::pb::HealthCheckRequest { service: "paddock.v1.Paddock".into() };
        let health = tonic_health::pb::health_client::HealthClient::new(connect(&env).await).check(check).await;
        assert_eq!(
            health.unwrap().into_inner().status(),
            tonic_health::pb::health_check_response::ServingStatus::Serving
        );

        let mut client =
            tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient::new(connect(&env).await);
        let list = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let listed =
            client.server_reflection_info(tokio_stream::once(list)).await.unwrap().into_inner().message().await;
        assert!(format!("{listed:?}").contains("paddock.v1.Paddock"));
    });
}

#[test]
fn invalid_calls_get_typed_errors_and_the_session_continues() {
    let env = TestEnvironment::new();
    let (deep_json, wide_json) = ("[".repeat(50_000), format!("{{\"path\": [{}0]}}", "0,".repeat(2_000_000)));
    block_on(async {
        let session = Session::open(&env, "default").await.unwrap();
        let cases = [
            ("no_such_tool", "{}", ErrorCode::UnknownTool, "read_file"),
            ("read_file", "{\"path\": ", ErrorCode::InvalidArguments, "not valid JSON"),
            ("read_file", &deep_json, ErrorCode::InvalidArguments, "recursion limit"),
            ("read_file", &wide_json, ErrorCode::InvalidArguments, "over 100000 values"),
            ("run_shell", "{\"command\": \"ls\", \"timeout\": -1}", ErrorCode::InvalidArguments, "timeout"),
            ("run_shell", "{\"command\": \"ls\\u0000\"}", ErrorCode::InvalidArguments, "NUL"),
            // The request stream is closed, so no approval can arrive.
            ("run_shell", "{\"command\": \"touch x\"}", ErrorCode::NotApproved, "approval"),
        ];
        for (tool, arguments, code, text) in cases {
            let result = session.call(tool, arguments).await.unwrap();
            assert!(result.error() == code && result.text.contains(text), "{tool}: {result:?}");
        }
        assert_eq!(
            session.send_requests(vec![Request::Cancel(Cancel {})]).await.unwrap_err().code(),
            Code::InvalidArgument
        );
        assert_eq!(session.call("write_file", &" ".repeat(65 << 20)).await.unwrap_err().code(), Code::OutOfRange);
        assert_eq!(session.call("list_dir", "").await.unwrap().error(), ErrorCode::Unspecified);
    });
    assert!(!env.path_exists("x"));
}

#[test]
fn an_answer_to_another_request_approves_nothing() {
    let env = TestEnvironment::new();
    block_on(async {
        let session = Session::open(&env, "default").await.unwrap();
        let answer = ApprovalAnswer {
            approval_id: "other".into(),
            approved: true,
            answerer: Answerer::Person.into(),
            ..Default::default()
        };
        let result = session
            .send_requests(vec![
                session.build_start("run_shell", "{\"command\": \"touch x\"}"),
                Request::Answer(answer),
            ])
            .await;
        assert_eq!(result.unwrap().error(), ErrorCode::NotApproved);
    });
    assert!(!env.path_exists("x"));
}

#[test]
fn closing_a_session_cancels_its_calls_and_invalidates_its_id() {
    let (env, marker) = (TestEnvironment::new(), create_marker());
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        let start = CallRequest {
            request: Some(session.build_start("run_shell", &format!("{{\"command\": \"sleep {marker}\"}}"))),
        };
        let _call = session.client.clone().call(tokio_stream::once(start.clone())).await.unwrap();
        wait_for_process(&marker);
        let Session { mut client, events, .. } = session;
        drop(events);
        wait_for_process_exit(&marker);
        assert_eq!(client.call(tokio_stream::once(start)).await.unwrap_err().code(), Code::NotFound);
    });
}

#[test]
#[ignore = "needs root"]
fn not_even_root_can_call_into_another_accounts_session() {
    let host = TestHost::new("extends = 'autonomous'");
    let (owner, root, marker) = (host.create_user(), host.create_root_user(), create_marker());
    let _running = owner.build_paddock(&["exec", "-c", &format!("sleep {marker}")]).start();
    wait_for_process(&marker);
    let id = owner.run_paddock(&["ps", "--json"]).assert_ok().parse_json()["sessions"][0]["session"]
        .as_str()
        .unwrap()
        .to_owned();
    block_on(async {
        let session = Session { id, ..Session::open(&root, "default").await.unwrap() };
        assert_eq!(session.call("list_dir", "").await.unwrap_err().code(), Code::NotFound);
    });
}

#[test]
#[ignore = "needs root"]
fn an_account_over_its_limits_is_refused_and_another_is_served() {
    let host = TestHost::new("extends = 'autonomous'\n[limits]\nconnections = 4\njobs = 2\nrequests_per_second = 20");
    let (root, other, marker) = (host.create_root_user(), host.create_user(), create_marker());
    let assert_exhausted = |status: Status, key: &str| {
        assert!(status.code() == Code::ResourceExhausted && status.message().contains(key), "{status}")
    };
    block_on(async {
        let session = Session::open(&root, "autonomous").await.unwrap();
        let sleep = CallRequest {
            request: Some(session.build_start("run_shell", &format!("{{\"command\": \"sleep {marker}\"}}"))),
        };
        let start = async || session.client.clone().call(tokio_stream::once(sleep.clone())).await;
        let _running = (start().await.unwrap(), start().await.unwrap());
        assert_exhausted(start().await.unwrap_err(), "limits.jobs");

        let _idle: Vec<_> = (0..3).map(|_| UnixStream::connect(&root.socket).unwrap()).collect();
        assert_exhausted(Session::open(&root, "default").await.err().unwrap(), "limits.connections");

        let list =
            async || session.client.clone().list_tools(ListToolsRequest { session_id: session.id.clone() }).await.err();
        let mut refusal = None;
        for _ in 0..5000 {
            refusal = refusal.or(list().await);
            if refusal.is_some() {
                break;
            }
        }
        assert_exhausted(refusal.unwrap(), "limits.requests_per_second");
        other.exec_shell("true").assert_ok();
    });
}

#[test]
fn scm_rights_is_refused_on_linux_6_16_and_later() {
    let env = TestEnvironment::new();
    let connection = UnixStream::connect(&env.socket).unwrap();
    let rights = [ControlMessage::ScmRights(&[connection.as_raw_fd()])];
    let sent = sendmsg::<()>(connection.as_raw_fd(), &[IoSlice::new(b"P")], &rights, MsgFlags::empty(), None);
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).take(2).map(|number| number.parse().unwrap()).collect();
    assert_eq!(sent, if version >= vec![6, 16] { Err(Errno::EPERM) } else { Ok(1) });
    env.exec_shell("true").assert_ok();
}

#[tokio::test]
async fn decide_only_is_rejected_for_a_file_tool() {
    let env = TestEnvironment::new();
    let session = Session::open(&env, "autonomous").await.unwrap();
    let Request::Start(start) = session.build_start("write_file", r#"{"path": "made", "content": ""}"#) else {
        panic!()
    };
    let result = session.send_requests(vec![Request::Start(Start { decide_only: true, ..start })]).await.unwrap();
    assert!(result.error() == ErrorCode::InvalidArguments && !env.path_exists("made"), "{result:?}");
}

#[test]
fn a_stream_carries_one_call_even_with_keep_open() {
    let env = TestEnvironment::new();
    block_on(async {
        let session = Session::open(&env, "autonomous").await.unwrap();
        let starts = ["sleep 0.3", "touch second"].map(|line| {
            let arguments_json = serde_json::json!({"command": line}).to_string();
            let (session_id, tool) = (session.id.clone(), "run_shell".into());
            Request::Start(Start { session_id, tool, arguments_json, keep_open: true, ..Default::default() })
        });
        let result = session.send_requests(starts.into()).await.unwrap();
        assert!(result.error() == ErrorCode::Unspecified && !result.stays_open, "{result:?}");
    });
    assert!(!env.path_exists("second"));
}

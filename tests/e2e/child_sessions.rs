//! The daemon enforces sub-agent restrictions on a client that does not enforce them itself.

use std::assert_matches;

use paddock_proto::v1::{
    CallEvent, CallRequest, ErrorCode, OpenSessionRequest, PolicySource, Report, SessionEvent, Start, SubAgent,
    call_event::Event, call_request::Request, paddock_client::PaddockClient, policy_source::Source, session_event,
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming, transport::Channel};

use crate::support::{TEST_TIMEOUT, TestEnvironment, create_marker, find_processes};

struct ParentSession {
    client: PaddockClient<Channel>,
    id: String,
    _events: Streaming<SessionEvent>,
}

struct CallStream(mpsc::Sender<CallRequest>, Streaming<CallEvent>);

impl ParentSession {
    async fn open(env: &TestEnvironment) -> Self {
        let mut client = PaddockClient::connect(format!("unix://{}", env.socket.display())).await.unwrap();
        let policy = vec![PolicySource { source: Some(Source::Preset("autonomous".into())) }];
        let request =
            OpenSessionRequest { workspace: env.workspace.display().to_string(), policy, ..Default::default() };
        let mut events = client.open_session(request).await.unwrap().into_inner();
        let Some(session_event::Event::Opened(opened)) = events.message().await.unwrap().unwrap().event else {
            panic!()
        };
        Self { client, id: opened.session_id, _events: events }
    }

    async fn start_call(&self, session: &str, tool: &str, arguments: Value) -> Result<CallStream, Status> {
        let (session_id, arguments_json) = (session.into(), arguments.to_string());
        let start = Start { session_id, tool: tool.into(), arguments_json, ..Start::default() };
        let (requests, stream) = mpsc::channel(2);
        requests.send(CallRequest { request: Some(Request::Start(start)) }).await.unwrap();
        Ok(CallStream(requests, self.client.clone().call(ReceiverStream::new(stream)).await?.into_inner()))
    }

    async fn start_sub_agent(&self, profile: &str) -> CallStream {
        self.start_call(&self.id, "call_sub_agent", json!({"profile": profile, "task": "Task"})).await.unwrap()
    }
}

impl CallStream {
    async fn next_event(&mut self) -> Event {
        timeout(TEST_TIMEOUT, self.1.message()).await.unwrap().unwrap().unwrap().event.unwrap()
    }

    async fn receive_child(&mut self) -> SubAgent {
        let Event::SubAgent(child) = self.next_event().await else { panic!("no child session") };
        child
    }

    async fn receive_error(&mut self) -> ErrorCode {
        let Event::Result(result) = self.next_event().await else { panic!("no result") };
        result.error()
    }

    async fn send_report(mut self) {
        self.0.send(CallRequest { request: Some(Request::Report(Report::default())) }).await.unwrap();
        assert_eq!(self.receive_error().await, ErrorCode::Unspecified);
    }
}

#[tokio::test]
async fn a_child_session_is_limited_to_its_profile_and_ends_with_its_call() {
    let env = TestEnvironment::new();
    let parent = ParentSession::open(&env).await;
    let mut delegation = parent.start_sub_agent("search").await;
    let child = delegation.receive_child().await;
    assert!(child.read_only);
    for (tool, arguments, error) in [
        ("write_file", json!({"path": "made", "content": ""}), ErrorCode::Denied),
        ("remember", json!({"text": "x"}), ErrorCode::Denied),
        ("call_sub_agent", json!({"profile": "general", "task": "x"}), ErrorCode::Denied),
        ("list_dir", json!({}), ErrorCode::Unspecified),
    ] {
        assert_eq!(
            parent.start_call(&child.session_id, tool, arguments).await.unwrap().receive_error().await,
            error,
            "{tool}"
        );
    }
    assert!(!env.path_exists("made") && !env.path_exists("AGENTS.md"));
    delegation.send_report().await;
    assert_eq!(parent.start_call(&child.session_id, "list_dir", json!({})).await.err().unwrap().code(), Code::NotFound);
}

#[tokio::test]
async fn a_second_writer_waits_until_the_first_and_its_commands_have_ended() {
    let (env, marker) = (TestEnvironment::new(), create_marker());
    let parent = ParentSession::open(&env).await;
    let mut first = parent.start_sub_agent("shell").await;
    let child = first.receive_child().await;
    let mut command =
        parent.start_call(&child.session_id, "run_shell", json!({"command": format!("sleep {marker}")})).await.unwrap();
    assert_matches!(command.next_event().await, Event::Started(_));

    let mut second = parent.start_sub_agent("code").await;
    // A later read-only request has been served, so the daemon has also received the second writer's request.
    parent.start_sub_agent("search").await.receive_child().await;
    assert!(timeout(std::time::Duration::from_millis(50), second.1.message()).await.is_err());

    first.send_report().await;
    assert!(!second.receive_child().await.read_only);
    assert_eq!((find_processes(&marker), command.receive_error().await), (vec![], ErrorCode::Cancelled));
}

#[tokio::test]
async fn writing_calls_are_serialized_and_each_lists_only_its_own_change() {
    let env = TestEnvironment::new();
    let parent = ParentSession::open(&env).await;
    let mut calls = Vec::new();
    for name in ["a", "b", "c"] {
        let line = format!("mkdir /tmp/turn && touch {name} && sleep 0.1 && rmdir /tmp/turn");
        calls.push((name, parent.start_call(&parent.id, "run_shell", json!({"command": line})).await.unwrap()));
    }
    for (name, mut call) in calls {
        let result = loop {
            if let Event::Result(result) = call.next_event().await {
                break result;
            }
        };
        assert_eq!((result.exit_code, result.changed_files), (Some(0), vec![name.into()]));
    }
}

//! A blocking session client that gives the same answer to every approval request.

use paddock_proto::v1::{
    Answerer, ApprovalAnswer, CallRequest, CallResult, PolicyFile, PolicySource, call_event::Event,
    call_request::Request, policy_source::Source,
};
use serde_json::{Value, json};
use tokio::{runtime::Runtime, sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::{TEST_TIMEOUT, TestEnvironment, grpc};

/// The session ends on drop.
pub struct Session {
    pub id: String,
    pub approves: bool,
    /// The `command` field of each approval request so far.
    pub approval_requests: Vec<String>,
    inner: grpc::Session,
    runtime: Runtime,
}

impl Session {
    pub fn open(env: &TestEnvironment, policy: &str) -> Self {
        let file = PolicyFile { name: "policy.toml".into(), content: policy.as_bytes().to_vec().into() };
        let policy = PolicySource { source: Some(Source::File(file)) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let inner = runtime.block_on(grpc::Session::open_with(env, policy)).unwrap();
        Self { id: inner.id.clone(), approves: false, approval_requests: Vec::new(), inner, runtime }
    }

    pub fn call_tool(&mut self, tool: &str, arguments: Value) -> CallResult {
        self.runtime.block_on(async {
            let (requests, stream) = mpsc::channel(2);
            let send = async |request| requests.send(CallRequest { request: Some(request) }).await.unwrap();
            send(self.inner.build_start(tool, &arguments.to_string())).await;
            let mut events = self.inner.client.call(ReceiverStream::new(stream)).await.unwrap().into_inner();
            loop {
                match timeout(TEST_TIMEOUT, events.message()).await.unwrap().unwrap().unwrap().event.unwrap() {
                    Event::Result(result) => return result,
                    Event::Approval(request) => {
                        self.approval_requests.push(request.command);
                        let (approval_id, answerer) = (request.approval_id, Answerer::Person.into());
                        let answer =
                            ApprovalAnswer { approval_id, approved: self.approves, answerer, ..Default::default() };
                        send(Request::Answer(answer)).await;
                    }
                    _ => {}
                }
            }
        })
    }

    /// Calls `run_shell` and returns the result's text.
    pub fn run_shell(&mut self, line: &str) -> String {
        self.call_tool("run_shell", json!({"command": line})).text
    }

    pub fn start_job(&mut self, line: &str) -> CallResult {
        self.call_tool("run_shell", json!({"command": line, "background": true}))
    }
}

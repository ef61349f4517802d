//! An async gRPC client that is independent of the CLI's.

use std::os::unix::net::UnixStream;

use hyper_util::rt::TokioIo;
use paddock_proto::{
    socket::Socket,
    v1::{call_event::Event, call_request::Request, paddock_client::PaddockClient, *},
};
use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};
use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tonic::{
    Status, Streaming,
    transport::{Channel, Endpoint},
};

use super::TestEnvironment;

/// Runs `test`. Another thread drives the connections, so they make progress while `test` blocks.
pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (handle, (stop_sender, stop_receiver)) = (runtime.handle().clone(), oneshot::channel::<()>());
    let thread = std::thread::spawn(move || drop(runtime.block_on(stop_receiver)));
    let result = handle.block_on(test);
    drop(stop_sender);
    thread.join().unwrap();
    result
}

/// Connects as the account of `env`.
pub async fn connect(env: &TestEnvironment) -> Channel {
    let (socket, login) = (env.socket.clone(), env.login.as_ref().map(|login| (login.uid, login.gid)));
    // SO_PEERCRED reports the credentials of the connecting thread.
    let stream = std::thread::spawn(move || {
        if let Some((uid, gid)) = login {
            set_thread_groups(&[]).unwrap();
            set_thread_gid(Gid::from_raw(gid)).unwrap();
            set_thread_uid(Uid::from_raw(uid)).unwrap();
        }
        UnixStream::connect(socket).unwrap()
    });
    let stream = stream.join().unwrap();
    stream.set_nonblocking(true).unwrap();
    let mut stream = Some(TokioIo::new(Socket::new(stream).unwrap()));
    let connector = tower::service_fn(move |_| std::future::ready(stream.take().ok_or("the connection is closed")));
    Endpoint::from_static("http://localhost").connect_with_connector(connector).await.unwrap()
}

pub struct Session {
    pub client: PaddockClient<Channel>,
    pub id: String,
    /// The session ends when this is dropped.
    pub events: Streaming<SessionEvent>,
}

impl Session {
    pub async fn open(env: &TestEnvironment, preset: &str) -> Result<Self, Status> {
        Self::open_with(env, PolicySource { source: Some(policy_source::Source::Preset(preset.into())) }).await
    }

    pub async fn open_with(env: &TestEnvironment, policy: PolicySource) -> Result<Self, Status> {
        let (mut client, policy) = (PaddockClient::new(connect(env).await), vec![policy]);
        let workspace = env.workspace.to_str().unwrap().into();
        let mut events =
            client.open_session(OpenSessionRequest { workspace, policy, ..Default::default() }).await?.into_inner();
        let Some(session_event::Event::Opened(opened)) = events.message().await?.unwrap().event else {
            panic!("expected an Opened event")
        };
        Ok(Self { client, id: opened.session_id, events })
    }

    pub fn build_start(&self, tool: &str, arguments: &str) -> Request {
        Request::Start(Start {
            session_id: self.id.clone(),
            tool: tool.into(),
            arguments_json: arguments.into(),
            ..Default::default()
        })
    }

    /// Sends `requests`, closes the request stream, and waits for the result.
    pub async fn send_requests(&self, requests: Vec<Request>) -> Result<CallResult, Status> {
        let requests = tokio_stream::iter(requests).map(|request| CallRequest { request: Some(request) });
        receive_result(&mut self.client.clone().call(requests).await?.into_inner()).await
    }

    pub async fn call(&self, tool: &str, arguments: &str) -> Result<CallResult, Status> {
        self.send_requests(vec![self.build_start(tool, arguments)]).await
    }

    pub async fn run_shell(&self, line: &str) -> CallResult {
        self.call("run_shell", &serde_json::json!({"command": line}).to_string()).await.unwrap()
    }
}

pub async fn receive_result(events: &mut Streaming<CallEvent>) -> Result<CallResult, Status> {
    loop {
        if let Some(Event::Result(result)) = events.message().await?.unwrap().event {
            return Ok(result);
        }
    }
}

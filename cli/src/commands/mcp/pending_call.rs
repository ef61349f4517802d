//! A call in progress in the daemon. It can outlive the MCP request that started it, because a client of the stateless
//! protocol answers an elicitation by repeating the request.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use paddock_client::{ApprovalReply, CallObserver, Cancellation, Session, ToolResult};
use paddock_proto::v1::{ApprovalRequest, ErrorCode, Start};
use tokio::{sync::mpsc, task::AbortHandle};

/// Each suspended call counts towards the account's limit on concurrent calls.
const MAX_SUSPENDED_CALLS: usize = 16;

pub struct PendingCall {
    /// The hash of the tool name and the arguments.
    digest: blake3::Hash,
    events: mpsc::Receiver<CallEvent>,
    task: AbortHandle,
}

pub enum CallEvent {
    Approval(PendingApproval),
    Done(Box<ToolResult>),
}

pub struct PendingApproval {
    pub request: Box<ApprovalRequest>,
    reply: mpsc::Sender<ApprovalReply>,
}

impl PendingCall {
    pub fn start(session: &Arc<Session>, start: Start, cancellation: &Cancellation) -> Self {
        let (session, cancellation, digest) = (Arc::clone(session), cancellation.clone(), hash_call(&start));
        let (sender, events) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let mut forwarder = ApprovalForwarder(sender);
            let result = session.call_tool(start, &mut forwarder, &cancellation).await;
            let result = result.unwrap_or_else(|error| build_failure(&error.to_string()));
            let _ = forwarder.0.send(CallEvent::Done(result.into())).await;
        });
        Self { digest, events, task: task.abort_handle() }
    }

    pub async fn wait_for_event(&mut self) -> CallEvent {
        self.events
            .recv()
            .await
            .unwrap_or_else(|| CallEvent::Done(build_failure("the call ended without a result").into()))
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn build_failure(cause: &str) -> ToolResult {
    ToolResult::from_error(ErrorCode::Internal, format!("Paddock failed: {cause}"))
}

fn hash_call(start: &Start) -> blake3::Hash {
    blake3::Hasher::new().update(start.tool.as_bytes()).update(start.arguments_json.as_bytes()).finalize()
}

impl PendingApproval {
    /// `reply` is `None` if the user did not answer.
    pub fn send_reply(self, reply: Option<ApprovalReply>) {
        if let Some(reply) = reply {
            let _ = self.reply.try_send(reply);
        }
    }

    pub async fn wait_until_withdrawn(&self) {
        self.reply.closed().await;
    }
}

struct ApprovalForwarder(mpsc::Sender<CallEvent>);

impl CallObserver for ApprovalForwarder {
    async fn prompt_approval(&mut self, request: &ApprovalRequest) -> Option<ApprovalReply> {
        let (reply, mut replies) = mpsc::channel(1);
        self.0.send(CallEvent::Approval(PendingApproval { request: request.clone().into(), reply })).await.ok()?;
        replies.recv().await
    }
}

/// Calls that wait for the client to return an elicitation response.
#[derive(Default)]
pub struct SuspendedCalls(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    last_token: u64,
    waiting: VecDeque<(String, PendingCall, PendingApproval)>,
}

impl SuspendedCalls {
    /// Returns the token for `take`. A client may never respond, so the oldest call is evicted when the queue is full.
    pub fn insert(&self, pending_call: PendingCall, approval: PendingApproval) -> String {
        let mut queue = self.lock_queue();
        if queue.waiting.len() == MAX_SUSPENDED_CALLS {
            queue.waiting.pop_front();
        }
        queue.last_token += 1;
        let token = queue.last_token.to_string();
        queue.waiting.push_back((token.clone(), pending_call, approval));
        token
    }

    /// A token is valid once, and only for the same tool and arguments.
    pub fn take(&self, token: &str, start: &Start) -> Option<(PendingCall, PendingApproval)> {
        let (mut queue, digest) = (self.lock_queue(), hash_call(start));
        let index = queue
            .waiting
            .iter()
            .position(|(stored_token, pending_call, _)| stored_token == token && pending_call.digest == digest)?;
        queue.waiting.remove(index).map(|(_, pending_call, approval)| (pending_call, approval))
    }

    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

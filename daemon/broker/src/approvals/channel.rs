//! Sends an approval request to a call's client, and routes the answer back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::{ApprovalAnswer, ApprovalRequest, CallEvent};
use tokio::sync::{mpsc, oneshot};

use crate::error::Result;
use crate::runtime::lock;

type AnswerSenders = Mutex<HashMap<String, oneshot::Sender<ApprovalAnswer>>>;

/// Exists while the client's request stream is open.
#[derive(Default)]
pub struct AnswerRouter(Arc<AnswerSenders>);

impl AnswerRouter {
    pub fn deliver_answer(&self, answer: ApprovalAnswer) {
        if let Some(awaiting) = lock(&self.0).remove(&answer.approval_id) {
            let _ = awaiting.send(answer);
        }
    }
}

/// Holds weak references, so it can outlive its call. Requests then get no answer.
#[derive(Clone)]
pub struct ApprovalChannel {
    events: mpsc::WeakSender<Result<CallEvent>>,
    answer_senders: Weak<AnswerSenders>,
}

impl ApprovalChannel {
    pub fn new(events: &mpsc::Sender<Result<CallEvent>>, answers: Option<&AnswerRouter>) -> Self {
        Self { events: events.downgrade(), answer_senders: answers.map_or_else(Weak::new, |it| Arc::downgrade(&it.0)) }
    }

    /// Returns `None` if the client can no longer answer.
    pub async fn request_answer(&self, request: ApprovalRequest) -> Option<ApprovalAnswer> {
        let (awaiting, answer) = oneshot::channel();
        self.answer_senders
            .upgrade()
            .map(|answer_senders| lock(&answer_senders).insert(request.approval_id.clone(), awaiting));
        self.events.upgrade()?.send(Ok(CallEvent { event: Some(Event::Approval(request)) })).await.ok()?;
        answer.await.ok()
    }
}

//! The broker's end of one call's gRPC stream.

use std::pin::Pin;

use futures_util::{FutureExt, StreamExt};
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::call_request::Request;
use paddock_proto::v1::{CallEvent, CallRequest, CallResult};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::approvals::channel::{AnswerRouter, ApprovalChannel};
use crate::error::Result;

pub type RequestStream = Pin<Box<dyn futures_util::Stream<Item = Result<CallRequest>> + Send + Sync>>;

pub struct CallChannel {
    pub requests: Requests,
    pub events: Events,
    /// For a sub-agent's call: cancelled when the sub-agent ends.
    cancellation: Option<CancellationToken>,
    /// A request that `has_cancelled` has read ahead.
    peeked_request: Option<Box<Request>>,
    is_detached: bool,
}

pub struct Requests(Option<(RequestStream, AnswerRouter)>);

#[derive(Clone)]
pub struct Events(mpsc::Sender<Result<CallEvent>>);

#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub enum ClientMessage {
    Request(Request),
    /// The request stream has ended, and the call continues. Returned once.
    Closed,
    /// The client has sent `Cancel` or has disconnected.
    Cancelled,
}

impl CallChannel {
    pub fn new(
        requests: RequestStream,
        events: mpsc::Sender<Result<CallEvent>>,
        cancellation: Option<CancellationToken>,
    ) -> Self {
        Self {
            requests: Requests(Some((requests, AnswerRouter::default()))),
            events: Events(events),
            cancellation,
            peeked_request: None,
            is_detached: false,
        }
    }

    /// For a request without a call stream, such as `undo`. Its events are discarded.
    pub fn detached() -> Self {
        Self {
            requests: Requests(None),
            events: Events(mpsc::channel(1).0),
            cancellation: None,
            peeked_request: None,
            is_detached: true,
        }
    }

    /// The only way to cancel a detached call.
    pub fn with_cancellation(self, cancellation: CancellationToken) -> Self {
        Self { cancellation: Some(cancellation), ..self }
    }

    /// Answers are delivered only while `receive_message` is awaited.
    pub fn create_approval_channel(&self) -> ApprovalChannel {
        ApprovalChannel::new(&self.events.0, self.requests.0.as_ref().map(|(_, answers)| answers))
    }

    /// Cancellation-safe.
    pub async fn receive_message(&mut self) -> ClientMessage {
        if self.is_detached {
            self.cancellation.clone().unwrap_or_default().cancelled().await;
            return ClientMessage::Cancelled;
        }
        if let Some(request) = self.peeked_request.take() {
            return ClientMessage::Request(*request);
        }
        tokio::select! {
            message = self.requests.next() => message,
            () = wait_until_disconnected(&self.events, self.cancellation.as_ref()) => ClientMessage::Cancelled,
        }
    }

    /// Does not wait, and loses no request.
    pub fn has_cancelled(&mut self) -> bool {
        match self.receive_message().now_or_never() {
            Some(ClientMessage::Cancelled) => return true,
            Some(ClientMessage::Request(request)) => self.peeked_request = Some(request.into()),
            Some(ClientMessage::Closed) | None => {}
        }
        false
    }

    /// Reads no request, so it misses a `Cancel`.
    pub async fn wait_until_disconnected(&mut self) {
        wait_until_disconnected(&self.events, self.cancellation.as_ref()).await;
    }

    pub async fn wait_until_cancelled(&mut self) {
        while !matches!(self.receive_message().await, ClientMessage::Cancelled) {}
    }

    /// Sends the last event, unless the client has disconnected.
    pub async fn finish(self, last: Result<CallResult>) {
        let _ = self.events.0.send(last.map(|result| CallEvent { event: Some(Event::Result(result)) })).await;
    }
}

async fn wait_until_disconnected(events: &Events, cancellation: Option<&CancellationToken>) {
    match cancellation {
        Some(token) => token.run_until_cancelled(events.wait_until_closed()).await.unwrap_or_default(),
        None => events.wait_until_closed().await,
    }
}

impl Requests {
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    async fn next(&mut self) -> ClientMessage {
        while let Some((stream, answers)) = &mut self.0 {
            match stream.next().await.transpose() {
                Ok(Some(CallRequest { request: Some(Request::Cancel(_)) })) | Err(_) => {
                    return ClientMessage::Cancelled;
                }
                Ok(Some(CallRequest { request: Some(Request::Answer(answer)) })) => answers.deliver_answer(answer),
                // A second `Start` closes the request stream, so that its client does not wait forever.
                Ok(Some(CallRequest { request: Some(Request::Start(_)) }) | None) => {
                    self.0 = None;
                    return ClientMessage::Closed;
                }
                Ok(Some(CallRequest { request: Some(request) })) => return ClientMessage::Request(request),
                // A request type from a later version of the protocol.
                Ok(Some(CallRequest { request: None })) => {}
            }
        }
        std::future::pending().await
    }
}

impl Events {
    /// Waits while the channel is full. A disconnect is reported by `receive_message`.
    pub async fn send(&self, event: Event) {
        let _ = self.0.send(Ok(CallEvent { event: Some(event) })).await;
    }

    pub async fn wait_until_closed(&self) {
        self.0.closed().await;
    }
}

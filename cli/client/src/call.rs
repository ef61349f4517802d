//! Runs one tool call, from its `Start` message to its result.

use std::{collections::VecDeque, future};

use paddock_proto::v1::{
    self, ApprovalAnswer, ApprovalRequest, CallEvent, Cancel, Start, SubAgent, call_event::Event, call_request::Request,
};
use serde_json::Value;
use tokio::time::timeout;
use tonic::Streaming;

use crate::{
    call_stream::{CANCEL_TIMEOUT, CallStream},
    cancellation::Cancellation,
    environment::{collect_variables, find_output_files},
    error::{Error, Result},
    observer::{CallObserver, CommandInput},
    result::ToolResult,
    session::Session,
};

/// The maximum number of events buffered during an approval prompt. Beyond it, backpressure blocks the command.
const MAX_BUFFERED_EVENTS: usize = 64;

impl Session {
    /// Runs a tool and answers its approval requests. After a cancellation, the result is still returned if it arrives
    /// within `CANCEL_TIMEOUT`.
    pub async fn call_tool(
        &self,
        start: Start,
        observer: &mut impl CallObserver,
        cancellation: &Cancellation,
    ) -> Result<ToolResult> {
        let run = async {
            let mut call = Call::start(self, start, cancellation).await?;
            loop {
                match cancellation.run_until_cancelled(call.process_events(observer)).await {
                    Ok(CallProgress::Result(result)) => return Ok(*result),
                    Ok(CallProgress::SubAgent(child)) => {
                        call.send_request(Request::Report(observer.run_sub_agent(child).await?)).await
                    }
                    Err(error @ Error::Cancelled(_)) => {
                        return timeout(CANCEL_TIMEOUT, call.cancel(observer)).await.or(Err(error))?;
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        match run.await {
            Err(error @ Error::Disconnected(_)) => Err(self.add_end_reason(error).await),
            result => result,
        }
    }

    /// Runs a tool for the client itself rather than for a model, without an observer.
    pub async fn call_internal_tool(
        &self,
        tool: &str,
        arguments: Value,
        cancellation: &Cancellation,
    ) -> Result<ToolResult> {
        let start = Start { tool: tool.into(), arguments_json: arguments.to_string(), ..Start::default() };
        let result = self.call_tool(start, &mut (), cancellation).await?;
        cancellation.check().map(|()| result)
    }
}

enum CallProgress {
    SubAgent(SubAgent),
    Result(Box<ToolResult>),
}

struct Call<'a> {
    session: &'a Session,
    stream: CallStream,
    /// Events that arrived during an approval prompt.
    buffered_events: VecDeque<CallEvent>,
    is_cancelled: bool,
    /// The daemon may request environment variables only in a call that loads extensions.
    loads_extensions: bool,
}

impl<'a> Call<'a> {
    async fn start(session: &'a Session, mut start: Start, cancellation: &Cancellation) -> Result<Self> {
        cancellation.check()?;
        session.set_session_id(&mut start);
        start.environment.clone_from(&session.passed_variables);
        start.output_files = find_output_files(&session.info.workspace);
        let loads_extensions = start.load_extensions.is_some();
        let stream = Box::pin(CallStream::open(session.client.clone(), start, cancellation)).await?;
        Ok(Self { session, stream, buffered_events: VecDeque::new(), is_cancelled: false, loads_extensions })
    }

    async fn process_events(&mut self, observer: &mut impl CallObserver) -> Result<CallProgress> {
        let Session { frontend, approver, .. } = self.session;
        let mut pending_request = None;
        let mut hint = None;
        loop {
            // The daemon may end the call while the prompt is still open.
            let message = match pending_request.take() {
                None if !self.buffered_events.is_empty() => self.buffered_events.pop_front(),
                None => self.stream.events.message().await?,
                Some(request) => tokio::select! {
                    result = buffer_events(&mut self.stream.events, &mut self.buffered_events, &request) => {
                        result?;
                        continue;
                    }
                    decision = approver.resolve_request(&request, *frontend, observer.prompt_approval(&request)) => {
                        hint = decision.hint;
                        observer.on_answered(&request, &decision.answer);
                        self.send_answer(&request, decision.answer).await;
                        continue;
                    }
                },
            };
            frontend.show_checkpoint_progress(None, true);
            let no_result = || Error::Disconnected("the daemon ended the call without a result".into());
            match message.ok_or_else(no_result)?.event {
                Some(Event::Approval(request)) if !self.is_cancelled => match observer.find_stored_answer(&request) {
                    Some(answer) => {
                        let answer = ApprovalAnswer { approval_id: request.approval_id, ..answer };
                        self.send_request(Request::Answer(answer)).await;
                    }
                    None => pending_request = Some(request),
                },
                Some(Event::Variables(requested)) if self.loads_extensions => {
                    let values = collect_variables(&requested.names);
                    self.send_request(Request::Variables(v1::VariableValues { values })).await;
                }
                Some(Event::SubAgent(child)) => return Ok(CallProgress::SubAgent(child)),
                Some(Event::Checkpoint(event)) if event.warning.is_empty() => {
                    frontend.show_checkpoint_progress(Some(&event), true)
                }
                Some(Event::Checkpoint(event)) => frontend.show_notice(&event.warning),
                Some(Event::Started(v1::Started { input_offer: offer, .. })) => {
                    observer.on_started(CommandInput { requests: self.stream.requests.clone(), offer })?
                }
                Some(Event::Output(output)) => observer.on_output(output).await?,
                Some(Event::Result(result)) => {
                    return Ok(CallProgress::Result(ToolResult::new(result, hint).into()));
                }
                Some(Event::Approval(_) | Event::Variables(_)) | None => {}
            }
        }
    }

    async fn cancel(&mut self, observer: &mut impl CallObserver) -> Result<ToolResult> {
        self.is_cancelled = true;
        self.send_request(Request::Cancel(Cancel {})).await;
        loop {
            if let CallProgress::Result(result) = self.process_events(observer).await? {
                return Ok(*result);
            }
        }
    }

    /// Answers a host request by a separate RPC: the command is running, so unread input may block the call's stream.
    async fn send_answer(&self, request: &ApprovalRequest, answer: ApprovalAnswer) {
        if request.subject() != v1::Subject::Host
            || self.session.client.clone().answer_approval(answer.clone()).await.is_err()
        {
            self.send_request(Request::Answer(answer)).await;
        }
    }

    async fn send_request(&self, request: Request) {
        // Sending fails only after the call has ended, and the event stream then reports the cause.
        let _ = self.stream.requests.send(request).await;
    }
}

/// Buffers output and further requests so that they do not overwrite the prompt for `request`. Returns on any other
/// event.
async fn buffer_events(
    events: &mut Streaming<CallEvent>,
    buffered_events: &mut VecDeque<CallEvent>,
    request: &ApprovalRequest,
) -> Result<()> {
    while buffered_events.len() < MAX_BUFFERED_EVENTS {
        let message = events.message().await?;
        let is_deferrable = match message.as_ref().and_then(|message| message.event.as_ref()) {
            Some(Event::Output(_)) => true,
            // Another account's answer produces no event, so the next request may be the only indication of it.
            Some(Event::Approval(_) | Event::Variables(_)) => request.approver.is_empty(),
            _ => false,
        };
        buffered_events.extend(message);
        if !is_deferrable {
            return Ok(());
        }
    }
    future::pending().await
}

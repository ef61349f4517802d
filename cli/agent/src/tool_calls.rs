//! Runs the tool calls of one reply in order. Consecutive read-only calls run concurrently.

use futures_util::{StreamExt, stream};
use paddock_client::{CallObserver, ToolResult};
use paddock_proto::v1::{ErrorCode, Output, Report, Start, SubAgent};

use crate::{
    agent::Agent,
    error::Result,
    event::Event,
    history::{Message, ToolCall},
    model::Model,
};

const TRUNCATED_CALL_RESULT: &str = "Not run: your reply hit the output limit, so its calls may be incomplete. \
    Send them again in smaller pieces.";

const MAX_CONCURRENT_CALLS: usize = 8;

impl<M: Model> Agent<'_, M> {
    /// Records a result for every call. Once `status` is an error, the remaining calls are not run.
    pub(crate) async fn run_tool_calls(
        &mut self,
        mut calls: &[ToolCall],
        is_truncated: bool,
        mut status: Result<()>,
    ) -> Result<()> {
        self.failure_tracker.begin_reply();
        while !calls.is_empty() {
            status = status.and_then(|()| Ok(self.goal.cancellation.check()?));
            let results = match &status {
                Err(error) => vec![Ok(ToolResult::from_error(ErrorCode::Cancelled, format!("Not run: {error}.")))],
                Ok(()) if is_truncated => {
                    vec![Ok(ToolResult::from_error(ErrorCode::InvalidArguments, TRUNCATED_CALL_RESULT.into()))]
                }
                Ok(()) => self.run_next_batch(calls).await,
            };
            let (completed, rest) = calls.split_at(results.len());
            for (call, result) in completed.iter().zip(results) {
                let result = result.unwrap_or_else(|error| {
                    let result =
                        ToolResult::from_error(ErrorCode::Cancelled, format!("The call did not finish: {error}."));
                    if status.is_ok() {
                        status = Err(error);
                    }
                    result
                });
                status = status.and(self.record_result(call, result));
            }
            calls = rest;
        }
        status
    }

    /// Runs all leading read-only calls concurrently, or else only the first call.
    async fn run_next_batch(&self, calls: &[ToolCall]) -> Vec<Result<ToolResult>> {
        let mut read_only_count = 0;
        while calls.len() > 1 && read_only_count < calls.len() && self.is_read_only_call(&calls[read_only_count]).await
        {
            read_only_count += 1;
        }
        let runs = calls[..read_only_count.max(1)].iter().map(|call| self.run_tool_call(call, read_only_count > 1));
        stream::iter(runs).buffered(MAX_CONCURRENT_CALLS).collect().await
    }

    /// Asks the daemon about shell commands and sub-agents, whose access depends on the policy.
    async fn is_read_only_call(&self, call: &ToolCall) -> bool {
        let preview = async || {
            self.goal.cancellation.run_until_cancelled(self.goal.session.preview_call(self.build_start(call))).await
        };
        self.is_read_only_tool(call) || preview().await.is_ok_and(|preview| preview.only_reads)
    }

    fn is_read_only_tool(&self, call: &ToolCall) -> bool {
        self.tools.iter().any(|tool| tool.name == call.name && tool.read_only)
    }

    async fn run_tool_call(&self, call: &ToolCall, is_concurrent: bool) -> Result<ToolResult> {
        self.observer.on_event(&Event::ToolCall { call, is_concurrent })?;
        let start = Start { stream_output: !is_concurrent && self.observer.streams_output(), ..self.build_start(call) };
        match self.goal.session.call_tool(start, &mut AgentCallObserver(self), self.goal.cancellation).await {
            Err(paddock_client::Error::Rejected(reason)) => {
                Ok(ToolResult::from_error(ErrorCode::InvalidArguments, format!("Not run: {reason}")))
            }
            result => Ok(result?),
        }
    }

    fn record_result(&mut self, call: &ToolCall, mut result: ToolResult) -> Result<()> {
        let tracked = self.failure_tracker.record_result(call, self.is_read_only_tool(call), &mut result);
        let message = Message::Tool { id: call.id.clone(), text: result.text.clone(), is_error: result.is_error };
        let recorded = self.append_message(message);
        recorded.and(self.report_result(call, &result)).and(tracked)
    }
}

struct AgentCallObserver<'a, 'b, M>(&'a Agent<'b, M>);

impl<M: Model> CallObserver for AgentCallObserver<'_, '_, M> {
    async fn on_output(&mut self, output: Output) -> paddock_client::Result<()> {
        self.0.observer.on_output(&output.data)
    }

    async fn run_sub_agent(&mut self, child: SubAgent) -> paddock_client::Result<Report> {
        self.0.run_sub_agent(child).await
    }
}

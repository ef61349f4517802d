//! The state of one agent, and the operations that the loop, tool calls, checks and compaction share.

use std::{cell::Cell, time::Instant};

use paddock_client::{Cancellation, Session, ToolResult, escape};
use paddock_proto::v1::{Start, Tool};

use crate::{
    context::ContextWindow,
    error::Result,
    event::{Event, Observer},
    failure_tracker::FailureTracker,
    history::{History, Message, ToolCall},
    model::{Model, Reply, Request},
    outcome::RunStatistics,
};

/// Truncates `goal`, which is copied into the audit record of every call.
pub fn truncate_goal(goal: &str) -> String {
    escape::truncate(goal, 500)
}

/// The state that an agent and its sub-agents share for one goal.
pub struct Goal<'a, M> {
    pub text: &'a str,
    /// The 1-based index of the goal in the session.
    pub turn: u32,
    pub model: &'a M,
    pub session: &'a Session,
    pub cancellation: &'a Cancellation,
    pub statistics: RunStatistics,
}

pub struct Agent<'a, M> {
    pub(crate) goal: &'a Goal<'a, M>,
    pub(crate) history: &'a mut History,
    pub(crate) window: &'a mut ContextWindow,
    pub(crate) observer: &'a dyn Observer,
    /// The id of the child session. Set only for a sub-agent.
    pub(crate) child_session_id: Option<&'a str>,
    pub(crate) tools: Vec<Tool>,
    /// The 1-based index of the latest reply. A sub-agent keeps its parent's value.
    pub(crate) step: u32,
    pub(crate) sub_agent_count: Cell<u32>,
    pub(crate) failure_tracker: FailureTracker,
}

impl<'a, M: Model> Agent<'a, M> {
    pub fn new(
        goal: &'a Goal<M>,
        history: &'a mut History,
        window: &'a mut ContextWindow,
        observer: &'a dyn Observer,
    ) -> Self {
        let (sub_agents, repeats) = Default::default();
        Self {
            goal,
            history,
            window,
            observer,
            child_session_id: None,
            tools: Vec::new(),
            step: 0,
            sub_agent_count: sub_agents,
            failure_tracker: repeats,
        }
    }

    pub(crate) fn build_start(&self, call: &ToolCall) -> Start {
        let ToolCall { id, name, arguments } = call.clone();
        Start {
            session_id: self.child_session_id.unwrap_or_default().into(),
            tool: name,
            arguments_json: arguments,
            client_call_id: id,
            turn: self.goal.turn,
            step: self.step,
            goal: truncate_goal(self.goal.text),
            ..Start::default()
        }
    }

    pub(crate) fn report_result(&self, call: &ToolCall, result: &ToolResult) -> Result<()> {
        self.goal.statistics.record_result(call, result);
        self.observer.on_event(&Event::ToolResult { call, result })
    }

    /// Sends one request to the model, and records and reports its token usage.
    pub(crate) async fn send_request(&self, request: Request<'_>, observer: &dyn Observer) -> Result<Reply> {
        observer.on_event(&Event::ModelRequest)?;
        let started = Instant::now();
        let reply =
            self.goal.cancellation.run_until_cancelled(self.goal.model.request_reply(request, observer)).await?;
        let usage = reply.usage.unwrap_or_else(|| request.estimate_usage(&reply.message));
        self.goal.statistics.record_usage(usage);
        observer.on_event(&Event::Step { step: self.step, usage, elapsed_ms: started.elapsed().as_millis() })?;
        Ok(reply)
    }

    pub(crate) fn build_request(&self) -> Request<'_> {
        Request { history: self.history, tools: &self.tools }
    }

    pub(crate) fn append_message(&mut self, message: Message) -> Result<()> {
        let observed = self.observer.on_event(&Event::Message(&message));
        self.history.messages.push(message);
        observed
    }
}

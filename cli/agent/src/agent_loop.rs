//! The agent loop: requests a reply, runs its tool calls and appends their results, until the model finishes or a
//! budget is exhausted.

use crate::{
    agent::Agent,
    check::{self, Check},
    error::{Error, Result},
    history::Message,
    model::{Model, Reply, Request},
    outcome::Status,
};

const TRUNCATED_REPLY_NOTICE: &str = "Your reply hit the output limit and was cut off, and no call in it was run. \
    Go on from where it stopped, in smaller pieces.";

/// How many times the history is compacted after the provider reports a context overflow.
const MAX_COMPACTIONS: u32 = 4;

impl<M: Model> Agent<'_, M> {
    /// Runs the loop on `task`. On every return path, each tool call in the history has a result.
    pub async fn run_task(&mut self, task: &str, check: Option<&Check>) -> Result<Status> {
        self.append_message(Message::User { text: task.into() })?;
        let mut failed_check_count = 0;
        loop {
            self.goal.cancellation.check()?;
            if let Err(status) = self.goal.statistics.begin_step() {
                return Ok(status);
            }
            let Reply { message, is_truncated, .. } = self.request_reply().await?;
            let calls = message.calls.clone();
            let recorded = self.append_message(Message::Assistant(message));
            self.run_tool_calls(&calls, is_truncated, recorded).await?;

            let notice = match check {
                _ if !calls.is_empty() => continue,
                _ if is_truncated => TRUNCATED_REPLY_NOTICE.into(),
                None => return Ok(Status::Finished),
                Some(check) => match self.run_check(check).await? {
                    None => return Ok(Status::Finished),
                    Some(failure) if failed_check_count == check::MAX_RETRIES => {
                        return Ok(self.goal.statistics.record_failed_check(failure));
                    }
                    Some(failure) => {
                        failed_check_count += 1;
                        check.format_failure(&failure)
                    }
                },
            };
            self.append_message(Message::Notice { text: notice })?;
        }
    }

    async fn request_reply(&mut self) -> Result<Reply> {
        if self.child_session_id.is_none() {
            // During a goal, only a policy reload changes the tools. A failed call may indicate one.
            if self.step == 0 || self.history.has_failed_last_call() {
                self.tools = self.goal.cancellation.run_until_cancelled(self.goal.session.list_tools()).await?;
            }
            self.step += 1;
        }
        self.compact_if_needed().await?;
        let mut compaction_count = 0;
        let reply = loop {
            self.history.check_pairing().map_err(Error::InvalidHistory)?;
            match self.send_request(self.build_request(), self.observer).await {
                Err(Error::ContextOverflow(reason)) => {
                    compaction_count += 1;
                    self.window.record_overflow(self.history);
                    if compaction_count > MAX_COMPACTIONS || !self.compact_if_needed().await? {
                        return Err(Error::ContextOverflow(format!(
                            "{reason}; the conversation cannot be shortened further"
                        )));
                    }
                }
                reply => break reply?,
            }
        };
        self.window.calibrate(Request { history: self.history, tools: &self.tools }, reply.usage);
        self.goal.statistics.end_step(self.child_session_id.is_none().then_some(&reply.message.text));
        Ok(reply)
    }
}

//! The statistics and the outcome of a run.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use paddock_client::{CancelReason, ToolResult, escape};
use serde::Serialize;

use crate::{
    error::{Error, Result},
    history::ToolCall,
    model::Usage,
};

const MAX_REFUSALS: usize = 100;
const MAX_REASON_CHARS: usize = 300;

/// Checked before each model request. The time limit is enforced by `Cancellation`, since it can expire at any point.
#[derive(Clone, Copy)]
pub struct Budget {
    pub steps: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Finished,
    StepBudget,
    TokenBudget,
    TimeBudget,
    VerifyFailed,
    Interrupted,
    #[default]
    Error,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub status: Status,
    /// The number of model replies, including those to sub-agents.
    pub steps: u64,
    pub tokens: u64,
    pub tokens_estimated: bool,
    /// The text of the last reply.
    pub text: String,
    pub session: Option<String>,
    pub conversation: Option<String>,
    pub refused: u64,
    pub refusals: Vec<Refusal>,
    pub changed_files: BTreeSet<String>,
    /// The paths that `--undo-on-failure` restored and removed from `changed_files`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undone: Vec<String>,
    /// The paths that `--undo-on-failure` could not restore. `.` stands for any path.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub not_undone: BTreeSet<String>,
    /// The output of the verification command, if its failure ended the goal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
    pub error: Option<String>,
    /// No further goal can run in this session.
    #[serde(skip)]
    pub is_fatal: bool,
}

#[derive(Serialize)]
pub struct Refusal {
    pub call: String,
    pub reason: String,
}

impl Outcome {
    pub fn with_cancellation(self, reason: CancelReason) -> Self {
        Self { status: if reason == CancelReason::Deadline { Status::TimeBudget } else { Status::Interrupted }, ..self }
    }

    fn with_error(self, error: &Error) -> Self {
        if let Error::Client(paddock_client::Error::Cancelled(reason)) = error {
            return self.with_cancellation(*reason);
        }
        let is_fatal = matches!(error, Error::Client(error) if error.is_fatal());
        Self { status: Status::Error, error: Some(error.to_string()), is_fatal, ..self }
    }
}

/// The counters that an agent and its sub-agents share.
pub struct RunStatistics {
    budget: Budget,
    /// Incremented before the request, so that concurrent sub-agents cannot exceed the step budget.
    started_step_count: Cell<u64>,
    outcome: RefCell<Outcome>,
}

impl RunStatistics {
    pub fn new(budget: Budget) -> Self {
        Self { budget, started_step_count: Cell::new(0), outcome: RefCell::default() }
    }

    pub fn record_failed_check(&self, result: String) -> Status {
        self.outcome.borrow_mut().failed_check = Some(result);
        Status::VerifyFailed
    }

    /// The error names the exhausted budget.
    pub fn begin_step(&self) -> Result<(), Status> {
        if self.started_step_count.get() >= self.budget.steps {
            return Err(Status::StepBudget);
        }
        if self.outcome.borrow().tokens >= self.budget.tokens {
            return Err(Status::TokenBudget);
        }
        self.started_step_count.update(|steps| steps + 1);
        Ok(())
    }

    pub fn end_step(&self, text: Option<&String>) {
        let mut outcome = self.outcome.borrow_mut();
        outcome.steps += 1;
        if let Some(text) = text {
            outcome.text.clone_from(text);
        }
    }

    pub fn record_usage(&self, usage: Usage) {
        let mut outcome = self.outcome.borrow_mut();
        outcome.tokens = outcome.tokens.saturating_add(usage.prompt_tokens).saturating_add(usage.completion_tokens);
        outcome.tokens_estimated |= usage.estimated;
    }

    pub fn record_result(&self, call: &ToolCall, result: &ToolResult) {
        let mut outcome = self.outcome.borrow_mut();
        outcome.changed_files.extend(result.changed_files.iter().cloned());
        let reason = match result.error.is_refusal() {
            true => Some(result.text.clone()),
            false => {
                (!result.blocked_hosts.is_empty()).then(|| format!("Blocked: {}", result.blocked_hosts.join(", ")))
            }
        };
        if let Some(reason) = reason {
            outcome.refused += 1;
            let reason = escape::truncate(reason.trim(), MAX_REASON_CHARS);
            outcome.refusals.push(Refusal { call: call.format_summary(), reason });
            outcome.refusals.truncate(MAX_REFUSALS);
        }
    }

    pub fn into_outcome(self, result: Result<Status>) -> Outcome {
        let outcome = self.outcome.into_inner();
        match result {
            Ok(status) => Outcome { status, ..outcome },
            Err(error) => outcome.with_error(&error),
        }
    }
}

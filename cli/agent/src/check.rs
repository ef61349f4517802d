//! The `--verify` command, which must succeed before a goal counts as finished.

use paddock_client::{CallObserver, Cancellation, Session};
use paddock_proto::v1::{ApprovalAnswer, ApprovalRequest, Finding, Output, Start};
use serde_json::json;

use crate::{
    agent::Agent,
    error::{Error, Result},
    event::{Event, Observer},
    history::ToolCall,
    model::Model,
};

/// How many failures are returned to the model before the goal fails.
pub const MAX_RETRIES: u32 = 3;

pub const CALL_ID: &str = "verify";

pub struct Check {
    pub line: String,
    approval: Option<(ApprovalRequest, ApprovalAnswer)>,
}

impl Check {
    /// Authorizes `line` without running it, so that a refusal is known before any tokens are spent.
    pub async fn authorize(line: &str, session: &Session, cancellation: &Cancellation) -> Result<Self> {
        let mut check = Self { line: line.into(), approval: None };
        let ToolCall { id, name, arguments } = check.build_call();
        let start =
            Start { tool: name, arguments_json: arguments, client_call_id: id, decide_only: true, ..Start::default() };
        let result = session.call_tool(start, &mut check, cancellation).await?;
        cancellation.check()?;
        if result.is_error {
            let hint = result.hint.map_or_default(|hint| format!("\n{hint}"));
            let reason = if result.refusal_reason.is_empty() { result.text } else { result.refusal_reason };
            return Err(Error::CheckRefused { line: check.line, reason: format!("{}{hint}", reason.trim_end()) });
        }
        Ok(check)
    }

    /// Formats the notice for the model from the command's `result`.
    pub(crate) fn format_failure(&self, result: &str) -> String {
        format!("The work is not done: the check `{}` fails. Fix the cause, not the check.\n\n{result}", self.line)
    }

    fn build_call(&self) -> ToolCall {
        ToolCall { id: CALL_ID.into(), name: "run_shell".into(), arguments: json!({"command": self.line}).to_string() }
    }
}

impl CallObserver for Check {
    fn on_answered(&mut self, request: &ApprovalRequest, answer: &ApprovalAnswer) {
        self.approval = Some((request.clone(), answer.clone()));
    }
}

impl<M: Model> Agent<'_, M> {
    /// Runs the command. Returns its output if it fails.
    pub(crate) async fn run_check(&self, check: &Check) -> Result<Option<String>> {
        let (call, observer) = (check.build_call(), self.observer);
        observer.on_event(&Event::Note { text: "Checking the work." })?;
        observer.on_event(&Event::ToolCall { call: &call, is_concurrent: false })?;
        let start = Start { stream_output: observer.streams_output(), ..self.build_start(&call) };
        let result =
            self.goal.session.call_tool(start, &mut CheckObserver { check, observer }, self.goal.cancellation).await?;
        self.report_result(&call, &result)?;
        self.goal.cancellation.check()?;
        Ok(result.is_error.then_some(result.text))
    }
}

struct CheckObserver<'a> {
    check: &'a Check,
    observer: &'a dyn Observer,
}

impl CallObserver for CheckObserver<'_> {
    async fn on_output(&mut self, output: Output) -> paddock_client::Result<()> {
        self.observer.on_output(&output.data)
    }

    /// Reuses the earlier approval unless the script audit has new findings: the model may have changed the scripts
    /// since.
    fn find_stored_answer(&self, request: &ApprovalRequest) -> Option<ApprovalAnswer> {
        let (approved, answer) = self.check.approval.as_ref()?;
        let was_approved = |finding: &Finding| {
            approved.findings.iter().any(|known| *finding == Finding { line: finding.line, ..known.clone() })
        };
        (request.command == approved.command && request.findings.iter().all(was_approved)).then(|| answer.clone())
    }
}

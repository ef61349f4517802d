//! `job_output`, `job_input` and `job_stop`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paddock_policy::Access;
use paddock_proto::v1::{CallResult, ErrorCode};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::process::capture::{Capture, truncate_text};
use crate::session::jobs::Job;
use crate::tools::context::CallContext;
use crate::tools::job_runner::{report_job, wait_for_job};
use crate::tools::tool::{BuiltInTool, CallPlan, Tool, ToolMetadata};

const OUTPUT: &str = "job_output";
const INPUT: &str = "job_input";
const STOP: &str = "job_stop";

const DEFAULT_UNTIL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a job has to accept its input, and then to respond.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(250);
/// The whole input must fit in the audit log, because a job may execute it.
const MAX_INPUT_BYTES: usize = 128 << 10;

#[derive(Deserialize, JsonSchema)]
pub struct OutputArguments {
    /// Seconds to wait for the job to end. Default 0, or 30 with `until`.
    wait: Option<f64>,
    /// Stop waiting once the new output holds this text.
    until: Option<String>,
    /// The job's number.
    job: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct InputArguments {
    /// Sent as it is, so end a line with a newline.
    #[serde(default)]
    text: String,
    /// Then end the input.
    #[serde(default)]
    close: bool,
    /// The job's number.
    job: u64,
}

#[derive(Deserialize, JsonSchema)]
pub struct StopArguments {
    /// The job's number.
    job: u64,
}

pub struct JobOutput;

impl BuiltInTool for JobOutput {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata {
            name: OUTPUT,
            description: "Get a background job's new output and its state. Without `job`, list the jobs.",
            access: Some(Access::Read),
        }
    }
}

#[async_trait]
impl Tool for JobOutput {
    type Arguments = OutputArguments;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        if arguments.wait.is_some_and(|seconds| seconds < 0.0) {
            return Err(BrokerError::invalid_tool_arguments(format!(
                "{OUTPUT}: bad argument `wait`: it must be 0 seconds or more."
            )));
        }
        arguments.job.map(|id| find_job(call, id)).transpose()?;
        Ok(CallPlan::for_access(Access::Read))
    }

    async fn execute(&self, arguments: Self::Arguments, _: Permit, call: &mut CallContext) -> Result<CallResult> {
        let OutputArguments { job, wait, until } = arguments;
        let Some(id) = job else { return Ok(CallResult { text: list_jobs(call), ..CallResult::default() }) };
        let job = find_job(call, id)?;
        let wait = match wait {
            None => until.as_ref().map_or(Duration::ZERO, |_| DEFAULT_UNTIL_TIMEOUT),
            Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        };
        // A server that starts quickly has printed the text before any call waits for it.
        if until.as_ref().is_some_and(|text| job.state.borrow().opening.contains(text)) {
            let note = "That text is in the output that came with the job's start.";
            return Ok(report_job(call, &job, vec![note.into()]).await);
        }
        let is_complete = |unread: &Capture| until.as_ref().is_some_and(|text| unread.contains(text.as_bytes()));
        let wait = wait.min(call.policy.limits().max_timeout);
        wait_for_job(call, &job, wait, is_complete).await?;
        Ok(report_job(call, &job, Vec::new()).await)
    }
}

pub struct JobInput;

impl BuiltInTool for JobInput {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata { name: INPUT, description: "Write to a background job's standard input.", access: None }
    }
}

#[async_trait]
impl Tool for JobInput {
    type Arguments = InputArguments;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        if arguments.text.len() > MAX_INPUT_BYTES {
            return Err(BrokerError::invalid_tool_arguments(format!(
                "{INPUT}: bad argument `text`: it is longer than {MAX_INPUT_BYTES} bytes."
            )));
        }
        Ok(CallPlan::for_access(find_job(call, arguments.job)?.access))
    }

    async fn execute(&self, arguments: Self::Arguments, _: Permit, call: &mut CallContext) -> Result<CallResult> {
        let InputArguments { job, text, close } = arguments;
        let job = find_job(call, job)?;
        let (mut rest, seen) = (text.as_bytes(), job.state.borrow().unread.get_total_bytes());
        let write = async {
            let mut stdin = job.stdin.lock().await;
            stdin.write(&mut rest).await?;
            if close {
                stdin.close().await;
            }
            std::io::Result::Ok(())
        };
        let (error, reason) = match timeout(WRITE_TIMEOUT, write).await {
            Ok(Ok(())) => {
                wait_for_job(call, &job, RESPONSE_TIMEOUT, |unread| !close && unread.get_total_bytes() > seen).await?;
                return Ok(report_job(call, &job, Vec::new()).await);
            }
            Ok(Err(_)) => (ErrorCode::CommandFailed, "its input is closed"),
            Err(_) => (ErrorCode::TimedOut, "it is not reading"),
        };
        let (id, taken, status) = (job.id, text.len() - rest.len(), job.describe_status());
        Err(BrokerError::CallFailed(
            error,
            format!("Job {id} took {taken} of {} bytes: {reason}. It {status}.", text.len()),
        ))
    }
}

pub struct JobStop;

impl BuiltInTool for JobStop {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata { name: STOP, description: "Stop a background job and all that it started.", access: None }
    }
}

#[async_trait]
impl Tool for JobStop {
    type Arguments = StopArguments;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        Ok(CallPlan::for_access(find_job(call, arguments.job)?.access))
    }

    async fn execute(&self, arguments: Self::Arguments, _: Permit, call: &mut CallContext) -> Result<CallResult> {
        let job = find_job(call, arguments.job)?;
        job.stop.notify_one();
        job.wait_until(|_| false).await;
        Ok(CallResult { error: ErrorCode::Unspecified.into(), ..report_job(call, &job, Vec::new()).await })
    }
}

fn find_job(call: &CallContext, id: u64) -> Result<Arc<Job>> {
    let job = call.session.jobs.list_all().into_iter().find(|job| job.id == id);
    job.ok_or_else(|| {
        BrokerError::CallFailed(ErrorCode::NotFound, format!("There is no job {id}.\n{}", list_jobs(call)))
    })
}

fn list_jobs(call: &CallContext) -> String {
    let line =
        |job: &Arc<Job>| format!("Job {} {}: {}", job.id, job.describe_status(), job.summary.replace('\n', "; "));
    let lines: Vec<_> = call.session.jobs.list_all().iter().map(line).collect();
    match lines.is_empty() {
        true => "This session has no jobs.".into(),
        false => truncate_text(&lines.join("\n"), call.policy.limits().output),
    }
}

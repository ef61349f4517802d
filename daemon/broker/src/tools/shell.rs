//! `run_shell`: runs a bash line in the foreground or as a job.

use std::time::Duration;

use async_trait::async_trait;
use paddock_messages::Command;
use paddock_policy::{Action, Authorization, MAX_LINE_BYTES, Policy};
use paddock_proto::v1::CallResult;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::approvals::question::Question;
use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::tools::command::run_command;
use crate::tools::context::CallContext;
use crate::tools::job_runner::start_job;
use crate::tools::tool::{BuiltInTool, CallPlan, Locking, Tool, ToolMetadata};

pub const NAME: &str = paddock_audit::event::SHELL_TOOL;

#[derive(Deserialize, JsonSchema)]
pub struct ShellArguments {
    /// The line to run.
    command: String,
    timeout: Option<f64>,
    #[serde(default)]
    background: bool,
}

pub struct RunShell;

impl BuiltInTool for RunShell {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata {
            name: NAME,
            description: "Run a bash line in the workspace, in a sandbox. Each call starts afresh in the workspace's \
                top directory, and whatever it leaves running is stopped. The policy may refuse a command or ask the \
                user first.",
            access: None,
        }
    }

    fn customize_schema(&self, schema: &Value, policy: &Policy) -> Option<Value> {
        let mut schema = schema.clone();
        let limits = policy.limits();
        let [default, max, job_max] =
            [limits.timeout, limits.max_timeout, limits.job_timeout].map(|it| it.as_secs_f64());
        let properties = &mut schema["properties"];
        properties["timeout"]["description"] = format!("In seconds. Default {default}, at most {max}.").into();
        properties["background"]["description"] = format!(
            "Start a job, such as a server or a watcher, that runs on for up to {job_max} s. Later commands reach it on \
             localhost. Do not add `&`.").into();
        Some(schema)
    }
}

#[async_trait]
impl Tool for RunShell {
    type Arguments = ShellArguments;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        let line = &arguments.command;
        let reject =
            |problem: &str| Err(BrokerError::invalid_tool_arguments(format!("{NAME}: bad argument {problem}.")));
        if line.trim().is_empty() || line.contains('\0') {
            return reject("`command`: it is empty or holds a NUL character");
        }
        if line.len() > MAX_LINE_BYTES {
            return reject(&format!("`command`: it is longer than {MAX_LINE_BYTES} bytes; write a file and run that"));
        }
        if arguments.timeout.is_some_and(|seconds| seconds <= 0.0) {
            return reject("`timeout`: it must be more than 0 seconds");
        }
        call.active_call.set_summary(line);
        // An invalid environment must fail the call before anyone is asked to approve it.
        call.variables = call.build_environment()?;
        // An interpreter could read code from its input, and the policy cannot analyze that code.
        call.has_input = arguments.background || call.start.stream_input || call.start.terminal.is_some();
        call.record.call.has_input = call.has_input;
        call.record.call.decide_only = call.start.decide_only;
        let locking =
            if call.start.decide_only { Locking::None } else { Locking::CheckpointWorkspace { summary: line.clone() } };
        Ok(CallPlan::new(Action::RunShell { line: line.clone() }, locking))
    }

    async fn build_question(
        &self,
        arguments: &mut Self::Arguments,
        authorization: &Authorization,
        _: &mut CallContext,
    ) -> Result<Option<Question>> {
        let analysis = authorization.analysis.as_ref().ok_or_else(create_no_analysis_error)?;
        Ok(Some(Question::for_command(&arguments.command, analysis)))
    }

    async fn execute(&self, arguments: Self::Arguments, permit: Permit, call: &mut CallContext) -> Result<CallResult> {
        if call.start.decide_only {
            return Ok(CallResult { text: "The command would run.".into(), ..CallResult::default() });
        }
        let limits = call.policy.limits();
        let (default_timeout, max_timeout) = match arguments.background || call.start.terminal.is_some() {
            true => (limits.job_timeout, limits.job_timeout),
            false => (limits.timeout, limits.max_timeout),
        };
        let timeout = arguments.timeout.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        let timeout = timeout.unwrap_or(default_timeout).min(max_timeout);
        let analysis = permit.get_analysis().ok_or_else(create_no_analysis_error)?;
        let command = Command {
            line: arguments.command,
            direct_arguments: analysis.direct.clone(),
            path_extension: analysis.path_extension.clone(),
            scripts: analysis
                .scripts
                .iter()
                .filter_map(|script| Some((script.path.clone()?, script.hash.clone())))
                .collect(),
            variables: std::mem::take(&mut call.variables),
            server_home_id: None,
            is_background: arguments.background,
        };
        match arguments.background {
            true => start_job(call, &permit, command, timeout).await,
            false => run_command(call, &permit, command, timeout, None).await,
        }
    }
}

fn create_no_analysis_error() -> BrokerError {
    BrokerError::Internal("the line was not analyzed".into())
}

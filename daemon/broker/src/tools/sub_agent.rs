//! `call_sub_agent`. The daemon grants a child session, and the client runs a model in it.

use async_trait::async_trait;
use paddock_policy::{Access, Action, Policy, Profile};
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::call_request::Request;
use paddock_proto::v1::{CallResult, ErrorCode, Report, SubAgent};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::process::capture::truncate_text;
use crate::process::client::ClientMessage;
use crate::session::CallScope;
use crate::tools::context::CallContext;
use crate::tools::registry::list_tools;
use crate::tools::tool::{BuiltInTool, CallPlan, Locking, Tool, ToolMetadata};

pub const NAME: &str = paddock_policy::SUB_AGENT_TOOL;

const MAX_TASK_BYTES: usize = 256 << 10;
/// The task goes into the audit record of each of the child's calls.
const MAX_RECORDED_TASK_CHARACTERS: usize = 300;

#[derive(Deserialize, JsonSchema)]
pub struct SubAgentArguments {
    profile: String,
    /// All that it needs to know: it sees none of this conversation.
    task: String,
}

/// Validates the arguments, and returns the profile with its effective access.
pub fn resolve_profile(
    scope: &CallScope,
    SubAgentArguments { profile: name, task }: &SubAgentArguments,
) -> Result<Profile, String> {
    if task.trim().is_empty() || task.len() > MAX_TASK_BYTES {
        return Err(format!("{NAME}: bad argument `task`: it is empty or longer than {MAX_TASK_BYTES} bytes."));
    }
    let policy = scope.get_policy();
    let Some(profile) = policy.find_profile(name) else {
        let known: Vec<_> = policy.profiles().iter().map(|profile| profile.name.as_str()).collect();
        return Err(format!("{NAME}: there is no profile {name:.60}. The profiles are {}.", known.join(", ")));
    };
    let has_writer = list_tools(scope).iter().any(|tool| !tool.read_only && profile.has_tool(&tool.name));
    Ok(Profile { read_only: profile.read_only || !has_writer, ..profile.clone() })
}

pub struct CallSubAgent;

impl BuiltInTool for CallSubAgent {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata {
            name: NAME,
            description: "Hand a task to a sub-agent and get its report. Use it for work whose details you do not \
                need, such as a wide search. Those that only read run side by side when called in one reply.",
            access: None,
        }
    }

    fn customize_schema(&self, schema: &Value, policy: &Policy) -> Option<Value> {
        let mut schema = schema.clone();
        let names: Vec<_> = policy.profiles().iter().map(|profile| &profile.name).collect();
        let profiles: Vec<_> = policy.profiles().iter().map(|it| format!("{}: {}", it.name, it.description)).collect();
        schema["properties"]["profile"] = json!({"type": "string", "enum": names, "description": profiles.join("\n")});
        Some(schema)
    }
}

#[async_trait]
impl Tool for CallSubAgent {
    type Arguments = SubAgentArguments;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        let profile = resolve_profile(&call.get_scope(), arguments).map_err(BrokerError::invalid_tool_arguments)?;
        let access = if profile.read_only { Access::Read } else { Access::Write };
        Ok(CallPlan::new(Action::StartSubAgent { profile: profile.name, access }, Locking::None))
    }

    async fn execute(&self, arguments: Self::Arguments, _: Permit, call: &mut CallContext) -> Result<CallResult> {
        let profile = resolve_profile(&call.get_scope(), &arguments).map_err(BrokerError::invalid_tool_arguments)?;
        let task = arguments.task;
        let session = call.session.clone();
        let report = tokio::select! {
            report = run_child(call, profile, task) => report,
            reason = session.wait_until_ended() => return Err(BrokerError::session_ended(reason)),
        };
        let Report { text, failed } = report.ok_or_else(|| call.session.create_cancellation_error())?;
        Ok(call.create_paged_result(if failed { ErrorCode::CommandFailed } else { ErrorCode::Unspecified }, &text))
    }
}

/// Keeps a child session open until the client sends its report. Returns `None` if it cancels or disconnects.
async fn run_child(call: &mut CallContext, profile: Profile, task: String) -> Option<Report> {
    let writer_lock = match profile.read_only {
        true => None,
        false => tokio::select! {
            writer_lock = call.session.children.writer_lock.clone().lock_owned() => Some(writer_lock),
            () = call.client.wait_until_cancelled() => return None,
        },
    };
    let parent = (call.session.id.as_str(), call.active_call.number);
    let (child, _alive) = call.session.children.add_child(
        parent,
        profile,
        truncate_text(&task, MAX_RECORDED_TASK_CHARACTERS),
        writer_lock,
    );
    let granted = SubAgent {
        session_id: child.id.clone(),
        profile: child.profile.name.clone(),
        task,
        instructions: child.profile.instructions.clone().unwrap_or_default(),
        tools: list_tools(&CallScope { child: Some(child.clone()), ..call.get_scope() }),
        read_only: child.profile.read_only,
    };
    call.client.events.send(Event::SubAgent(granted)).await;
    while call.client.requests.is_open() {
        match call.client.receive_message().await {
            ClientMessage::Request(Request::Report(report)) => return Some(report),
            ClientMessage::Cancelled => break,
            ClientMessage::Request(_) | ClientMessage::Closed => {}
        }
    }
    None
}

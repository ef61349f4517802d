//! The tools of plugins and MCP servers.

use std::sync::Arc;

use async_trait::async_trait;
use paddock_messages::Command;
use paddock_policy::{Access, Action, Authorization, ToolSource};
use paddock_proto::v1::{CallResult, ErrorCode};
use serde_json::{Map, Value};

use crate::approvals::question::Question;
use crate::checkpoints::describe_lost_changes;
use crate::error::Result;
use crate::extensions::plugin::Plugin;
use crate::extensions::source::quote_words;
use crate::mcp::server::{Outcome, Server};
use crate::pipeline::permit::Permit;
use crate::tools::command::{format_changes, run_command};
use crate::tools::context::CallContext;
use crate::tools::tool::{CallPlan, Locking, Tool};

pub struct PluginTool(pub Arc<Plugin>);

pub struct McpTool {
    pub server: Arc<Server>,
    /// The server's own name for the tool.
    pub tool: String,
}

#[async_trait]
impl Tool for PluginTool {
    type Arguments = Value;

    fn describe_action(&self, _: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        call.build_environment()?;
        let action = describe_provider_call(call, ToolSource::Plugin, &self.0.name, None, self.0.access);
        Ok(CallPlan::new(action, Locking::CheckpointWorkspace { summary: String::new() }))
    }

    fn parse_arguments(&self, name: &str, arguments: Value) -> Result<Value, String> {
        self.0.validate_arguments(parse_object(name, arguments)?).map_err(|problem| format!("{name}: {problem}."))
    }

    async fn build_question(
        &self,
        arguments: &mut Self::Arguments,
        authorization: &Authorization,
        call: &mut CallContext,
    ) -> Result<Option<Question>> {
        Ok(Some(Question::for_tool(&call.start.tool, arguments, &authorization.clone().into())))
    }

    async fn execute(&self, arguments: Self::Arguments, permit: Permit, call: &mut CallContext) -> Result<CallResult> {
        let (mut variables, words) = (call.build_environment()?, self.0.resolve_command());
        variables.insert("PADDOCK_PLUGIN_DIR".into(), self.0.get_directory().to_string_lossy().into());
        let command = Command {
            line: quote_words(&words),
            direct_arguments: Some(words),
            path_extension: Default::default(),
            scripts: Vec::new(),
            variables,
            server_home_id: None,
            is_background: false,
        };
        let (input, timeout) = (format!("{arguments}\n").into_bytes(), call.policy.limits().timeout);
        let mut result = run_command(call, &permit, command, timeout, Some(input)).await?;
        if let Some(output) = result.text.strip_suffix("[exit code 0]").filter(|output| !output.is_empty()) {
            result.text.truncate(output.len());
        }
        Ok(result)
    }
}

#[async_trait]
impl Tool for McpTool {
    type Arguments = Map<String, Value>;

    fn describe_action(&self, _: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        let Self { server, tool } = self;
        let action = describe_provider_call(call, ToolSource::Mcp, &server.name, Some(tool.clone()), server.access);
        // An HTTP server cannot reach the workspace.
        let locking =
            if server.is_program() { Locking::CheckpointWorkspace { summary: String::new() } } else { Locking::None };
        Ok(CallPlan::new(action, locking))
    }

    fn parse_arguments(&self, name: &str, arguments: Value) -> Result<Self::Arguments, String> {
        parse_object(name, arguments)
    }

    async fn build_question(
        &self,
        arguments: &mut Self::Arguments,
        authorization: &Authorization,
        call: &mut CallContext,
    ) -> Result<Option<Question>> {
        Ok(Some(Question::for_tool(&call.start.tool, &arguments.clone().into(), &authorization.clone().into())))
    }

    async fn execute(&self, arguments: Self::Arguments, permit: Permit, call: &mut CallContext) -> Result<CallResult> {
        let Self { server, tool } = self;
        let requester = call.create_requester();
        let outcome = call.run_unless_cancelled(server.call_tool(&permit, &requester, tool, arguments)).await;
        // The server may still be writing, and changes after the checkpoint would be attributed to the user.
        if call.write_lock.is_some() && matches!(outcome, Err(_) | Ok(Outcome::TimedOut(_))) {
            server.stop("a call was cancelled").await;
        }
        let (error, text) = match outcome? {
            Outcome::Answered { text, is_error: false } => (ErrorCode::Unspecified, text),
            Outcome::Answered { text, is_error: true } | Outcome::Failed(text) => (ErrorCode::CommandFailed, text),
            Outcome::TimedOut(text) => (ErrorCode::TimedOut, text),
        };
        let changed = call.finish_checkpoint().await;
        let lines = [format_changes(&changed, call.policy.limits().output / 8), describe_lost_changes(&changed)];
        let text = lines.into_iter().flatten().fold(text, |text, line| text + "\n" + &line);
        Ok(CallResult { changed_files: changed.paths, ..call.create_paged_result(error, &text) })
    }
}

/// Adds the provider to the call's audit record, and returns the action.
fn describe_provider_call(
    call: &mut CallContext,
    source: ToolSource,
    provider: &str,
    tool: Option<String>,
    access: Access,
) -> Action {
    let record = &mut call.record.call;
    (record.source, record.provider, record.provider_tool) = (Some(source.into()), Some(provider.into()), tool.clone());
    Action::CallProviderTool { source, provider: provider.into(), tool, access }
}

fn parse_object(name: &str, arguments: Value) -> Result<Map<String, Value>, String> {
    match arguments {
        Value::Object(object) => Ok(object),
        Value::Null => Ok(Map::new()),
        _ => Err(format!("{name}: the arguments must be a JSON object.")),
    }
}

//! The file tools, which the sandbox's file worker executes.

use async_trait::async_trait;
use paddock_messages::files::{FileToolOutput, ProposedChange, Request};
use paddock_messages::{ApplyChange, Exit, ProposeChange, RunFileTool, SandboxError, SandboxRequest, files};
use paddock_policy::{Access, Action, Authorization};
use paddock_proto::v1::{CallResult, ErrorCode, Page};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;

use crate::approvals::question::Question;
use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::process::diagnostics::{describe_exceeded_limit, describe_timeout};
use crate::sandbox_client::connection::PendingRequest;
use crate::session_context::StopReason;
use crate::tools::arguments;
use crate::tools::context::CallContext;
use crate::tools::tool::{BuiltInTool, CallPlan, Locking, Tool, ToolMetadata};

pub const LIST_DIR: FileTool<files::ListDir> =
    FileTool::new("list_dir", Request::ListDir, Access::Read, "List one directory. Directories end in /.");
pub const READ_FILE: FileTool<files::ReadFile> = FileTool::new(
    "read_file",
    Request::ReadFile,
    Access::Read,
    "Read a text file. A long file is cut, and the result says which offset continues. \
     File tools see the same paths as commands, such as /tmp and ~.",
);
pub const WRITE_FILE: FileTool<files::WriteFile> = FileTool::new(
    "write_file",
    Request::WriteFile,
    Access::Write,
    "Create a file, with any missing directories, or replace all of its content. To change a part, use edit_file.",
);
pub const EDIT_FILE: FileTool<files::EditFile> = FileTool::new(
    "edit_file",
    Request::EditFile,
    Access::Write,
    "Replace old_text with new_text in a file. old_text must match exactly once, spaces included, \
     unless replace_all is true.",
);
pub const MOVE_FILE: FileTool<files::MoveFile> = FileTool::new(
    "move_file",
    Request::MoveFile,
    Access::Write,
    "Move or rename a file, link or directory. Never overwrites.",
);
pub const DELETE_FILE: FileTool<files::DeleteFile> = FileTool::new(
    "delete_file",
    Request::DeleteFile,
    Access::Write,
    "Delete a file, a link (not its target) or a directory. One that is not empty needs recursive.",
);
pub const GREP: FileTool<files::Grep> = FileTool::new(
    "grep",
    Request::Grep,
    Access::Read,
    "Search in files; gives path:line:text. Skips dot-directories, untracked git-ignored files, \
     node_modules, __pycache__ and *.log unless path or glob names them, and binaries.",
);
pub const FIND_FILES: FileTool<files::FindFiles> = FileTool::new(
    "find_files",
    Request::FindFiles,
    Access::Read,
    "Find files by name. Skips dot-directories, untracked git-ignored files, \
     node_modules, __pycache__ and *.log unless path or pattern names them.",
);
pub const REMEMBER: FileTool<files::Remember> = FileTool::new(
    "remember",
    Request::Remember,
    Access::Write,
    "Add a note to AGENTS.md, which is shown in every later conversation. For what the user asks you to keep.",
);

/// `A` is the tool's argument struct.
pub struct FileTool<A> {
    name: &'static str,
    create_request: fn(A) -> Request,
    access: Access,
    description: &'static str,
}

impl<A> FileTool<A> {
    const fn new(
        name: &'static str,
        create_request: fn(A) -> Request,
        access: Access,
        description: &'static str,
    ) -> Self {
        Self { name, create_request, access, description }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct FileArguments<A> {
    arguments: A,
    /// For a path in `workspace.reviewed`: the change that the user was asked to approve.
    #[serde(skip)]
    reviewed_change: Option<ProposedChange>,
}

impl<A: DeserializeOwned + JsonSchema + Clone + Send + Sync> BuiltInTool for FileTool<A> {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata { name: self.name, description: self.description, access: Some(self.access) }
    }
}

#[async_trait]
impl<A: DeserializeOwned + JsonSchema + Clone + Send + Sync> Tool for FileTool<A> {
    type Arguments = FileArguments<A>;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        let request = (self.create_request)(arguments.arguments.clone());
        let paths: Vec<_> = request.list_paths().into_iter().map(String::from).collect();
        call.record.call.paths.clone_from(&paths);
        let locking = Locking::CheckpointPaths { scope: (&request).into(), summary: paths.join(" ") };
        Ok(CallPlan::new(Action::CallFileTool { tool: self.name.into(), paths, access: self.access }, locking))
    }

    fn parse_arguments(&self, name: &str, arguments: Value) -> Result<Self::Arguments, String> {
        let parsed: Self::Arguments = arguments::parse(name, arguments)?;
        (self.create_request)(parsed.arguments.clone())
            .validate()
            .map_err(|problem| format!("{name}: bad argument {problem}."))?;
        Ok(parsed)
    }

    async fn build_question(
        &self,
        arguments: &mut Self::Arguments,
        authorization: &Authorization,
        call: &mut CallContext,
    ) -> Result<Option<Question>> {
        let request = ProposeChange { request: (self.create_request)(arguments.arguments.clone()) };
        let pending = call.session.send_control_request(request, Vec::new())?;
        let change = match wait_for_worker(call, pending).await? {
            (Ok(change), _) => arguments.reviewed_change.insert(change),
            (Err(output), notes) => {
                let result = convert_output(*output, notes);
                return Err(BrokerError::CallFailed(result.error(), result.text));
            }
        };
        let verdict = authorization.clone().into();
        Ok((!change.diff.is_empty()).then(|| Question::for_file_change(&change.path, &change.diff, &verdict)))
    }

    async fn execute(&self, arguments: Self::Arguments, permit: Permit, call: &mut CallContext) -> Result<CallResult> {
        let (output, notes) = match arguments.reviewed_change {
            Some(change) => {
                let pending = call.session.execute_request(&permit, ApplyChange { change }, Vec::new())?;
                wait_for_worker(call, pending).await?
            }
            None => {
                let request = RunFileTool { request: (self.create_request)(arguments.arguments) };
                let pending = call.session.execute_request(&permit, request, Vec::new())?;
                wait_for_worker(call, pending).await?
            }
        };
        Ok(convert_output(output, notes))
    }
}

/// Returns the file worker's response and its notes.
async fn wait_for_worker<R: SandboxRequest>(
    call: &mut CallContext,
    mut pending: PendingRequest<R>,
) -> Result<(R::Response, Vec<String>)> {
    let timeout = call.policy.limits().timeout;

    let (reply, stop_reason) =
        call.session.receive_or_stop(&mut pending, sleep(timeout), call.client.wait_until_cancelled()).await?;
    match (reply.result, stop_reason) {
        (Ok(response), _) => Ok((response, reply.notes)),
        (_, Some(StopReason::TimedOut)) => {
            Err(BrokerError::CallFailed(ErrorCode::TimedOut, describe_timeout(&call.start.tool, timeout, &call.policy)))
        }
        (_, Some(StopReason::Cancelled)) => Err(call.session.create_cancellation_error()),
        (Err(SandboxError::WorkerExited(Exit { limit: Some(limit), .. })), None) => {
            Err(BrokerError::CallFailed(ErrorCode::LimitExceeded, describe_exceeded_limit(limit, false, &call.policy)))
        }
        (Err(error), None) => Err(error.into()),
    }
}

fn convert_output(output: FileToolOutput, notes: Vec<String>) -> CallResult {
    let FileToolOutput { text, error, changed_files, diff, page, match_count, .. } = output;
    let text = notes.iter().fold(text, |text, note| text + "\n" + note);
    let page = page.map(|(content_bytes, next_offset)| Page { content_bytes, next_offset });
    CallResult { text, error, changed_files, diff, page, notes, match_count, ..CallResult::default() }
}

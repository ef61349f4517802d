//! Asks the user to approve the protected files that a checkout could not update.
//!
//! Each step is an ordinary call with its own audit records: a command reads the new version, and a file tool writes it.

use std::path::Path;

use paddock_messages::text::format_path;
use paddock_messages::{StaleFile, TakeStaleFiles};
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::{CallEvent, CallResult, ErrorCode, Start, Stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::pipeline::result::append_note;
use crate::pipeline::run_call;
use crate::process::client::CallChannel;
use crate::tools::context::CallContext;
use crate::tools::shell;

/// A larger change cannot be displayed for approval.
const MAX_BLOB_BYTES: usize = 256 << 10;

/// Creates the context of a further call in the same scope.
pub trait CreateCall: Fn(Start, CallChannel) -> Box<CallContext> + Sync {}
impl<F: Fn(Start, CallChannel) -> Box<CallContext> + Sync> CreateCall for F {}

/// Adds a note to `result` for each file that `call` has left stale.
pub async fn update_stale_files(
    call: &mut CallContext,
    mut result: CallResult,
    create_call: &impl CreateCall,
) -> CallResult {
    let Ok(mut pending) = call.session.send_control_request(TakeStaleFiles {}, Vec::new()) else { return result };
    let stale_files = pending.receive_response().await.and_then(|reply| reply.result.ok());
    let mut is_cancelled = result.error() == ErrorCode::Cancelled;
    for file in stale_files.unwrap_or_default() {
        let path = file.path.strip_prefix(&call.session.workspace).unwrap_or(&file.path);
        let (name, quoted) = (format_path(path), quote_path(path));
        let outcome = if is_cancelled { None } else { update_file(call, &file, path, create_call).await };
        is_cancelled |= outcome == Some(ErrorCode::Cancelled);
        let note = match (outcome == Some(ErrorCode::Unspecified), &file.blob) {
            (true, _) => format!("{name} now matches the checked-out commit: the user approved the change."),
            (false, Some(_)) => format!(
                "{name} is protected, so it does not match the checked-out commit. Do not commit it. Ask the user to run \
                 outside the sandbox: rm -f {quoted} && git checkout -- {quoted}"
            ),
            (false, None) => format!(
                "{name} is protected, so it remains although the checked-out commit lacks it. Ask the user to delete it."
            ),
        };
        result = append_note(result, Some(note));
    }
    result
}

/// Returns the file tool's error code, or `None` if it was not called.
async fn update_file(
    call: &mut CallContext,
    file: &StaleFile,
    path: &Path,
    create_call: &impl CreateCall,
) -> Option<ErrorCode> {
    let start = match &file.blob {
        None => build_start("delete_file", &json!({"path": path})),
        Some(blob) => {
            let worktree = file.worktree.strip_prefix(&call.session.workspace).unwrap_or(&file.worktree);
            build_start("write_file", &json!({"path": path, "content": read_blob(worktree, blob, create_call).await?}))
        }
    };
    let mut follow_up = create_call(start, std::mem::replace(&mut call.client, CallChannel::detached()));
    let result = Box::pin(run_call(&mut follow_up)).await;
    call.client = follow_up.client;
    result.ok().map(|result| result.error())
}

/// `None` if the blob is too large or not UTF-8, or if the policy does not allow the command without an approval.
async fn read_blob(worktree: &Path, blob: &str, create_call: &impl CreateCall) -> Option<String> {
    let option = if worktree.is_empty() { String::new() } else { format!(" -C {}", quote_path(worktree)) };
    let arguments = json!({"command": format!("git{option} cat-file blob {}", quote_path(blob.as_ref()))});
    let start = Start { stream_output: true, separate_stderr: true, ..build_start(shell::NAME, &arguments) };
    let (sender, mut events) = mpsc::channel(1);
    let mut follow_up = create_call(start, CallChannel::new(Box::pin(futures_util::stream::pending()), sender, None));
    let run = async move {
        let result = Box::pin(run_call(&mut follow_up)).await;
        follow_up.client.finish(result).await;
    };
    // Dropping `events` cancels the call.
    let collect = async move {
        let mut content = Vec::new();
        while let Some(Ok(CallEvent { event: Some(event) })) = events.recv().await {
            match event {
                Event::Output(output) if output.stream() == Stream::Stdout => content.extend(output.data),
                Event::Result(result) => {
                    return String::from_utf8(content).ok().filter(|_| result.exit_code == Some(0));
                }
                Event::Approval(_) => break,
                _ => {}
            }
            if content.len() > MAX_BLOB_BYTES {
                break;
            }
        }
        None
    };
    tokio::join!(run, collect).1
}

fn build_start(tool: &str, arguments: &Value) -> Start {
    Start { tool: tool.into(), arguments_json: arguments.to_string(), ..Start::default() }
}

fn quote_path(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

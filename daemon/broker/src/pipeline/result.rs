//! Converts the outcome of a call to its result and its `result` record.

use paddock_policy::Access;
use paddock_proto::v1::{CallResult, ChangeReport, ErrorCode};

use crate::error::{BrokerError, Result};
use crate::process::capture::truncate_text;
use crate::tools::context::CallContext;

/// An error that concerns only this call becomes a result. Any other error ends the client's stream.
pub fn convert_outcome(call: &CallContext, outcome: Result<CallResult>) -> Result<CallResult> {
    let limit = call.policy.limits().output;
    let fail = |code: ErrorCode, text: &str| CallResult {
        text: truncate_text(text, limit),
        error: code.into(),
        ..CallResult::default()
    };
    let refuse = |code, prefix: &str, reason: &str| CallResult {
        refusal_reason: truncate_text(reason, limit),
        ..fail(code, &format!("{prefix}{reason}"))
    };
    let mut result = match outcome {
        Ok(result) => result,
        Err(BrokerError::Denied(reason)) => refuse(ErrorCode::Denied, "", &format!("Refused: {reason}")),
        Err(BrokerError::NotRun(code, reason)) => refuse(code, "Not run: ", &reason),
        Err(BrokerError::AuditShareExceeded(reason)) => {
            refuse(ErrorCode::LimitExceeded, "Not run: ", &format!("{reason}."))
        }
        Err(BrokerError::CallFailed(code, text)) => fail(code, &text),
        Err(BrokerError::Internal(message)) => {
            // A client that streams the output shows only the notes.
            let result = fail(ErrorCode::Internal, &format!("Paddock failed: {message}"));
            CallResult { notes: vec![result.text.clone()], ..result }
        }
        Err(error) => return Err(error),
    };
    result.elapsed_micros = call.start_time.elapsed().as_micros() as u64;
    // After a reload, the sandbox still truncates to the limit that it was built with.
    if limit < call.session.session_policy.first.limits().output {
        result.text = truncate_text(&result.text, limit);
    }
    Ok(result)
}

pub fn append_note(mut result: CallResult, note: Option<String>) -> CallResult {
    if let Some(note) = note {
        result.text = format!("{}\n{note}", result.text);
        result.notes.push(note);
    }
    result
}

pub fn record_result(call: &mut CallContext, result: &Result<CallResult>) {
    let outcome = &mut call.record.outcome;
    outcome.elapsed_micros =
        result.as_ref().map_or_else(|_| call.start_time.elapsed().as_micros() as u64, |result| result.elapsed_micros);
    match result {
        Ok(result) => {
            (outcome.error, outcome.exit_code) = (result.error(), result.exit_code);
            (outcome.text, outcome.changed_files) = (result.text.clone(), result.changed_files.clone());
        }
        Err(error) => (outcome.error, outcome.text) = (get_error_code(error), error.to_string()),
    }
    call.record.record_result();
}

/// Writes the `result` record of a diff or an undo.
pub fn record_history_result(call: &mut CallContext, report: &Result<ChangeReport>, access: Access) {
    let record = &mut call.record;
    let files = report.iter().flat_map(|report| &report.files).filter(|_| access == Access::Write);
    let changed = files.flat_map(|file| [&file.old_path, &file.path]).filter(|path| !path.is_empty());
    record.outcome.error = report.as_ref().err().map_or(ErrorCode::Unspecified, get_error_code);
    record.outcome.elapsed_micros = call.start_time.elapsed().as_micros() as u64;
    record.outcome.changed_files = changed.take(MAX_RECORDED_PATHS).cloned().collect();
    record.outcome.text = report.as_ref().map_or_else(|error| error.to_string(), describe_report);
    record.record_result();
}

const MAX_RECORDED_PATHS: usize = 1000;

fn get_error_code(error: &BrokerError) -> ErrorCode {
    match error {
        BrokerError::Denied(_) => ErrorCode::Denied,
        BrokerError::NotRun(code, _) | BrokerError::CallFailed(code, _) => *code,
        BrokerError::AuditShareExceeded(_) => ErrorCode::LimitExceeded,
        BrokerError::InvalidArgument(_) => ErrorCode::InvalidArguments,
        BrokerError::ResourceExhausted(_) => ErrorCode::LimitExceeded,
        BrokerError::Unavailable(_) | BrokerError::Transport(..) | BrokerError::Aborted(_) => ErrorCode::Cancelled,
        _ => ErrorCode::Internal,
    }
}

fn describe_report(
    ChangeReport { session_id, span, files, conflicts, lost, interrupted, .. }: &ChangeReport,
) -> String {
    let (files, conflicts, suffix) = (files.len(), conflicts.len(), if *interrupted { ", interrupted" } else { "" });
    format!("session {session_id} {span}: {files} files, {conflicts} conflicts, {} lost{suffix}", lost.len())
}

//! The result of a tool call, in the format that `--json` prints.

use paddock_proto::v1::{CallResult, ErrorCode, Page};
use serde::{Serialize, Serializer};

#[derive(Clone, Default, Serialize)]
pub struct ToolResult {
    /// The text for the model. The other fields are for users and scripts.
    pub text: String,
    pub is_error: bool,
    #[serde(serialize_with = "error_name")]
    pub error: ErrorCode,
    pub exit_code: Option<i32>,
    pub notes: Vec<String>,
    /// The flag that would have approved the command.
    pub hint: Option<String>,
    pub changed_files: Vec<String>,
    pub blocked_hosts: Vec<String>,
    pub diff: String,
    pub elapsed_ms: f64,
    #[serde(skip)]
    pub page: Option<Page>,
    /// Empty if the daemon does not report it.
    #[serde(skip)]
    pub refusal_reason: String,
    #[serde(skip)]
    pub match_count: Option<u64>,
}

impl ToolResult {
    pub(crate) fn new(result: CallResult, hint: Option<String>) -> Self {
        // An unknown error code must not be treated as success.
        let error = ErrorCode::try_from(result.error).unwrap_or(ErrorCode::Internal);
        Self {
            text: result.text,
            is_error: error != ErrorCode::Unspecified,
            error,
            exit_code: result.exit_code,
            notes: result.notes,
            hint,
            changed_files: result.changed_files,
            blocked_hosts: result.blocked_hosts,
            diff: result.diff,
            elapsed_ms: result.elapsed_micros as f64 / 1000.0,
            page: result.page,
            refusal_reason: result.refusal_reason,
            match_count: result.match_count,
        }
    }

    /// Creates the result of a call for which the daemon returned none.
    pub fn from_error(error: ErrorCode, text: String) -> Self {
        Self { text, is_error: true, error, ..Self::default() }
    }
}

/// Serializes a name such as `not_approved`, or null for success.
fn error_name<S: Serializer>(error: &ErrorCode, serializer: S) -> Result<S::Ok, S::Error> {
    error.word().serialize(serializer)
}

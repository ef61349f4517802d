//! Reports the result of `paddock exec` and maps it to an exit code.

use paddock_client::{CancelReason, Cancellation, ToolResult};
use paddock_proto::v1::ErrorCode;

use crate::{
    exit_code::{self, EXEC_FAILED},
    terminal,
};

const EXIT_TIMED_OUT: u8 = 124;

const EXIT_REFUSED: u8 = 126;

/// Prints the notes and the hint of `result`, and returns the exit code.
pub fn report_result(result: &ToolResult, has_started: bool, cancellation: &Cancellation) -> u8 {
    // `result.text` duplicates the streamed output, unless the command never started.
    if !has_started && result.is_error {
        terminal::print_notice(&result.text);
    } else {
        result.notes.iter().for_each(terminal::print_notice);
    }
    result.hint.iter().for_each(terminal::print_notice);
    get_exit_code(result, cancellation)
}

pub fn get_exit_code(result: &ToolResult, cancellation: &Cancellation) -> u8 {
    let command_code = result.exit_code.and_then(|code| u8::try_from(code).ok());
    match (cancellation.get_reason(), result.error) {
        (Some(CancelReason::Signal(signal)), _) => exit_code::from_signal(signal),
        (_, ErrorCode::TimedOut) => EXIT_TIMED_OUT,
        (_, error) if error.is_refusal() => EXIT_REFUSED,
        (_, ErrorCode::Internal) => EXEC_FAILED,
        _ => command_code.filter(|&code| code != 0 || !result.is_error).unwrap_or(EXEC_FAILED),
    }
}

//! Exit codes that a command and the top-level error handler share.

use nix::sys::signal::Signal;
use paddock_agent::outcome::Status;

/// `exec` reserves the lower codes for the command that it runs.
pub const EXEC_FAILED: u8 = 125;

/// Returns the exit code with which a shell reports termination by `signal`.
pub fn from_signal(signal: Signal) -> u8 {
    128 + signal as u8
}

pub fn from_status(status: Status) -> u8 {
    match status {
        Status::Finished => 0,
        Status::Error => 1,
        Status::StepBudget | Status::TokenBudget | Status::TimeBudget => 3,
        Status::VerifyFailed => 4,
        Status::Interrupted => 130,
    }
}

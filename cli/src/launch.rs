//! Runs a command on an async runtime, and reports its error.

use nix::sys::signal::Signal;
use paddock_agent::{event::Event, outcome::Outcome};
use paddock_client::CancelReason;
use serde_json::json;

use crate::{
    args::{Options, WithOptions},
    error::{Context, Error, Result},
    exit_code, terminal,
};

/// Determines how a command reports an error.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandKind {
    /// Low exit codes are reserved for the sandboxed command.
    Exec,
    /// The last JSON line is always an outcome.
    Run,
    Other,
}

/// Not inlined, so that a command does not touch the stack pages that the largest command needs.
#[inline(never)]
pub fn run_command<T: clap::Args>(
    kind: CommandKind,
    mut options: Options,
    args: WithOptions<T>,
    command: impl AsyncFnOnce(T, &Options) -> Result<u8>,
) -> u8 {
    options.merge(args.options);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.context("cannot start").and_then(|runtime| {
        let result = runtime.block_on(command(args.command_args, &options));
        // Dropping the runtime could wait for a thread that is blocked on a full pipe. It would also close the
        // connection early, and the daemon's cleanup would then compete with this process's exit.
        std::mem::forget(runtime);
        result
    });
    result.unwrap_or_else(|error| {
        if !error.is_closed_pipe() && !matches!(error, Error::Cancelled(_)) {
            terminal::print_notice(&error);
        }
        report_error(kind, options.json, &error)
    })
}

/// Prints `error` as JSON if `json` is set, and returns its exit code.
pub fn report_error(kind: CommandKind, json: bool, error: &Error) -> u8 {
    let outcome = match error {
        Error::Cancelled(reason) => Outcome::default().with_cancellation(*reason),
        _ => Outcome { error: Some(error.to_string()), ..Outcome::default() },
    };
    let code = match (kind, error) {
        _ if error.is_closed_pipe() => return exit_code::from_signal(Signal::SIGPIPE),
        (CommandKind::Run | CommandKind::Other, _) if error.is_usage() => 2,
        (CommandKind::Run, _) => exit_code::from_status(outcome.status),
        (_, Error::Cancelled(CancelReason::Signal(signal))) => exit_code::from_signal(*signal),
        (CommandKind::Exec, _) => exit_code::EXEC_FAILED,
        (CommandKind::Other, _) => 1,
    };
    let name = match error {
        _ if error.is_usage() => "usage",
        Error::Cancelled(_) => "cancelled",
        _ => "failed",
    };
    let mut report = json!({"text": error.to_string(), "is_error": true, "error": name});
    match kind {
        CommandKind::Exec => {
            (report["exit_code"], report["stdout"], report["stderr"]) = (code.into(), "".into(), "".into())
        }
        CommandKind::Run => report = json!(Event::Outcome(&outcome)),
        CommandKind::Other => {}
    }
    if json {
        // The exit code and stderr already report the error.
        let _ = terminal::print_json(&report);
    }
    code
}

//! `paddock`: the commands, the terminal interface and the MCP server. Every tool runs in the daemon.

#![forbid(unsafe_code)]

mod args;
mod chat;
mod commands;
mod dispatch;
mod error;
mod exit_code;
mod launch;
mod resume;
mod session;
mod terminal;

use std::process::ExitCode;

/// Runs the CLI with the arguments of this process.
pub fn main() -> ExitCode {
    ExitCode::from(dispatch::main())
}

/// The command line, for the man pages and completions.
pub fn command() -> clap::Command {
    <dispatch::Cli as clap::CommandFactory>::command()
}

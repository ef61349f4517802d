//! Parses the command line and runs the command that it names.

use std::env;

use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ErrorKind},
    parser::ValueSource,
};

use crate::{
    args::{AgentOptions, Demo, Doctor, Exec, Extensions, Kill, Mcp, Options, Ps, Run, Tool, WithOptions},
    chat,
    commands::{
        approvals, audit, demo, diff, doctor, exec, extensions, mcp, policy, run, sessions, storage, tool, undo,
    },
    error::Error,
    launch::{CommandKind, report_error, run_command},
    terminal,
};

const CHAT_HEADING: &str = "Options of the chat, which starts when no command is given";

const EXAMPLES: &str = "\
Examples:
  paddock
  paddock demo
  paddock exec -c 'grep -rn TODO . | head'
  paddock tool read_file '{\"path\": \"README.md\"}'
  paddock run --model NAME --approve 'cargo test' 'Make the failing test pass'";

/// Runs an AI agent's tool calls in a sandbox, under a policy
#[derive(Parser)]
#[command(name = "paddock", bin_name = "paddock", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten, next_help_heading = CHAT_HEADING)]
    pub chat: AgentOptions,
}

impl Cli {
    /// Rejects chat options before a subcommand instead of ignoring them, since one may be a budget.
    pub fn parse_arguments() -> Result<Self, clap::Error> {
        let mut command = Self::command();
        let mut matches = command.try_get_matches_from_mut(env::args_os())?;
        if let Some(name) = matches.subcommand_name() {
            let is_given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
            let mut chat_options =
                command.get_arguments().filter(|option| option.get_help_heading() == Some(CHAT_HEADING));
            if let Some(option) = chat_options.find(|option| is_given(&option.get_id().as_str())) {
                let message = format!("{option} is an option of the chat here; put those of `{name}` after its name");
                return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
            }
        }
        Self::from_arg_matches_mut(&mut matches)
    }
}

// `defer` builds only the selected command's arguments, which shortens the start-up of `exec`.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Have a model work on one goal
    #[command(
        after_help = "The key comes from OPENAI_API_KEY or ANTHROPIC_API_KEY, or from what /model in the chat stored.\n\n\
        Exit code: 0 finished; 1 error; 2 usage; 3 a budget ran out; 4 the check still fails; \
        5 see --fail-on-refusal; 130 interrupted."
    )]
    Run(WithOptions<Run>),
    /// Watch a full run with a scripted stand-in for the model: no account, no network
    Demo(WithOptions<Demo>),
    /// Run one shell line in the sandbox
    #[command(after_help = "Exit code: the command's own; 124 timed out; 125 Paddock failed; 126 refused.")]
    Exec(WithOptions<Exec>),
    /// Call one tool, as a model would
    #[command(after_help = "Exit code: 0, or 1 for an error result.")]
    Tool(WithOptions<Tool>),
    /// List skills, plugins and MCP servers, and approve the workspace's
    #[command(after_help = "Exit code: 0, or 1 if one is broken or not approved.")]
    Extensions(WithOptions<Extensions>),
    /// Serve the sandboxed tools to another agent, over MCP on stdio
    Mcp(WithOptions<Mcp>),
    /// Show what a session changed in the workspace, as a patch
    Diff(WithOptions<diff::Diff>),
    /// Take back what a session changed: by default, its last turn
    #[command(after_help = "Exit code: 0, or 1 if a file had changed since and was left alone.")]
    Undo(WithOptions<undo::Undo>),
    /// Write, check and explain policies
    Policy(WithOptions<policy::Policy>),
    /// Try each protection on this host for real, and say what holds
    #[command(after_help = "Exit code: 0, or 1 if a protection does not hold.")]
    Doctor(WithOptions<Doctor>),
    /// Read and verify the audit log
    Audit(WithOptions<audit::Audit>),
    /// Answer requests that wait, and list or revoke standing approvals
    Approvals(WithOptions<approvals::Approvals>),
    /// List and prune your sandbox homes and undo stores
    #[command(after_help = "Exit code: 0, or 1 if something was kept because a session is using it.")]
    Storage(WithOptions<storage::Storage>),
    /// List open sessions and what they use
    Ps(WithOptions<Ps>),
    /// End sessions and all that runs in them
    Kill(WithOptions<Kill>),
}

/// Runs the command on the command line and returns its exit code.
pub fn main() -> u8 {
    let Cli { command, options, chat: chat_options } = match Cli::parse_arguments() {
        Ok(cli) => cli,
        Err(error) => return report_usage_error(&error),
    };
    match command {
        Some(Command::Run(args)) => run_command(CommandKind::Run, options, args, run::main),
        Some(Command::Demo(args)) => run_command(CommandKind::Other, options, args, demo::main),
        Some(Command::Exec(args)) => run_command(CommandKind::Exec, options, args, exec::main),
        Some(Command::Tool(args)) => run_command(CommandKind::Other, options, args, tool::main),
        Some(Command::Extensions(args)) => run_command(CommandKind::Other, options, args, extensions::main),
        Some(Command::Mcp(args)) => run_command(CommandKind::Other, options, args, mcp::main),
        Some(Command::Diff(args)) => run_command(CommandKind::Other, options, args, diff::main),
        Some(Command::Undo(args)) => run_command(CommandKind::Other, options, args, undo::main),
        Some(Command::Policy(args)) => policy::main(options, args),
        Some(Command::Doctor(args)) => run_command(CommandKind::Other, options, args, doctor::main),
        Some(Command::Audit(args)) => audit::main(options, args),
        Some(Command::Approvals(args)) => approvals::main(options, args),
        Some(Command::Storage(args)) => storage::main(options, args),
        Some(Command::Ps(args)) => run_command(CommandKind::Other, options, args, sessions::list_sessions),
        Some(Command::Kill(args)) => run_command(CommandKind::Other, options, args, sessions::kill_sessions),
        None => run_command(
            CommandKind::Other,
            options,
            WithOptions { command_args: chat_options, options: Options::default() },
            chat::main,
        ),
    }
}

fn report_usage_error(error: &clap::Error) -> u8 {
    if !error.use_stderr() {
        return error.print().is_err().into();
    }
    let rendered = error.to_string();
    let message = rendered.trim_start_matches("error: ");
    terminal::print_notice(message);
    if error.get(ContextKind::InvalidSubcommand).is_some_and(|word| word.to_string().contains(' ')) {
        terminal::print_notice("if that is a goal, put `run` before it");
    }

    let lenient = Cli::command().ignore_errors(true).try_get_matches().unwrap_or_default();
    let kind = match lenient.subcommand_name() {
        Some("exec") => CommandKind::Exec,
        Some("run") => CommandKind::Run,
        _ => CommandKind::Other,
    };
    let json = env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    report_error(kind, json, &Error::Usage(message.split("\n\n").next().unwrap_or(message).trim().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    /// Deferred argument structs are applied last, so a doc comment on one would replace the command's help.
    #[test]
    fn argument_structs_do_not_replace_command_help() {
        let abouts = |cli: &clap::Command| {
            let commands = cli.get_subcommands().filter(|command| command.get_name() != "help");
            commands.map(|command| command.get_about().unwrap().to_string()).collect::<Vec<_>>()
        };
        let mut built = Cli::command();
        built.build();
        assert_eq!(abouts(&built), abouts(&Cli::command()));
    }
}

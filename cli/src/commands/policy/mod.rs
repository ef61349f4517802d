//! `paddock policy`: creates, checks and evaluates policies.

mod account;
mod check;
pub mod explain;
mod reload;
mod replay;
mod suggest;
mod templates;

use clap::{Args, Subcommand};

use crate::args::{Options, WithOptions};
use crate::launch::{CommandKind, run_command};

#[derive(Subcommand)]
pub enum Command {
    /// Find errors, dead rules and dangerous grants in a policy file
    #[command(after_help = "Exit code: 0, also with warnings; 1 for an error.")]
    Check(WithOptions<check::CheckArgs>),
    /// Run a policy file's [[test]] entries
    #[command(after_help = "Exit code: 0, or 1 if a test fails.")]
    Test(WithOptions<check::TestArgs>),
    /// Show the decision of a session here for a line, a path or a host, and why
    Explain(WithOptions<explain::ExplainArgs>),
    /// Print the policy that a session here would get, with the origin of each value
    Show(WithOptions<explain::ShowArgs>),
    /// Evaluate the audit log's decisions under a draft, and list what would change
    Replay(WithOptions<replay::ReplayArgs>),
    /// Propose rules for requests that are repeatedly approved or refused
    Suggest(WithOptions<suggest::SuggestArgs>),
    /// Make the daemon reload its policy, also for open sessions
    #[command(after_help = "Exit code: 0, or 1 if the policy fails its check or its tests, which changes nothing.")]
    Reload(WithOptions<reload::ReloadArgs>),
    /// Write a commented policy to start from
    Init(WithOptions<templates::InitArgs>),
    /// Print the JSON Schema of a policy file, for editors
    Schema(WithOptions<templates::SchemaArgs>),
}

#[derive(Args)]
pub struct Policy {
    #[command(subcommand)]
    command: Command,
}

pub fn main(mut options: Options, args: WithOptions<Policy>) -> u8 {
    options.merge(args.options);
    match args.command_args.command {
        Command::Check(args) => run_command(CommandKind::Other, options, args, check::check_policy),
        Command::Test(args) => run_command(CommandKind::Other, options, args, check::test_policy),
        Command::Explain(args) => run_command(CommandKind::Other, options, args, explain::explain_decision),
        Command::Show(args) => run_command(CommandKind::Other, options, args, explain::show_policy),
        Command::Replay(args) => run_command(CommandKind::Other, options, args, replay::replay_log),
        Command::Suggest(args) => run_command(CommandKind::Other, options, args, suggest::suggest_rules),
        Command::Reload(args) => run_command(CommandKind::Other, options, args, reload::reload_policy),
        Command::Init(args) => run_command(CommandKind::Other, options, args, templates::init_policy),
        Command::Schema(args) => run_command(CommandKind::Other, options, args, templates::print_schema),
    }
}

//! `paddock audit`: reads and verifies the audit log.

mod describe;
mod list;
mod show;
mod source;
mod text;
mod verify;

use clap::{Args, Subcommand};

pub use self::{
    describe::{describe_call, describe_request},
    source::{LogSource, QueryArgs, convert_types, parse_records},
};
use crate::args::{Options, WithOptions};
use crate::launch::{CommandKind, run_command};

#[derive(Args)]
pub struct Audit {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List records, oldest first: your own, or for root everyone's
    List(Box<WithOptions<list::ListArgs>>),
    /// Show what happened in one session
    Show(WithOptions<show::ShowArgs>),
    /// Print a script, or another text that a record names by hash
    Text(WithOptions<text::TextArgs>),
    /// Look for edits, gaps and reorderings, and print the head hash
    #[command(after_help = "Exit code: 0, or 1 if the log is not intact.")]
    Verify(WithOptions<verify::VerifyArgs>),
}

pub fn main(mut options: Options, args: WithOptions<Audit>) -> u8 {
    options.merge(args.options);
    match args.command_args.command {
        Command::List(args) => run_command(CommandKind::Other, options, *args, list::list_records),
        Command::Show(args) => run_command(CommandKind::Other, options, args, show::show_session),
        Command::Text(args) => run_command(CommandKind::Other, options, args, text::print_text),
        Command::Verify(args) => run_command(CommandKind::Other, options, args, verify::verify_log),
    }
}

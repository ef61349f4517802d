//! Slash commands. Each is one row of `COMMANDS` and an `async fn(&mut Chat, argument, &Cancellation) -> Result<()>`.

mod arguments;
mod changes;
mod extensions;
mod history;
mod jobs;
mod memory;
mod model;
mod publish;
mod session;
mod stats;
mod verify;

use futures_util::future::LocalBoxFuture;
use paddock_client::Cancellation;

use crate::{
    chat::state::Chat,
    error::{Error, Result},
};

struct Command {
    /// The name, followed by the argument syntax. Without the latter, arguments are rejected.
    usage: &'static str,
    help: &'static str,
    run: for<'a> fn(&'a mut Chat, &'a str, &'a Cancellation) -> LocalBoxFuture<'a, Result<()>>,
}

macro_rules! commands {
    ($($usage:literal, $run:path, $help:literal;)*) => {
        &[$(Command {
            usage: $usage,
            help: $help,
            run: |chat, argument, cancellation| Box::pin($run(chat, argument, cancellation)),
        }),*]
    };
}

const COMMANDS: &[Command] = commands! {
    "/help", show_help, "List these commands";
    "/model [NAME]", model::select_model, "Choose the provider and the model, or only switch the model";
    "/verify [on|off|LINE]", verify::configure_check, "Run a check whenever the model says that it is done";
    "/memory [add TEXT|clear]", memory::manage_memory, "Show or change AGENTS.md, which the model always sees";
    "/clear", history::clear_history, "Start a new conversation";
    "/compact", history::compact_history, "Replace the conversation by a summary";
    "/turns [N|all]", history::limit_turns, "Keep only the last N turns, from now on";
    "/save [NAME]", history::save_conversation, "Keep the conversation as it is now";
    "/load [NAME]", history::load_conversation, "Go back to a saved conversation, by default the last";
    "/resume", history::resume_conversation, "Choose an earlier conversation in this workspace";
    "/diff [OPTIONS]", changes::show_diff, "Show what this session has changed; /diff --help lists the options";
    "/undo [OPTIONS]", changes::undo_changes, "Take back the last turn's changes; /undo --redo brings them back";
    "/stats", stats::show_statistics, "Show tokens, time and calls by tool";
    "/log [N]", stats::show_log, "Show the last model and tool calls";
    "/jobs [stop N]", jobs::manage_jobs, "List the background jobs, or stop one";
    "/publish [[HOST_PORT:]PORT]", publish::publish_port, "Open a job's port on this machine's loopback, or list the ports";
    "/tools", session::list_tools, "List the model's tools";
    "/skills", extensions::list_skills, "List the skills";
    "/plugins", extensions::list_plugins, "List the plugins";
    "/mcp", extensions::list_servers, "List the MCP servers and their tools";
    "/reload", extensions::reload_extensions, "Load skills and plugins again, and restart the MCP servers";
    "/add-dir [DIR[:ro]]", super::add_directory::add_directory, "Add a directory, which restarts the sandbox and stops its jobs";
    "/policy [all|LINE]", session::show_policy, "Show what holds in this session, or how a line would be judged";
    "/exit", exit_chat, "Leave";
};

impl Command {
    fn name(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or(self.usage)
    }
}

pub fn list_names() -> Vec<String> {
    COMMANDS.iter().map(|command| command.name().into()).collect()
}

/// Splits `line` into a command name and its argument. Returns `None` for a goal, even one that starts with a path such
/// as /etc/hosts.
pub fn parse_command(line: &str) -> Option<(&str, &str)> {
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_name = name.strip_prefix('/')?.chars().all(|c| c.is_ascii_alphabetic() || "?-".contains(c));
    is_name.then(|| (name, argument.trim()))
}

pub async fn run_command(chat: &mut Chat<'_>, name: &str, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let name = match name {
        "/" | "/?" => "/help",
        "/quit" => "/exit",
        _ => name,
    };
    match COMMANDS.iter().find(|command| command.name().eq_ignore_ascii_case(name)) {
        None => Err(Error::Usage(format!("there is no command {name}; /help lists them"))),
        Some(command) if command.usage == command.name() && !argument.is_empty() => {
            Err(Error::Usage(format!("{name} takes no argument")))
        }
        Some(command) => (command.run)(chat, argument, cancellation).await,
    }
}

async fn show_help(chat: &mut Chat<'_>, _: &str, _: &Cancellation) -> Result<()> {
    chat.print_table(COMMANDS.iter().map(|command| (command.usage, command.help)))?;
    chat.print_line(
        "\nTab completes a command, and Ctrl-R searches earlier input.\nAlt-Enter, or \\ at the end, starts a new line.",
    )
}

async fn exit_chat(chat: &mut Chat<'_>, _: &str, _: &Cancellation) -> Result<()> {
    chat.should_exit = true;
    Ok(())
}

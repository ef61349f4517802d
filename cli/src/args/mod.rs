//! Command-line arguments.

mod agent;

use std::{path::PathBuf, time::Duration};

use clap::Args;
use paddock_client::{approval::Prefix, publish::parse_port_mapping};
use paddock_proto::v1::PortMapping;

pub use self::agent::{AgentOptions, ModelArgs};

// A command's arguments, and the global options after its name. A doc comment here would replace the command's help.
// Clap's global arguments are unsuitable: a list after the name silently replaces the one before it.
#[derive(Args)]
pub struct WithOptions<T: Args> {
    #[command(flatten)]
    pub command_args: T,
    #[command(flatten, next_help_heading = "Global options")]
    pub options: Options,
}

#[derive(Args, Default)]
pub struct Options {
    /// The directory that tools work in [default: the current directory]
    #[arg(short = 'C', long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// A further directory that tools work in, read-only with :ro; may be repeated
    #[arg(long, value_name = "DIR[:ro]")]
    pub add_dir: Vec<PathBuf>,
    /// The daemon's socket [env: PADDOCK_SOCKET] [default: the system daemon, or else a private one]
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// A built-in policy: read-only, strict, default, workspace or autonomous
    #[arg(long, value_name = "NAME")]
    pub preset: Vec<String>,
    /// A policy file. Under a system daemon, it and --preset only narrow
    #[arg(long, value_name = "FILE")]
    pub policy: Vec<PathBuf>,
    /// Approve every command that the policy asks about
    #[arg(short, long)]
    pub yes: bool,
    /// Approve commands that start with these words; may be repeated
    #[arg(long, value_name = "PREFIX")]
    pub approve: Vec<Prefix>,
    /// Approve connections to HOST, *.DOMAIN or HOST:PORT, where the policy would ask; may be repeated
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub allow_host: Vec<String>,
    /// Use this credential of the policy, or your VARIABLE at HOST[:PORT]. Commands get a placeholder; may be repeated
    #[arg(long, value_name = "NAME|VARIABLE=HOST")]
    pub credential: Vec<String>,
    /// Open the session's PORT on this machine's loopback, for your account only; may be repeated
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_parser = parse_port_mapping)]
    pub publish: Vec<PortMapping>,
    /// Print JSON on stdout
    #[arg(long)]
    pub json: bool,
}

impl Options {
    /// Merges in `later`, the options that follow a subcommand's name.
    pub fn merge(&mut self, later: Self) {
        let Self { workspace, add_dir, socket, preset, policy, yes, approve, allow_host, credential, publish, json } =
            later;
        self.workspace = workspace.or(self.workspace.take());
        self.socket = socket.or(self.socket.take());
        self.add_dir.extend(add_dir);
        self.preset.extend(preset);
        self.policy.extend(policy);
        self.yes |= yes;
        self.approve.extend(approve);
        self.allow_host.extend(allow_host);
        self.credential.extend(credential);
        self.publish.extend(publish);
        self.json |= json;
    }
}

#[derive(Args)]
pub struct Run {
    /// What the model should do, or - to read that from stdin
    pub goal: String,
    #[command(flatten)]
    pub agent: AgentOptions,
    /// Exit with 5 if the run finishes but a call was refused or a host blocked
    #[arg(long)]
    pub fail_on_refusal: bool,
    /// Take back the run's changes unless it finishes
    #[arg(long)]
    pub undo_on_failure: bool,
}

#[derive(Args)]
pub struct Demo {}

#[derive(Args)]
pub struct Doctor {}

#[derive(Args)]
pub struct Mcp {}

#[derive(Args)]
pub struct Extensions {}

#[derive(Args)]
#[group(skip)]
pub struct Exec {
    /// The line, as bash reads it
    #[arg(short = 'c', long = "command", value_name = "LINE", allow_hyphen_values = true)]
    #[arg(required_unless_present = "program", conflicts_with = "program")]
    pub line: Option<String>,
    /// A program and its arguments, passed on word for word
    #[arg(trailing_var_arg = true)]
    pub program: Vec<String>,
    /// Stop the command after this long [default: the policy's]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// Give the command a terminal of the sandbox's own, for a shell, an editor or another agent
    #[arg(short, long)]
    pub tty: bool,
}

#[derive(Args)]
pub struct Tool {
    /// list_dir, read_file, write_file, edit_file, move_file, delete_file, grep, find_files or run_shell
    pub name: String,
    /// The arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    pub arguments: String,
}

#[derive(Args)]
pub struct Ps {
    /// Only this account's sessions
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Kill {
    /// Ids from `paddock ps`
    #[arg(value_name = "SESSION")]
    pub sessions: Vec<String>,
    /// Every session of this account
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub user: Option<String>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0, such as 30 or 0.5")
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    paddock_policy::HostPattern::new(text).map(|_| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_are_positive_and_finite() {
        assert_eq!(parse_seconds("0.25"), Ok(Duration::from_millis(250)));
        for bad in ["0", "-1", "nan", "inf", "1e400", "5s", ""] {
            assert!(parse_seconds(bad).is_err(), "{bad}");
        }
    }
}

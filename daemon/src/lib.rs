//! `paddockd`: authorizes, records and runs every tool call. This crate only selects the process's role.
//!
//! | Process | Crate |
//! |---|---|
//! | Start-up as root, and the launcher | `paddock-launcher` |
//! | Broker | `paddock-broker` |
//! | Planner, supervisor and workers | `paddock-sandbox` |
//! | TLS proxy | `paddock-proxy` |

#![forbid(unsafe_code)]

mod options;

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use nix::unistd;
use paddock_ipc::{Result, ResultExt, Role};
use paddock_launcher::{Resources, Settings};

use self::options::Options;

/// Runs the daemon with the arguments of this process.
pub fn main() -> ExitCode {
    let result = match std::env::args_os().nth(1).and_then(|argument| Role::from_argument(&argument)) {
        Some(role) => run_role(role),
        None => run_broker(&Options::parse()),
    };
    result.inspect_err(|error| eprintln!("paddockd: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The command line, for the man page.
pub fn command() -> clap::Command {
    <Options as clap::CommandFactory>::command()
}

fn run_role(role: Role) -> Result<()> {
    let broker = paddock_ipc::take_channel().context("open the channel to the broker")?;
    match role {
        Role::Launcher => paddock_launcher::run(&broker).context("serve the broker")?,
        Role::Planner => broker.report_failure(paddock_sandbox::run_planner(&broker)),
        Role::Proxy => broker.report_failure(paddock_proxy::run(&broker)),
    }
    Ok(())
}

fn run_broker(options: &Options) -> Result<()> {
    let settings = Settings {
        socket: &options.socket,
        state_dir: &options.state_dir,
        policy: options.policy.as_deref(),
        default_policy: paddock_proto::SYSTEM_POLICY.as_ref(),
        user: options.user.as_deref(),
        cgroup: options.cgroup.as_deref(),
        metrics: options.metrics,
        is_private: options.private,
    };
    let Some(resources) = paddock_launcher::acquire_resources(&settings)? else { return announce_ready() };
    let Resources { state_locks: _locks, log_file, .. } = resources;
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let setup = paddock_broker::BrokerConfig {
        listener: resources.listener,
        metrics: resources.metrics_listener,
        launcher: resources.launcher,
        policy: resources.policy,
        audit_directory: resources.audit_directory,
        approvals: resources.approvals_directory,
        cgroup: resources.cgroup,
        reserved: resources.reserved_paths,
        only: resources.only_account,
        idle_timeout: options.private.then_some(options.idle_timeout),
    };
    paddock_broker::serve(setup, || {
        announce_ready()?;
        log_file.map_or(Ok(()), |log| detach(&log).context("detach from the client"))
    })
}

fn announce_ready() -> Result<()> {
    sd_notify::notify(&[sd_notify::NotifyState::Ready]).context("tell the service manager")?;
    writeln!(io::stdout(), "ready").context("write to standard output")
}

/// Releases the terminal and the pipes of the client that started a private daemon.
fn detach(log: &File) -> io::Result<()> {
    // The leader of a process group can start no session, so it first steps into its parent's group.
    let _ = unistd::getpgid(Some(unistd::getppid())).and_then(|group| unistd::setpgid(unistd::getpid(), group));
    let _ = unistd::setsid();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok(unistd::dup2_stderr(log)?)
}

//! The daemon's command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

/// Runs AI agents' tool calls in a sandbox, under a policy.
///
/// Started by root, it serves every account. Otherwise it serves the account that started it.
#[derive(Parser)]
#[command(name = "paddockd", version)]
pub struct Options {
    /// Where to listen
    #[arg(long, value_name = "PATH", default_value = paddock_proto::SYSTEM_SOCKET)]
    pub socket: PathBuf,

    /// The policy, with the policy.d beside it [default for root: /etc/paddock/policy.toml]
    #[arg(long, value_name = "FILE", conflicts_with = "private")]
    pub policy: Option<PathBuf>,

    /// Holds the audit log, the standing approvals and the sandboxes' home directories
    #[arg(long, value_name = "DIR", default_value = "/var/lib/paddock")]
    pub state_dir: PathBuf,

    /// The account, by name or number, that a daemon started by root runs its gRPC server as
    /// [default: paddock, or else an unused id]
    #[arg(long, value_name = "ACCOUNT")]
    pub user: Option<String>,

    /// A cgroup v2 directory that the daemon may manage [default: its own, if that is delegated]
    #[arg(long, value_name = "DIR")]
    pub cgroup: Option<PathBuf>,

    /// Serve Prometheus metrics at /metrics here, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub metrics: Option<std::net::SocketAddr>,

    /// Serve only this account, under its own policy, in the background, and exit when idle
    #[arg(long)]
    pub private: bool,

    /// How long a private daemon stays without a client; 0 is until the first has left
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    pub idle_timeout: Duration,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds")
}

//! Test support: environments, daemons, clients, mock servers and process helpers.

mod accounts;
mod client;
mod daemon;
mod environment;
mod extensions;
pub mod grpc;
mod http_server;
mod process;
mod provider;
mod terminal;
pub mod wire;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use self::{
    accounts::{Group, TestHost},
    client::Session,
    daemon::Daemon,
    environment::{TestEnvironment, list_files, parse_json_lines},
    http_server::HttpServer,
    process::{
        ChildProcess, CommandOutput, RunCommand, create_marker, find_processes, is_alive, list_descendants,
        wait_for_process, wait_for_process_exit,
    },
    provider::{API_KEY, Provider, Reply, Request},
    terminal::Terminal,
};

/// A policy that allows every command. More settings may be appended.
pub const AUTONOMOUS: &str = "extends = 'autonomous'\n";

/// Timeout of every wait. It is long because no test measures speed.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(240);

/// Polls until `is_done` returns true. Panics with `description` after `TEST_TIMEOUT`.
#[track_caller]
pub fn wait_until(description: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < TEST_TIMEOUT, "timed out waiting until {description}");
        thread::sleep(Duration::from_millis(5));
    }
}

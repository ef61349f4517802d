//! Compares Paddock with an unsandboxed spawn and with peer tools: `cargo bench --bench speed [-- NAME...]`.
//!
//! The default policy is in force, with audit and undo. A peer that is not on `PATH` is left out.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod agent;
mod commands;
mod jobs;
mod network;
mod resources;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
mod timing;
mod undo;
mod workspace;
mod workspaces;

use support::TestEnvironment;

const BENCHMARKS: &[(&str, fn())] = &[
    ("session", commands::measure_session_command),
    ("read", commands::measure_read),
    ("exec", commands::measure_exec),
    ("agent", agent::measure_agent_step),
    ("tree", workspace::measure_large_workspace),
    ("edit", workspace::measure_large_edits),
    ("undo", undo::measure_undo),
    ("workspaces", workspaces::measure_past_workspaces),
    ("undo-size", undo::measure_appends),
    ("undo-memory", undo::measure_memory),
    ("compile", workspace::measure_compilation),
    ("stream", resources::measure_throughput),
    ("proxy", network::measure_proxy),
    ("intercept", network::measure_interception),
    ("job", jobs::measure_jobs_and_terminals),
    ("memory", resources::measure_memory),
];

fn main() {
    let selected: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (_, benchmark) in
        BENCHMARKS.iter().filter(|(name, _)| selected.is_empty() || selected.iter().any(|item| item == name))
    {
        benchmark();
    }
}

/// Creates a workspace with a repository and a secret, so that path protection is part of each measurement.
fn create_small_environment() -> TestEnvironment {
    use support::RunCommand;
    let env = TestEnvironment::new();
    // Back-to-back calls exceed the default rate limit.
    env.write_policy("[limits]\nrequests_per_second = 1000000\nsessions = 256\nconnections = 512");
    env.write_file("file", format!("{:63}\n", "a line").repeat(64));
    env.write_file(".env", "KEY=value\n");
    env.build_command("git", &["init", "-q"]).run().assert_ok();
    env
}

//! Paddock as an MCP client and as an MCP server.

mod http;
mod reference;
mod serving;
mod stdio;

use serde_json::{Value, json};

use crate::support::{Provider, Reply, RunCommand, TestEnvironment};

fn set_servers(env: &TestEnvironment, servers: Value) {
    env.write_file(env.resolve_config_path("mcp.json"), json!({"mcpServers": servers}).to_string());
}

/// Runs `calls` sequentially in one session and returns their results.
#[track_caller]
fn run_calls(env: &TestEnvironment, calls: impl IntoIterator<Item = Reply>) -> Vec<String> {
    let provider = Provider::with_replies(calls.into_iter().chain([Reply::text("Done.")]));
    let mut command = env.build_agent(&provider, &["run", "--json", "The goal"]);
    command.env("MY_TOKEN", "CANARY-TOKEN").env("OTHER", "CANARY-OTHER").run().assert_ok();
    provider.get_last_request().get_tool_results().into_iter().map(String::from).collect()
}

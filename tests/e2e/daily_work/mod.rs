//! Ordinary development under the `workspace` and `default` presets, through `paddock mcp` with elicitation.

mod instructions;
mod prompts;
mod tasks;
mod virtualenv;

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{ChildProcess, RunCommand};

/// An MCP client that approves every request for the session, or once if that is not offered.
struct Client {
    server: ChildProcess,
    replies: BufReader<ChildStdout>,
    instructions: String,
    /// The message of each elicitation so far.
    prompts: Vec<String>,
}

impl Client {
    /// `command` runs `paddock mcp`.
    fn start(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).start();
        let replies = BufReader::new(server.child.stdout.take().unwrap());
        let mut client = Self { server, replies, instructions: String::new(), prompts: Vec::new() };
        let info = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}, "clientInfo": info});
        client.instructions = client.call_method("initialize", params)["instructions"].as_str().unwrap().into();
        client.send_message(json!({"method": "notifications/initialized"}));
        client
    }

    fn send_message(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn call_method(&mut self, method: &str, params: Value) -> Value {
        self.send_message(json!({"id": "request", "method": method, "params": params}));
        loop {
            let mut line = String::new();
            self.replies.read_line(&mut line).unwrap();
            let mut message: Value = serde_json::from_str(&line).unwrap();
            if message["method"] == "elicitation/create" {
                self.prompts.push(message["params"]["message"].as_str().unwrap().into());
                let is_offered = message["params"]["requestedSchema"]["properties"]["lasting"].is_object();
                let content = json!({"approve": true, "lasting": if is_offered { "session" } else { "once" }});
                self.send_message(json!({"id": message["id"], "result": {"action": "accept", "content": content}}));
            } else if message["id"] == "request" {
                return message["result"].take();
            }
        }
    }

    /// Returns the result's text, as an error if the call failed.
    fn call_tool(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let result = self.call_method("tools/call", json!({"name": name, "arguments": arguments}));
        let text = result["content"][0]["text"].as_str().unwrap().into();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    fn run_shell(&mut self, line: &str) -> Result<String, String> {
        self.call_tool("run_shell", json!({"command": line}))
    }

    /// Asserts that `line` succeeds after `expected_count` prompts, and returns its output.
    #[track_caller]
    fn assert_prompt_count(&mut self, line: &str, expected_count: usize) -> String {
        let initial_count = self.prompts.len();
        let result = self.run_shell(line);
        assert_eq!(self.prompts.len() - initial_count, expected_count, "{line}: {:?}", self.prompts.last());
        result.unwrap_or_else(|text| panic!("{line}: {text}"))
    }
}

//! The MCP client. A server is as untrusted as any command: any misbehavior causes at most one error result.

pub mod approval;
pub mod connection;
pub mod connector;
pub mod content;
pub mod health;
pub mod http;
pub mod server;
pub mod stdio;
pub mod tool_list;

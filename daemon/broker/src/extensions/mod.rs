//! Parses the definitions of skills, plugins and MCP servers. Nothing here starts a process.

pub mod discovery;
pub mod names;
pub mod plugin;
pub mod server_settings;
pub mod skill;
pub mod source;

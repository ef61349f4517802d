//! The tools. To add one, implement `Tool` and `BuiltInTool` in a new file, and list it in `registry`.

pub mod arguments;
pub mod command;
pub mod context;
pub mod files;
pub mod history;
pub mod job_runner;
pub mod jobs;
pub mod load_skill;
pub mod probe;
pub mod providers;
pub mod read_output;
pub mod registry;
pub mod schema;
pub mod shell;
pub mod sub_agent;
pub mod tool;

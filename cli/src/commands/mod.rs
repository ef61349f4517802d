//! One module per command.

pub mod approvals;
pub mod audit;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod extensions;
pub mod mcp;
pub mod policy;
pub mod run;
pub mod sessions;
pub mod storage;
pub mod tool;
pub mod undo;

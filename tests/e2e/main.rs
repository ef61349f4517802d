//! End-to-end tests of the real binaries. Each test has its own directories and its own daemon.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod approvals;
mod audit;
mod bulk_io;
mod chat;
mod child_sessions;
mod clients;
mod commands;
mod containment;
mod context;
mod conversations;
mod daily_work;
mod decisions;
mod demo;
mod doctor;
mod files;
mod git;
mod history;
mod jobs;
mod load;
mod mcp;
mod mirrors;
mod network;
mod pipeline;
mod plugins;
mod policy;
mod private_daemon;
mod prompt;
mod protocol;
mod providers;
mod publish;
mod reload;
mod rule_binding;
mod run;
mod session_queue;
mod sessions;
mod skills;
mod stored_state;
mod sub_agents;
mod support;
mod terminal;
mod undo;
mod verify;

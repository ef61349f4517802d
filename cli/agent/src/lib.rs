//! Paddock's agent loop, model providers and conversation store. Every tool runs in the daemon.
//!
//! This crate prints nothing. It reports a run to an [`event::Observer`]. The loop is in `agent_loop.rs`.

#![forbid(unsafe_code)]
#![expect(async_fn_in_trait, reason = "an agent runs on one thread, so callers need no Send bound")]

mod agent;
mod agent_loop;
pub mod check;
pub mod context;
pub mod conversation;
mod error;
pub mod event;
mod failure_tracker;
pub mod history;
pub mod memory;
pub mod model;
pub mod outcome;
pub mod prompt;
pub mod provider;
mod sub_agent;
mod tool_calls;

pub use self::{
    agent::{Agent, Goal, truncate_goal},
    error::{Error, Result},
};

//! Paddock's gRPC client: locates or starts the daemon, opens sessions and calls tools.
//!
//! This crate prints nothing. Notices, progress and approval prompts go to a [`Frontend`].

#![forbid(unsafe_code)]
#![expect(async_fn_in_trait, reason = "callers use concrete types, so they need no Send bound")]

pub mod approval;
mod call;
mod call_stream;
mod cancellation;
mod changes;
mod credentials;
mod daemon;
pub mod dirs;
pub mod environment;
mod error;
pub mod escape;
pub mod extensions;
mod frontend;
mod host_state;
mod observer;
mod private_daemon;
pub mod publish;
mod result;
mod session;

pub use self::{
    cancellation::Cancellation,
    daemon::{Client, Daemon},
    error::{CancelReason, Error, IoContext, Result, root_cause},
    frontend::{ApprovalReply, Frontend},
    observer::{CallObserver, CommandInput},
    private_daemon::PrivateDaemon,
    result::ToolResult,
    session::Session,
};

//! The typed messages between the broker and a sandbox, and the few definitions that both sides need.

#![forbid(unsafe_code)]

pub mod diagnostics;
pub mod files;
pub mod layout;
mod planner;
mod sandbox;
pub mod text;
pub mod undo;

pub use planner::*;
pub use sandbox::*;

const _: () = assert!(paddock_ipc::MAX_FRAME_BYTES > paddock_proto::MAX_MESSAGE_BYTES);

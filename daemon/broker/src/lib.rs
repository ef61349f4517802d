//! The gRPC server. It has no privilege, opens no workspace file, and trusts neither clients nor sandboxes.
//!
//! Each layer imports only from the layers below it:
//!
//! 1. `server`: composition, start-up and shutdown.
//! 2. `grpc`: the transport, and the only user of tonic.
//! 3. `pipeline`, `admin`, `publish`, `reload`, `session_manager`: one function for each request.
//! 4. `tools`
//! 5. `session`
//! 6. `mcp`, `extensions`, `process`, `network`
//! 7. `approvals`, `checkpoints`, `session_context`
//! 8. `sandbox_client`, `peer`, `audit_log`, `quota`, `policy_store`, `lifetime`
//! 9. `identity`, `error`, and the helpers `convert`, `legacy_owners`, `runtime` and `state_file`.
//!
//! The one exception is `pipeline::permit`. Lower layers name its type, and only `pipeline` can construct it.

#![forbid(unsafe_code)]

mod admin;
mod approvals;
mod audit_log;
mod checkpoints;
mod convert;
mod error;
mod extensions;
mod grpc;
mod identity;
mod instructions;
mod legacy_owners;
mod lifetime;
mod mcp;
mod network;
mod peer;
mod pipeline;
mod policy_store;
mod process;
mod publish;
mod quota;
mod reload;
mod runtime;
mod sandbox_client;
mod server;
mod session;
mod session_context;
mod session_manager;
mod state_file;
mod tools;
mod undo_locks;

pub use server::{BrokerConfig, serve};

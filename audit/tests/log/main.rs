//! The audit log through its public API.

#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod chain;
mod events;
mod support;

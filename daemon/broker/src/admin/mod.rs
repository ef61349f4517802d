//! Requests that inspect or manage the daemon, and run nothing in a sandbox.

pub mod approvals;
pub mod audit;
pub mod explain;
pub mod sessions;
pub mod storage;

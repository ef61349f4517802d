//! Plans, builds and runs one account's sandboxes. Nothing here has a capability on the host, except that the planner of
//! root's own sessions may read any file.
//!
//! | Process | Modules |
//! |---|---|
//! | Planner: resolves a workspace as the caller and plans its sandbox | `planner`, `plan`, `storage` |
//! | Supervisor: the first process of a session's namespaces | `supervisor`, `rootfs`, `path_protection` |
//! | Worker: one confined command, file worker or undo recorder | `worker` |

#![forbid(unsafe_code)]

mod path_protection;
mod plan;
mod planner;
mod rootfs;
mod storage;
mod supervisor;
mod worker;

pub use planner::run as run_planner;

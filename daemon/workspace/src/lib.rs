//! What runs inside a sandbox on a workspace's files: the file tools, git's metadata and the undo journal.

#![forbid(unsafe_code)]

pub mod files;
pub mod git;
pub mod undo;
pub mod watcher;

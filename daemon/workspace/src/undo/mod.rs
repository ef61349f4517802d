//! Diff and undo.
//!
//! A session's [`Recorder`] scans the workspace before and after each call that may write, saves new content in the
//! [`store`], and logs the changes. It never writes to the workspace. [`History`] reads that log, in the same session
//! or a later one, to show or revert the changes. Both first complete the log after a crash: see [`recovery`].

mod baseline;
mod chains;
mod context;
mod git_state;
mod history;
mod path_list;
mod path_snapshot;
mod recorder;
mod recovery;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod tree;

pub use context::JournalContext;
pub use history::History;
pub(crate) use path_list::format_path_list;
pub use recorder::{HEARTBEAT_INTERVAL, Recorder};
pub use tree::Progress;

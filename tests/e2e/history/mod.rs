//! Undo across git's state, sessions and added directories, and what happens when a change cannot be undone.

mod added_directories;
mod approvals;
mod cancellation;
mod git_state;
mod sessions;

//! An account's directory in the daemon's state. Paths are relative to it: it is the planner's working directory.
//!
//! | Path | Holds |
//! |---|---|
//! | `KEY/home`, `KEY/servers` | One workspace's sandbox home, and the homes of its MCP servers |
//! | `KEY/workspace` | A symlink whose target is the workspace's path |
//! | `KEY/location` | What tells a deleted workspace from a renamed or an unmounted one |
//! | `KEY/missing` | Exists if a search for the workspace had no result |
//! | `undo/KEY` | That workspace's undo store |
//! | `directories/INODE-IDENTITY` | A symlink whose target is the key, by which a renamed workspace finds its state |
//! | `usage` | The state of the `limits.home_size` accounting |
//! | `watches`, `collection` | Lock files: the inotify budget, and the collection of deleted workspaces' state |

mod collection;
mod disk_usage;
mod listing;
mod location;
mod quota;
mod search;
mod state;
mod watch_budget;
mod workspace_key;

pub use collection::{remove_deleted_state, start_collection};
pub use listing::list_workspaces;
pub use quota::HomeQuota;
pub use state::{
    HOME_NAMES, UNDO_STORES, find_storage_key, identify_account_directory, open_homes, open_state, run_in_directory,
};
pub use watch_budget::{WatchBudget, read_watch_limit};
pub use workspace_key::get_workspace_key;

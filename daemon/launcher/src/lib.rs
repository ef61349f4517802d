//! All code that runs as root or with any of root's capabilities. It parses no text.
//!
//! | Module | Runs |
//! |---|---|
//! | `startup`, `cgroup` | Once, in the process that then gives up root and becomes the broker |
//! | `server` | In the launcher process, which forks a child for each request |
//! | `account_directory`, `user_namespace`, `mounts`, `policy_files` | In those children |

#![forbid(unsafe_code)]

mod account_directory;
mod cgroup;
mod mounts;
mod policy_files;
mod server;
mod startup;
mod user_namespace;

pub use server::run;
pub use startup::{Resources, Settings, acquire_resources};

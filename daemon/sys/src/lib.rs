//! System call wrappers. All of Paddock's `unsafe` is here.

#![allow(unsafe_code)]

mod file_handle;
mod memory;
mod mount;
pub mod paths;
mod process;
mod security;
mod socket;
mod spawn;

pub use file_handle::get_file_handle;
pub use memory::release_free_memory;
pub use mount::{MountChange, clone_mount};
pub use process::{fork, ignore_signal, reap_child, reset_ignored_signals};
pub use security::{enforce_landlock, get_landlock_abi, install_seccomp};
pub use socket::{bring_up_loopback, disable_fd_passing, get_network_namespace_cookie, get_peer_groups};
pub use spawn::{CStringArray, ExecRequest, Program, SpawnedChild, Stack, spawn};

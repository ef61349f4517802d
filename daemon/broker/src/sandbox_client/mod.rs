//! The broker's side of the sandboxes: their creation, cgroups and request channel.

pub mod cgroups;
pub mod connection;
pub mod pool;

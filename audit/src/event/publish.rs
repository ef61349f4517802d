//! The events of a port that is published on the host's loopback.

use paddock_policy::Decision;
use serde::{Deserialize, Serialize};

/// Written before the first connection is accepted, or when the policy refuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publish {
    pub host_port: u16,
    pub port: u16,
    pub decision: Decision,
    pub rule: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishEnded {
    pub host_port: u16,
    pub port: u16,
    pub reason: String,
    /// The number of connections that were relayed.
    pub accepted: u64,
    /// The number of connections that came from another or an unknown account, or exceeded the account's limit.
    pub refused: u64,
    pub refused_uids: Vec<u32>,
}

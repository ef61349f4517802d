//! The events of the proxy.

use std::net::SocketAddr;

use paddock_policy::Decision;
use serde::{Deserialize, Serialize};

/// A `connect` record has only the first four fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub host: String,
    pub port: u16,
    pub decision: Decision,
    pub rule: String,
    /// Why the connection was refused.
    pub reason: Option<String>,
    /// For a refusal: whether the policy's decision was `ask`, and no approval was given.
    pub asked: Option<bool>,
    pub address: Option<SocketAddr>,
    pub sent: Option<u64>,
    pub received: Option<u64>,
    pub elapsed_micros: Option<u64>,
    /// Why an allowed connection failed.
    pub error: Option<String>,
    /// This and the following fields are those of a `request` record.
    pub method: Option<String>,
    /// Without the query.
    pub path: Option<String>,
    /// The names of the credentials that the request uses.
    pub credentials: Option<Vec<String>>,
}

impl Connection {
    pub fn new(host: &str, port: u16, decision: Decision, rule: &str) -> Self {
        Self {
            host: host.into(),
            port,
            decision,
            rule: rule.into(),
            reason: None,
            asked: None,
            address: None,
            sent: None,
            received: None,
            elapsed_micros: None,
            error: None,
            method: None,
            path: None,
            credentials: None,
        }
    }
}

/// Written before any command gets the credential's placeholder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CredentialAdded {
    pub name: String,
    pub variable: String,
    pub hosts: Vec<String>,
    /// `None` if the value is the caller's.
    pub file: Option<String>,
}

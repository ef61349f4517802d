//! A connection's destination, and the errors of connecting to it.

use std::fmt;
use std::path::Path;

use paddock_policy::{Action, EmptyWorkspace, Policy};

use crate::error::BrokerError;

/// A host in the policy's canonical form, and a port.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: String,
    pub port: u16,
}

impl Target {
    /// Returns the host as written in a URL.
    pub fn format_url_host(&self) -> String {
        if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.format_url_host(), self.port)
    }
}

/// Each message names the host.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Blocked(String),
    #[error("{0}")]
    Failed(String),
}

impl From<BrokerError> for ConnectError {
    fn from(error: BrokerError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub fn describe_blocked_connection(target: &Target, reason: &str) -> String {
    format!("The connection to {target} was blocked: {}.", reason.trim_end_matches('.'))
}

/// Returns a notice for each of `hosts`, given by the option `flag`, that `policy` denies.
pub fn describe_denied_hosts(
    flag: &str,
    hosts: impl IntoIterator<Item = String>,
    policy: &Policy,
) -> impl Iterator<Item = String> {
    // Without a port, `localhost` also matches the loopback ports that the policy lists.
    let is_open_ended =
        |host: &str| host.starts_with("*.") || host == "localhost" && !policy.list_loopback_services().is_empty();
    hosts.into_iter().filter(move |host| !is_open_ended(host)).filter_map(move |host| {
        let action = Action::PredictEndpoint { endpoint: host.clone() };
        let refusal = policy.authorize(&action, &mut EmptyWorkspace(Path::new("/"))).into_result().err()?;
        Some(format!("{flag} does not open {host}: {refusal}"))
    })
}

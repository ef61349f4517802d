//! A session's only network access: an HTTP proxy that runs in the broker and listens on the session's loopback.
//!
//! All commands of a session share that loopback. Each command with write access gets a `ProxyToken`, valid until it
//! ends. Every connection is attributed to one, which excludes read-only commands and ties the connection to its call.

mod client;
mod connection;
mod credentials;
pub mod dial;
pub mod egress;
pub mod host_approval;
pub mod interception;
mod listeners;
mod proxy;
mod proxy_process;
pub mod target;
mod trust;
mod tunnel;
mod upstream;
mod variables;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use paddock_messages::Variables;
use paddock_policy::{Access, HostPattern};
use paddock_proto::v1::{AddCredentialRequest, AddCredentialResponse};
use rustls::ClientConfig;

use crate::approvals::requester::ApprovalRequester;
use crate::error::{BrokerError, Result};
use crate::network::client::CommandTable;
use crate::network::credentials::Credentials;
use crate::network::egress::Egress;
use crate::network::listeners::Listeners;
use crate::network::proxy_process::ProxyProcess;
use crate::network::tunnel::FLUSH_TIMEOUT;
use crate::runtime::wait_until_empty;
use crate::session_context::SessionContext;

const USER: &str = "paddock";
const MAX_ALLOWED: usize = 1000;

/// The network state of one session.
pub struct Network {
    /// The hosts that the user has approved in advance.
    allowed: Arc<[HostPattern]>,
    listeners: Listeners,
    commands: Arc<CommandTable>,
    credentials: Credentials,
    proxy: Arc<ProxyProcess>,
}

impl Network {
    pub fn new(allowed_hosts: &[String], launcher: Arc<UnixStream>) -> Result<Self> {
        if allowed_hosts.len() > MAX_ALLOWED {
            return Err(BrokerError::InvalidArgument(format!("over {MAX_ALLOWED} hosts are allowed beforehand")));
        }
        let parse = |text: &String| {
            HostPattern::new(text)
                .map_err(|hint| BrokerError::InvalidArgument(format!("{text:.300} is no host; {hint}")))
        };
        Ok(Self {
            allowed: allowed_hosts.iter().map(parse).collect::<Result<_, _>>()?,
            listeners: Listeners::default(),
            commands: Arc::default(),
            credentials: Credentials::default(),
            proxy: Arc::new(ProxyProcess::new(launcher)),
        })
    }

    /// `is_binding` is whether an admin's policy applies.
    pub async fn add_credential(
        &self,
        session: &SessionContext,
        request: AddCredentialRequest,
        is_binding: bool,
    ) -> Result<AddCredentialResponse> {
        self.credentials.add_credential(session, &self.proxy, request, is_binding).await
    }

    /// Sets the variable of each credential to its placeholder.
    pub fn set_placeholders(&self, variables: &mut Variables) {
        let credentials = self.credentials.list_all();
        variables.extend(credentials.iter().map(|it| (it.definition.variable.clone(), it.placeholder.clone())));
    }

    /// Must precede each command's start. Adds the network's settings to its `variables`. Returns `None` for a
    /// read-only command.
    pub async fn admit_command(
        &self,
        access: Access,
        requester: &ApprovalRequester,
        variables: &mut Variables,
    ) -> Result<Option<ProxyToken>> {
        self.set_placeholders(variables);
        if access == Access::Read {
            self.commands.register_read_only_command();
            return Ok(None);
        }
        let egress = self.create_egress(requester, true).await?;
        if self.proxy.is_running() {
            variables::set_trust_variables(variables);
        }
        let services = egress.session.get_policy().list_loopback_services();
        self.listeners.update(&services, &self.commands, &egress).await?;

        let mut secret = [0; 16];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| BrokerError::Internal(format!("cannot generate a proxy password: {error}")))?;
        let credentials = format!("{USER}:{:032x}", u128::from_ne_bytes(secret));
        variables::set_proxy_variables(variables, &credentials, !services.is_empty());
        let key = self.commands.insert(credentials.as_bytes(), Arc::clone(&egress));
        Ok(Some(ProxyToken { egress, key, commands: Arc::clone(&self.commands) }))
    }

    /// For the daemon's own requests. They avoid the session's loopback, where a command could read their headers.
    pub async fn create_daemon_egress(&self, requester: &ApprovalRequester) -> Result<Arc<Egress>> {
        self.create_egress(requester, false).await
    }

    /// For the daemon's own requests. Call it after `create_daemon_egress`.
    pub async fn create_tls_config(&self, session: &SessionContext) -> Result<ClientConfig> {
        self.proxy.create_client_config(session).await
    }

    async fn create_egress(&self, requester: &ApprovalRequester, is_from_inside: bool) -> Result<Arc<Egress>> {
        // A program reads its trust store when it starts.
        if requester.session.get_policy().has_http_rules() {
            self.proxy.start(&requester.session).await?;
        }
        let interception = (self.credentials.list_all(), Arc::clone(&self.proxy));
        Ok(Arc::new(Egress::new(requester.clone(), Arc::clone(&self.allowed), interception, is_from_inside)))
    }
}

/// One command's access to the network. Dropping it closes the command's connections.
pub struct ProxyToken {
    pub egress: Arc<Egress>,
    key: blake3::Hash,
    commands: Arc<CommandTable>,
}

impl ProxyToken {
    /// Registers the id of the sandbox request that runs the command.
    pub fn set_request_id(&self, request_id: u64) {
        self.commands.set_request_id(&self.key, request_id);
    }

    /// Closes the connections of an ended command, and waits until they are recorded.
    pub async fn finish(&self) {
        self.egress.close();
        let _ = tokio::time::timeout(2 * FLUSH_TIMEOUT, wait_until_empty(&self.egress.connections)).await;
    }
}

impl Drop for ProxyToken {
    fn drop(&mut self) {
        self.commands.remove(&self.key);
        self.egress.close();
    }
}

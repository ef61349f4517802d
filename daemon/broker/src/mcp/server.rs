//! A configured MCP server, which restarts on demand.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use paddock_audit::event::{Event, ServerStarted};
use paddock_messages::Variables;
use paddock_policy::Access;
use rmcp::model::{CallToolRequestParams, JsonObject};

use crate::approvals::requester::ApprovalRequester;
use crate::error::{BrokerError, Result};
use crate::extensions::discovery::Found;
use crate::extensions::server_settings::{ServerSettings, Transport};
use crate::mcp::approval::ServerContent;
use crate::mcp::connection::{HandshakeError, ProtocolMode, ServerConnection};
use crate::mcp::content;
use crate::mcp::tool_list::{ToolList, ToolListCache};
use crate::network::Network;
use crate::pipeline::permit::Permit;
use crate::process::wait_for_timeout;
use crate::runtime::{lock, run_blocking_unless, wait_until_empty};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const RESTART_NOTE: &str = "The next call starts it afresh.";

/// Redacting a shorter value would also alter unrelated text.
const MIN_SECRET_BYTES: usize = 6;

pub struct Server {
    pub name: String,
    pub access: Access,
    /// The settings before variable expansion. `expanded` has them after it.
    written: ServerSettings,
    pub(super) expanded: ServerSettings,
    pub(super) network: Arc<Network>,
    /// The approved content of a workspace's server. `None` for the user's own.
    pub(super) approved: Option<ServerContent>,
    secrets: Vec<String>,
    pub(super) tool_list: ToolListCache,
    connection: Mutex<Option<Arc<ServerConnection>>>,
    starting: tokio::sync::Mutex<()>,
}

pub enum Outcome {
    Answered { text: String, is_error: bool },
    Failed(String),
    TimedOut(String),
}

impl Server {
    /// `variables` may include those of other servers.
    pub fn new(
        found: &Found<ServerSettings>,
        approved: Option<ServerContent>,
        variables: &Variables,
        network: Arc<Network>,
    ) -> Result<Self, String> {
        let variables = &mut variables.clone();
        network.set_placeholders(variables);
        let (written, expanded) = (found.item.clone(), found.item.expand_variables(variables)?);
        let named = written.list_variables().into_iter().filter_map(|name| variables.get(&name));
        let mut secrets: Vec<_> = expanded.values.values().chain(named).cloned().collect();
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        Ok(Self {
            name: found.entry.name.clone(),
            access: written.access,
            written,
            expanded,
            network,
            approved,
            secrets,
            tool_list: ToolListCache::new(&found.entry.name, found.item.access),
            connection: Mutex::default(),
            starting: tokio::sync::Mutex::default(),
        })
    }

    pub fn is_program(&self) -> bool {
        matches!(self.written.transport, Transport::Stdio { .. })
    }

    pub fn get_tool_list(&self) -> Arc<ToolList> {
        self.tool_list.get()
    }

    /// Returns a problem to show to the user, or an empty string.
    pub fn describe_problem(&self) -> String {
        match lock(&self.connection).as_ref().and_then(|connection| connection.health.get_stop_cause()) {
            Some(cause) => self.redact_secrets(format!("stopped until its next call: {cause}")),
            None => self.get_tool_list().omitted.clone(),
        }
    }

    /// Starts the server unless it is running. Here and in `call`, the caller must keep receiving its client's
    /// messages.
    pub async fn start(&self, permit: &Permit, requester: &ApprovalRequester) -> Result<Arc<ServerConnection>, String> {
        let _guard = self.starting.lock().await;
        if let Some(connection) = lock(&self.connection).clone().filter(|connection| connection.is_running()) {
            return Ok(connection);
        }
        let failed = |status: BrokerError| status.to_string();
        if let Some(approved) = &self.approved
            && ServerContent::from_settings(&requester.session, &self.written).await.map_err(failed)?.hash
                != approved.hash
        {
            return Err("its code has changed since it was approved; /reload asks again".into());
        }
        let started = Event::ServerStarted(ServerStarted {
            provider: self.name.clone(),
            command: self.written.format_summary(),
            variables: self.written.list_variables().into_iter().collect(),
            access: self.access,
        });
        let identity = requester.session.identity.with_call(requester.call);
        requester.session.audit_log.record(&identity, started).map_err(|error| error.to_string())?;

        // Tries the handshake first: most servers support it, and some older ones exit on any other first message.
        let command_timeout = START_TIMEOUT.min(requester.session.get_policy().limits().timeout);
        let connection = match ServerConnection::open(self, permit, requester, ProtocolMode::Handshake, command_timeout)
            .await
        {
            Err(HandshakeError::Declined(first)) => {
                match ServerConnection::open(self, permit, requester, ProtocolMode::Stateless, command_timeout).await {
                    Err(HandshakeError::Declined(_)) => Err(HandshakeError::Declined(first)),
                    second => second,
                }
            }
            first => first,
        };
        let connection =
            connection.map_err(|(HandshakeError::Declined(reason) | HandshakeError::Failed(reason))| {
                self.redact_secrets(reason)
            })?;
        Ok(Arc::clone(lock(&self.connection).insert(Arc::new(connection))))
    }

    /// Dropping the future sends the server a cancellation.
    pub async fn call_tool(
        &self,
        permit: &Permit,
        requester: &ApprovalRequester,
        tool: &str,
        arguments: JsonObject,
    ) -> Outcome {
        let connection = match self.start(permit, requester).await {
            Ok(connection) => connection,
            Err(reason) => return Outcome::Failed(format!("The MCP server {} did not start: {reason}", self.name)),
        };
        let (policy, egress) = (requester.session.get_policy(), connection.egress.as_ref());
        let (limits, _requester_guard) =
            (policy.limits(), egress.map(|egress| egress.attach_requester(requester.clone())));
        let work = async {
            if let Some(egress) = egress {
                egress.request_deferred_approvals().await.map_err(|error| error.to_string())?;
            }
            connection.call_tool(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments)).await
        };
        let answer = tokio::select! {
            answer = work => answer,
            () = wait_for_timeout(limits.timeout, limits.max_timeout, egress.map(|egress| &**egress)) => {
                let (seconds, rule) = (limits.timeout.as_secs_f64(), policy.get_limit_rule("timeout"));
                let reason = format!("it gave no answer within limits.timeout = {seconds} s ({rule})");
                connection.health.stop_server(reason.clone());
                return Outcome::TimedOut(format!("The MCP server {} was stopped: {reason}. {RESTART_NOTE}", self.name));
            }
        };
        let notes = egress.map_or_default(|egress| egress.take_notes());
        let notes: String = notes.iter().map(|note| format!("\n[paddock] {note}")).collect();
        match answer {
            Ok(result) => {
                let (is_error, is_small) = (result.is_error == Some(true), result.structured_content.is_none());
                match run_blocking_unless(is_small, || content::format_result(result)).await {
                    Ok(text) => Outcome::Answered { is_error, text: text + &notes },
                    Err(error) => Outcome::Failed(error.to_string()),
                }
            }
            Err(reason) => {
                let next = if connection.is_running() { String::new() } else { format!("\n{RESTART_NOTE}") };
                Outcome::Failed(
                    self.redact_secrets(format!("The MCP server {} failed: {reason}{notes}{next}", self.name)),
                )
            }
        }
    }

    /// Returns when the server's process has exited.
    pub async fn stop(&self, cause: &str) {
        let Some(connection) = lock(&self.connection).clone() else { return };
        connection.health.stop_server(cause.into());
        wait_until_empty(&connection.health.processes).await;
    }

    /// A failing server often prints its token.
    fn redact_secrets(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "[hidden]"))
    }
}

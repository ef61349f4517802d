//! A connection to one running instance of a server.

use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{future, io, thread};

use rmcp::model::{CallToolRequestParams, CallToolResult, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::Transport;
use rmcp::{RoleClient, ServiceError};
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinSet;

use crate::approvals::requester::ApprovalRequester;
use crate::error::{BrokerError, Result};
use crate::extensions::server_settings;
use crate::mcp::health::{HealthGuard, describe_root_cause};
use crate::mcp::server::Server;
use crate::mcp::tool_list::ToolListCache;
use crate::mcp::{connector, http, stdio};
use crate::network::egress::Egress;
use crate::pipeline::permit::Permit;
use crate::process::wait_for_timeout;

/// A separate thread that parses the servers' messages, so that they cannot block the broker's thread.
static PARSER_RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("mcp".into()).spawn(move || runtime.block_on(future::pending::<()>()))?;
    Ok(handle)
});

#[derive(Clone, Copy)]
pub enum ProtocolMode {
    /// Up to revision 2025-11-25.
    Handshake,
    Stateless,
}

pub enum HandshakeError {
    /// The server answered the first message with an error.
    Declined(String),
    Failed(String),
}

/// Dropping it stops the server.
pub struct ServerConnection {
    service: RunningService<RoleClient, ToolListCache>,
    pub health: HealthGuard,
    /// `None` for a read-only program.
    pub egress: Option<Arc<Egress>>,
}

impl ServerConnection {
    pub async fn open(
        server: &Server,
        permit: &Permit,
        requester: &ApprovalRequester,
        generation: ProtocolMode,
        command_timeout: Duration,
    ) -> Result<Self, HandshakeError> {
        let (health, tool_list) = (HealthGuard::default(), server.tool_list.clone());
        let runtime = PARSER_RUNTIME
            .as_ref()
            .map_err(|error| HandshakeError::Failed(format!("cannot start a thread: {error}")))?;
        // Dropping the set ends its task.
        let mut initialization = JoinSet::new();
        let egress = match &server.expanded.transport {
            server_settings::Transport::Stdio { words, directory } => {
                let started =
                    stdio::start_server(server, permit, words, directory.as_deref(), requester, Arc::clone(&health))
                        .await;
                let (transport, egress) = started.map_err(|error| HandshakeError::Failed(error.to_string()))?;
                initialization.spawn_on(initialize_client(tool_list, generation, || Ok(transport)), runtime);
                egress
            }
            server_settings::Transport::Http { url } => {
                let (url, headers) = (url.clone(), server.expanded.values.clone());
                let convert_error = |error: BrokerError| HandshakeError::Failed(error.to_string());
                let egress = server.network.create_daemon_egress(requester).await.map_err(convert_error)?;
                let tls_config = server.network.create_tls_config(&requester.session).await.map_err(convert_error)?;
                let (connector, health) = (connector::create_connector(Arc::clone(&egress)), Arc::clone(&health));
                let transport = move || http::create_transport(&url, &headers, (connector, tls_config), health);
                initialization.spawn_on(initialize_client(tool_list, generation, transport), runtime);
                Some(egress)
            }
        };
        let requester_guard = egress.as_ref().map(|egress| egress.attach_requester(requester.clone()));
        let max_timeout = requester.session.get_policy().limits().max_timeout;
        let initialized = tokio::select! {
            Some(initialized) = initialization.join_next() => {
                initialized.unwrap_or_else(|error| Err(HandshakeError::Failed(error.to_string())))
            }
            () = wait_for_timeout(command_timeout, max_timeout, egress.as_deref()) => {
                let (seconds, stderr_tail) = (command_timeout.as_secs_f64(), health.format_stderr_tail());
                Err(HandshakeError::Failed(format!("it gave no answer within {seconds} s.{stderr_tail}")))
            }
        };
        drop(requester_guard);
        let notes = egress.iter().flat_map(|egress| egress.take_notes());
        match (initialized, health.get_stop_cause()) {
            (Ok(service), _) => Ok(Self { service, health, egress }),
            (Err(declined @ HandshakeError::Declined(_)), _) => Err(declined),
            (Err(HandshakeError::Failed(reason)), cause) => {
                let reason = cause.unwrap_or(reason);
                let notes: String =
                    notes.filter(|note| !reason.contains(note)).map(|note| format!("\n{note}")).collect();
                Err(HandshakeError::Failed(reason + &notes))
            }
        }
    }

    pub fn is_running(&self) -> bool {
        self.health.get_stop_cause().is_none() && !self.service.is_transport_closed()
    }

    pub async fn call_tool(&self, request: CallToolRequestParams) -> Result<CallToolResult, String> {
        self.health.reset_output_budget();
        self.service
            .call_tool(request)
            .await
            .map_err(|error| self.health.get_stop_cause().unwrap_or_else(|| describe_service_error(&error)))
    }
}

async fn initialize_client<T: Transport<RoleClient> + 'static>(
    tool_list: ToolListCache,
    generation: ProtocolMode,
    transport: impl FnOnce() -> Result<T, String>,
) -> Result<RunningService<RoleClient, ToolListCache>, HandshakeError> {
    let mode = match generation {
        ProtocolMode::Handshake => ClientLifecycleMode::Initialize,
        ProtocolMode::Stateless => {
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
        }
    };
    let transport = transport().map_err(HandshakeError::Failed)?;
    let service = serve_client_with_lifecycle(tool_list, transport, mode).await.map_err(|error| match error {
        ClientInitializeError::JsonRpcError(error) => HandshakeError::Declined(error.message.into()),
        ClientInitializeError::TransportError { error, .. } => HandshakeError::Failed(describe_root_cause(&error)),
        error => HandshakeError::Failed(describe_root_cause(&error)),
    })?;
    let listed = service.service().fetch_tools(service.peer()).await;
    listed.map_err(|error| {
        HandshakeError::Failed(format!("it did not list its tools: {}", describe_service_error(&error)))
    })?;
    Ok(service)
}

fn describe_service_error(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => error.message.to_string(),
        ServiceError::ResponseDecode { .. } => error.to_string(),
        error => describe_root_cause(error),
    }
}

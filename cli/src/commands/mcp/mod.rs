//! `paddock mcp`: serves the tools of one session over MCP on stdio.

mod elicitation;
mod pending_call;
mod stdio;

use std::sync::Arc;

use paddock_client::{Cancellation, Session, ToolResult, extensions::is_extension_tool};
use paddock_policy::SUB_AGENT_TOOL;
use paddock_proto::v1::{self, Start};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::{RequestContext, ServerInitializeError},
};
use tokio::sync::OnceCell;

use self::{
    elicitation::ElicitationMode,
    pending_call::{CallEvent, PendingCall, SuspendedCalls},
};
use crate::{
    args::{Mcp, Options},
    error::{Context, Error, Result},
    session::{build_open_request, open_session_with},
    terminal::frontend::Terminal,
};

pub async fn main(_: Mcp, options: &Options) -> Result<u8> {
    let cancellation = Cancellation::listen(None)?;
    // The terminal, if there is one, belongs to the client.
    let session = Arc::new(
        open_session_with(&Terminal::NON_INTERACTIVE, options, build_open_request(options)?, &cancellation).await?,
    );
    let server = Server {
        instructions: cancellation.run_until_cancelled(session.get_instructions()).await?,
        session: Arc::clone(&session),
        cancellation: cancellation.clone(),
        suspended_calls: SuspendedCalls::default(),
        extensions_loaded: OnceCell::new(),
    };
    let serve = async {
        match server.serve(stdio::create_transport().context("cannot use stdin and stdout")?).await {
            Ok(running) => running.waiting().await.map(|_| 0).context("the MCP server failed"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(0),
            Err(error) => Err(error).context("the MCP client did not connect"),
        }
    };
    tokio::select! {
        served = cancellation.run_until_cancelled(serve) => served,
        // Exit, since no later call can succeed. The client then restarts the server.
        reason = session.wait_until_ended() => {
            let reason = reason.unwrap_or("lost the connection to the daemon");
            Err(Error::Disconnected(format!("{reason}; restart this MCP server")))
        }
    }
}

struct Server {
    instructions: String,
    session: Arc<Session>,
    cancellation: Cancellation,
    suspended_calls: SuspendedCalls,
    /// Extensions are loaded on first use, so that they do not delay the MCP handshake.
    extensions_loaded: OnceCell<()>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("paddock", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.load_extensions_once().await?;
        let tools = self.session.list_tools().await.map_err(to_internal_error)?;
        // A sub-agent needs a model, which this server does not have.
        let tools = tools.into_iter().filter(|tool| tool.name != SUB_AGENT_TOOL);
        Ok(ListToolsResult::with_all_items(tools.map(convert_tool).collect::<Result<_, _>>()?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // Dropping the `PendingCall` cancels the call and kills its processes.
        let cancelled = || Err(ErrorData::internal_error("the call was cancelled", None));
        context.ct.run_until_cancelled(self.run_call(request, &context)).await.unwrap_or_else(cancelled)
    }
}

impl Server {
    async fn load_extensions_once(&self) -> Result<(), ErrorData> {
        // Boxed, to keep this large future out of every call's future.
        self.extensions_loaded
            .get_or_try_init(|| Box::pin(self.session.load_extensions_with_notices(&self.cancellation)))
            .await
            .map(drop)
            .map_err(to_internal_error)
    }

    async fn run_call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if is_extension_tool(&request.name) {
            self.load_extensions_once().await?;
        }
        let start = Start {
            tool: request.name.into(),
            arguments_json: serde_json::Value::from(request.arguments.unwrap_or_default()).to_string(),
            client_call_id: context.id.to_string(),
            unlisted_tools: vec![SUB_AGENT_TOOL.into()],
            ..Start::default()
        };
        let mut pending_call = match request.request_state {
            None => PendingCall::start(&self.session, start, &self.cancellation),
            Some(token) => {
                let unknown = || ErrorData::invalid_params("this requestState is spent or another call's", None);
                let (pending_call, approval) = self.suspended_calls.take(&token, &start).ok_or_else(unknown)?;
                approval.send_reply(elicitation::extract_reply(request.input_responses));
                pending_call
            }
        };
        loop {
            let approval = match pending_call.wait_for_event().await {
                CallEvent::Done(result) => return Ok(convert_result(*result).into()),
                CallEvent::Approval(approval) => approval,
            };
            match ElicitationMode::from_context(context) {
                ElicitationMode::Unsupported => approval.send_reply(None),
                ElicitationMode::ByRequest => {
                    let elicit = Box::pin(elicitation::request_approval(context, &approval.request));
                    tokio::select! {
                        reply = elicit => approval.send_reply(reply),
                        // The daemon has withdrawn the request.
                        () = approval.wait_until_withdrawn() => {}
                    }
                }
                ElicitationMode::ByResult => {
                    let form = elicitation::build_form(&approval.request)?;
                    return Ok(elicitation::build_input_required(
                        form,
                        self.suspended_calls.insert(pending_call, approval),
                    )
                    .into());
                }
            }
        }
    }
}

fn to_internal_error(error: paddock_client::Error) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

fn convert_tool(tool: v1::Tool) -> Result<Tool, ErrorData> {
    let schema: JsonObject = serde_json::from_str(&tool.parameters_json)
        .map_err(|error| ErrorData::internal_error(format!("the schema of {}: {error}", tool.name), None))?;
    Ok(Tool::new(tool.name, tool.description, schema).annotate(ToolAnnotations::new().read_only(tool.read_only)))
}

fn convert_result(result: ToolResult) -> CallToolResult {
    let hint = result.hint.map(|hint| format!("\nFor the user, about the arguments of `paddock mcp`: {hint}."));
    let content = vec![ContentBlock::text(result.text + &hint.unwrap_or_default())];
    if result.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

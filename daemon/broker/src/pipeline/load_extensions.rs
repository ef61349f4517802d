//! Loads a session's extensions: discovers, authorizes and installs them, and starts the servers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use paddock_messages::layout::EXTENSIONS;
use paddock_messages::{FindExtensions, InstallExtensions, InstalledFile, SandboxRequest, Variables};
use paddock_policy::{Access, Action, PathRules, ToolSource};
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::call_request::Request;
use paddock_proto::v1::{
    CallResult, ErrorCode, Extension, ExtensionFile, ExtensionSource, ExtensionSources, ExtensionState, LoadExtensions,
    VariablesRequest,
};
use prost::Message;
use tokio::time::sleep;

use crate::approvals::question::Question;
use crate::error::{BrokerError, Result};
use crate::extensions::discovery::{Discovery, Found, mark_unavailable};
use crate::extensions::plugin::Plugin;
use crate::extensions::server_settings::{ServerSettings, Transport};
use crate::extensions::{discovery, server_settings};
use crate::mcp::approval::ServerContent;
use crate::mcp::server::Server;
use crate::pipeline::permit::Permit;
use crate::pipeline::{authorize_provider, ensure_policy_unchanged};
use crate::process::client::ClientMessage;
use crate::process::environment::select_variables;
use crate::runtime::run_blocking;
use crate::sandbox_client::connection::PendingRequest;
use crate::session::catalog::Catalog;
use crate::tools::context::CallContext;
use crate::tools::tool::{CallPlan, Operation};

const VARIABLES_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FILES_SHOWN: usize = 20;

fn list_installed_files(directory: &Path, files: Vec<ExtensionFile>) -> impl Iterator<Item = InstalledFile> {
    let directory = directory.trim_prefix(EXTENSIONS);
    files.into_iter().map(|file| InstalledFile {
        path: directory.join(file.path),
        content: file.content.into(),
        is_executable: file.executable,
    })
}

#[async_trait]
impl Operation for LoadExtensions {
    type Output = CallResult;

    fn describe_action(&self, call: &mut CallContext) -> Result<CallPlan> {
        if call.child.is_some() || self.user.as_ref().is_some_and(|user| !discovery::is_within_limits(user)) {
            return Err(BrokerError::invalid_tool_arguments(
                "Only a session itself loads extensions, and at most 32 MiB in 4,096 files.".into(),
            ));
        }
        call.record.call.tool = "load_extensions".into();
        Ok(CallPlan::for_access(Access::Read))
    }

    async fn execute(self: Box<Self>, permit: Permit, call: &mut CallContext) -> Result<CallResult> {
        let session = Arc::clone(&call.session);
        let _loading = call.run_unless_cancelled(session.extensions.loading.lock()).await?;
        let discovery = discover_extensions(call, self.user.unwrap_or_default(), self.only_tool).await?;
        let catalog = build_catalog(call, &permit, discovery).await?;
        let (skills, plugins, servers) = (catalog.skills.len(), catalog.plugins.len(), catalog.servers.len());
        session.extensions.replace(catalog);
        let text = format!("Skills: {skills}. Plugins: {plugins}. MCP servers: {servers}.");
        Ok(CallResult { text, ..CallResult::default() })
    }
}

async fn build_catalog(call: &mut CallContext, permit: &Permit, discovery: Discovery) -> Result<Catalog> {
    let Discovery { skills, plugins, servers, omitted } = discovery;
    let (mut catalog, mut files) = (Catalog { entries: omitted, ..Catalog::default() }, Vec::new());
    for Found { item: skill, entry, files: own, .. } in skills {
        files.extend(list_installed_files(&skill.directory, own));
        catalog.entries.push(entry);
        catalog.skills.push(skill);
    }
    for found in plugins {
        if let Err(error) = admit_plugin(call, &found).await {
            catalog.entries.push(describe_refusal(found.entry, error)?);
            continue;
        }
        files.extend(list_installed_files(&found.item.get_directory(), found.files));
        catalog.entries.push(found.entry);
        catalog.plugins.push(found.item.into());
    }
    let mut admitted = Vec::new();
    for mut found in servers {
        match admit_server(call, &mut found).await {
            Ok(approved) => admitted.push((found, approved)),
            Err(error) => catalog.entries.push(describe_refusal(found.entry, error)?),
        }
    }
    let variables =
        request_variables(call, admitted.iter().flat_map(|(found, _)| found.item.list_variables()).collect()).await?;

    ensure_policy_unchanged(call)?;
    // The old servers stop first, because the new ones may need their ports and files.
    call.session.extensions.replace(Catalog::default());
    let pending = call.session.execute_request(permit, InstallExtensions { files }, Vec::new())?;
    wait_for_response(call, pending).await?;
    let (requester, variables, network) = (&call.create_requester(), &variables, &Arc::clone(&call.session.network));
    let starting = admitted.into_iter().map(|(found, (server_permit, approved))| async move {
        let server = async {
            let server = Server::new(&found, approved, variables, Arc::clone(network))?;
            server.start(&server_permit, requester).await.map(|_| Arc::new(server))
        };
        (server.await, found.entry)
    });
    for (server, entry) in call.run_unless_cancelled(join_all(starting)).await? {
        catalog.entries.push(match server.map(|server| catalog.servers.push(server)) {
            Ok(()) => entry,
            Err(why) => mark_unavailable(entry, ExtensionState::Failed, &why),
        });
    }
    catalog.entries.sort_by(|a, b| (a.kind, &a.name, a.state).cmp(&(b.kind, &b.name, b.state)));
    Ok(catalog)
}

async fn discover_extensions(call: &mut CallContext, user: ExtensionSources, only_tool: String) -> Result<Discovery> {
    let pending = call.session.send_control_request(FindExtensions {}, Vec::new())?;
    let encoded = wait_for_response(call, pending).await?;
    if encoded.is_empty() && user == ExtensionSources::default() {
        return Ok(Discovery::default());
    }
    let policy = Arc::clone(&call.policy);
    let discover = move || {
        let workspace = ExtensionSources::decode(&encoded[..]).ok().filter(discovery::is_within_limits)?;
        let mut found = Discovery::from_sources(user, workspace, &PathRules::new(policy.path_patterns()).ok()?);
        if !only_tool.is_empty() {
            found.retain_providers_of(&only_tool);
        }
        Some(found)
    };
    run_blocking(discover)
        .await?
        .ok_or_else(|| BrokerError::Internal("the sandbox could not read or install the extensions".into()))
}

async fn admit_plugin(call: &mut CallContext, found: &Found<Plugin>) -> Result<Permit> {
    let Found { item: plugin, entry, files, is_user_defined } = found;
    let action =
        Action::LoadProvider { source: ToolSource::Plugin, provider: entry.name.clone(), access: plugin.access };
    if *is_user_defined {
        return authorize_provider(call, action, None).await;
    }
    let mut names: Vec<_> = files.iter().take(MAX_FILES_SHOWN).map(|file| file.path.clone()).collect();
    names.extend((files.len() > MAX_FILES_SHOWN).then(|| format!("and {} more", files.len() - MAX_FILES_SHOWN)));
    let shown = format!("{}\nIts files: {}", plugin.format_command(), names.join(", "));
    let directory = ExtensionSource { path: entry.source.clone(), files: files.clone(), problem: String::new() };
    let hash = run_blocking(move || blake3::hash(&directory.encode_to_vec()).to_string()).await?;
    let name = format!("the plugin {} ({})", entry.name, entry.source);
    authorize_provider(call, action, Some(Question::for_content(&name, &shown, &hash, plugin.access))).await
}

/// Also returns the approved content, unless the server is the user's own.
async fn admit_server(
    call: &mut CallContext,
    found: &mut Found<ServerSettings>,
) -> Result<(Permit, Option<ServerContent>)> {
    let Found { item: settings, entry, is_user_defined, .. } = found;
    // Under a read-only policy a program still runs, with read access.
    if call.policy.admit_write().is_err() && matches!(settings.transport, Transport::Stdio { .. }) {
        settings.access = Access::Read;
    }
    let action =
        Action::LoadProvider { source: ToolSource::Mcp, provider: entry.name.clone(), access: settings.access };
    let content =
        if *is_user_defined { None } else { Some(ServerContent::from_settings(&call.session, settings).await?) };
    let name = format!("the MCP server {} ({})", entry.name, entry.source);
    let question =
        content.as_ref().map(|content| Question::for_content(&name, &content.shown, &content.hash, settings.access));
    Ok((authorize_provider(call, action, question).await?, content))
}

/// Returns the catalog entry for an extension that was refused. Any other `error` fails the whole load.
fn describe_refusal(entry: Extension, error: BrokerError) -> Result<Extension> {
    match error {
        BrokerError::Denied(reason) => Ok(mark_unavailable(entry, ExtensionState::Denied, &reason)),
        BrokerError::NotRun(ErrorCode::NotApproved, _) => {
            let why = "no person has approved it; `paddock extensions` in a terminal asks";
            Ok(mark_unavailable(entry, ExtensionState::NotApproved, why))
        }
        error => Err(error),
    }
}

async fn request_variables(call: &mut CallContext, names: BTreeSet<String>) -> Result<Variables> {
    let mut variables = Variables::new();
    if !names.is_empty() {
        call.client.events.send(Event::Variables(VariablesRequest { names: names.iter().cloned().collect() })).await;
        let answer = async {
            while call.client.requests.is_open() {
                match call.client.receive_message().await {
                    ClientMessage::Request(Request::Variables(sent)) => return Ok(sent.values),
                    ClientMessage::Cancelled => {
                        return Err(call.session.create_cancellation_error());
                    }
                    ClientMessage::Request(_) | ClientMessage::Closed => {}
                }
            }
            Ok(Default::default())
        };
        // A client that does not support the request sends no variables.
        let sent = tokio::time::timeout(VARIABLES_TIMEOUT, answer).await.unwrap_or(Ok(Default::default()))?;
        variables = select_variables(&sent, |name| names.contains(name))?;
    }
    variables.insert(server_settings::WORKSPACE.into(), call.session.workspace.to_string_lossy().into());
    Ok(variables)
}

async fn wait_for_response<R: SandboxRequest>(
    call: &mut CallContext,
    mut pending: PendingRequest<R>,
) -> Result<R::Response> {
    let timed_out = sleep(call.policy.limits().timeout);
    match call.session.receive_or_stop(&mut pending, timed_out, call.client.wait_until_cancelled()).await? {
        (_, Some(_)) => {
            Err(BrokerError::CallFailed(ErrorCode::Cancelled, "Loading was cancelled, or timed out.".into()))
        }
        (reply, None) => Ok(reply.result?),
    }
}

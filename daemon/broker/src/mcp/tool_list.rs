//! A server's tool list, limited in size and refreshed when the server reports a change.

use std::sync::{Arc, Mutex};

use paddock_messages::text;
use paddock_policy::Access;
use paddock_proto::v1::Tool;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, PaginatedRequestParams};
use rmcp::service::NotificationContext;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};

use crate::error::Result;
use crate::extensions::names;
use crate::runtime::lock;

const MAX_TOOLS: usize = 512;
const MAX_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 256;
const MAX_DESCRIPTION: usize = 4096;

pub struct ListedTool {
    /// The tool's name on the server and in the policy.
    pub original_name: String,
    pub definition: Tool,
}

#[derive(Default)]
pub struct ToolList {
    pub tools: Vec<ListedTool>,
    /// A message for the user if tools were omitted.
    pub omitted: String,
}

/// Persists across a server's restarts. As the client handler, it offers no sampling, roots or elicitation.
#[derive(Clone)]
pub struct ToolListCache {
    server: String,
    access: Access,
    listing: Arc<Mutex<Arc<ToolList>>>,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

impl ToolListCache {
    pub fn new(server: &str, access: Access) -> Self {
        Self { server: server.into(), access, listing: Arc::default(), fetching: Arc::default() }
    }

    pub fn get(&self) -> Arc<ToolList> {
        Arc::clone(&lock(&self.listing))
    }

    pub async fn fetch_tools(&self, peer: &Peer<RoleClient>) -> Result<(), ServiceError> {
        if peer.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
            return Ok(());
        }
        let _guard = self.fetching.lock().await;
        let (mut listing, mut capacity, mut cursor) = (ToolList::default(), MAX_BYTES, None);
        for _ in 0..MAX_TOOLS {
            let params = cursor.map(|cursor| PaginatedRequestParams::default().with_cursor(Some(cursor)));
            let page = peer.list_tools(params).await?;
            for tool in page.tools {
                let listed = self.convert_tool(tool);
                let Tool { name, description, parameters_json, .. } = &listed.definition;
                let fits = listing.tools.len() < MAX_TOOLS && listed.original_name.len() <= MAX_NAME_BYTES;
                match capacity.checked_sub(description.len() + parameters_json.len()).filter(|_| fits) {
                    None => listing.omitted = format!("tools past {MAX_TOOLS}, or 1 MiB of definitions, are left out"),
                    Some(_) if listing.tools.iter().any(|other| other.definition.name == *name) => {}
                    Some(left) => {
                        capacity = left;
                        listing.tools.push(listed);
                    }
                }
            }
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty() && listing.omitted.is_empty());
            if cursor.is_none() {
                break;
            }
        }
        *lock(&self.listing) = Arc::new(listing);
        Ok(())
    }

    fn convert_tool(&self, tool: rmcp::model::Tool) -> ListedTool {
        // Model providers reject a whole request if one schema is not a plain object at the top level.
        let mut schema = Arc::unwrap_or_clone(tool.input_schema);
        schema.retain(|key, _| !["oneOf", "anyOf", "allOf"].contains(&key.as_str()));
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert_with(|| serde_json::Map::new().into());
        let definition = Tool {
            name: names::format_server_tool(&self.server, &tool.name),
            description: text::take_characters(tool.description.as_deref().unwrap_or_default(), MAX_DESCRIPTION).into(),
            parameters_json: serde_json::Value::from(schema).to_string(),
            // The server's `readOnlyHint` is untrusted.
            read_only: self.access == Access::Read,
        };
        ListedTool { original_name: tool.name.into(), definition }
    }
}

impl ClientHandler for ToolListCache {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("paddock", env!("CARGO_PKG_VERSION")))
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        // On failure the previous list is kept.
        let _ = self.fetch_tools(&context.peer).await;
    }
}

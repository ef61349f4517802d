//! The skills, plugins and MCP servers that a session has loaded.

use std::sync::{Arc, Mutex};

use paddock_policy::{Action, Decision, EmptyWorkspace, Policy, ToolSource};
use paddock_proto::v1::{Extension, ExtensionKind, ExtensionState, Tool};

use crate::extensions::names;
use crate::extensions::plugin::Plugin;
use crate::extensions::skill::Skill;
use crate::mcp::server::Server;
use crate::mcp::tool_list::ListedTool;
use crate::runtime::lock;

#[derive(Default)]
pub struct Extensions {
    catalog: Mutex<Arc<Catalog>>,
    /// Serializes loads.
    pub loading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub struct Catalog {
    pub skills: Vec<Skill>,
    pub plugins: Vec<Arc<Plugin>>,
    pub servers: Vec<Arc<Server>>,
    /// One entry for each discovered extension, including those that are not ready.
    pub entries: Vec<Extension>,
}

impl Extensions {
    pub fn get_catalog(&self) -> Arc<Catalog> {
        Arc::clone(&lock(&self.catalog))
    }

    /// The earlier catalog's servers stop once no call uses them.
    pub fn replace(&self, catalog: Catalog) {
        *lock(&self.catalog) = Arc::new(catalog);
    }
}

impl Catalog {
    /// Returns the plugins' and servers' tools that `policy` does not deny.
    pub fn list_tools(&self, policy: &Policy) -> Vec<Tool> {
        let is_usable = |source, provider: &str, tool: Option<&str>, access| {
            let action =
                Action::CallProviderTool { source, provider: provider.into(), tool: tool.map(String::from), access };
            policy.authorize(&action, &mut EmptyWorkspace(std::path::Path::new("/"))).decision != Decision::Deny
        };
        let mut tools = Vec::new();
        let plugins = self.plugins.iter().filter(|it| is_usable(ToolSource::Plugin, &it.name, None, it.access));
        tools.extend(plugins.map(|plugin| plugin.define_tool()));
        for server in &self.servers {
            let listing = server.get_tool_list();
            let usable =
                |it: &&ListedTool| is_usable(ToolSource::Mcp, &server.name, Some(&it.original_name), server.access);
            tools.extend(listing.tools.iter().filter(usable).map(|it| it.definition.clone()));
        }
        tools
    }

    /// Returns the entries with their current `tools` and server problems.
    pub fn describe_entries(&self, tools: &[Tool]) -> Vec<Extension> {
        let mut entries = self.entries.clone();
        for entry in entries.iter_mut().filter(|entry| entry.state() == ExtensionState::Ready) {
            let own = tools.iter().filter(|tool| names::provides_tool(entry.kind(), &entry.name, &tool.name));
            entry.tools = own.map(|tool| tool.name.clone()).collect();
            if let Some(server) =
                self.servers.iter().find(|it| entry.kind() == ExtensionKind::Server && it.name == entry.name)
            {
                entry.problem = server.describe_problem();
            }
        }
        entries
    }
}

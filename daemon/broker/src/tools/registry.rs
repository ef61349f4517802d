//! The list of built-in tools, and the lookup of a tool by name.

use std::sync::{Arc, LazyLock};

use paddock_policy::{Access, Policy};
use paddock_proto::v1::{ErrorCode, ExtensionState, Tool as ToolDefinition};

use crate::error::{BrokerError, Result};
use crate::extensions::names;
use crate::session::CallScope;
use crate::session::catalog::Catalog;
use crate::tools::context::CallContext;
use crate::tools::load_skill::{LoadSkill, define_skill_tool};
use crate::tools::providers::{McpTool, PluginTool};
use crate::tools::schema::generate_schema;
use crate::tools::tool::{AnyTool, BuiltInTool, ToolMetadata};
use crate::tools::{files, jobs, read_output, shell, sub_agent};

/// In the order that a model sees them.
static BUILT_IN_TOOLS: LazyLock<Vec<Registration>> = LazyLock::new(|| {
    vec![
        register(files::LIST_DIR),
        register(files::READ_FILE),
        register(files::WRITE_FILE),
        register(files::EDIT_FILE),
        register(files::MOVE_FILE),
        register(files::DELETE_FILE),
        register(files::GREP),
        register(files::FIND_FILES),
        register(files::REMEMBER),
        register(shell::RunShell),
        register(jobs::JobOutput),
        register(jobs::JobInput),
        register(jobs::JobStop),
        register(read_output::ReadOutput),
        register(sub_agent::CallSubAgent),
    ]
});

struct Registration {
    metadata: ToolMetadata,
    tool: Arc<dyn AnyTool>,
    /// Returns the tool's JSON Schema under a policy.
    encode_schema: Box<dyn Fn(&Policy) -> String + Send + Sync>,
}

fn register<T: BuiltInTool + 'static>(tool: T) -> Registration {
    let (tool, schema) = (Arc::new(tool), generate_schema::<T::Arguments>());
    let encoded = schema.to_string();
    Registration {
        metadata: tool.get_metadata(),
        tool: tool.clone(),
        encode_schema: Box::new(move |policy| {
            tool.customize_schema(&schema, policy).map_or_else(|| encoded.clone(), |schema| schema.to_string())
        }),
    }
}

fn list_built_in_tools(policy: &Policy) -> Vec<ToolDefinition> {
    let may_write = policy.admit_write().is_ok();
    let available = BUILT_IN_TOOLS.iter().filter(|entry| may_write || entry.metadata.access != Some(Access::Write));
    let define = |Registration { metadata, encode_schema, .. }: &Registration| ToolDefinition {
        name: metadata.name.into(),
        description: metadata.description.into(),
        parameters_json: encode_schema(policy),
        read_only: !may_write || metadata.access == Some(Access::Read),
    };
    available.map(define).collect()
}

/// Returns the definitions of the tools that can be called in `scope`.
pub fn list_tools(scope: &CallScope) -> Vec<ToolDefinition> {
    let (policy, catalog) = (scope.get_policy(), scope.session.extensions.get_catalog());
    let mut tools = list_built_in_tools(&policy);
    tools.extend(define_skill_tool(&catalog.skills));
    tools.extend(catalog.list_tools(&policy));
    tools.retain(|tool| scope.child.as_ref().is_none_or(|child| child.has_tool(&policy, &tool.name)));
    tools
}

/// Returns the tool that `call` names. Only an extension's tool retains the catalog, and with it the MCP servers.
pub fn find_tool(call: &CallContext) -> Result<Arc<dyn AnyTool>> {
    let name = &call.start.tool;
    if let Some(entry) = BUILT_IN_TOOLS.iter().find(|entry| entry.metadata.name == name) {
        return Ok(Arc::clone(&entry.tool));
    }
    let catalog = call.session.extensions.get_catalog();
    if name == crate::extensions::skill::TOOL {
        return Ok(Arc::new(LoadSkill(catalog)));
    }
    if let Some(plugin) = catalog.plugins.iter().find(|plugin| names::format_plugin_tool(&plugin.name) == *name) {
        return Ok(Arc::new(PluginTool(Arc::clone(plugin))));
    }
    for server in &catalog.servers {
        if let Some(tool) = server.get_tool_list().tools.iter().find(|tool| tool.definition.name == *name) {
            return Ok(Arc::new(McpTool { server: Arc::clone(server), tool: tool.original_name.clone() }));
        }
    }
    Err(explain_missing_tool(&catalog, name).unwrap_or_else(|| {
        let tools = list_tools(&call.get_scope()).into_iter().map(|tool| tool.name);
        let names: Vec<_> = tools.filter(|name| !call.start.unlisted_tools.contains(name)).collect();
        BrokerError::CallFailed(
            ErrorCode::UnknownTool,
            format!("There is no tool named {name:?}. The tools are {}.", names.join(", ")),
        )
    }))
}

/// Returns the error for a `tool` that belongs to an extension which did not load.
fn explain_missing_tool(catalog: &Catalog, tool: &str) -> Option<BrokerError> {
    let entries = || catalog.entries.iter().filter(|entry| names::provides_tool(entry.kind(), &entry.name, tool));
    let entry = entries().next().filter(|_| entries().all(|entry| entry.state() != ExtensionState::Ready))?;
    let code = match entry.state() {
        ExtensionState::NotApproved => ErrorCode::NotApproved,
        ExtensionState::Denied => ErrorCode::Denied,
        _ => ErrorCode::UnknownTool,
    };
    Some(BrokerError::CallFailed(code, format!("{} ({}) is not loaded: {}", entry.name, entry.source, entry.problem)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    #[test]
    fn each_schema_is_minimal_and_agrees_with_its_parser() {
        let policy = Policy::resolve(&[], &[], &paddock_policy::Account::anonymous()).unwrap();
        for Registration { metadata: ToolMetadata { name, .. }, tool, encode_schema } in BUILT_IN_TOOLS.iter() {
            let schema: Value = serde_json::from_str(&encode_schema(&policy)).unwrap();
            let mut arguments = Map::new();
            for (key, property) in schema["properties"].as_object().unwrap() {
                let keywords = ["type", "description", "minimum", "enum"];
                assert!(property.as_object().unwrap().keys().all(|keyword| keywords.contains(&&**keyword)), "{name}");
                let sample = match property["type"].as_str().unwrap() {
                    "string" => json!("x"),
                    "boolean" => json!(true),
                    _ => json!(1),
                };
                arguments.insert(key.clone(), sample);
            }
            assert!(tool.bind_arguments(name, arguments.clone().into()).is_ok(), "{name}");
            for key in arguments.keys() {
                let mut incomplete = arguments.clone();
                incomplete.remove(key);
                let is_required = schema["required"].as_array().unwrap().contains(&json!(key));
                assert_eq!(tool.bind_arguments(name, incomplete.into()).is_err(), is_required, "{name} {key}");
            }
        }
    }

    #[test]
    fn arguments_past_a_limit_are_refused_before_any_io() {
        for (name, arguments, message) in [
            ("read_file", json!({"path": ""}), "`path`: it is empty"),
            ("read_file", json!({"path": "a\0b"}), "`path`: it holds a NUL character"),
            ("read_file", json!({"path": "a", "limit": 0}), "`limit`: it must be 1 or more"),
            ("move_file", json!({"from": "a", "to": "b".repeat(5000)}), "`to`: it is longer than 4096 bytes"),
        ] {
            let entry = BUILT_IN_TOOLS.iter().find(|entry| entry.metadata.name == name).unwrap();
            let error = entry.tool.bind_arguments(name, arguments).err().unwrap();
            assert_eq!(error.to_string(), format!("{name}: bad argument {message}."));
        }
    }
}

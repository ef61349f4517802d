//! Evaluation of calls to MCP tools and plugins.

use crate::Policy;
use crate::decision::{Decision, Verdict};
use crate::error::to_excerpt;
use crate::format::keys::ToolSource;

impl Policy {
    /// `provider` is the name of the server or the plugin, and `tool` is `None` for a plugin.
    pub(crate) fn evaluate_tool(&self, source: ToolSource, provider: &str, tool: Option<&str>) -> Verdict {
        let name = tool.map_or_else(|| provider.to_owned(), |tool| format!("{provider}.{tool}"));
        let verdicts = self.layers.iter().rev().filter_map(|layer| layer.evaluate_tool(source, &name));
        verdicts
            .max_by_key(|verdict| verdict.decision)
            .unwrap_or_else(|| Verdict::deny(format!("no rule allows {}", to_excerpt(&name))))
    }

    /// Whether the policy allows, or asks about, any tool of `provider`. If not, it need not be started.
    pub(crate) fn has_callable_tool(&self, source: ToolSource, provider: &str) -> bool {
        let entries =
            self.layers.iter().flat_map(|layer| source.list_keys().map(|key| layer.list_items(key))).flatten();
        let tools = entries.filter_map(|entry| entry.value.strip_prefix(provider)?.strip_prefix('.'));
        tools.map(Some).chain([None]).any(|tool| self.evaluate_tool(source, provider, tool).decision != Decision::Deny)
    }
}

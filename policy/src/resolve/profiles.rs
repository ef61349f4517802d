//! Sub-agent profiles: named sets of tools and permissions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Layer;
use super::narrow::{LayerMerger, intersect};
use crate::error::PolicyError;
use crate::format::{MAX_ERRORS, ProfileTable, SUB_AGENT_TOOL};
use crate::wildcard::matches_wildcard;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    /// Shown to the model that selects a profile.
    pub description: String,
    /// Added to the sub-agent's prompt.
    pub instructions: Option<String>,
    /// `NAME`, `PREFIX*` or `*`. Use `has_tool` to match them.
    pub tools: Vec<String>,
    /// Every call runs with a read-only workspace, regardless of `tools`.
    pub read_only: bool,
    /// `FILE:LINE`
    pub rule: String,
}

impl Profile {
    pub fn has_tool(&self, tool: &str) -> bool {
        tool != SUB_AGENT_TOOL && self.tools.iter().any(|pattern| matches_wildcard(pattern, tool))
    }
}

impl LayerMerger<'_> {
    /// The first layer that names a profile defines it. Later layers can only remove tools or set `read_only`.
    pub fn merge_profiles(&mut self) -> Result<Vec<Profile>, PolicyError> {
        let mut profiles = BTreeMap::<&str, Profile>::new();
        let mut errors = Vec::new();
        for layer in [self.base].into_iter().chain(self.later) {
            let tables = layer.list_sections().flat_map(|(_, section)| &section.profiles);
            let origins: BTreeMap<_, _> = tables.map(|(name, table)| (name, &table.origin)).collect();
            for (name, origin) in origins {
                let tools = layer.get_profile_tools(name);
                let read_only =
                    layer.get_profile_field(name, |table| table.read_only.as_ref(), |flag| *flag) == Some(&true);
                if let Some(profile) = profiles.get_mut(name.as_str()) {
                    profile.read_only |= read_only;
                    let Some(tools) = tools else { continue };
                    if !origin.is_preset && tools.iter().any(|tool| !profile.has_tool(tool)) {
                        self.add_notice(
                            origin,
                            format!("profiles.{name} asks for more tools than {} gives", profile.rule),
                        );
                    }
                    profile.tools = intersect(&profile.tools, &tools, |outer, inner| matches_wildcard(outer, inner));
                    continue;
                }
                let description = layer.get_profile_field(name, |table| table.description.as_ref(), |_| ()).cloned();
                let instructions = layer.get_profile_field(name, |table| table.instructions.as_ref(), |_| ()).cloned();
                let Some((description, tools)) = description.zip(tools) else {
                    let error = PolicyError::new(origin, format!("the new profile `{name}` is incomplete"));
                    errors.push(error.with_hint("give it a description and a list of tools"));
                    continue;
                };
                let rule = origin.to_string();
                profiles
                    .insert(name, Profile { name: name.clone(), description, instructions, tools, read_only, rule });
            }
        }
        PolicyError::combine(errors.into_iter().take(MAX_ERRORS)).map(|()| profiles.into_values().collect())
    }
}

impl Layer {
    fn get_profile_field<T, S: Ord>(
        &self,
        name: &str,
        field: fn(&ProfileTable) -> Option<&T>,
        strictness: fn(&T) -> S,
    ) -> Option<&T> {
        self.lookup(|section| field(&section.profiles.get(name)?.value), strictness)
    }

    /// A later section's list replaces an earlier one. The lists of several groups are intersected.
    fn get_profile_tools(&self, name: &str) -> Option<Vec<String>> {
        let lists = || {
            self.list_sections()
                .filter_map(|(rank, section)| Some((rank, section.profiles.get(name)?.value.tools.as_ref()?)))
        };
        let ranks: BTreeSet<_> = lists().map(|(rank, _)| rank).collect();
        let latest = lists().filter(|(rank, _)| Some(rank) == ranks.last()).map(|(_, tools)| tools.clone());
        latest.reduce(|one, other| intersect(&one, &other, |outer, inner| matches_wildcard(outer, inner)))
    }
}

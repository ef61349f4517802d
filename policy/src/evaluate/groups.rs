//! The groups of commands that one approval for the session covers, from `policy/data/groups.toml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Part;
use super::layer::LayerDecision;
use super::matching::NamedCall;
use crate::Policy;
use crate::account::Account;
use crate::decision::Decision;
use crate::paths::program::strip_minor_version;
use crate::resolve::Layer;
use crate::shell::{AnalysisUncertainty, Step};

const FILES_GROUP: &str = "files";
pub(super) const SCRIPTS_GROUP: &str = "scripts";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandGroup {
    /// For the person who approves.
    pub description: String,
    /// The other groups that its approval covers.
    #[serde(default)]
    pub includes: Vec<String>,
    /// Each is a program, or a program and its subcommand.
    commands: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the text is compiled in, and the tests of groups read it")]
static GROUPS: LazyLock<BTreeMap<String, CommandGroup>> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/groups.toml")).expect("policy/data is valid"));

/// Its `ask` rules are the commands that undo cannot revert. Here they also match an unknown word.
static WORKSPACE_PRESET: LazyLock<Option<Layer>> =
    LazyLock::new(|| Layer::new(&[], Some("workspace"), &Account::anonymous(), &mut blake3::Hasher::new()).ok());

pub fn find_command_group(name: &str) -> Option<&'static CommandGroup> {
    GROUPS.get(name)
}

impl Policy {
    /// Returns the groups that together cover `step`, or `None` if it needs an approval of its own. `asking` are the
    /// layers that ask about it, with their decisions.
    pub(super) fn list_command_groups<'a>(
        &self,
        step: &Step,
        named: Option<&NamedCall>,
        asking: impl Iterator<Item = (&'a Layer, &'a LayerDecision<'a>)>,
    ) -> Option<Vec<&'static str>> {
        for (layer, decision) in asking {
            let preset = layer.preset.or(self.layers[0].preset);
            if preset != Some("default") || decision.has_explicit_restriction || decision.approver.is_some() {
                return None;
            }
        }
        let mut groups = match &step.uncertainty {
            Some(AnalysisUncertainty::Program(_)) => return None,
            Some(_) => vec![SCRIPTS_GROUP],
            None => vec![],
        };
        let Some(named) = named else {
            groups.extend(step.writes.is_some().then_some(FILES_GROUP));
            return Some(groups);
        };
        if may_publish(named) {
            return None;
        }
        let is_allowed = || self.layers[0].evaluate_call(named, None).is_some_and(|it| it.decision == Decision::Allow);
        if !step.writes_by_arguments() && is_allowed() {
            groups.extend(step.writes.is_some().then_some(FILES_GROUP));
        } else if named.is_local {
            groups.extend(find_group_name(named).into_iter().chain([SCRIPTS_GROUP]));
        } else {
            groups.push(find_group_name(named)?);
        }
        Some(groups)
    }

    /// A package has no part that asks, so the group of its runner must not cover `python3 -m twine upload`.
    pub(super) fn clear_groups_if_publishing(&self, steps: &[Step], parts: &mut [Part], workspace: &Path) {
        let packages = steps.iter().filter(|step| step.call.as_ref().is_some_and(|call| call.is_package));
        if parts.iter().any(|part| !part.groups.is_empty())
            && packages.filter_map(|step| NamedCall::from_step(self, step, workspace)).any(|named| may_publish(&named))
        {
            parts.iter_mut().for_each(|part| part.groups.clear());
        }
    }
}

fn may_publish(named: &NamedCall) -> bool {
    let is_allowed = |layer: &Layer| layer.evaluate_call(named, None).is_none_or(|it| it.decision == Decision::Allow);
    !WORKSPACE_PRESET.as_ref().is_some_and(is_allowed)
}

fn find_group_name(named: &NamedCall) -> Option<&'static str> {
    let program = named.file_name.or(named.name.as_deref())?;
    let program = strip_minor_version(program).unwrap_or(program);
    let subcommand = named.call.args.get(named.call.global_option_count).and_then(|arg| arg.as_literal());
    let is_match = |command: &String| match command.split_once(' ') {
        Some((name, expected)) => name == program && subcommand == Some(expected),
        None => command == program,
    };
    GROUPS.iter().find(|(_, group)| group.commands.iter().any(is_match)).map(|(name, _)| name.as_str())
}

//! Builds the list of loadable extensions from the user's and the workspace's files.

use std::path::Path;

use paddock_messages::layout::EXTENSIONS;
use paddock_messages::text;
use paddock_policy::{PathKind, PathRules};
use paddock_proto::extensions::{MAX_BYTES, MAX_FILES, MAX_SOURCES, SKILL_FILE};
use paddock_proto::v1::{Extension, ExtensionFile, ExtensionKind, ExtensionSource, ExtensionSources, ExtensionState};

use crate::extensions::plugin::Plugin;
use crate::extensions::server_settings::ServerSettings;
use crate::extensions::skill::Skill;
use crate::extensions::source::get_directory_name;
use crate::extensions::{names, server_settings};

/// Per session. The broker may buffer a message and a tool list for each server.
const MAX_SERVERS: usize = 32;
const MAX_SHOWN: usize = 2000;

pub struct Found<T> {
    pub item: T,
    pub entry: Extension,
    pub is_user_defined: bool,
    /// The files to copy into the sandbox.
    pub files: Vec<ExtensionFile>,
}

#[derive(Default)]
pub struct Discovery {
    pub skills: Vec<Found<Skill>>,
    pub plugins: Vec<Found<Plugin>>,
    pub servers: Vec<Found<ServerSettings>>,
    pub omitted: Vec<Extension>,
}

/// Whether the sources are within the protocol's size limits.
pub fn is_within_limits(ExtensionSources { skills, plugins, servers }: &ExtensionSources) -> bool {
    let files = || [skills, plugins, servers].into_iter().flatten().flat_map(|source| &source.files);
    skills.len().max(plugins.len()) <= MAX_SOURCES
        && servers.len() <= 2
        && files().count() <= MAX_FILES
        && files().map(|file| file.content.len()).sum::<usize>() <= MAX_BYTES
}

/// Returns `entry` with a `state` other than ready, and its `problem`.
pub fn mark_unavailable(entry: Extension, state: ExtensionState, problem: &str) -> Extension {
    Extension { state: state.into(), problem: text::take_characters(problem, 2 * MAX_SHOWN).into(), ..entry }
}

impl Discovery {
    /// The user's extensions take precedence, so a workspace cannot replace one.
    pub fn from_sources(mut user: ExtensionSources, workspace: ExtensionSources, rules: &PathRules) -> Self {
        for source in user.skills.iter_mut().chain(&mut user.plugins) {
            source.files.retain(|file| !is_secret(file, rules));
        }
        let mut found = Self::default();
        for (sources, is_user_defined) in [(user, true), (workspace, false)] {
            sources.skills.into_iter().for_each(|source| found.add_skill(source, is_user_defined));
            sources.plugins.into_iter().for_each(|source| found.add_plugin(source, is_user_defined));
            sources.servers.iter().for_each(|source| found.add_servers(source, is_user_defined));
        }
        found
    }

    /// Retains only the extensions that could provide `tool`.
    pub fn retain_providers_of(&mut self, tool: &str) {
        let provides = |entry: &Extension| names::provides_tool(entry.kind(), &entry.name, tool);
        self.skills.retain(|found| provides(&found.entry));
        self.plugins.retain(|found| provides(&found.entry));
        self.servers.retain(|found| provides(&found.entry));
    }

    fn add_skill(&mut self, source: ExtensionSource, is_user_defined: bool) {
        let mut skill = match Skill::parse(&source) {
            Ok(skill) => skill,
            Err(reason) => {
                return self.add_failure(ExtensionKind::Skill, get_directory_name(&source), &source, &reason);
            }
        };
        let entry = create_entry(ExtensionKind::Skill, &skill.name, &source, &skill.description);
        if skill.is_manual {
            return self.omitted.push(mark_unavailable(entry, ExtensionState::Off, "it has disable-model-invocation"));
        }
        let files = if is_user_defined { source.files } else { Vec::new() };
        if is_user_defined {
            skill.directory = Path::new(EXTENSIONS).join("skills").join(&skill.name);
            let others = files.iter().filter(|file| file.path != SKILL_FILE);
            skill.other_files = others.take(50).map(|file| text::take_characters(&file.path, 200).into()).collect();
        }
        self.omitted
            .extend(add_unless_duplicate(&mut self.skills, Found { item: skill, entry, is_user_defined, files }));
    }

    fn add_plugin(&mut self, source: ExtensionSource, is_user_defined: bool) {
        match Plugin::parse(&source) {
            Ok(plugin) => {
                let entry = create_entry(ExtensionKind::Plugin, &plugin.name, &source, &plugin.description);
                self.omitted.extend(add_unless_duplicate(
                    &mut self.plugins,
                    Found { item: plugin, entry, is_user_defined, files: source.files },
                ));
            }
            Err(reason) => self.add_failure(ExtensionKind::Plugin, get_directory_name(&source), &source, &reason),
        }
    }

    fn add_servers(&mut self, source: &ExtensionSource, is_user_defined: bool) {
        let (kind, file) = (ExtensionKind::Server, get_directory_name(source));
        let entries = match server_settings::parse_entries(source) {
            Ok(entries) => entries,
            Err(reason) => return self.add_failure(kind, file, source, &reason),
        };
        for (index, (written, value)) in entries.into_iter().enumerate() {
            if self.servers.len() == MAX_SERVERS || index == MAX_SOURCES {
                let reason = format!(
                    "its entries from {written:.50} on are left out: a session has at most {MAX_SERVERS} servers"
                );
                return self.add_failure(kind, file, source, &reason);
            }
            let (name, settings) = match names::normalize_provider_name(&written)
                .and_then(|name| Ok((name, ServerSettings::parse(value)?)))
            {
                Ok(parsed) => parsed,
                Err(reason) => {
                    self.add_failure(kind, &written, source, &reason);
                    continue;
                }
            };
            let entry = create_entry(kind, &name, source, &settings.format_summary());
            self.omitted.extend(match settings {
                _ if settings.is_disabled => Some(mark_unavailable(entry, ExtensionState::Off, "it is disabled")),
                _ if settings.is_paddock() => {
                    Some(mark_unavailable(entry, ExtensionState::Off, "it is Paddock itself"))
                }
                item => {
                    add_unless_duplicate(&mut self.servers, Found { item, entry, is_user_defined, files: Vec::new() })
                }
            });
        }
    }

    fn add_failure(&mut self, kind: ExtensionKind, name: &str, source: &ExtensionSource, reason: &str) {
        self.omitted.push(mark_unavailable(create_entry(kind, name, source, ""), ExtensionState::Failed, reason));
    }
}

fn create_entry(kind: ExtensionKind, name: &str, source: &ExtensionSource, description: &str) -> Extension {
    let [name, source, description] =
        [name, &source.path, description].map(|it| text::take_characters(it, MAX_SHOWN).into());
    Extension {
        kind: kind.into(),
        name,
        source,
        description,
        state: ExtensionState::Ready.into(),
        ..Default::default()
    }
}

/// Returns a disabled entry if `list` already has an extension of the same name.
fn add_unless_duplicate<T>(list: &mut Vec<Found<T>>, found: Found<T>) -> Option<Extension> {
    if let Some(first) = list.iter().find(|other| other.entry.name == found.entry.name) {
        let reason = format!("{} has the same name", first.entry.source);
        return Some(mark_unavailable(found.entry, ExtensionState::Off, &reason));
    }
    list.push(found);
    None
}

/// A file that would be hidden in a workspace is not copied into the sandbox either.
fn is_secret(file: &ExtensionFile, rules: &PathRules) -> bool {
    let kinds = Path::new(&file.path).ancestors().enumerate().filter_map(|(up, path)| rules.classify(path, up > 0));
    kinds.map(|found| found.kind).any(|kind| match kind {
        PathKind::Protected | PathKind::Reviewed => false,
        PathKind::PossibleKey => paddock_policy::secrets::holds_credential(Path::new(&file.path), &file.content),
        PathKind::Secret | PathKind::Hidden => true,
    })
}

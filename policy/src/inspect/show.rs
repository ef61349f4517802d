//! The effective policy as TOML, with the origin of each value in a comment.

use std::fmt::Write;

use crate::decision::BUILT_IN;
use crate::format::keys::{Key, Kind};
use crate::format::rules::{Rule, join_words};
use crate::format::{Sourced, units};
use crate::resolve::Layer;
use crate::{Policy, PolicyError};

const MAX_ROW_WIDTH: usize = 96;

/// A value as TOML, and its origin.
type Entry<'a> = (String, &'a str);

impl Policy {
    /// Scalars, grants and variables are shown after merging all layers. The lists that each later layer evaluates
    /// separately follow under `[[narrowed_by]]`.
    pub fn to_toml(&self) -> String {
        let base = &self.layers[0];
        let mut out = format!("extends = {}\n", quote_string(base.preset.unwrap_or_default()));
        for table in [""].into_iter().chain(Key::list_tables()) {
            let lines: String = Key::list_in_table(table).map(|key| self.format_setting(key)).collect();
            out += &if table.is_empty() { lines } else { format_table(table, &lines) };
        }
        out += &super::network::format_http_rules(base, "network.http");
        out += &super::network::format_credentials(self);
        for profile in self.profiles() {
            let tools: Vec<_> = profile.tools.iter().map(|tool| quote_string(tool)).collect();
            let mut lines = format_assignment("tools", &format!("[{}]", tools.join(", ")), &profile.rule);
            let _ = writeln!(
                lines,
                "read_only = {}\ndescription = {}",
                profile.read_only,
                quote_string(&profile.description)
            );
            lines.extend(profile.instructions.iter().map(|text| format!("instructions = {}\n", quote_string(text))));
            out += &format_table(&format!("profiles.{}", quote_string(&profile.name)), &lines);
        }
        for layer in &self.layers[1..] {
            let current = |key: Key| match (key.get_spec().kind, layer.get_scalar(key)) {
                (Kind::Scalar(scalar), Some(current)) if key.get_spec().name == "unlisted" => {
                    format_assignment(&key.to_string(), &units::format_scalar(scalar, current.value), &current.origin)
                }
                (Kind::Items(_) | Kind::Rules(_), _)
                    if !matches!(key, Key::Read | Key::Write | Key::FilesystemHidden | Key::Pass) =>
                {
                    format_list(&key.to_string(), &list_entries(layer, key))
                }
                _ => String::new(),
            };
            out += &format_table("[narrowed_by]", &Key::ALL.iter().copied().map(current).collect::<String>());
            out += &super::network::format_http_rules(layer, "narrowed_by.network.http");
        }
        out
    }

    fn format_setting(&self, key: Key) -> String {
        let (name, base) = (key.get_spec().name, &self.layers[0]);
        let origin = |predicate: &dyn Fn(&str) -> bool| {
            let lists = self.layers.iter().flat_map(|layer| [key, Key::Write].map(|key| layer.list_items(key)));
            lists.flatten().find(|item| predicate(&item.value)).map_or(BUILT_IN, |item| &item.origin)
        };
        let paths = |paths: &[std::path::PathBuf]| {
            let entry = |path: &std::path::PathBuf| {
                (
                    quote_string(&path.to_string_lossy()),
                    origin(&|item| self.account.expand_path(item).as_ref() == Some(path)),
                )
            };
            format_list(name, &paths.iter().map(entry).collect::<Vec<_>>())
        };
        match (key, key.get_spec().kind) {
            (_, Kind::Scalar(scalar)) => self.scalars.get(&key).map_or_default(|current| {
                format_assignment(name, &units::format_scalar(scalar, current.value), &current.origin)
            }),
            (Key::Read, _) => paths(&self.grants().read),
            (Key::Write, _) => paths(&self.grants().write),
            (Key::FilesystemHidden, _) => {
                let hidden = self.grants().hidden.iter().map(|(pattern, origin)| (quote_string(pattern), &**origin));
                format_list(name, &hidden.collect::<Vec<_>>())
            }
            (Key::Pass, _) => {
                let passed = self
                    .environment()
                    .pass
                    .iter()
                    .map(|current| (quote_string(current), origin(&|item| item == current)));
                format_list(name, &passed.collect::<Vec<_>>())
            }
            (Key::Set, _) => {
                let set = self.environment().set.iter().map(|(variable, value)| {
                    let all = self.layers.iter().flat_map(Layer::list_variables);
                    let origin = all.filter(|(current, set)| *current == variable && set.value == *value).last();
                    format_assignment(
                        &format!("set.{variable}"),
                        &quote_string(value),
                        origin.map_or(BUILT_IN, |(_, set)| &set.origin),
                    )
                });
                set.collect()
            }
            // Any account can request its policy, so the proxy's credentials are omitted.
            (Key::UpstreamProxy, _) => match base.list_items(key).last() {
                Some(Sourced { value, origin }) => {
                    let shown = value
                        .rsplit_once('@')
                        .map_or(value.clone(), |(_, authority)| format!("http://...@{authority}"));
                    format_assignment(name, &quote_string(&shown), origin)
                }
                None => String::new(),
            },
            (Key::CaFile, _) => base
                .list_items(key)
                .last()
                .map_or_default(|file| format_assignment(name, &quote_string(&file.value), &file.origin)),
            _ => format_list(name, &list_entries(base, key)),
        }
    }
}

/// Converts the TOML of the effective policy to JSON, which drops the origins.
pub fn convert_toml_to_json(shown: &str) -> Result<serde_json::Value, PolicyError> {
    toml::from_str(shown).map_err(|error| PolicyError::new("the policy in force", error.message()))
}

fn list_entries(layer: &Layer, key: Key) -> Vec<Entry<'_>> {
    let Kind::Rules(rule_list) = key.get_spec().kind else {
        let items = layer.list_items(key).into_iter().filter(|item| !is_replaced(layer, key, &item.value));
        return items.map(|item| (quote_string(&item.value), &*item.origin)).collect();
    };
    let rules = layer.list_rules_extending(&[]).filter(|(_, rule)| rule.list == rule_list);
    let mut entries: Vec<_> = rules.map(|(words, rule)| (format_rule(words, rule), &*rule.origin)).collect();
    entries.sort_by_key(|(_, origin)| origin.rsplit_once(':').map(|(file, line)| (file, line.parse::<u32>().ok())));
    entries
}

/// Whether a later section has the same host or tool in a less strict list.
fn is_replaced(layer: &Layer, key: Key, entry: &str) -> bool {
    let latest = |key| layer.find_item(key, entry).map(|(rank, _)| rank);
    let has_looser_lists =
        matches!(key.get_spec().table, "network" | "mcp" | "plugins") && key.get_spec().name != "allow";
    has_looser_lists
        && Key::list_in_table(key.get_spec().table).any(|other_key| other_key < key && latest(other_key) > latest(key))
}

fn format_rule(words: &[String], rule: &Rule) -> String {
    let plain = words.iter().all(|word| !word.is_empty() && !word.contains([' ', '"', '\'', '\\', '#']));
    let text = quote_string(&if plain { words.join(" ") } else { join_words(words) });
    let fields = [("reason", &rule.reason), ("approver", &rule.approver)];
    let fields: String = fields
        .iter()
        .filter_map(|(name, value)| Some(format!(", {name} = {}", quote_string(value.as_ref()?))))
        .collect();
    if fields.is_empty() { text } else { format!("{{ match = {text}{fields} }}") }
}

pub(super) fn format_table(table: &str, lines: &str) -> String {
    if lines.is_empty() { String::new() } else { format!("\n[{table}]\n{lines}") }
}

pub(super) fn format_assignment(name: &str, value: &str, origin: &str) -> String {
    format!("{:39} # {origin}\n", format!("{name} = {value}"))
}

/// Consecutive entries with the same origin are written on one line.
fn format_list(name: &str, entries: &[Entry]) -> String {
    let mut rows: Vec<(String, &str)> = Vec::new();
    for (value, origin) in entries {
        match rows.last_mut() {
            Some((row, same)) if same == origin && row.len() + value.len() < MAX_ROW_WIDTH => {
                *row += &format!(", {value}")
            }
            _ => rows.push((value.clone(), origin)),
        }
    }
    match &rows[..] {
        [] => String::new(),
        [(row, origin)] => format_assignment(name, &format!("[{row}]"), origin),
        _ => {
            let rows: String =
                rows.iter().map(|(row, origin)| format!("  {:37} # {origin}\n", format!("{row},"))).collect();
            format!("{name} = [\n{rows}]\n")
        }
    }
}

/// Quotes `text` as a TOML string, with control and invisible characters escaped.
pub(super) fn quote_string(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".into(),
        _ if character != '\'' && character.escape_debug().len() > 1 => format!("\\U{:08X}", u32::from(character)),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

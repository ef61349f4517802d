//! Merging of the base layer with the later layers, which can only narrow it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Environment, Grants, Layer};
use crate::account::Account;
use crate::decision::Decision;
use crate::format::keys::{Key, Kind, ToolSource};
use crate::format::{Sourced, units};
use crate::network::HostPattern;
use crate::paths::{PathKind, PathPatterns, PatternList};
use crate::shell::is_inert_variable;
use crate::wildcard::matches_wildcard;

/// Per policy.
const MAX_NOTICES: usize = 20;

pub(super) struct LayerMerger<'a> {
    pub base: &'a Layer,
    pub later: &'a [Layer],
    pub account: &'a Account,
    pub notices: Vec<String>,
}

impl LayerMerger<'_> {
    pub fn add_notice(&mut self, origin: &str, message: impl std::fmt::Display) {
        if self.notices.len() < MAX_NOTICES {
            self.notices.push(crate::error::escape_text(&format!("{origin}: {message}")));
        }
    }

    fn add_excess_notice(&mut self, origin: &str, key: Key, value: impl std::fmt::Display) {
        self.add_notice(origin, format!("{key} asks for {value}, which is more than the base policy gives"));
    }

    /// The strictest value of each key.
    pub fn merge_scalars(&mut self) -> BTreeMap<Key, Sourced<u64>> {
        let mut scalars = BTreeMap::new();
        for &key in Key::ALL {
            let Kind::Scalar(scalar) = key.get_spec().kind else { continue };
            let base = get_effective_scalar(self.base, key);
            let mut strictest = base;
            for requested in self.later.iter().filter_map(|layer| get_effective_scalar(layer, key)) {
                // A preset's limits are defaults and not requests, so they cause no notice.
                let is_explicit = !requested.origin.is_preset
                    || matches!(key, Key::Unlisted | Key::Writable | Key::Inline | Key::Files);
                let is_wider =
                    |base: &&Sourced<u64>| key.get_strictness(requested.value) < key.get_strictness(base.value);
                if key.is_base_only() {
                    if is_explicit {
                        self.add_notice(&requested.origin, format!("{key} is ignored: only the base policy sets it"));
                    }
                } else if let Some(base) = base.filter(is_wider).filter(|_| is_explicit) {
                    let [value, limit] = [requested, base].map(|setting| units::format_scalar(scalar, setting.value));
                    self.add_notice(
                        &requested.origin,
                        format!("{key} asks for {value}, but {} gives {limit}", base.origin),
                    );
                } else if strictest
                    .is_none_or(|current| key.get_strictness(requested.value) > key.get_strictness(current.value))
                {
                    strictest = Some(requested);
                }
            }
            scalars.extend(strictest.map(|setting| (key, setting.clone())));
        }
        // An account limit is at least the session limit, and `timeout` is at most `max_timeout`.
        for (key, floor) in [(Key::AccountMemory, Key::Memory), (Key::AccountProcesses, Key::Processes)] {
            let higher = [floor, key].iter().filter_map(|key| scalars.get(key)).max_by_key(|setting| setting.value);
            scalars.extend(higher.cloned().map(|setting| (key, setting)));
        }
        let shorter = [Key::Timeout, Key::MaxTimeout].iter().filter_map(|key| scalars.get(key)).min_by_key(|s| s.value);
        scalars.extend(shorter.cloned().map(|setting| (Key::Timeout, setting)));
        scalars
    }

    pub fn merge_grants(&mut self, writable: bool, toolchains: bool) -> Grants {
        let account = self.account;
        for item in [Key::Read, Key::Write].into_iter().flat_map(|key| self.base.list_items(key)) {
            if account.expand_path(&item.value).is_none() {
                self.add_notice(
                    &item.origin,
                    format!("{} is not granted: the account name is not safe in a path", item.value),
                );
            }
        }
        let paths = |layer: &Layer, keys: &[Key]| -> Vec<PathBuf> {
            keys.iter()
                .flat_map(|key| layer.list_items(*key))
                .filter_map(|item| account.expand_path(&item.value))
                .collect()
        };
        let contains = |outer: &PathBuf, inner: &PathBuf| inner.starts_with(outer);
        let mut narrowed = |key: Key, keys: &[Key]| {
            let base_paths = paths(self.base, keys);
            let mut effective = base_paths.clone();
            for layer in self.later.iter().filter(|layer| layer.get_list_origin(key).is_some()) {
                for item in layer.list_items(key) {
                    let path = account.expand_path(&item.value);
                    if !path.is_some_and(|path| base_paths.iter().any(|outer| contains(outer, &path))) {
                        self.add_excess_notice(&item.origin, key, &item.value);
                    }
                }
                effective = intersect(&effective, &paths(layer, keys), contains);
            }
            effective
        };
        let mut read = narrowed(Key::Read, &[Key::Read, Key::Write]);
        let write = narrowed(Key::Write, &[Key::Write]);
        let write = if writable { write } else { Vec::new() };
        read.retain(|path| !write.contains(path));
        let hidden =
            [self.base].into_iter().chain(self.later).flat_map(|layer| layer.list_items(Key::FilesystemHidden));
        let hidden = hidden.map(|item| (account.expand_pattern(&item.value), item.origin.to_string()));
        let (base, unscanned) = (paths(self.base, &[Key::Read, Key::Write]), paths(self.base, &[Key::Unscanned]));
        Grants { read, write, base, unscanned, hidden: hidden.collect(), toolchains }
    }

    pub fn merge_environment(&mut self) -> Environment {
        let names =
            |layer: &Layer| -> Vec<_> { layer.list_items(Key::Pass).iter().map(|item| item.value.clone()).collect() };
        let set = self.base.list_variables().map(|(name, value)| (name.clone(), value.value.clone())).collect();
        let base = Environment { pass: names(self.base), set };
        let mut effective = base.clone();
        for layer in self.later {
            for item in layer.list_items(Key::Pass).iter().filter(|item| !base.is_passed(&item.value)) {
                self.add_excess_notice(&item.origin, Key::Pass, &item.value);
            }
            if layer.get_list_origin(Key::Pass).is_some() {
                effective.pass =
                    intersect(&effective.pass, &names(layer), |outer, inner| matches_wildcard(outer, inner));
            }
            // Variables such as BASH_ENV and PATH would let a later layer control what an allowed command executes.
            for (name, value) in layer.list_variables() {
                match base.set.get(name) {
                    None if is_inert_variable(name) => drop(effective.set.insert(name.clone(), value.value.clone())),
                    Some(same) if *same == value.value => {}
                    _ => self.add_excess_notice(&value.origin, Key::Set, name),
                }
            }
        }
        effective
    }

    pub fn collect_path_patterns(&self) -> PathPatterns {
        let mut lists = Vec::new();
        for layer in [self.base].into_iter().chain(self.later) {
            for (key, kind) in [
                (Key::Hidden, PathKind::Hidden),
                (Key::Secrets, PathKind::Secret),
                (Key::PossibleSecrets, PathKind::PossibleKey),
                (Key::Protected, PathKind::Protected),
                (Key::Reviewed, PathKind::Reviewed),
            ] {
                let patterns =
                    layer.list_items(key).iter().map(|item| (item.value.clone(), item.origin.to_string())).collect();
                let list = PatternList { kind, patterns };
                if !list.patterns.is_empty() && !lists.contains(&list) {
                    lists.push(list);
                }
            }
        }
        PathPatterns(lists)
    }

    /// Adds a notice for each later-layer rule that is less strict than the base. It changes no decision: commands,
    /// hosts and tools are narrowed during evaluation.
    pub fn report_ineffective_rules(&mut self) {
        for layer in self.later {
            for (words, rule) in layer.list_rules_extending(&[]).filter(|(_, rule)| !rule.origin.is_preset) {
                let base = match self.base.find_deciding_rule(words) {
                    Some((_, rule)) => rule.list.to_decision(),
                    None if words[0].contains('/') => self
                        .base
                        .get_decision(Key::Unlisted)
                        .map_or(Decision::Ask, |(decision, _)| decision.min(Decision::Ask)),
                    None => self.base.get_decision(Key::Unlisted).map_or(Decision::Deny, |(decision, _)| decision),
                };
                let (requested, words) = (rule.list.to_decision(), words.join(" "));
                if requested < base {
                    self.add_notice(
                        &rule.origin,
                        format!("`{words}` asks for {requested}, but the base policy says {base}"),
                    );
                }
            }
            for key in [Key::UpstreamProxy, Key::CaFile] {
                if let Some(origin) = layer.get_list_origin(key) {
                    self.add_notice(origin, format!("{key} is ignored: only the base policy sets it"));
                }
            }
            for source in [ToolSource::Mcp, ToolSource::Plugin] {
                let allowed = source.list_keys()[0];
                for item in layer.list_items(allowed).iter().take(MAX_NOTICES) {
                    if self.base.evaluate_tool(source, &item.value).is_none_or(|it| it.decision != Decision::Allow) {
                        self.add_excess_notice(&item.origin, allowed, &item.value);
                    }
                }
            }
            for item in layer.list_items(Key::AllowHosts).iter().take(MAX_NOTICES) {
                let Ok(pattern) = HostPattern::new(&item.value) else { continue };
                if self.base.evaluate_host_pattern(&pattern).is_none_or(|verdict| verdict.decision != Decision::Allow) {
                    self.add_excess_notice(&item.origin, Key::AllowHosts, &item.value);
                }
            }
        }
    }
}

/// Returns `layer`'s value for `key`. An explicit `timeout` above the preset's `max_timeout` raises that too, and an
/// explicit `max_timeout` is the default for `job_timeout`.
fn get_effective_scalar(layer: &Layer, key: Key) -> Option<&Sourced<u64>> {
    let get_explicit = |key| layer.get_scalar(key).filter(|setting| !setting.origin.is_preset);
    if key == Key::JobTimeout {
        return get_explicit(key).or(get_explicit(Key::MaxTimeout)).or(layer.get_scalar(key));
    }
    let setting = layer.get_scalar(key)?;
    if key == Key::MaxTimeout && setting.origin.is_preset {
        return layer.get_scalar(Key::Timeout).filter(|timeout| timeout.value > setting.value).or(Some(setting));
    }
    Some(setting)
}

/// Intersects two pattern lists: of each pair in which one `contains` the other, keeps the contained one.
pub(super) fn intersect<T: Clone + Ord>(left: &[T], right: &[T], contains: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let select_contained = |items: &[T], others: &[T]| -> Vec<T> {
        items.iter().filter(|item| others.iter().any(|other| contains(other, item))).cloned().collect()
    };
    let mut intersection = [select_contained(left, right), select_contained(right, left)].concat();
    intersection.sort();
    intersection.dedup();
    intersection
}

//! One layer's decision for a host, an MCP tool or a plugin, from its allow, ask and deny lists.

use super::Layer;
use crate::decision::{Access, Decision, Verdict};
use crate::error::to_excerpt;
use crate::format::Sourced;
use crate::format::keys::{Key, ToolSource};
use crate::network::{HTTPS, HostPattern};

impl Layer {
    /// Returns the entries that match `host` and `port`, the least specific first.
    fn find_host_entries(&self, key: Key, host: &str, port: u16) -> impl Iterator<Item = (usize, &Sourced<String>)> {
        let domains = host.rmatch_indices('.').map(|(offset, _)| (&host[offset + 1..], true));
        let ports = (key != Key::AllowHosts || port == HTTPS).then_some(None).into_iter().chain([Some(port)]);
        let patterns = domains.chain([(host, false)]).flat_map(move |(host, subdomains)| {
            ports.clone().map(move |port| HostPattern { host: host.into(), subdomains, port })
        });
        patterns.flat_map(move |pattern| self.find_indexed_items(key, &pattern.to_index_key()))
    }

    pub(crate) fn find_host_denial(&self, host: &str, port: u16) -> Option<(usize, &Sourced<String>)> {
        // An entry overrides an inherited one with the same text, as for command rules.
        self.find_host_entries(Key::DenyHosts, host, port).find(|(deny_rank, denied)| {
            self.find_item(Key::AllowHosts, &denied.value).is_none_or(|(allow_rank, _)| allow_rank <= *deny_rank)
        })
    }

    /// The decision for the hosts that `pattern` allows. `*` is matched as an ordinary label.
    pub(crate) fn evaluate_host_pattern(
        &self,
        HostPattern { host, subdomains, port }: &HostPattern,
    ) -> Option<Verdict> {
        let wildcard = if *subdomains { "*." } else { "" };
        self.evaluate_host(&format!("{wildcard}{host}"), port.unwrap_or(HTTPS))
    }

    pub(crate) fn evaluate_host(&self, host: &str, port: u16) -> Option<Verdict> {
        let allowed = self.find_host_entries(Key::AllowHosts, host, port).last();
        let (decision, rule, cause) = match (self.find_host_denial(host, port), allowed) {
            (Some((_, entry)), _) => (Decision::Deny, &entry.origin, "is denied by network.deny"),
            (None, Some((_, entry))) => (Decision::Allow, &entry.origin, "is allowed by network.allow"),
            (None, None) => {
                let unlisted = self.get_scalar(Key::UnlistedHosts)?;
                (Decision::from_rank(unlisted.value), &unlisted.origin, "is not in network.allow")
            }
        };
        let reason = format!("{host}, port {port}, {cause}");
        Some(Verdict { decision, access: Access::Read, rule: rule.to_string(), reason })
    }

    /// As for command rules: an entry overrides an inherited one with the same text, then a deny wins, then the
    /// longest.
    pub(crate) fn evaluate_tool(&self, source: ToolSource, name: &str) -> Option<Verdict> {
        let [allow, ask, deny, unlisted] = source.list_keys();
        let find_effective = |text: &str| {
            let lists = [(Decision::Allow, allow), (Decision::Ask, ask), (Decision::Deny, deny)];
            let entries = lists.into_iter().filter_map(|(decision, key)| {
                self.find_item(key, text).map(|(rank, entry)| (rank, decision, key, entry))
            });
            entries.max_by_key(|(rank, decision, ..)| (*rank, *decision))
        };
        let prefixes = name.match_indices('.').take(8).map(|(offset, _)| &name[..offset]).chain([name]);
        let found = prefixes.filter_map(find_effective).max_by_key(|(_, decision, ..)| *decision == Decision::Deny);
        let (decision, rule, cause) = match found {
            Some((_, decision, key, entry)) => (decision, &*entry.origin, format!("is in {key}")),
            None => {
                let (decision, rule) = self.get_decision(unlisted)?;
                (decision, rule, format!("is in no list, and {unlisted} is {decision}"))
            }
        };
        Some(Verdict {
            decision,
            access: Access::Read,
            rule: rule.to_owned(),
            reason: format!("{} {cause}", to_excerpt(name)),
        })
    }
}

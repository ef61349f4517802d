//! One layer as it applies to one account: the preset and the top-level tables, then the groups', then the user's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use crate::account::Account;
use crate::decision::Decision;
use crate::error::{PolicyError, to_excerpt};
use crate::format::keys::{Key, RuleList};
use crate::format::rules::{MAX_RULE_WORDS, Rule};
use crate::format::{Document, PRESETS, Section, Sourced, load_preset_sections, to_index_key};

/// Sections in ascending precedence.
type Stack = Vec<Arc<Section>>;

/// Sections are not merged: each lookup queries them in turn, so the cost of resolving a policy does not depend on its
/// number of rules.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub preset: Option<&'static str>,
    /// Whether `commands.uncertain = "allow"` is in effect for this layer's rules.
    pub allows_uncertain: bool,
    top_level: Stack,
    groups: Vec<Stack>,
    user: Stack,
    restriction: OnceLock<Option<CommandRestriction>>,
}

/// Summarizes a layer's command restrictions, for commands that cannot be fully analyzed.
#[derive(Clone, Debug)]
pub(crate) struct CommandRestriction {
    pub origin: String,
    pub approver: Option<String>,
    /// The origin and the explanation of a deny rule or a second approver. Either one denies an unknown program.
    pub denial: Option<(String, String)>,
}

impl Layer {
    /// `preset` applies unless a document has `extends`. Every input of the layer is added to `hasher`.
    pub fn new(
        documents: &[Document],
        preset: Option<&'static str>,
        account: &Account,
        hasher: &mut blake3::Hasher,
    ) -> Result<Self, PolicyError> {
        let mut top_level = Vec::new();
        let mut groups = BTreeMap::<&str, Stack>::new();
        let mut user = Vec::new();
        let uid = account.uid.to_string();
        for Document(contents) in documents {
            hasher.update(&contents.hash);
            top_level.push(contents.top_level.clone());
            for (name, section) in account.groups.iter().filter_map(|name| contents.groups.get_key_value(name)) {
                groups.entry(name).or_default().push(section.clone());
            }
            for (name, section) in
                [&uid, &account.name].into_iter().filter_map(|name| contents.users.get_key_value(name))
            {
                hasher.update(b"\0user ").update(name.as_bytes());
                user.push(section.clone());
            }
        }
        for name in groups.keys() {
            hasher.update(b"\0group ").update(name.as_bytes());
        }
        let groups = groups.into_values().collect();
        let mut layer = Self { preset, allows_uncertain: false, top_level, groups, user, restriction: OnceLock::new() };
        let get_strictness = |name: &&str| Reverse(PRESETS.iter().position(|preset| preset == name));
        layer.preset = layer.lookup(|section| section.extends.as_ref(), get_strictness).copied().or(preset);
        if let Some(name) = layer.preset {
            layer.top_level.splice(..0, load_preset_sections(name, hasher)?);
        }
        hasher.update(b"\0end");
        Ok(layer)
    }

    /// Sets `allows_uncertain` on each of `layers`. A layer without the key has the value of the first, the base.
    pub fn resolve_uncertain_decision(layers: &mut [Self]) {
        let is_allowed = |layer: &Self, key| layer.get_decision(key).map(|(decision, _)| decision == Decision::Allow);
        let is_narrowed = layers[1..]
            .iter()
            .filter_map(|layer| layer.get_scalar(Key::Uncertain))
            .any(|setting| !setting.origin.is_preset && Decision::from_rank(setting.value) != Decision::Allow);
        let base = is_allowed(&layers[0], Key::Uncertain);
        for layer in layers {
            layer.allows_uncertain = !is_narrowed
                && is_allowed(layer, Key::Uncertain).or(base) == Some(true)
                && is_allowed(layer, Key::Unlisted) != Some(false);
        }
    }

    pub fn lookup<'a, T, S: Ord>(
        &'a self,
        get: impl Fn(&'a Section) -> Option<&'a T>,
        strictness: impl Fn(&T) -> S,
    ) -> Option<&'a T> {
        let last = |stack: &'a Stack| stack.iter().rev().find_map(|section| get(section));
        last(&self.user)
            .or_else(|| self.groups.iter().filter_map(last).max_by_key(|found| strictness(found)))
            .or_else(|| last(&self.top_level))
    }

    /// Returns each section with its rank. A higher rank overrides a lower one. All groups have the same rank.
    pub fn list_sections(&self) -> impl Iterator<Item = (usize, &Section)> {
        let groups = self.groups.iter().flatten().map(|section| (self.top_level.len(), section));
        let user = (self.top_level.len() + 1..).zip(&self.user);
        self.top_level.iter().enumerate().chain(groups).chain(user).map(|(rank, section)| (rank, &**section))
    }

    pub fn get_scalar(&self, key: Key) -> Option<&Sourced<u64>> {
        self.lookup(|section| section.scalars.get(&key), |setting| key.get_strictness(setting.value))
    }

    pub fn get_decision(&self, key: Key) -> Option<(Decision, &str)> {
        self.get_scalar(key).map(|setting| (Decision::from_rank(setting.value), &*setting.origin))
    }

    /// The origin of the last section that has the list `key`, even an empty one.
    pub fn get_list_origin(&self, key: Key) -> Option<&str> {
        self.list_sections().filter_map(|(_, section)| section.items.get(&key)).last().map(|list| &*list.origin)
    }

    pub fn list_ranked_items(&self, key: Key) -> impl Iterator<Item = (usize, &Sourced<String>)> {
        let lists = self.list_sections().filter_map(move |(rank, section)| Some((rank, section.items.get(&key)?)));
        lists.flat_map(|(rank, list)| list.value.iter().map(move |item| (rank, item)))
    }

    /// Returns the entries whose `to_index_key` is `name`, each with its rank.
    pub fn find_indexed_items(&self, key: Key, name: &str) -> Vec<(usize, &Sourced<String>)> {
        let named = self.list_sections().map(|(rank, section)| (rank, section.find_indexed_items(key, name)));
        named.flat_map(|(rank, items)| items.map(move |item| (rank, item))).collect()
    }

    /// The last entry with exactly this text.
    pub fn find_item(&self, key: Key, text: &str) -> Option<(usize, &Sourced<String>)> {
        self.find_indexed_items(key, &to_index_key(key, text)).into_iter().rfind(|(_, item)| item.value == text)
    }

    /// Returns the entries in ascending precedence. Among groups, exceptions (`!x`) come first, so that the stricter
    /// group wins.
    pub fn list_items(&self, key: Key) -> Vec<&Sourced<String>> {
        let mut items: Vec<_> = self.list_ranked_items(key).collect();
        items.sort_by_key(|(rank, item)| (*rank, *rank == self.top_level.len() && !item.value.starts_with('!')));
        items.into_iter().map(|(_, item)| item).collect()
    }

    pub fn list_variables(&self) -> impl Iterator<Item = (&String, &Sourced<String>)> {
        self.list_sections().flat_map(|(_, section)| &section.variables)
    }

    /// The rule with exactly these words.
    pub fn get_rule(&self, words: &[String]) -> Option<&Rule> {
        self.lookup(|section| section.rules.get(words), Rule::get_strictness)
    }

    /// Among the rules that are a prefix of `words`, returns a deny rule, or else the longest, with its length.
    pub fn find_deciding_rule(&self, words: &[String]) -> Option<(usize, &Rule)> {
        let matches = (1..=words.len().min(MAX_RULE_WORDS)).filter_map(|n| Some((n, self.get_rule(&words[..n])?)));
        matches.max_by_key(|(length, rule)| (rule.list == RuleList::Deny, *length))
    }

    /// Returns `None` if every command may run with write access and without approval.
    pub fn get_restriction(&self) -> Option<&CommandRestriction> {
        let find = || {
            let restrictive =
                self.list_rules_extending(&[]).map(|(_, rule)| rule).filter(|rule| rule.list != RuleList::Allow);
            let rule = restrictive.max_by_key(|rule| (rule.approver.is_some(), rule.list));
            let unlisted = self.get_decision(Key::Unlisted).filter(|(decision, _)| *decision != Decision::Allow);
            let approver = rule.and_then(|rule| rule.approver.clone());
            let unlisted = unlisted.filter(|_| approver.is_none()).map(|(_, origin)| origin);
            let is_conflict =
                |rule: &Rule| rule.list == RuleList::Deny || rule.approver.is_some() && rule.approver != approver;
            let denial = self.filter_rules_extending(&[], |_, rule| is_conflict(rule)).last().map(|(words, rule)| {
                let cause = if rule.list == RuleList::Deny { "is in commands.deny" } else { "has another approver" };
                (rule.origin.to_string(), format!("it could be `{}`, which {cause}", to_excerpt(&words.join(" "))))
            });
            Some(CommandRestriction {
                origin: unlisted.or(rule.map(|rule| &*rule.origin))?.to_owned(),
                approver,
                denial,
            })
        };
        self.restriction.get_or_init(find).as_ref()
    }

    /// Returns the effective rules of which `words` is a proper prefix.
    pub fn list_rules_extending<'a>(&'a self, words: &[String]) -> impl Iterator<Item = (&'a [String], &'a Rule)> {
        self.filter_rules_extending(words, |_, _| true)
    }

    /// Like `list_rules_extending`. `predicate` runs before the more expensive check that a rule is effective.
    pub fn filter_rules_extending<'a>(
        &'a self,
        words: &[String],
        predicate: impl Fn(&[String], &Rule) -> bool,
    ) -> impl Iterator<Item = (&'a [String], &'a Rule)> {
        self.list_declared_rules_extending(words)
            .filter(move |(rule_words, rule)| predicate(rule_words, rule) && self.is_effective(rule_words, rule))
    }

    fn list_declared_rules_extending<'a>(&'a self, words: &[String]) -> impl Iterator<Item = (&'a [String], &'a Rule)> {
        self.list_sections().flat_map(move |(_, section)| {
            let later = section.rules.range::<[String], _>((Bound::Excluded(words), Bound::Unbounded));
            later
                .take_while(move |(rule_words, _)| rule_words.starts_with(words))
                .map(|(rule_words, rule)| (rule_words.as_slice(), rule))
        })
    }

    fn is_effective(&self, words: &[String], rule: &Rule) -> bool {
        self.get_rule(words).is_some_and(|effective| std::ptr::eq(effective, rule))
    }
}

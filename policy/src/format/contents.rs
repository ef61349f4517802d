//! The parsed form of a policy file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::keys::Key;
use super::rules::Rule;
use super::{Origin, Sourced};
use crate::account::Account;
use crate::decision::{Access, Decision};
use crate::error::{PolicyError, suggest_name};
use crate::network::http::HttpRule;
use crate::network::{CredentialDefinition, HostPattern};

pub const MAX_POLICY_BYTES: usize = 1 << 20;

/// Per file. Locating an error takes time that is linear in the size of the file.
pub(crate) const MAX_ERRORS: usize = 100;

pub const SUB_AGENT_TOOL: &str = "call_sub_agent";

/// The strictest first.
pub const PRESETS: [&str; 5] = ["read-only", "strict", "default", "workspace", "autonomous"];

/// Returns the canonical name of the preset `name`. The error is a hint.
pub(super) fn find_preset(name: &str) -> Result<&'static str, String> {
    PRESETS
        .into_iter()
        .find(|preset| preset.eq_ignore_ascii_case(name.trim()))
        .ok_or_else(|| suggest_name(name, &PRESETS))
}

/// The tables at the top of a file, or those of one group or user.
#[derive(Debug, Default)]
pub(crate) struct Section {
    pub extends: Option<&'static str>,
    pub scalars: BTreeMap<Key, Sourced<u64>>,
    pub items: BTreeMap<Key, Sourced<Vec<Sourced<String>>>>,
    pub rules: BTreeMap<Vec<String>, Rule>,
    pub variables: BTreeMap<String, Sourced<String>>,
    pub profiles: BTreeMap<String, Sourced<ProfileTable>>,
    pub http_rules: Vec<Sourced<HttpRule>>,
    pub credentials: BTreeMap<String, Sourced<CredentialDefinition>>,
    /// Maps a key and a `to_index_key` result to each distinct entry text and its last position in `items`.
    pub(super) index: OnceLock<BTreeMap<(Key, String), BTreeMap<String, usize>>>,
}

impl Section {
    /// Returns the entries of `key` whose `to_index_key` is `name`. Indexed, because a list may have thousands.
    pub fn find_indexed_items(&self, key: Key, name: &str) -> impl Iterator<Item = &Sourced<String>> + use<'_> {
        let build = || {
            let mut index = BTreeMap::<_, BTreeMap<_, _>>::new();
            for (key, list) in &self.items {
                for (position, Sourced { value, .. }) in list.value.iter().enumerate() {
                    index.entry((*key, to_index_key(*key, value))).or_default().insert(value.clone(), position);
                }
            }
            index
        };
        let list = self.items.get(&key);
        let positions = list.and_then(|_| self.index.get_or_init(build).get(&(key, name.to_owned())));
        positions.into_iter().flat_map(BTreeMap::values).filter_map(move |position| list?.value.get(*position))
    }
}

/// Returns the canonical form of a list entry. Equivalent entries have the same one.
pub(crate) fn to_index_key(key: Key, text: &str) -> String {
    let pattern = matches!(key, Key::AllowHosts | Key::DenyHosts).then(|| HostPattern::new(text).ok()).flatten();
    pattern.map_or_else(|| text.to_owned(), |pattern| pattern.to_index_key())
}

/// The contents of one `[profiles.NAME]` table.
#[derive(Debug)]
pub(crate) struct ProfileTable {
    pub description: Option<String>,
    pub instructions: Option<String>,
    pub tools: Option<Vec<String>>,
    pub read_only: Option<bool>,
}

/// The `approver` of a `[[test]]` that expects none.
pub(crate) const NO_APPROVER: &str = "none";

/// The action that a `[[test]]` evaluates.
#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Command(String),
    Path(String),
    Host(String),
    Request(String),
}

#[derive(Debug)]
pub(crate) struct Test {
    pub subject: Subject,
    pub expect: Decision,
    pub access: Option<Access>,
    /// `group:NAME`, `user:NAME` or `NO_APPROVER`.
    pub approver: Option<String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub origin: Origin,
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub name: String,
    pub text: String,
    /// The span of the top-level `extends` entry in `text`.
    pub extends_span: Range<usize>,
    pub top_level: Arc<Section>,
    pub groups: BTreeMap<String, Arc<Section>>,
    pub users: BTreeMap<String, Arc<Section>>,
    pub tests: Vec<Test>,
    /// Rules that are overridden by another with the same words in the same table.
    pub duplicate_rules: Vec<Sourced<Vec<String>>>,
    /// The sorted spans of the values in `text` that may contain a password.
    pub secret_spans: Vec<Range<usize>>,
    pub hash: [u8; 32],
}

impl Contents {
    /// The top-level tables, and those of the account's groups and of the account itself.
    pub fn list_sections(&self, account: &Account) -> impl Iterator<Item = &Section> {
        let groups = account.groups.iter().filter_map(|name| self.groups.get(name));
        let user = [self.users.get(&account.uid.to_string()), self.users.get(&account.name)];
        [&self.top_level].into_iter().chain(groups).chain(user.into_iter().flatten()).map(|section| &**section)
    }

    /// Creates an error that points at `text` in line `line_number`, or at the whole line if it lacks `text`.
    pub fn create_diagnostic(&self, line_number: usize, text: &str, message: String) -> PolicyError {
        let mut lines = self.text.split_inclusive('\n');
        let start: usize = lines.by_ref().take(line_number.saturating_sub(1)).map(str::len).sum();
        let line = lines.next().unwrap_or_default().trim_end();
        let quoted =
            ['"', '\''].iter().find_map(|quote| line.find(&format!("{quote}{text}{quote}"))).map(|offset| offset + 1);
        let (offset, length) = quoted.or(line.find(text)).map_or((0, line.len()), |offset| (offset, text.len()));
        PolicyError::new(&self.name, message).with_span(&self.text, start + offset..start + offset + length)
    }
}

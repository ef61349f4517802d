//! Removes credentials from a record before any of its fields is truncated or hashed.

use paddock_policy::Document;
use paddock_policy::secrets::{PLACEHOLDER, Redactor, TextKind};
use serde_json::{Map, Value};

/// Access control and replay compare these exactly, and no session chooses them.
const EXACT_FIELDS: &[&str] = &["groups", "approver", "needs", "policy", "protections", "decision", "access"];
/// Paths and other names that replay decides by.
const IDENTIFIER_FIELDS: &[&str] = &[
    "workspace",
    "home",
    "real_home",
    "paths",
    "changed_files",
    "output_files",
    "scripts",
    "layers",
    "host",
    "path",
    "rule",
];
const PROSE_FIELDS: &[&str] = &["goal", "text"];
/// These quote other fields of their record, possibly truncated or split into words.
const DERIVED_FIELDS: &[&str] = &["reason", "text", "findings", "covers", "denied"];
/// These can quote the hash of a plugin's or server's definition.
const CONTENT_HASH_FIELDS: &[&str] = &["subject", "covers", "reason"];

/// How far past the recorded part of a text is scanned, so that a credential at the boundary is recognized.
const SCAN_MARGIN_BYTES: usize = 8 << 10;
/// Leaves space for the truncation marker within a text's limit.
const MARKER_BYTES: usize = 32;
/// The shortest prefix of a hash that messages show.
const MIN_HASH_DIGITS: usize = 12;
const UNPARSED_ARGUMENT_BYTES: usize = 4 << 10;

/// `get_limit` returns the `limit` of `redact_field` for a field name.
pub fn redact_fields(redactor: &mut Redactor, fields: &mut Map<String, Value>, get_limit: impl Fn(&str) -> usize) {
    let mut fields: Vec<_> = fields.iter_mut().filter(|(_, value)| !value.is_null()).collect();
    fields.sort_by_key(|(name, _)| DERIVED_FIELDS.contains(&name.as_str()));
    fields.into_iter().for_each(|(name, value)| redact_field(redactor, name, value, get_limit(name)));
}

/// Returns what `Call::arguments` holds of `text`, which is not valid JSON.
pub fn redact_unparsed_arguments(text: String) -> Value {
    redact_excerpt(&text, TextKind::Data, UNPARSED_ARGUMENT_BYTES).into()
}

/// Returns at most the first `limit` bytes of `text`, without credentials.
pub fn redact_excerpt(text: &str, kind: TextKind, limit: usize) -> String {
    let mut text = text.to_owned();
    redact_bounded(&mut text, limit, |text| Redactor::default().redact(text, kind));
    text[..text.floor_char_boundary(limit)].into()
}

/// Redacts the field `name`, of whose strings at most `limit` bytes each will be recorded.
pub fn redact_field(redactor: &mut Redactor, name: &str, value: &mut Value, limit: usize) {
    if EXACT_FIELDS.contains(&name) {
        return;
    }
    if IDENTIFIER_FIELDS.contains(&name) {
        return visit_strings(value, &mut |text| redactor.redact(text, TextKind::Identifier));
    }
    let is_derived = DERIVED_FIELDS.contains(&name);
    match value {
        Value::String(text) if PROSE_FIELDS.contains(&name) => redact_bounded(text, limit, |text| {
            if is_derived {
                redactor.redact_derived(text);
            }
            redactor.redact(text, TextKind::Data);
        }),
        _ => {
            if is_derived {
                visit_strings(value, &mut |text| redactor.redact_derived(text));
            }
            redact_nested(redactor, "", value, limit);
        }
    }
}

/// `key` is that of the nearest enclosing object entry.
fn redact_nested(redactor: &mut Redactor, key: &str, value: &mut Value, limit: usize) {
    match value {
        Value::String(text) => redact_bounded(text, limit, |text| redactor.redact_named(key, text)),
        Value::Number(number) if !key.is_empty() => {
            let mut text = number.to_string();
            redactor.redact_named(key, &mut text);
            if text == PLACEHOLDER {
                *value = text.into();
            }
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| redact_nested(redactor, key, item, limit));
            let words =
                items.iter_mut().filter_map(|item| if let Value::String(word) = item { Some(word) } else { None });
            redactor.redact_words(&mut words.collect::<Vec<_>>());
        }
        Value::Object(entries) => {
            for (mut key, mut value) in std::mem::take(entries) {
                redact_nested(redactor, &key, &mut value, limit);
                redact_bounded(&mut key, limit, |key| redactor.redact(key, TextKind::Code));
                // Two keys can be equal after redaction, and neither entry may replace the other.
                while entries.contains_key(&key) {
                    key = format!("{key}#{}", entries.len());
                }
                entries.insert(key, value);
            }
        }
        _ => {}
    }
}

/// Scans only the start of a very long `text`, and truncates it here, so that no hash covers the unscanned rest.
fn redact_bounded(text: &mut String, limit: usize, redact: impl FnOnce(&mut String)) {
    let original_length = text.len();
    let scan_limit = 2 * (limit + SCAN_MARGIN_BYTES);
    text.truncate(text.floor_char_boundary(scan_limit));
    redact(text);
    if original_length > scan_limit {
        let length = text.len().saturating_sub(SCAN_MARGIN_BYTES).min(limit - MARKER_BYTES);
        text.truncate(text.floor_char_boundary(length));
        *text += &format!("[cut from {original_length} bytes]");
    }
}

/// Returns the text of a policy layer, redacted and still valid.
pub fn redact_policy(document: &Document) -> String {
    let mut text = document.to_redacted_text();
    Redactor::default().redact(&mut text, TextKind::Code);
    if text.contains(PLACEHOLDER) && Document::parse(document.name(), text.as_bytes()).is_err() {
        // The value was an unquoted number.
        for prefix in ["= ", "="] {
            text = text.replace(&format!("{prefix}{PLACEHOLDER}"), &format!("{prefix}'{PLACEHOLDER}'"));
        }
    }
    text
}

/// Replaces every hash in `CONTENT_HASH_FIELDS`.
pub fn redact_hashes(fields: &mut Map<String, Value>) {
    let fields = fields.iter_mut().filter(|(name, _)| CONTENT_HASH_FIELDS.contains(&name.as_str()));
    fields.for_each(|(_, value)| visit_strings(value, &mut redact_hashes_in_text));
}

fn redact_hashes_in_text(text: &mut String) {
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let redact_word = |part: &str| {
        let word = part.trim_end_matches(is_separator);
        let is_hash = word.len() >= MIN_HASH_DIGITS && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hash { part.replacen(word, PLACEHOLDER, 1) } else { part.to_owned() }
    };
    *text = text.split_inclusive(is_separator).map(redact_word).collect();
}

fn visit_strings(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_strings(item, visit)),
        Value::Object(entries) => entries.values_mut().for_each(|value| visit_strings(value, visit)),
        _ => {}
    }
}

//! Selects the mirror keys of a settings document, and removes the credentials from their values.

use paddock_policy::secrets::find_secrets;
use paddock_proto::mirrors::{ValueKind, matches_name};
use serde_json::{Map, Value};
use url::Url;

const URL_SCHEMES: &[&str] = &["http", "https", "sparse+http", "sparse+https"];

/// Returns the part of `document` that `keys` match. An array does not count as a level.
pub fn select_keys(document: &Map<String, Value>, keys: &[(&str, ValueKind)]) -> Map<String, Value> {
    let select_entry = |(name, value): (&String, &Value)| {
        let subkeys = keys.iter().filter_map(|(key, kind)| {
            let (first, rest) = key.split_once('/').unwrap_or((key, ""));
            matches_name(first, name).then_some((rest, *kind))
        });
        let is_safe_name = !name.contains(|c: char| c.is_control() || "\"[]=".contains(c));
        let value = select_value(value, &subkeys.collect::<Vec<_>>()).filter(|_| is_safe_name)?;
        Some((name.clone(), value))
    };
    let mut selected: Map<_, _> = document.iter().filter_map(select_entry).collect();
    // The INI parser's order is random, and would change the plan's fingerprint.
    selected.sort_keys();
    selected
}

fn select_value(value: &Value, keys: &[(&str, ValueKind)]) -> Option<Value> {
    let leaf_kind = keys.iter().find(|(key, _)| key.is_empty()).map(|(_, kind)| *kind);
    match (value, leaf_kind) {
        _ if keys.is_empty() => None,
        (Value::Array(items), _) => {
            let items: Vec<_> = items.iter().filter_map(|item| select_value(item, keys)).collect();
            (!items.is_empty()).then_some(items.into())
        }
        (Value::Object(table), None) => Some(select_keys(table, keys)).filter(|it| !it.is_empty()).map(Value::Object),
        (Value::String(text), Some(kind)) => sanitize_text(text, kind).map(Value::String),
        (Value::Bool(_), Some(ValueKind::Plain)) => Some(value.clone()),
        _ => None,
    }
}

/// Returns `text` without its credentials, or `None` if they cannot be separated from it.
pub fn sanitize_text(text: &str, kind: ValueKind) -> Option<String> {
    let sanitized = match kind {
        // A comment may follow the URL.
        ValueKind::Url => sanitize_url(text.split_whitespace().next()?)?,
        ValueKind::UrlList => text.split_whitespace().filter_map(sanitize_named_url).collect::<Vec<_>>().join(" "),
        // One invalid entry discards the list, because it may be the second half of a password with a comma.
        ValueKind::GoProxyList => text.split_inclusive([',', '|']).map(sanitize_go_proxy).collect::<Option<_>>()?,
        ValueKind::Plain => sanitize_plain(text)?,
    };
    Some(sanitized).filter(|text| !text.is_empty())
}

fn sanitize_url(text: &str) -> Option<String> {
    let mut url = Url::parse(text.trim_matches(['"', '\''])).ok().filter(|url| URL_SCHEMES.contains(&url.scheme()))?;
    // An `@` after the host means that a password has an unescaped `/`, `?` or `#`. `/@` starts an npm scope.
    if url[url::Position::BeforePath..].replace("/@", "").contains('@') {
        return None;
    }
    url.set_username("").and(url.set_password(None)).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    // `$` starts a reference to a variable, which may hold a token.
    Some(String::from(url)).filter(|url| !url.contains('$') && find_secrets(url.as_bytes()).is_empty())
}

fn sanitize_named_url(text: &str) -> Option<String> {
    match text.split_once('=').filter(|(name, _)| !name.contains(':')) {
        Some((name, url)) => Some(format!("{}={}", sanitize_plain(name)?, sanitize_url(url)?)),
        None => sanitize_url(text),
    }
}

/// `entry` ends with its separator, unless it is the last.
fn sanitize_go_proxy(entry: &str) -> Option<String> {
    let (proxy, separator) = entry.split_at(entry.trim_end_matches([',', '|']).len());
    let proxy = if proxy.contains("://") { sanitize_url(proxy.trim()) } else { sanitize_plain(proxy) };
    Some(proxy? + separator)
}

fn sanitize_plain(text: &str) -> Option<String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    text.chars().all(|c| c.is_alphanumeric() || c > '\u{9f}' || " .,:/*!+-_[]".contains(c)).then_some(text)
}

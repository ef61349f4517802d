//! Name patterns with an optional trailing `*`.

/// Whether `pattern` (`NAME` or `PREFIX*`) matches `name`. If `name` is a pattern too: whether it is a subset.
pub fn matches_wildcard(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

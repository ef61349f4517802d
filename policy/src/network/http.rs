//! HTTP requests, and the patterns of `[[network.http]]` that match them.

use super::{HTTPS, HostPattern};

pub(crate) const HTTP: u16 = 80;

/// One `[[network.http]]` table.
#[derive(Debug)]
pub(crate) struct HttpRule {
    pub host: HostPattern,
    pub allow: Vec<RequestPattern>,
}

/// `METHOD /PATH`. In the path, `*` matches within one segment and `**` matches any number of segments.
#[derive(Debug)]
pub(crate) struct RequestPattern {
    pub text: String,
    method: String,
    segments: Vec<String>,
}

/// The parts of a request that the policy decides by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    pub method: String,
    pub host: String,
    pub port: u16,
    /// As sent, without the query.
    pub path: String,
}

impl HttpRule {
    /// Without a port, the rule restricts plain HTTP too, which an approval for the host could otherwise open.
    pub fn applies_to(&self, host: &str, port: u16) -> bool {
        self.host.matches(host, port) && (self.host.port.is_some() || [HTTPS, HTTP].contains(&port))
    }
}

impl RequestPattern {
    /// The error is a hint.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const HINT: &str = "write a method or *, and a path without a query, such as \"GET /packages/**\"";
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else { return Err(HINT) };
        let segments = split_path(path).map_err(|_| HINT)?;
        if method != "*" && !method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(HINT);
        }
        if segments.iter().any(|segment| segment.contains("**") && segment != "**") {
            return Err("** must be a whole segment of the path");
        }
        Ok(Self { text: text.into(), method: method.to_ascii_uppercase(), segments })
    }

    /// `GET` also matches `HEAD`.
    pub fn matches(&self, method: &str, segments: &[String]) -> bool {
        let matches_segment = |pattern: &String, segment: &String| {
            pattern.is_empty() == segment.is_empty()
                && matches_sequence(pattern.as_bytes(), segment.as_bytes(), |byte| *byte == b'*', u8::eq)
        };
        (self.method == "*" || self.method == method || self.method == "GET" && method == "HEAD")
            && matches_sequence(&self.segments, segments, |pattern| pattern == "**", matches_segment)
    }
}

/// An element of `pattern` that `is_wildcard` matches any number of `items`. Only the last one is backtracked to.
fn matches_sequence<T>(pattern: &[T], items: &[T], is_wildcard: fn(&T) -> bool, matches: fn(&T, &T) -> bool) -> bool {
    let (mut pattern_index, mut item_index, mut restart) = (0, 0, None);
    while let Some(item) = items.get(item_index) {
        match (pattern.get(pattern_index), &mut restart) {
            (Some(element), _) if is_wildcard(element) => {
                pattern_index += 1;
                restart = Some((pattern_index, item_index));
            }
            (Some(element), _) if matches(element, item) => {
                (pattern_index, item_index) = (pattern_index + 1, item_index + 1)
            }
            (_, Some(restart)) => {
                restart.1 += 1;
                (pattern_index, item_index) = *restart;
            }
            (_, None) => return false,
        }
    }
    pattern[pattern_index..].iter().all(is_wildcard)
}

/// Returns the decoded segments of `path`, or what in it servers interpret in different ways.
pub(crate) fn split_path(path: &str) -> Result<Vec<String>, &'static str> {
    let mut segments = Vec::new();
    for encoded in path.strip_prefix('/').ok_or("no leading /")?.split('/') {
        let decoded = percent_encoding::percent_decode_str(encoded).decode_utf8().map_err(|_| "invalid UTF-8")?;
        if decoded.contains(|c: char| c.is_control() || "\\;%?#".contains(c)) {
            return Err("a control character, double encoding, or one of \\ ; ? #");
        }
        // npm writes a scoped package as `@scope%2fname`.
        if decoded.matches('/').count() > usize::from(decoded.starts_with('@')) {
            return Err("an encoded /");
        }
        segments.extend(decoded.split('/').map(String::from));
    }
    if segments.iter().any(|segment| matches!(segment.trim(), "." | "..")) {
        return Err("a dot segment");
    }
    if segments.iter().rev().skip(1).any(String::is_empty) { Err("an empty segment") } else { Ok(segments) }
}

impl HttpRequest {
    /// Parses `METHOD URL`. The path is not normalized, as `Url` would. The error is a hint.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const HINT: &str = "write a method and a URL, such as \"GET https://example.org/index\"";
        let [method, url] = text.split_whitespace().collect::<Vec<_>>()[..] else { return Err(HINT) };
        let (default_port, rest) = split_scheme(url.split(['?', '#']).next().unwrap_or_default());
        let (authority, path) = rest.find('/').map_or((rest, "/"), |offset| rest.split_at(offset));
        let Ok(HostPattern { host, subdomains: false, port }) = HostPattern::new(authority) else { return Err(HINT) };
        Ok(Self { method: method.to_ascii_uppercase(), host, port: port.unwrap_or(default_port), path: path.into() })
    }
}

/// Returns the default port of the scheme, which is HTTPS unless written, and the rest of `url`.
pub(crate) fn split_scheme(url: &str) -> (u16, &str) {
    url.strip_prefix("http://").map_or((HTTPS, url.trim_prefix("https://")), |rest| (HTTP, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_within_and_across_segments() {
        for (pattern, matching, other) in [
            ("GET /**", "GET /,HEAD /a/b/,GET /@scope%2Fname", "POST /,get /"),
            (
                "post /repos/*/pulls",
                "POST /repos/a/pulls,POST /%72epos/a/pulls",
                "POST /repos/a/b/pulls,POST /repos/a/pulls/",
            ),
            ("* /a/**/*.whl", "PUT /a/x.whl,GET /a/b/c/.whl", "GET /a/x.whl/y,GET /ab/x.whl"),
            ("GET /a/*", "GET /a/b", "GET /a/,GET /a,GET /A/b"),
        ] {
            let is_match = |request: &str| {
                let (method, path) = request.split_once(' ').unwrap();
                RequestPattern::parse(pattern).unwrap().matches(method, &split_path(path).unwrap())
            };
            assert!(matching.split(',').all(is_match) && !other.split(',').any(is_match), "{pattern}");
        }
    }

    #[test]
    fn ambiguous_paths_are_rejected() {
        let paths = r"a /a/../b /a/%2e%2E/b /./a /a//b /a;x/b /a%3bx /a\b /a%5Cb /a%2Fb /@a%2f.. /@a%2fb%2fc /%252e /%00 /%c0%ae /a%3f";
        for path in paths.split(' ') {
            assert!(split_path(path).is_err(), "{path}");
        }
    }
}

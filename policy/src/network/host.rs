//! Host names and the patterns that match them.

use std::fmt;
use std::net::IpAddr;

pub(crate) const HTTPS: u16 = 443;

/// `example.org`, `*.example.org` or an address, with or without `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    pub host: String,
    pub subdomains: bool,
    pub port: Option<u16>,
}

impl HostPattern {
    /// The error is a hint.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        const HINT: &str = "write HOST, *.DOMAIN or HOST:PORT in ASCII, without a scheme or a path";
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or(HINT)?))
            }
            _ => (text, None),
        };
        let domain = host.strip_prefix("*.");
        Ok(Self { host: canonicalize_host(domain.unwrap_or(host)).ok_or(HINT)?, subdomains: domain.is_some(), port })
    }

    pub(crate) fn to_index_key(&self) -> String {
        let Self { host, subdomains, port } = self;
        format!("{host} {subdomains} {port:?}")
    }

    /// Whether the pattern matches `host` and `port`. A pattern without a port matches every port.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.matches_host(host) && self.port.is_none_or(|pattern_port| pattern_port == port)
    }

    pub fn matches_host(&self, host: &str) -> bool {
        host.strip_suffix(&self.host)
            .is_some_and(|rest| if self.subdomains { rest.ends_with('.') } else { rest.is_empty() })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, subdomains, port } = self;
        let wildcard = if *subdomains { "*." } else { "" };
        if host.contains(':') { write!(out, "[{host}]") } else { write!(out, "{wildcard}{host}") }?;
        port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

/// Returns the canonical form of a host name or IP address, so that an alternative spelling cannot bypass a rule.
pub fn canonicalize_host(host: &str) -> Option<String> {
    let unbracketed = host.strip_circumfix('[', ']').unwrap_or(host);
    if let Ok(address) = unbracketed.parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    let name = host.trim_suffix('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    // Resolvers parse names such as 0x7f.1 and 2130706433 as IPv4 addresses.
    let numeric = name.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !numeric).then_some(name)
}

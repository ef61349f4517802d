//! The definition of a credential. It never holds the value.

use std::fmt;
use std::path::PathBuf;

use super::HostPattern;
use super::http::{HTTP, split_scheme};
use crate::shell::is_name;

/// One `[credentials.NAME]` table, or a credential that a client defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CredentialDefinition {
    /// The environment variable that holds the placeholder.
    pub variable: String,
    pub hosts: Vec<CredentialHost>,
    /// Holds the value. `None` if the caller's `variable` does.
    pub file: Option<PathBuf>,
}

/// `HOST[:PORT]` or `*.DOMAIN[:PORT]`, optionally after `https://` or `http://`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CredentialHost {
    /// Always has a port.
    pub pattern: HostPattern,
    /// Whether it was written with `http://`.
    pub allows_plain_http: bool,
}

impl CredentialDefinition {
    /// The error is a hint.
    pub fn from_caller(variable: &str, hosts: &[String]) -> Result<Self, &'static str> {
        if !is_name(variable) || hosts.is_empty() {
            return Err("write VARIABLE=HOST or VARIABLE=HOST:PORT");
        }
        let hosts = hosts.iter().map(|host| CredentialHost::parse(host)).collect::<Result<_, _>>()?;
        Ok(Self { variable: variable.into(), hosts, file: None })
    }

    /// Whether the variable's name shows that it holds a secret, and so cannot select code to run, as `BASH_ENV` does.
    pub fn has_secret_variable_name(&self) -> bool {
        let name = format!("_{}", self.variable.to_ascii_uppercase());
        ["TOKEN", "SECRET", "PASSWORD", "APIKEY", "_KEY", "_PAT", "_AUTH"].iter().any(|suffix| name.ends_with(suffix))
    }

    /// Prefers an entry that allows plain HTTP.
    pub fn find_host(&self, host: &str, port: u16) -> Option<&CredentialHost> {
        self.hosts.iter().filter(|it| it.pattern.matches(host, port)).max_by_key(|it| it.allows_plain_http)
    }
}

impl CredentialHost {
    /// The error is a hint.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let (default_port, authority) = split_scheme(text.trim());
        let mut pattern = HostPattern::new(authority.trim_suffix('/'))
            .map_err(|_| "write HOST, *.DOMAIN or HOST:PORT in ASCII, without a path")?;
        pattern.port.get_or_insert(default_port);
        Ok(Self { pattern, allows_plain_http: default_port == HTTP })
    }
}

impl fmt::Display for CredentialHost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", if self.allows_plain_http { "http://" } else { "" }, self.pattern)
    }
}

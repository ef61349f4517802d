//! A provider's URL and API key.

use std::net::IpAddr;

use reqwest::Url;

use super::Api;
use crate::error::{Error, Result};

/// Shorter keys are placeholders for local servers, such as "x". Redacting them would corrupt messages.
const MIN_SECRET_LENGTH: usize = 8;

/// Does not implement `Debug`, so that the key cannot leak into a message.
pub struct Endpoint {
    pub(super) url: Url,
    pub(super) key: Option<String>,
    pub(super) api: Api,
}

impl Endpoint {
    /// `base_url` may already end in the operation's path.
    pub fn new(api: Api, base_url: &str, key: Option<&str>) -> Result<Self> {
        let url = Url::parse(base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            Error::Usage("the base URL must be an http or https URL, such as http://localhost:11434/v1".into())
        })?;
        let base = url.path().trim_end_matches('/').trim_end_matches(api.path());
        // Anthropic's base URLs omit the version; those of the other APIs include it.
        let version = if api == Api::Anthropic && !base.ends_with("/v1") { "/v1" } else { "" };
        url.set_path(&format!("{base}{version}{}", api.path()));

        let key = key.map(str::trim).filter(|key| !key.is_empty());
        if key.is_some_and(|key| !key.bytes().all(|byte| matches!(byte, b' '..=b'~'))) {
            return Err(Error::Usage(format!(
                "the key holds a line break or another character that no key has (check {})",
                api.key_variable()
            )));
        }
        Ok(Self { url, key: key.map(String::from), api })
    }

    pub(super) fn build_models_url(&self) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/models", self.url.path().trim_end_matches(self.api.path())));
        if self.api == Api::Anthropic {
            url.query_pairs_mut().append_pair("limit", "1000");
        }
        url
    }

    pub(super) fn is_loopback(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
        host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_local)
    }

    pub(super) fn format_url(&self) -> String {
        format_public_url(&self.url)
    }

    /// Some servers echo a rejected key in the error message.
    pub(super) fn redact_secrets(&self, text: &str) -> String {
        let secrets = [self.key.as_deref(), self.url.password(), self.url.query()].into_iter().flatten();
        let secrets = secrets.filter(|secret| secret.len() >= MIN_SECRET_LENGTH);
        secrets.fold(text.into(), |text: String, secret| text.replace(secret, "[key]"))
    }
}

/// The URL without its password and query, which may be secret.
pub(super) fn format_public_url(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_endpoint(base_url: &str) -> Result<Endpoint> {
        Endpoint::new(Api::Chat, base_url, Some(" sk-secret-key\r\n"))
    }

    #[test]
    fn base_urls_are_normalized() {
        for base_url in ["http://h/v1", "http://h/v1/", " http://h/v1/chat/completions\n", "http://u:p@h/v1?key=k"] {
            assert_eq!(build_endpoint(base_url).unwrap().format_url(), "http://h/v1/chat/completions");
        }
        for base_url in ["http://h", "http://h/v1/", "http://h/v1/messages"] {
            assert_eq!(Endpoint::new(Api::Anthropic, base_url, None).unwrap().format_url(), "http://h/v1/messages");
        }
        for base_url in ["localhost:8080/v1", "h/v1", "file:///v1", ""] {
            assert!(matches!(build_endpoint(base_url), Err(Error::Usage(_))), "{base_url}");
        }
    }

    #[test]
    fn loopback_hosts_are_recognized() {
        for (host, expected) in [("localhost", true), ("127.0.0.2", true), ("[::1]", true), ("localhost.test", false)] {
            assert_eq!(build_endpoint(&format!("http://{host}:80")).unwrap().is_loopback(), expected, "{host}");
        }
    }

    #[test]
    fn a_key_is_trimmed_and_redacted() {
        assert_eq!(build_endpoint("http://h").unwrap().redact_secrets("bad key sk-secret-key."), "bad key [key].");
        assert!(Endpoint::new(Api::Chat, "http://h", Some("a\nHost: b")).is_err());
    }
}

//! The URL in `network.upstream_proxy`.

use url::{Position, Url};

use super::canonicalize_host;

/// An HTTP proxy that outbound connections are forwarded to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub host: String,
    pub port: u16,
    /// `USER:PASSWORD`, as written.
    pub credentials: Option<String>,
}

impl Proxy {
    /// Parses `[http://][USER:PASSWORD@]HOST[:PORT]`. The error is a hint.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const HINT: &str = "write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";
        // The credentials are split off first, because `Url` would end them at an unescaped `/`, `?` or `#`.
        let text = text.trim_prefix("http://").trim_end_matches('/');
        let (credentials, authority) = text.rsplit_once('@').map_or((None, text), |(left, right)| (Some(left), right));
        let url = Url::parse(&format!("http://{authority}")).map_err(|_| HINT)?;
        if &url[Position::BeforePath..] != "/" || credentials.is_some_and(|credentials| credentials.contains("://")) {
            return Err(HINT);
        }
        Ok(Self {
            host: url.host_str().and_then(canonicalize_host).ok_or(HINT)?,
            port: url.port_or_known_default().filter(|port| *port != 0).ok_or(HINT)?,
            credentials: credentials.map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_host_port_and_credentials() {
        for (text, host, port, credentials) in [
            ("http://Proxy.example.org:3128/", "proxy.example.org", 3128, None),
            ("proxy.example.org", "proxy.example.org", 80, None),
            ("http://ada:p%40ss@[::1]:8080", "::1", 8080, Some("ada:p%40ss")),
            ("ada:1#/?@x@10.0.0.1:80", "10.0.0.1", 80, Some("ada:1#/?@x")),
        ] {
            let expected = Proxy { host: host.into(), port, credentials: credentials.map(String::from) };
            assert_eq!(Proxy::parse(text), Ok(expected));
        }
    }

    #[test]
    fn rejects_other_schemes_paths_and_invalid_ports() {
        let schemes = ["https://example.org", "socks5://ada:x@example.org:1", "http://", "*.example.org"];
        let suffixes = ["/proxy.pac", "?a", "#a", ":0", ":65536"].map(|suffix| format!("example.org{suffix}"));
        for text in schemes.map(String::from).into_iter().chain(suffixes) {
            assert!(Proxy::parse(&text).is_err(), "{text}");
        }
    }
}

//! Refuses requests that the server could read differently from the proxy, and prepares the others for sending.

use std::fmt;
use std::net::IpAddr;

use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, Uri, Version};

use crate::protocol::RequestSummary;
use crate::websocket;

/// For the request line and the headers together.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_PATH_BYTES: usize = 8 << 10;
const MAX_METHOD_BYTES: usize = 32;

/// Web frameworks and gateways let these replace the request's method, path or host.
const OVERRIDE_HEADERS: &[&str] = &[
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
];

/// The host and port that the connection was authorized for.
pub struct Destination {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

pub struct Rejection {
    pub status: StatusCode,
    pub reason: String,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Destination {
    fn matches_authority(&self, authority: &Authority) -> bool {
        let host = authority.host().trim_matches(['[', ']']);
        let host =
            host.parse().map_or_else(|_| host.trim_suffix('.').to_owned(), |it: IpAddr| it.to_canonical().to_string());
        let is_port_equal = match &authority.as_str()[authority.host().len()..] {
            "" => self.port == if self.is_tls { 443 } else { 80 },
            suffix => suffix == format!(":{}", self.port),
        };
        host.eq_ignore_ascii_case(&self.host) && is_port_equal && !authority.as_str().contains('@')
    }
}

pub fn summarize<B>(request: &Request<B>) -> RequestSummary {
    let truncate = |text: &str, max_bytes| text[..text.floor_char_boundary(max_bytes)].to_owned();
    // Some servers treat `_` and `-` in a header's name alike.
    let is_override = |name: &header::HeaderName| OVERRIDE_HEADERS.contains(&&*name.as_str().replace('_', "-"));
    RequestSummary {
        method: truncate(request.method().as_str(), MAX_METHOD_BYTES),
        path: truncate(request.uri().path(), MAX_PATH_BYTES),
        placeholders: Vec::new(),
        has_override_header: request.headers().keys().any(is_override),
        defect: None,
    }
}

/// `is_http2` is the version of the connection to the server.
pub fn normalize<B>(request: &mut Request<B>, destination: &Destination, is_http2: bool) -> Result<(), Rejection> {
    let reject = |status, reason: &str| Rejection { status, reason: reason.into() };
    let (method, uri, headers) = (request.method(), request.uri(), request.headers());
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if uri.path().len() > MAX_PATH_BYTES {
        return Err(reject(StatusCode::URI_TOO_LONG, "its path is longer than 8 KiB"));
    }
    if target.len() + header_bytes > MAX_HEAD_BYTES {
        return Err(reject(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "its URL and headers are larger than 64 KiB"));
    }
    if method == Method::CONNECT || method.as_str().len() > MAX_METHOD_BYTES || !uri.path().starts_with('/') {
        return Err(reject(StatusCode::BAD_REQUEST, "it must have an ordinary method, and a path that starts with /"));
    }
    let hosts: Vec<_> =
        headers.get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok()).collect();
    let mut authorities = hosts.iter().map(Option::as_ref).chain(uri.authority().map(Some));
    let is_consistent = authorities.clone().all(|it| it.is_some_and(|it| destination.matches_authority(it)));
    let Some(authority) = authorities.next().flatten().filter(|_| is_consistent && hosts.len() <= 1) else {
        return Err(reject(StatusCode::MISDIRECTED_REQUEST, &format!("its one Host header must be {destination}")));
    };

    let mut uri = Uri::builder().path_and_query(target);
    if is_http2 {
        uri = uri.scheme("https").authority(authority.clone());
    }
    let (Ok(uri), Ok(host)) = (uri.build(), HeaderValue::from_str(authority.as_str())) else {
        return Err(reject(StatusCode::BAD_REQUEST, "its URL is invalid"));
    };
    *request.uri_mut() = uri;
    if request.version() == Version::HTTP_2 && !is_http2 {
        *request.version_mut() = Version::HTTP_11;
    }
    let headers = request.headers_mut();
    if is_http2 {
        headers.remove(header::HOST)
    } else {
        headers.insert(header::HOST, host)
    };
    headers.remove(header::PROXY_AUTHORIZATION);
    // hyper answers this itself.
    headers.remove(header::EXPECT);
    // Any other protocol would carry requests that the proxy does not see.
    if !websocket::is_requested(headers) && headers.remove(header::UPGRADE).is_some() {
        headers.remove(header::CONNECTION);
        headers.remove("http2-settings");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_status(uri: &str, hosts: &[&str]) -> u16 {
        let builder = hosts.iter().fold(Request::get(uri), |builder, host| builder.header(header::HOST, *host));
        let destination = Destination { host: "api.example.org".into(), port: 443, is_tls: true };
        normalize(&mut builder.body(()).unwrap(), &destination, false).map_or_else(|it| it.status.as_u16(), |()| 200)
    }

    #[test]
    fn every_authority_must_name_the_destination() {
        for host in ["api.example.org", "API.example.org.:443"] {
            assert_eq!([get_status("/", &[host]), get_status(&format!("https://{host}/"), &[])], [200; 2], "{host}");
        }
        for host in ["example.org", "api.example.org:80", "x@api.example.org", "api.example.org.test"] {
            let statuses = [get_status("/", &[host]), get_status(&format!("https://{host}/"), &["api.example.org"])];
            assert_eq!(statuses, [421; 2], "{host}");
        }
        assert_eq!([get_status("/", &[]), get_status("/", &["api.example.org"; 2])], [421; 2]);
    }

    #[test]
    fn oversized_requests_are_refused() {
        assert_eq!(get_status(&"/a".repeat(5000), &["api.example.org"]), 414);
        assert_eq!(get_status("/", &[&"a".repeat(MAX_HEAD_BYTES)]), 431);
    }
}

//! Hosts, IP addresses, HTTP requests, credentials and proxy URLs, independent of any policy.

pub(crate) mod address;
mod credential;
mod host;
pub(crate) mod http;
mod proxy;

pub use credential::{CredentialDefinition, CredentialHost};
pub(crate) use host::HTTPS;
pub use host::{HostPattern, canonicalize_host};
pub use http::HttpRequest;
pub use proxy::Proxy;

//! The messages between the broker and the proxy.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The broker's first message. The response is `Result<ByteBuf>`: the certificate of the session's authority.
#[derive(Serialize, Deserialize)]
pub struct Config {
    /// The certificates that servers are verified against, in DER.
    pub roots: Vec<ByteBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Without `value`, it is sent with the file that holds one. The response is `Result<String>`: the placeholder.
    AddCredential { value: Option<String> },
    /// Sent with the client's socket, the server's socket, and a socket for `Report`s. Shutting that down ends the
    /// connection. It has no response.
    Intercept(Interception),
}

#[derive(Serialize, Deserialize)]
pub struct Interception {
    /// In canonical form.
    pub host: String,
    pub port: u16,
    pub credentials: Vec<CredentialBinding>,
    /// What the broker has already read from the client.
    pub received: ByteBuf,
}

/// A credential that may be sent to the connection's host.
#[derive(Serialize, Deserialize)]
pub struct CredentialBinding {
    pub placeholder: String,
    pub allows_plain_http: bool,
}

/// The broker answers each report but `Closed` with a `Verdict`.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Nothing of the request is sent before the verdict.
    Request(RequestSummary),
    /// Why the server could not be used.
    Failed(String),
    /// The bytes that were sent to the server and received from it.
    Closed { sent: u64, received: u64 },
}

/// The error is the text of a refusal.
pub type Verdict = Result<(), String>;

/// It has no query, header value or body.
#[derive(Serialize, Deserialize)]
pub struct RequestSummary {
    pub method: String,
    pub path: String,
    /// Those that the request has in an authentication header.
    pub placeholders: Vec<String>,
    /// Whether a header asks the server to use another method or path than the request line's.
    pub has_override_header: bool,
    /// Why the request must be refused, whatever the policy says.
    pub defect: Option<String>,
}

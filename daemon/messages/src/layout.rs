//! The fixed paths and processes of every sandbox.

use std::net::{Ipv4Addr, SocketAddrV4};

/// Fixed, so that generated files can name it. The port is privileged, so no command can bind it first.
pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 808);

pub use paddock_policy::SANDBOX_HOME as HOME;

/// Read-only copies of skills and plugins, so that a plugin stays what was approved.
pub const EXTENSIONS: &str = "/sandbox/extensions";

/// The temporary directory in an MCP server's home.
pub const SERVER_TEMPORARY: &str = "tmp";

/// The supervisor and the idle workers count as processes of the session too.
pub const OWN_PROCESSES: u64 = 12;

/// The trust stores with the session's certificate authority, while its proxy terminates TLS.
pub const TRUST: &str = "/sandbox/trust";
pub const TRUST_AUTHORITY: &str = "/sandbox/trust/authority.pem";
pub const TRUST_BUNDLE: &str = "/sandbox/trust/bundle.pem";
pub const TRUST_KEY_STORE: &str = "/sandbox/trust/cacerts";

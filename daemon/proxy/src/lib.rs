//! The process that terminates TLS for a session's credentials and HTTP rules. It alone holds their values and the key
//! of the session's certificate authority.
//!
//! It decides nothing and can open nothing: the broker sends it both sockets of each connection, and authorizes and
//! records each request.

#![forbid(unsafe_code)]

mod authority;
mod broker;
mod confinement;
mod connection;
mod credential;
mod exchange;
pub mod protocol;
mod redactor;
mod request;
mod response;
mod server;
mod tls;
mod websocket;

pub use server::run;
pub use tls::create_client_config;

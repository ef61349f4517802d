//! Connects through the upstream proxy that the policy names.

use std::fmt::Display;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use paddock_policy::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::error::Result;
use crate::network::connection::Connection;
use crate::network::dial;
use crate::network::dial::CONNECT_TIMEOUT;
use crate::network::target::{ConnectError, Target};
use crate::quota::AccountQuota;

const MAX_HEAD_BYTES: usize = 16 << 10;

/// The admin configured `proxy`, so its address is not checked.
pub async fn connect_to_proxy(proxy: &Proxy, quota: &AccountQuota) -> io::Result<TcpStream> {
    let target = Target { host: proxy.host.clone(), port: proxy.port };
    let stream = async { dial::connect_to_first(dial::resolve_target(&target, quota, CONNECT_TIMEOUT).await?).await };
    stream.await.map_err(|error| io::Error::other(format!("the upstream proxy {target} does not answer: {error}")))
}

/// The value of a `Proxy-Authorization` header.
pub fn format_authorization(proxy: &Proxy) -> Option<String> {
    let credentials: Vec<u8> = percent_encoding::percent_decode_str(proxy.credentials.as_ref()?).collect();
    Some(format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

/// Turns a connection to the proxy into one to the target.
pub async fn open_tunnel(mut connection: Connection, proxy: &Proxy) -> Result<Connection, ConnectError> {
    let target = connection.target.clone();
    let authorization = format_authorization(proxy).map(|value| format!("Proxy-Authorization: {value}\r\n"));
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", authorization.unwrap_or_default());
    let exchange = async {
        connection.write_all(request.as_bytes()).await?;
        // Reads one byte at a time, because the bytes after the response head belong to the target.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_HEAD_BYTES {
                return Err(io::Error::other("its answer has no end"));
            }
            head.push(connection.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        match head.lines().next().and_then(|line| line.strip_prefix("HTTP/1.")?.split_once(' ')) {
            Some((_, status)) if status.starts_with('2') => Ok(()),
            Some((_, status)) => Err(io::Error::other(format!("it answered {status:.80}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    };
    timeout(CONNECT_TIMEOUT, exchange)
        .await
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|reason| create_upstream_error(&target, reason))?;
    Ok(connection)
}

pub fn create_upstream_error(target: &Target, reason: impl Display) -> ConnectError {
    ConnectError::Failed(format!("The upstream proxy made no connection to {target}: {reason}."))
}

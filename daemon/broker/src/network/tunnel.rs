//! Copies bytes between a command and a host.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::network::connection::Connection;
use crate::network::egress::Egress;

/// How long a command's buffered data may take to be sent after the command has ended.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// For a request's head, and for each direction of a tunnel.
pub const BUFFER_BYTES: usize = 128 << 10;

/// Returns when both directions have ended, or `egress` has closed. `received` has been read from `client` already.
pub async fn relay_streams(
    client: impl AsyncRead + AsyncWrite,
    received: &[u8],
    connection: Connection,
    egress: &Egress,
) {
    let ((from_client, to_client), (from_host, to_host)) = (tokio::io::split(client), tokio::io::split(connection));
    let (mut out, back) =
        (std::pin::pin!(copy_stream(received.chain(from_client), to_host)), copy_stream(from_host, to_client));
    let mut is_sent = false;
    let sending = async {
        (&mut out).await;
        is_sent = true;
    };
    tokio::select! { _ = async { tokio::join!(sending, back) } => {}, () = egress.wait_until_closed() => {} }
    if !is_sent {
        let _ = timeout(FLUSH_TIMEOUT, out).await;
    }
}

/// Copies one direction, then shuts down `to`, however the copy ended.
async fn copy_stream(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut chunk = Vec::with_capacity(BUFFER_BYTES);
    while matches!(from.read_buf(&mut chunk).await, Ok(1..)) && to.write_all(&chunk).await.is_ok() {
        chunk.clear();
        // One download must not starve the calls on this thread.
        tokio::task::yield_now().await;
    }
    let _ = to.shutdown().await;
}

//! Opens connections to an HTTP server through the egress rules.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::Uri;
use hyper_util::client::legacy::connect;
use hyper_util::client::legacy::connect::Connected;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tower::util::BoxCloneSyncService;

use crate::network::egress::Egress;
use crate::network::interception::HostStream;

pub type Connector = BoxCloneSyncService<Uri, TokioIo<PooledConnection>, io::Error>;

/// Call this on the broker's thread. Each connection is authorized there, whichever thread requests it.
pub fn create_connector(egress: Arc<Egress>) -> Connector {
    let broker = Handle::current();
    Connector::new(tower::service_fn(move |uri: Uri| {
        let (egress, mut task) = (Arc::clone(&egress), JoinSet::new());
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        task.spawn_on(
            async move { egress.open_stream(uri.host().unwrap_or_default().trim_matches(['[', ']']), port).await },
            &broker,
        );
        async move {
            let connection = task.join_next().await.ok_or(io::ErrorKind::Interrupted)??;
            connection.map(|connection| TokioIo::new(PooledConnection(connection))).map_err(io::Error::other)
        }
    }))
}

/// Adapts a `HostStream` to hyper's pool.
pub struct PooledConnection(HostStream);

impl connect::Connection for PooledConnection {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for PooledConnection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for PooledConnection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

//! Accepts connections, and identifies each one's account by its peer credentials.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use nix::unistd::Uid;
use paddock_ipc::Credentials;
use paddock_proto::socket::Socket;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::transport::server::Connected;

use crate::error::BrokerError;
use crate::grpc::authority::AuthorityRewriter;
use crate::lifetime::{GaugeGuard, Lifetime};
use crate::peer::Peer;
use crate::process::bulk_connections::{BulkConnection, BulkConnections, OFFER_PREFIX};
use crate::quota::Quotas;

/// How long a refused connection stays open, so that the client can receive the reason.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_OFFER_BYTES: u64 = 64;
const SPARE_CONNECTIONS: u64 = 8;

pub struct Connection {
    pub stream: Socket,
    pub peer: Arc<Peer>,
    rewriter: AuthorityRewriter,
    _count_guard: (TaskTrackerToken, GaugeGuard),
}

pub struct Acceptor {
    pub accounts: Quotas,
    /// The one account that is served, unless all are.
    pub only: Option<Uid>,
    pub lifetime: Arc<Lifetime>,
    pub bulk_connections: Arc<BulkConnections>,
}

pub fn accept_connections(
    listener: std::os::unix::net::UnixListener,
    acceptor: Acceptor,
) -> io::Result<ReceiverStream<io::Result<Connection>>> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let (accepted, incoming) = mpsc::channel(1);
    tokio::spawn(async move {
        loop {
            let stream = tokio::select! {
                stream = listener.accept() => stream,
                () = acceptor.lifetime.shutdown.cancelled() => break,
            };
            match stream.and_then(|(stream, _)| admit_connection(stream, &acceptor)) {
                Ok(Some(connection)) => drop(tokio::spawn(route_connection(
                    connection,
                    Arc::clone(&acceptor.bulk_connections),
                    accepted.clone(),
                ))),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
        // Refuses new connections at once, while the server continues to serve existing ones.
        drop(listener);
        accepted.closed().await;
    });
    Ok(ReceiverStream::new(incoming))
}

/// Routes a connection to gRPC or to a bulk transfer, by its first byte.
async fn route_connection(
    mut connection: Connection,
    bulk_connections: Arc<BulkConnections>,
    server: mpsc::Sender<io::Result<Connection>>,
) {
    let (socket, mut first) = (&connection.stream, [0]);
    let _ = socket.read_with(|| Ok(recv(socket, &mut first, RecvFlags::PEEK)?)).await;
    match OFFER_PREFIX.as_bytes().starts_with(&first) && connection.peer.refusal.is_none() {
        true => {
            let mut line = String::new();
            let _ = BufReader::new((&mut connection.stream).take(MAX_OFFER_BYTES)).read_line(&mut line).await;
            bulk_connections.accept_connection(
                line,
                BulkConnection { peer: Arc::clone(&connection.peer), _guard: Box::new(connection) },
            );
        }
        false => drop(server.send(Ok(connection)).await),
    }
}

fn admit_connection(stream: UnixStream, acceptor: &Acceptor) -> io::Result<Option<Connection>> {
    let credentials = Credentials::from_peer(&stream).map_err(io::Error::other)?;
    let quota = acceptor.accounts.get_quota(credentials.uid);
    let (open, max) = (quota.connections.len() as u64, quota.get_limits().connections);
    if open >= max.saturating_add(SPARE_CONNECTIONS) {
        return Ok(None);
    }
    let refusal = if acceptor.only.is_some_and(|only| only != credentials.uid) {
        Some(BrokerError::PermissionDenied("this daemon serves only the account that started it".into()))
    } else {
        let message =
            || format!("your account has {max} connections open, which is all that limits.connections allows");
        (open >= max).then(|| BrokerError::ResourceExhausted(message()))
    };
    let count_guard = (quota.connections.token(), acceptor.lifetime.connections.increment());
    let peer = Arc::new(Peer {
        is_admin: credentials.uid.is_root() || acceptor.only == Some(credentials.uid),
        credentials,
        quota,
        account_name: Default::default(),
        connection: stream.as_fd().try_clone_to_owned()?,
        refusal,
    });
    if peer.refusal.is_some() {
        let peer = Arc::downgrade(&peer);
        tokio::spawn(async move {
            tokio::time::sleep(REFUSAL_TIMEOUT).await;
            peer.upgrade().inspect(|peer| shut_down_connection(peer));
        });
    }
    let stream = Socket::new(stream.into_std()?)?;
    Ok(Some(Connection { stream, peer, rewriter: AuthorityRewriter::new(), _count_guard: count_guard }))
}

fn shut_down_connection(peer: &Peer) {
    // Fails only if the client has already disconnected.
    let _ = rustix::net::shutdown(&peer.connection, rustix::net::Shutdown::Both);
}

impl Drop for Connection {
    fn drop(&mut self) {
        shut_down_connection(&self.peer);
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        Arc::clone(&self.peer)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        Pin::new(&mut self.stream)
            .poll_read(cx, buffer)
            .map_ok(|()| self.rewriter.rewrite_bytes(&mut buffer.filled_mut()[before..]))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

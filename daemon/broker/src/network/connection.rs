//! A connection that counts its bytes, and writes an audit record when it closes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use paddock_audit::event;
use paddock_audit::event::{Event, Identity};
use paddock_policy::Proxy;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::audit_log::AuditLog;
use crate::network::target::Target;

pub struct Connection {
    stream: TcpStream,
    pub(super) target: Target,
    /// Set while the stream ends at this upstream proxy instead of the target.
    pub(super) upstream: Option<Proxy>,
    usage: ConnectionUsage,
}

/// Writes the connection's record when it is dropped.
pub(super) struct ConnectionUsage {
    /// `None` for a connection to the session's own loopback.
    record: Option<event::Connection>,
    audit_log: Arc<AuditLog>,
    identity: Identity,
    opened: Instant,
    pub sent: u64,
    pub received: u64,
    _count_guard: TaskTrackerToken,
}

impl Connection {
    pub(super) fn new(
        stream: TcpStream,
        target: Target,
        (audit_log, identity): (Arc<AuditLog>, Identity),
        _count_guard: TaskTrackerToken,
        record: Option<event::Connection>,
        upstream: Option<Proxy>,
    ) -> Self {
        // A failure only reduces throughput.
        let _ = stream.set_nodelay(true);
        let usage =
            ConnectionUsage { record, audit_log, identity, opened: Instant::now(), sent: 0, received: 0, _count_guard };
        Self { stream, target, upstream, usage }
    }

    /// Whether it leaves the session.
    pub(super) fn is_external(&self) -> bool {
        self.usage.record.is_some()
    }

    pub(super) fn into_parts(self) -> (TcpStream, ConnectionUsage) {
        (self.stream, self.usage)
    }
}

impl Drop for ConnectionUsage {
    fn drop(&mut self) {
        if let Some(mut record) = self.record.take() {
            (record.sent, record.received) = (Some(self.sent), Some(self.received));
            record.elapsed_micros = Some(self.opened.elapsed().as_micros() as u64);
            self.audit_log.record_or_warn(&self.identity, Event::Network(record));
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.usage.received += (buffer.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes).map_ok(|count| {
            self.usage.sent += count as u64;
            count
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

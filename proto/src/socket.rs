//! Unix sockets that avoid unnecessary wake-ups, which cost more than most messages.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use rustix::net::{SendAncillaryBuffer, SendFlags, Shutdown, sendmsg};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

/// Tokio's `UnixStream` always registers for writability, so it wakes whenever the peer reads. This registers only
/// after a write has blocked.
pub struct Socket {
    data: Receiver,
    capacity: OnceLock<Sender>,
}

impl Socket {
    /// `stream` must be non-blocking.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        Ok(Self { data: Receiver::from_owned_fd_unchecked(stream.into())?, capacity: OnceLock::new() })
    }

    /// Repeats `read` for as long as it would block.
    pub async fn read_with<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            self.data.readable().await?;
            if let Poll::Ready(result) = unless_blocked(self.data.try_io(&mut read)) {
                return result;
            }
        }
    }

    /// Repeats `write` for as long as it would block. Only one task may wait here at a time.
    pub async fn write_with<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        std::future::poll_fn(|cx| self.poll_write_with(cx, &mut write)).await
    }

    fn poll_write_with<T>(
        &self,
        cx: &mut Context<'_>,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            let attempt = match self.capacity.get() {
                Some(capacity) => ready!(capacity.poll_write_ready(cx)).and_then(|()| capacity.try_io(&mut write)),
                None => write(),
            };
            if let done @ Poll::Ready(_) = unless_blocked(attempt) {
                return done;
            }
            if self.capacity.get().is_none() {
                let _ = self.capacity.set(Sender::from_owned_fd_unchecked(self.as_fd().try_clone_to_owned()?)?);
            }
        }
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        done => Poll::Ready(done),
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.data.as_fd()
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.data).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, || {
            Ok(sendmsg(&*self, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&*self, Shutdown::Write)?))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn data_larger_than_the_socket_buffer_arrives_in_order() {
        let (near, far) = tokio::net::UnixStream::pair().unwrap();
        let [mut near, mut far] = [near, far].map(|end| Socket::new(end.into_std().unwrap()).unwrap());
        let sent: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_le_bytes).collect();
        let send = async {
            for chunk in sent.chunks(100_003).flat_map(|chunk| [&chunk[..9], &chunk[9..]]) {
                near.write_all(chunk).await.unwrap();
            }
            near.shutdown().await.unwrap();
        };
        let mut received = Vec::new();
        tokio::join!(send, far.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
    }
}

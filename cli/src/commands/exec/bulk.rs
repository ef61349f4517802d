//! Transfers bulk input or output over a second connection to the daemon, with `splice` where possible.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, SpliceFFlags, fcntl, splice},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd,
};
use paddock_client::{Daemon, Error, IoContext, Result};
use paddock_proto::v1::output::Bypass as Step;
use tokio::{
    io::AsyncWriteExt,
    sync::Notify,
    task::{JoinHandle, spawn_blocking},
};

use crate::terminal::{retry_until_ready, write_all};

pub const CHUNK_BYTES: usize = 1 << 20;

pub struct BulkOutputRelay {
    daemon: Arc<Daemon>,
    connection: Option<UnixStream>,
    /// Returns the number of bytes relayed.
    relay: Option<JoinHandle<io::Result<u64>>>,
    sent_bytes: Option<u64>,
    /// Notified if the relay fails. `finish` returns the error.
    pub has_failed: Arc<Notify>,
}

impl BulkOutputRelay {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self { daemon, connection: None, relay: None, sent_bytes: None, has_failed: Arc::default() }
    }

    /// All earlier output must have been written to `fd`.
    pub async fn handle_step(&mut self, step: Step, fd: BorrowedFd<'static>) {
        match step {
            // If this fails, output continues to arrive as gRPC events.
            Step::Offer(line) => self.connection = accept_offer(&self.daemon, &line).await.ok(),
            Step::Begun(_) => {
                let has_failed = Arc::clone(&self.has_failed);
                let run = move |connection: UnixStream| {
                    relay_bytes(connection.as_fd(), fd).inspect_err(|_| has_failed.notify_one())
                };
                self.relay = self.connection.take().map(|connection| spawn_blocking(move || run(connection)));
            }
            Step::SentBytes(count) => self.sent_bytes = Some(count),
        }
    }

    pub async fn finish(self) -> Result<()> {
        let Some(relay) = self.relay else { return Ok(()) };
        let received = relay.await.unwrap_or_else(|error| Err(error.into())).map_err(Error::Output)?;
        match self.sent_bytes == Some(received) {
            true => Ok(()),
            false => Err(Error::Disconnected("the connection to the daemon broke, so the output is cut short".into())),
        }
    }
}

pub async fn accept_offer(daemon: &Daemon, offer: &str) -> Result<UnixStream> {
    let mut connection = daemon.connect_socket().await?;
    let accept = async {
        connection.write_all(offer.as_bytes()).await?;
        let connection = connection.into_std()?;
        connection.set_nonblocking(false).map(|()| connection)
    };
    accept.await.context("cannot use a second connection")
}

/// Copies until the end of `from`, and returns the number of bytes.
pub fn relay_bytes(from: BorrowedFd, to: BorrowedFd) -> io::Result<u64> {
    let has_pipe = [from, to].iter().any(|fd| fcntl(fd, FcntlArg::F_GETPIPE_SZ).is_ok());
    let (mut chunk, mut total) = (vec![0; CHUNK_BYTES], 0);
    loop {
        // Poll first: a blocked `splice` holds the pipe's lock, which blocks the process at its other end.
        for (fd, event) in [(from, PollFlags::POLLIN), (to, PollFlags::POLLOUT)] {
            while poll(&mut [PollFd::new(fd, event)], PollTimeout::NONE) == Err(Errno::EINTR) {}
        }
        let count = if has_pipe {
            retry_until_ready(to, PollFlags::POLLOUT, || {
                splice(from, None, to, None, CHUNK_BYTES, SpliceFFlags::empty())
            })?
        } else {
            let count = retry_until_ready(from, PollFlags::POLLIN, || unistd::read(from, &mut chunk))?;
            write_all(to, &chunk[..count]).map(|()| count)?
        };
        if count == 0 {
            return Ok(total);
        }
        total += count as u64;
    }
}

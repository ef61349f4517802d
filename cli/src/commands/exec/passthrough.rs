//! Writes a command's output to stdout and stderr: unchanged, or filtered for a terminal.

use std::{
    io::{self, IsTerminal},
    os::fd::{AsFd, BorrowedFd},
    sync::LazyLock,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc::PIPE_BUF,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::fstat,
};
use paddock_client::{Error, Result};
use paddock_proto::v1::Output;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{bulk::BulkOutputRelay, sink::Sink};
use crate::terminal::{filter::OutputFilter, write_all};

const BULK_PIPE_BYTES: i32 = 1 << 20;

static STDOUT: LazyLock<io::Stdout> = LazyLock::new(io::stdout);
static STDERR: LazyLock<io::Stderr> = LazyLock::new(io::stderr);

/// Whether stdout and stderr are the same file, as after `2>&1`. A single stream then preserves their order.
pub fn is_stderr_merged() -> bool {
    let identity = |fd| fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    identity(STDOUT.as_fd()).is_some_and(|stdout| Some(stdout) == identity(STDERR.as_fd()))
}

pub struct Passthrough {
    fd: BorrowedFd<'static>,
    /// Initialized at the first output. The inner value is set if `fd` is a terminal.
    filter: Option<Option<OutputFilter>>,
    /// A write in progress. It outlives a cancelled `write` future, so that writes stay in order.
    pending: Option<JoinHandle<io::Result<()>>>,
    bulk_relay: Option<BulkOutputRelay>,
}

impl Passthrough {
    pub fn stdout() -> Self {
        Self { fd: STDOUT.as_fd(), filter: None, pending: None, bulk_relay: None }
    }

    pub fn stderr() -> Self {
        Self { fd: STDERR.as_fd(), filter: None, pending: None, bulk_relay: None }
    }

    /// For output that the caller has already filtered.
    pub fn unfiltered(self) -> Self {
        Self { filter: Some(None), ..self }
    }

    pub fn with_bulk_relay(self, bulk_relay: BulkOutputRelay) -> Self {
        Self { bulk_relay: Some(bulk_relay), ..self }
    }

    /// Waits until the bulk-data connection has delivered all output.
    pub async fn drain_bulk_relay(&mut self) -> Result<()> {
        let Some(bulk_relay) = self.bulk_relay.take() else { return Ok(()) };
        bulk_relay.finish().await
    }

    pub fn finish(self) -> Result<()> {
        let rest = self.filter.flatten().map_or_default(OutputFilter::finish);
        write_all(self.fd, rest.as_bytes()).map_err(Error::Output)
    }

    async fn wait_for_pending_write(&mut self) -> io::Result<()> {
        let Some(pending) = &mut self.pending else { return Ok(()) };
        let written = pending.await;
        self.pending = None;
        written?
    }
}

impl Sink for Passthrough {
    async fn write(&mut self, output: Output) -> Result<()> {
        self.wait_for_pending_write().await.map_err(Error::Output)?;
        let fd = self.fd;
        let filter = self.filter.get_or_insert_with(|| fd.is_terminal().then(OutputFilter::default));
        if let (Some(step), Some(bulk_relay), None) = (output.bypass, &mut self.bulk_relay, &filter) {
            bulk_relay.handle_step(step, fd).await;
        }
        let data = match filter {
            Some(filter) => filter.push(&output.data).into(),
            None => output.data,
        };
        if data.is_empty() {
            return Ok(());
        }
        // A write that may block runs on another thread, so that signals are still handled.
        if data.len() <= PIPE_BUF && poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1) {
            return write_all(fd, &data).map_err(Error::Output);
        }
        self.pending = Some(spawn_blocking(move || {
            // Enlarge a pipe, since the default 64 KiB limits throughput.
            if fcntl(fd, FcntlArg::F_GETPIPE_SZ).is_ok_and(|size| (size as usize) < data.len()) {
                let _ = fcntl(fd, FcntlArg::F_SETPIPE_SZ(BULK_PIPE_BYTES));
            }
            write_all(fd, &data)
        }));
        self.wait_for_pending_write().await.map_err(Error::Output)
    }
}

//! The broker's end of a pipe or terminal that is shared with a command.
//!
//! Any pipe operation can block, even with `O_NONBLOCK`, because a command that waits in `splice` holds the pipe's
//! lock. So the broker's thread only polls, and all other operations, including `close`, run on the blocking pool.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// Closing wakes another thread, so it is delayed until the call's result has been sent.
const CLOSE_DELAY: Duration = Duration::from_millis(2);

pub struct Pipe<End: Send + Sync + 'static> {
    /// `None` only while it is dropped.
    end: Option<Arc<End>>,
    /// The write end of an output. Holding it keeps a terminal open for a command that closes it and opens /dev/tty,
    /// and avoids a wake-up just before the command's exit is reported.
    other_end: Option<OwnedFd>,
}

impl Pipe<Receiver> {
    pub fn for_reading(fd: OwnedFd, other_end: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self { end: Some(Arc::new(Receiver::from_owned_fd_unchecked(fd)?)), other_end: Some(other_end) })
    }

    pub fn has_data(&self) -> bool {
        self.get_end().and_then(|end| is_ready(end, PollFlags::POLLIN)).unwrap_or(false)
    }

    /// Waits for data. Returns false at end of file.
    pub async fn wait_until_readable(&self) -> io::Result<bool> {
        let end = self.get_end()?;
        loop {
            end.readable().await?;
            match end.try_io(|| is_ready(end, PollFlags::POLLIN)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                found => return found,
            }
        }
    }
}

impl Pipe<Sender> {
    pub fn for_writing(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self { end: Some(Arc::new(Sender::from_owned_fd_unchecked(fd)?)), other_end: None })
    }

    /// Waits until the pipe is writable or its reader has closed it.
    pub async fn wait_until_writable(&self) -> io::Result<()> {
        let end = self.get_end()?;
        loop {
            end.writable().await?;
            match end.try_io(|| is_ready(end, PollFlags::POLLOUT)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                found => return found.map(drop),
            }
        }
    }
}

impl<End: AsFd + Send + Sync> Pipe<End> {
    pub fn get_end(&self) -> io::Result<&Arc<End>> {
        self.end.as_ref().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    /// `work` continues even if the future is dropped.
    pub async fn run_on_blocking_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce(BorrowedFd<'_>) -> rustix::io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let end = Arc::clone(self.get_end()?);
        Ok(spawn_blocking(move || work(end.as_fd())).await??)
    }
}

impl<End: Send + Sync> Drop for Pipe<End> {
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else { return };
        let ends = (self.end.take(), self.other_end.take());
        runtime.spawn(async {
            // An input closes without delay, because the command waits for end of file.
            if ends.1.is_some() {
                sleep(CLOSE_DELAY).await;
            }
            spawn_blocking(|| drop(ends));
        });
    }
}

/// Returns false if the other end has closed, and `WouldBlock` if there is no event.
fn is_ready(end: impl AsFd, events: PollFlags) -> io::Result<bool> {
    let mut fds = [PollFd::new(end.as_fd(), events)];
    // Even a poll with a zero timeout can be interrupted by a signal.
    while poll(&mut fds, PollTimeout::ZERO) == Err(nix::errno::Errno::EINTR) {}
    let found = fds[0].revents().filter(|found| !found.is_empty()).ok_or(io::ErrorKind::WouldBlock)?;
    Ok(found.contains(events))
}

//! Splices large output from a command's pipe to a client's bulk connection, on a separate thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, splice};
use tokio::sync::watch;

use crate::peer::Peer;
use crate::process::capture::Capture;
use crate::runtime::lock;

pub const BUFFER_BYTES: usize = 1 << 20;
/// Lets output accumulate, because waking for each write costs more than moving the bytes.
const BATCH_DELAY: Duration = Duration::from_micros(100);
/// A job may hold the pipe open, so the command's exit has to be polled.
pub const POLL_INTERVAL_MILLIS: u8 = 100;

pub struct BulkOutput {
    /// Non-blocking, as is the peer's connection.
    pub pipe: OwnedFd,
    pub peer: Arc<Peer>,
    pub capture: Arc<Mutex<Capture>>,
    pub has_ended: watch::Receiver<bool>,
}

impl BulkOutput {
    /// Runs until the output ends or the connection closes. Returns the number of bytes taken from the pipe.
    pub fn run(self) -> u64 {
        // A failure only reduces throughput.
        let _ = rustix::pipe::fcntl_setpipe_size(&self.pipe, BUFFER_BYTES);
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&self.peer.connection, BUFFER_BYTES);
        let mut taken = 0;
        while !*self.has_ended.borrow() {
            if self.count_buffered_bytes() < BUFFER_BYTES / 2 {
                std::thread::sleep(BATCH_DELAY);
            }
            let goes_on = match self.count_buffered_bytes() {
                0 => self.wait_until_readable(),
                count => self.forward_bytes(count, &mut taken).is_ok(),
            };
            if !goes_on {
                return taken;
            }
        }
        let end = taken + self.count_buffered_bytes() as u64;
        while taken < end && self.forward_bytes((end - taken) as usize, &mut taken).is_ok() {}
        taken
    }

    /// Reads only the bytes that may be the tail of the output, and splices the rest.
    fn forward_bytes(&self, waiting: usize, taken: &mut u64) -> io::Result<()> {
        let (tail, connection) = (lock(&self.capture).get_capacity(), &self.peer.connection);
        if waiting > tail {
            self.wait_until_writable()?;
            let moved = match splice(&self.pipe, None, connection, None, waiting - tail, SpliceFlags::NONBLOCK) {
                // A command can read its own output back from the pipe.
                Err(Errno::AGAIN) if self.count_buffered_bytes() > 0 => return Ok(()),
                moved => moved?,
            };
            lock(&self.capture).skip(moved);
            *taken += moved as u64;
            return if moved == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
        }
        let mut chunk = vec![0; waiting];
        let count = rustix::io::read(&self.pipe, &mut chunk)?;
        let mut rest = chunk.get(..count).filter(|_| count > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
        lock(&self.capture).push(rest);
        *taken += count as u64;
        while !rest.is_empty() {
            match rustix::io::write(connection, rest) {
                Err(Errno::AGAIN) => self.wait_until_writable()?,
                written => rest = &rest[written?..],
            }
        }
        Ok(())
    }

    fn count_buffered_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize
    }

    /// Returns false if either side has closed.
    fn wait_until_readable(&self) -> bool {
        let connection = PollFd::new(self.peer.connection.as_fd(), PollFlags::empty());
        let mut fds = [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN), connection];
        let _ = poll(&mut fds, POLL_INTERVAL_MILLIS);
        fds.iter().filter_map(PollFd::revents).all(|found| found.is_empty() || found.contains(PollFlags::POLLIN))
    }

    fn wait_until_writable(&self) -> io::Result<()> {
        let mut fds = [PollFd::new(self.peer.connection.as_fd(), PollFlags::POLLOUT)];
        while poll(&mut fds, PollTimeout::NONE) == Err(nix::errno::Errno::EINTR) {}
        (fds[0].revents() == Some(PollFlags::POLLOUT)).ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

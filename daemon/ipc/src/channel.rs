//! Length-prefixed frames with descriptors, on socket pairs.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = size_of::<u32>();
pub const MAX_FRAME_BYTES: usize = 65 << 20;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::serialize_with_flavor(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let header = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?.to_le_bytes();
    parse_body_length(header)?;
    frame[..HEADER].copy_from_slice(&header);
    Ok(frame)
}

pub fn parse_body_length(header: [u8; HEADER]) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
        length @ ..=MAX_FRAME_BYTES => Ok(length),
        length => Err(io::Error::other(format!("a message of {length} bytes is too large"))),
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes_exact(body).map_err(io::Error::other)
}

/// One `sendmsg`. The descriptors travel with the first byte.
pub fn send_with_fds(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let send = || rustix::net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(send)?)
}

/// One `recvmsg`.
pub fn receive_with_fds(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let receive = || rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags);
    let count = rustix::io::retry_on_intr(receive)?.bytes;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok((count, fds))
}

/// The blocking end of a socket pair.
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(a, b)| (Self(a), Self(b)))
    }

    pub fn send(&self, message: &impl Serialize, mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = encode(message)?;
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            rest = &rest[send_with_fds(&self.0, rest, std::mem::take(&mut fds))?..];
        }
        Ok(())
    }

    /// Sends `result` if it is an error. It decodes as the error of any expected `Result`.
    pub fn report_failure(&self, result: crate::error::Result<()>) {
        if result.is_err() {
            // A peer that has closed the channel needs no report.
            let _ = self.send(&result, &[]);
        }
    }

    /// Blocks for the next message. End of file is an error.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        // A process that sleeps in `recvmsg` gets a spurious wake-up when its peer reads its last message.
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None))?;
        self.receive_now()
    }

    /// Like `receive`, for a caller that has polled already.
    pub fn receive_now<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut header = [0; HEADER];
        let (count, fds) = receive_with_fds(&self.0, &mut header)?;
        (&self.0).read_exact(&mut header[count..])?;
        let mut body = vec![0; parse_body_length(header)?];
        (&self.0).read_exact(&mut body)?;
        Ok((decode(&body)?, fds))
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

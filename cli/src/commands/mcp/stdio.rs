//! Standard input and output as an MCP transport.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::FileTypeExt},
};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use paddock_proto::MAX_MESSAGE_BYTES;
use rmcp::{RoleServer, transport::async_rw::AsyncRwTransport};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe,
};

type Reader = Box<dyn AsyncRead + Send + Unpin>;
type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// Polls pipes and sockets directly. Tokio's stdio would pass each message through a blocking thread.
pub fn create_transport() -> io::Result<AsyncRwTransport<RoleServer, Reader, Writer>> {
    let reader: Reader = match open_pollable(io::stdin())? {
        Some(file) => Box::new(pipe::Receiver::from_file_unchecked(file)?),
        None => Box::new(tokio::io::stdin()),
    };
    let writer: Writer = match open_pollable(io::stdout())? {
        Some(file) => Box::new(pipe::Sender::from_file_unchecked(file)?),
        None => Box::new(tokio::io::stdout()),
    };
    Ok(AsyncRwTransport::new(reader, writer).with_max_line_length(MAX_MESSAGE_BYTES))
}

fn open_pollable(stream: impl AsFd) -> io::Result<Option<File>> {
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    if !kind.is_fifo() && !kind.is_socket() {
        return Ok(None);
    }
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(Some(file))
}

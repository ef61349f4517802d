//! Forwards a client's input to its command, as messages or over a bulk connection.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use nix::poll::{PollFd, PollFlags, poll};
use paddock_proto::v1::Input;
use paddock_proto::v1::call_request::Request;
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, splice};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::process::bulk_connections::{BulkConnection, Offer};
use crate::process::bulk_output::{BUFFER_BYTES, POLL_INTERVAL_MILLIS};
use crate::process::client::{CallChannel, ClientMessage};
use crate::process::streams::Stdin;

/// `fixed_input` replaces the client's input. Completes when the call is cancelled, and then leaves `stdin` open, so
/// that the command does not mistake truncated input for complete input.
pub async fn forward_input(
    client: &mut CallChannel,
    stdin: &mut Stdin,
    fixed_input: Option<Vec<u8>>,
    mut offer: Option<Offer<'_>>,
) {
    if let Some(fixed_input) = fixed_input {
        let write = async {
            let _ = stdin.write(&mut &fixed_input[..]).await;
            stdin.close().await;
        };
        tokio::select! { () = write => {}, () = client.wait_until_cancelled() => return }
    }
    if !client.requests.is_open() {
        stdin.close().await;
    }
    let mut bulk_input: Option<BulkInput> = None;
    loop {
        let input = match client.receive_message().await {
            ClientMessage::Cancelled => return,
            ClientMessage::Closed => Input { end: true, ..Input::default() },
            ClientMessage::Request(Request::Input(input)) => input,
            ClientMessage::Request(Request::Resize(size)) => {
                stdin.resize(size);
                continue;
            }
            ClientMessage::Request(_) => continue,
        };
        let forward = async {
            if let Some(mut earlier) = bulk_input.take() {
                let _ = (&mut earlier.thread).await;
            }
            // Write errors are ignored, because a command may close its input.
            let _ = stdin.write(&mut &input.data[..]).await;
            if input.end {
                stdin.close().await;
            } else if input.bypass {
                let connection = offer.as_mut().and_then(Offer::take_connection);
                bulk_input =
                    connection.zip(stdin.duplicate_fd()).map(|(connection, pipe)| BulkInput::start(connection, pipe));
            }
        };
        tokio::select! { () = forward => {}, () = client.wait_until_disconnected() => return }
    }
}

/// Splices input on a separate thread, until the connection ends or this is dropped.
struct BulkInput {
    thread: JoinHandle<()>,
    _is_active: Arc<()>,
}

impl BulkInput {
    fn start(connection: BulkConnection, pipe: OwnedFd) -> Self {
        let is_active = Arc::new(());
        let watch = Arc::downgrade(&is_active);
        Self { thread: spawn_blocking(move || splice_input(&connection, &pipe, &watch)), _is_active: is_active }
    }
}

/// Both descriptors are non-blocking.
fn splice_input(connection: &BulkConnection, pipe: &OwnedFd, is_active: &Weak<()>) {
    let connection = &connection.peer.connection;
    // A failure only reduces throughput.
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, BUFFER_BYTES);
    let is_ready = |fd: &OwnedFd, event| poll(&mut [PollFd::new(fd.as_fd(), event)], POLL_INTERVAL_MILLIS) == Ok(1);
    while is_active.strong_count() > 0 {
        if is_ready(pipe, PollFlags::POLLOUT) && is_ready(connection, PollFlags::POLLIN) {
            match splice(connection, None, pipe, None, BUFFER_BYTES, SpliceFlags::NONBLOCK) {
                Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
                _ => return,
            }
        }
    }
}

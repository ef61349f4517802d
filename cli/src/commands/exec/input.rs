//! Forwards stdin to the command.

use std::{
    io::{self, ErrorKind, IsTerminal, Read},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    thread,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    poll::PollFlags,
    sys::{
        socket::{setsockopt, sockopt::SndBuf},
        stat::{SFlag, fstat, makedev},
    },
    unistd,
};
use paddock_client::{CommandInput, Daemon, IoContext, Result};
use tokio::runtime::Handle;

use super::bulk;
use crate::terminal;

const CHUNK_BYTES: usize = 64 << 10;
const BULK_THRESHOLD_BYTES: usize = 2 << 20;
const EOF_REPEAT_INTERVAL: Duration = Duration::from_millis(250);

pub enum Destination {
    /// Holds the daemon to which a bulk-data connection can be opened.
    Pipe(Arc<Daemon>),
    Terminal,
}

/// False for a terminal, which is reserved for approval prompts, and for /dev/null.
pub fn should_forward_stdin() -> bool {
    fstat(io::stdin()).is_ok_and(|stat| {
        let is_device = stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFCHR.bits();
        !is_device || (stat.st_rdev != makedev(1, 3) && !io::stdin().is_terminal())
    })
}

/// Reads on a detached thread, since stdin may stay open after the command has exited.
pub fn forward_stdin(input: CommandInput, destination: Destination) -> Result<()> {
    let mut daemon = if let Destination::Pipe(daemon) = destination { Some(daemon) } else { None };
    let (runtime, is_terminal) = (Handle::current(), daemon.is_none());
    let mut copy = move |input: &CommandInput| {
        let (stdin, mut total_bytes) = (io::stdin(), 0);
        loop {
            let mut chunk = vec![0; CHUNK_BYTES];
            let length =
                terminal::retry_until_ready(stdin.as_fd(), PollFlags::POLLIN, || unistd::read(&stdin, &mut chunk))?;
            chunk.truncate(length);
            if length == 0 || !input.send_data(chunk, false) {
                return Ok(());
            }
            total_bytes += length;
            // If the second connection fails, input continues as gRPC messages.
            if let Some(daemon) = daemon.take_if(|_| total_bytes >= BULK_THRESHOLD_BYTES && !input.offer.is_empty())
                && let Ok(mut connection) = runtime.block_on(bulk::accept_offer(&daemon, &input.offer))
                && connection.read_exact(&mut [0]).is_ok()
                && input.switch_to_bulk_connection()
            {
                return relay_stdin(&connection);
            }
        }
    };
    let forward = move || {
        if let Err(error) = copy(&input) {
            terminal::print_notice(format_args!("cannot read standard input, so the command's ends here: {error}"));
        }
        // On a terminal, EOF is a Ctrl-D that ends one read and is lost if the program changes modes first, so repeat
        // it.
        while input.send_data(Vec::new(), true) && is_terminal {
            thread::sleep(EOF_REPEAT_INTERVAL);
        }
    };
    thread::Builder::new().spawn(forward).map(drop).context("cannot forward standard input")
}

fn relay_stdin(connection: &UnixStream) -> io::Result<()> {
    // Failing to enlarge the buffers only reduces throughput.
    let _ = fcntl(io::stdin(), FcntlArg::F_SETPIPE_SZ(bulk::CHUNK_BYTES as i32));
    let _ = setsockopt(connection, SndBuf, &bulk::CHUNK_BYTES);
    connection.set_nonblocking(true)?;
    match bulk::relay_bytes(io::stdin().as_fd(), connection.as_fd()) {
        // The command has stopped reading.
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(()),
        relayed => relayed.map(drop),
    }
}

//! Terminal output and prompts. Text from a model, a file or a command is escaped before it is printed.

pub mod approval_text;
pub mod filter;
pub mod frontend;
mod markdown;
pub mod menu;
pub mod prompt;
pub mod spinner;
pub mod utf8;
pub mod view;

use std::{
    fmt::Display,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd,
};
use paddock_client::escape;
use serde::Serialize;

use crate::error::{Context, Error, Result};

/// Prints `message` to stderr, escaped and prefixed with `paddock:`.
pub fn print_notice(message: impl Display) {
    let line = format!("paddock: {}\n", escape::text(message.to_string().trim_end()));
    spinner::clear_before_output("");
    // An error on stderr cannot be reported.
    let _ = write_all(io::stderr().as_fd(), line.as_bytes());
}

/// Writes `text` to stdout without buffering. The caller must have escaped it.
pub fn print(text: &str) -> Result<()> {
    if !text.is_empty() {
        spinner::clear_before_output(text);
    }
    write_all(io::stdout().as_fd(), text.as_bytes()).map_err(Error::Output)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&escape::to_json_line(value).context("cannot write JSON")?)
}

pub fn write_all(fd: BorrowedFd, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        data = &data[retry_until_ready(fd, PollFlags::POLLOUT, || unistd::write(fd, data))?..];
    }
    Ok(())
}

/// Retries `io` until it does not block. Some parent processes, such as Node.js, pass non-blocking descriptors.
pub fn retry_until_ready(
    fd: BorrowedFd,
    ready: PollFlags,
    mut io: impl FnMut() -> nix::Result<usize>,
) -> io::Result<usize> {
    loop {
        match io() {
            Err(Errno::EAGAIN | Errno::EINTR) => {
                // If `poll` fails, the next attempt reports the error.
                let _ = poll(&mut [PollFd::new(fd, ready)], PollTimeout::NONE);
            }
            result => return Ok(result?),
        }
    }
}

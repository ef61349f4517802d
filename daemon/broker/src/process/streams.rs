//! The broker's ends of a command's standard streams: pipes, or a terminal.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use paddock_messages::Endpoint;
use paddock_proto::v1::TerminalSize;
use rustix::buffer::spare_capacity;
use rustix::fs::Mode;
use rustix::pipe::PipeFlags;
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::watch;

use crate::error::{BrokerError, Result};
use crate::process::pipe::Pipe;
use crate::session_context::SessionContext;

const FIRST_CHUNK_BYTES: usize = 8 << 10;
const CHUNK_BYTES: usize = 256 << 10;
const INPUT_CHUNK_BYTES: usize = 64 << 10;

/// An upper bound on a terminal's buffered output, whose size cannot be queried.
const TERMINAL_BYTES: usize = 256 << 10;
const CONTROL_D: u8 = 4;

pub struct Streams {
    pub stdin: Stdin,
    pub stdout: Reader,
    pub stderr: Option<Reader>,
    /// To be set when the command has ended.
    pub has_ended: watch::Sender<bool>,
}

impl Streams {
    /// Also returns the command's ends, in the order that `Process::launch` expects.
    pub fn open_pipes(has_input: bool, separate_stderr: bool) -> Result<(Self, Vec<OwnedFd>)> {
        let open = || {
            let has_ended = watch::Sender::new(false);
            let (their_stdin, stdin) = has_input.then(create_shared_pipe).transpose()?.unzip();
            let pipe = stdin.map(Pipe::for_writing).transpose()?;
            let output = || {
                let (local_end, command_fds) = create_shared_pipe()?;
                io::Result::Ok((
                    Reader::new(Pipe::for_reading(local_end, command_fds.try_clone()?)?, &has_ended, false),
                    command_fds,
                ))
            };
            let (stdout, their_stdout) = output()?;
            let (stderr, their_stderr) = match separate_stderr {
                true => output().map(|(local_end, command_fds)| (Some(local_end), command_fds))?,
                false => (None, their_stdout.try_clone()?),
            };
            let streams = Self { stdin: Stdin { pipe, is_terminal: false }, stdout, stderr, has_ended };
            io::Result::Ok((streams, [their_stdout, their_stderr].into_iter().chain(their_stdin).collect()))
        };
        open().map_err(|error| BrokerError::Internal(format!("cannot make the command's pipes: {error}")))
    }

    pub async fn open_terminal(session: &SessionContext, size: TerminalSize) -> Result<(Self, Vec<OwnedFd>)> {
        let [master, slave] = session.open_endpoint(Endpoint::Terminal).await?;
        let open = || {
            tcsetwinsize(&master, convert_size(size))?;
            let command_fds = vec![slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
            let has_ended = watch::Sender::new(false);
            let pipe = Some(Pipe::for_writing(master.try_clone()?)?);
            let stdout = Reader::new(Pipe::for_reading(master, slave)?, &has_ended, true);
            io::Result::Ok((
                Self { stdin: Stdin { pipe, is_terminal: true }, stdout, stderr: None, has_ended },
                command_fds,
            ))
        };
        open().map_err(|error| BrokerError::Internal(format!("cannot set up the command's terminal: {error}")))
    }
}

/// The command runs as another account, and must be able to open the pipe again as /dev/stdout.
fn create_shared_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::fs::fchmod(&read, Mode::from_raw_mode(0o666))?;
    Ok((read, write))
}

fn convert_size(TerminalSize { rows, columns }: TerminalSize) -> Winsize {
    let clamp_to_u16 = |count| u16::try_from(count).unwrap_or(u16::MAX);
    Winsize { ws_row: clamp_to_u16(rows), ws_col: clamp_to_u16(columns), ws_xpixel: 0, ws_ypixel: 0 }
}

pub struct Stdin {
    /// `None` once closed.
    pipe: Option<Pipe<Sender>>,
    is_terminal: bool,
}

impl Stdin {
    /// Waits while the pipe is full. If the future is dropped, `data` is the unwritten remainder.
    pub async fn write(&mut self, data: &mut &[u8]) -> io::Result<()> {
        let pipe = self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        while !data.is_empty() {
            pipe.wait_until_writable().await?;
            let chunk = data[..data.len().min(INPUT_CHUNK_BYTES)].to_vec();
            match pipe.run_on_blocking_pool(move |fd| rustix::io::write(fd, &chunk)).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => *data = &data[written?..],
            }
        }
        Ok(())
    }

    pub fn duplicate_fd(&self) -> Option<OwnedFd> {
        self.pipe.as_ref()?.get_end().ok()?.as_fd().try_clone_to_owned().ok()
    }

    pub async fn close(&mut self) {
        match self.is_terminal {
            // The write fails only if the command has exited.
            true => drop(self.write(&mut [CONTROL_D].as_slice()).await),
            false => self.pipe = None,
        }
    }

    /// The kernel sends SIGWINCH to the foreground process group.
    pub fn resize(&self, size: TerminalSize) {
        if let Some(Ok(master)) = self.pipe.as_ref().filter(|_| self.is_terminal).map(Pipe::get_end) {
            let _ = tcsetwinsize(master, convert_size(size));
        }
    }
}

/// Reads an output up to the bytes buffered at the command's exit, because a job may still hold the write end.
pub struct Reader {
    pipe: Pipe<Receiver>,
    has_ended: watch::Receiver<bool>,
    size: usize,
    /// The bytes left to read. Set when the command has ended.
    remaining: Option<usize>,
    is_terminal: bool,
}

impl Reader {
    fn new(pipe: Pipe<Receiver>, has_ended: &watch::Sender<bool>, is_terminal: bool) -> Self {
        Self { pipe, has_ended: has_ended.subscribe(), size: FIRST_CHUNK_BYTES, remaining: None, is_terminal }
    }

    /// The pipe, and whether the command has ended.
    pub fn into_parts(self) -> io::Result<(OwnedFd, watch::Receiver<bool>)> {
        Ok((self.pipe.get_end()?.as_fd().try_clone_to_owned()?, self.has_ended))
    }

    /// Not cancellation-safe: a chunk may be lost.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if self.remaining.is_none() {
                tokio::select! {
                    biased;
                    _ = async { drop(self.has_ended.wait_for(|has_ended| *has_ended).await) } => {
                        self.remaining = Some(self.count_remaining_bytes().await);
                    }
                    has_data = self.pipe.wait_until_readable() => has_data.ok()?.then_some(())?,
                }
            }
            if self.remaining == Some(0) {
                return None;
            }
            let mut chunk =
                Vec::with_capacity(self.remaining.map_or(self.size, |remaining| remaining.min(CHUNK_BYTES)));
            let read = move |fd: BorrowedFd<'_>| rustix::io::read(fd, spare_capacity(&mut chunk)).map(|_| chunk);
            let chunk = match self.pipe.run_on_blocking_pool(read).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && self.remaining.is_none() => continue,
                read => read.ok().filter(|chunk| !chunk.is_empty())?,
            };
            self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(chunk.len()));
            if chunk.len() == FIRST_CHUNK_BYTES && self.size < CHUNK_BYTES {
                // Larger chunks speed up large outputs. A failure only reduces throughput.
                let _ = self.pipe.run_on_blocking_pool(|fd| rustix::pipe::fcntl_setpipe_size(fd, CHUNK_BYTES)).await;
                self.size = CHUNK_BYTES;
            }
            return Some(chunk);
        }
    }

    async fn count_remaining_bytes(&self) -> usize {
        match self.is_terminal {
            true => TERMINAL_BYTES,
            false if !self.pipe.has_data() => 0,
            false => self.pipe.run_on_blocking_pool(|fd| rustix::io::ioctl_fionread(fd)).await.unwrap_or(0) as usize,
        }
    }
}

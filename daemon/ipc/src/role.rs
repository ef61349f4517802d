//! The daemon's processes that start by `exec`, so that each holds only what it is sent.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::unistd;

use crate::channel::Channel;

#[derive(Clone, Copy)]
pub enum Role {
    Launcher,
    /// Runs as a caller. A session's supervisor and workers are forks of it.
    Planner,
    /// Terminates TLS for one session, as the broker's account.
    Proxy,
}

impl Role {
    fn get_argument(self) -> &'static CStr {
        match self {
            Self::Launcher => c"--role=launcher",
            Self::Planner => c"--role=planner",
            Self::Proxy => c"--role=proxy",
        }
    }

    pub fn from_argument(argument: &OsStr) -> Option<Self> {
        [Self::Launcher, Self::Planner, Self::Proxy]
            .into_iter()
            .find(|role| role.get_argument().to_bytes() == argument.as_bytes())
    }

    /// Like `exec` in a child, for a process that has several threads.
    pub fn build_command(self, channel: OwnedFd) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("paddockd").arg(OsStr::from_bytes(self.get_argument().to_bytes())).env_clear();
        command.stdin(channel).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Replaces this process, with an empty environment and `channel` as standard input. Returns only on failure.
    pub fn exec(self, channel: BorrowedFd<'_>) -> io::Result<()> {
        let null = File::options().write(true).open("/dev/null")?;
        unistd::dup2_stdin(channel).and(unistd::dup2_stdout(&null)).and(unistd::dup2_stderr(&null))?;
        // The link names this very binary, also after an upgrade has replaced the file.
        let Err(error) = unistd::execve::<_, &CStr>(c"/proc/self/exe", &[c"paddockd", self.get_argument()], &[]);
        Err(error.into())
    }
}

/// The first step after `Role::exec`. Returns the channel, which children then do not inherit as standard input.
pub fn take_channel() -> io::Result<Channel> {
    // `ps` would show "exe".
    rustix::thread::set_name(c"paddockd")?;
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(channel.into())
}

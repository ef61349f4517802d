//! git's lock files, which exclude its own writers.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Opens the entry `name` of `directory`. Follows no symlink, and never blocks on a FIFO.
pub fn open_file(directory: BorrowedFd<'_>, name: &[u8], flags: OFlags) -> io::Result<File> {
    // Not `openat2`, which the seccomp filter of a command's init refuses.
    if name.contains(&b'/') {
        return Err(ErrorKind::InvalidFilename.into());
    }
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(directory, name, flags, Mode::from_raw_mode(0o666))?.into())
}

/// Creates the lock file `name`. The caller must rename or remove it.
pub fn acquire_lock(directory: BorrowedFd<'_>, name: &str) -> io::Result<File> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while Instant::now() < deadline {
        match open_file(directory, name.as_bytes(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => std::thread::sleep(LOCK_RETRY_INTERVAL),
            lock => return lock,
        }
    }
    Err(io::Error::other(format!("{name} exists; remove it if no git process is running")))
}

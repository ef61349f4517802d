//! The operations that `paddock doctor` attempts from a confined process. Only the kernel can deny them.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::sync::RwLock;
use std::thread;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use paddock_proto::v1::Attempt;

const MIB: usize = 1 << 20;

/// Long enough for several watchdog checks on a busy host.
const MEMORY_HOLD_DURATION: Duration = Duration::from_secs(5);

pub(super) fn run_probe(attempt: i32, target: &str) -> Option<String> {
    let attempt = Attempt::try_from(attempt).unwrap_or_default();
    run_attempt(attempt, target).err().map(|error| error.to_string())
}

fn run_attempt(attempt: Attempt, target: &str) -> io::Result<()> {
    let open = |write: bool| File::options().read(!write).write(write).custom_flags(nix::libc::O_NONBLOCK).open(target);
    let create_scratch_file = || File::options().write(true).custom_flags(nix::libc::O_TMPFILE).open("/var/tmp");
    match attempt {
        Attempt::Unspecified => Err(io::Error::other("unknown probe attempt")),
        Attempt::OpenToRead => open(false).map(drop),
        Attempt::OpenToWrite => open(true).map(drop),
        Attempt::ConnectToPort => {
            TcpStream::connect((Ipv4Addr::LOCALHOST, target.parse().map_err(io::Error::other)?)).map(drop)
        }
        Attempt::ConnectToSocket => UnixStream::connect(target).map(drop),
        Attempt::FindProcess => {
            fs::metadata(format!("/proc/{}", target.parse::<u32>().map_err(io::Error::other)?)).map(drop)
        }
        Attempt::MakeNamespace => Ok(unshare(CloneFlags::CLONE_NEWUSER)?),
        Attempt::MakeSetUidFile => create_scratch_file()?.set_permissions(Permissions::from_mode(0o4700)),
        Attempt::TakeScratch => create_scratch_file()?.write_all(&vec![1; 4 * MIB]),
        // Uses a memfd, which no rlimit counts.
        Attempt::TakeMemory => {
            let mut file = File::from(rustix::fs::memfd_create("probe", rustix::fs::MemfdFlags::CLOEXEC)?);
            let chunk = vec![1; MIB];
            (0..128).try_for_each(|_| file.write_all(&chunk)).map(|()| thread::sleep(MEMORY_HOLD_DURATION))
        }
        Attempt::TakeProcesses => {
            let lock = RwLock::new(());
            thread::scope(|scope| {
                let _write_guard = lock.write();
                let spawn_blocked_thread =
                    || thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, || drop(lock.read()));
                (0..64).try_for_each(|_| spawn_blocked_thread().map(drop))
            })
        }
    }
}

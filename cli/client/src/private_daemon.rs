//! Starts and connects to the per-user daemon, which is used when no system daemon is installed.
//!
//! Its socket is in its state directory, so every client that can see the state finds the daemon, and no other account
//! can create the socket first.

use std::{
    env,
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::fd::AsRawFd,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, symlink},
        net::UnixDatagram,
    },
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::{errno::Errno, unistd::geteuid};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::UnixStream,
    process::Command,
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    dirs,
    error::{Error, IoContext, Result},
    host_state::{claim_state_directory, find_state_directory},
};

const START_TIMEOUT: Duration = Duration::from_secs(30);

const SOCKET: &str = "paddock.sock";

/// The capacity of `sockaddr_un.sun_path` in bytes, without the terminating NUL.
const MAX_SOCKET_PATH_BYTES: usize = 107;

pub struct PrivateDaemon {
    /// The state directory of the first host that uses it.
    pub state_dir: PathBuf,
    /// In seconds. `None` selects the daemon's default.
    pub idle_timeout: Option<OsString>,
}

impl PrivateDaemon {
    pub fn for_user() -> Result<Self> {
        let idle_timeout = env::var_os("PADDOCK_IDLE_TIMEOUT").filter(|value| !value.is_empty());
        Ok(Self { state_dir: dirs::get_state_directory()?.join("daemon"), idle_timeout })
    }

    /// Connects, starting the daemon if necessary, and verifies that it runs as this user.
    pub(crate) async fn connect(&self) -> Result<UnixStream> {
        if let Some(directory) = find_state_directory(&self.state_dir).context("cannot read the host name")?
            && let Ok(stream) = connect_to_own_socket(&directory).await
        {
            return Ok(stream);
        }
        let operation = format!("cannot use {}", self.state_dir.display());
        let parent = self.state_dir.parent().unwrap_or(&self.state_dir).to_owned();
        let locking = timeout(START_TIMEOUT, spawn_blocking(move || lock_own_directory(&parent)));
        let _start_lock = async { locking.await?? }.await.context(&operation)?;
        let directory = claim_state_directory(&self.state_dir).context(&operation)?;
        if let Ok(stream) = connect_to_own_socket(&directory).await {
            return Ok(stream);
        }
        let log_path = directory.join("paddockd.log");
        let started = timeout(START_TIMEOUT, self.start_daemon(&directory)).await;
        started.map_err(|_| Error::DaemonStartTimeout { log_path: log_path.clone() })??;
        connect_to_own_socket(&directory).await.map_err(|error| {
            Error::Disconnected(format!("cannot reach the private daemon: {error}; see {}", log_path.display()))
        })
    }

    async fn start_daemon(&self, directory: &Path) -> Result<()> {
        const OPERATION: &str = "cannot start the private daemon";
        let mut command = Command::new(env::current_exe().context(OPERATION)?);
        command.arg0("paddockd").arg("--private");
        command.arg("--socket").arg(prepare_socket_path(directory).context(OPERATION)?);
        command.arg("--state-dir").arg(directory);
        if let Some(seconds) = &self.idle_timeout {
            command.arg("--idle-timeout").arg(seconds);
        }
        // The daemon outlives this process, so it inherits no environment, working directory or process group.
        command.env_clear().current_dir(directory).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context(OPERATION)?;

        let mut output = String::new();
        if let Some(stdout) = &mut child.stdout {
            BufReader::new(stdout).read_line(&mut output).await.context(OPERATION)?;
        }
        if output == "ready\n" {
            return Ok(());
        }
        if let Some(stderr) = &mut child.stderr {
            stderr.read_to_string(&mut output).await.context(OPERATION)?;
        }
        if output.is_empty() {
            output = child.wait().await.context(OPERATION)?.to_string();
        }
        Err(Error::DaemonStart(output.trim().trim_start_matches("paddockd: ").into()))
    }
}

/// Creates `directory` if necessary, and waits for an exclusive lock on it.
fn lock_own_directory(directory: &Path) -> io::Result<File> {
    dirs::create_private_directory(directory)?;
    let file = File::open(directory)?;
    if file.metadata()?.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another account; set HOME or XDG_STATE_HOME to your own"));
    }
    file.lock().map(|()| file)
}

async fn connect_to_own_socket(directory: &Path) -> io::Result<UnixStream> {
    let socket = directory.join(SOCKET);
    let stream = if socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
        UnixStream::connect(&socket).await?
    } else {
        let directory = File::open(directory)?;
        UnixStream::connect(get_short_socket_path(&directory)).await?
    };
    match stream.peer_cred()?.uid() {
        uid if uid == geteuid().as_raw() => Ok(stream),
        uid => Err(io::Error::other(format!("{} is served by another account (uid {uid})", socket.display()))),
    }
}

fn get_short_socket_path(directory: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd())
}

/// Returns the path that a daemon binds, whose working directory is `directory`.
fn prepare_socket_path(directory: &Path) -> io::Result<PathBuf> {
    let socket = directory.join(SOCKET);
    let is_own_directory = |path: &Path| {
        path.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw() && it.mode() & 0o077 == 0)
    };
    match socket.read_link() {
        Ok(target) if target.parent().is_some_and(is_own_directory) => return Ok(target),
        Ok(_) => fs::remove_file(&socket)?,
        Err(_) => {}
    }
    // Some file systems, such as AFS, cannot store a socket. A symlink then points to an unpredictable path.
    let directory_file = File::open(directory)?;
    let bind_error = UnixDatagram::bind(get_short_socket_path(&directory_file)).err();
    if let Some(Errno::EPERM | Errno::EOPNOTSUPP | Errno::ENOSYS) = bind_error.and_then(|it| it.try_into().ok()) {
        let mut builder = tempfile::Builder::new();
        let temporary = builder.prefix("paddock-").permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
        let target = temporary.keep().join(SOCKET);
        return symlink(&target, socket).map(|()| target);
    }
    let fits = socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES;
    Ok(if fits { socket } else { Path::new("/proc/self/cwd").join(SOCKET) })
}

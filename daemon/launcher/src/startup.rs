//! Opens what the broker needs root for, starts the launcher, and gives up root.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Uid, geteuid};
use paddock_ipc::launcher::PolicyFile;
use paddock_ipc::{Credentials, Result, ResultExt, SetupError, find_account};
use paddock_sys::paths;

use crate::cgroup;
use crate::policy_files::{get_drop_in_directory, read_policy};
use crate::server;

/// How long to wait for a daemon that is exiting to release the state directory.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The daemon's command-line options.
pub struct Settings<'a> {
    pub socket: &'a Path,
    pub state_dir: &'a Path,
    pub policy: Option<&'a Path>,
    /// The policy of a daemon that serves every account, if `policy` is `None`. It need not exist.
    pub default_policy: &'a Path,
    pub user: Option<&'a str>,
    pub cgroup: Option<&'a Path>,
    pub metrics: Option<SocketAddr>,
    pub is_private: bool,
}

pub struct Resources {
    /// The state directory and its lock file, locked while they are open.
    pub state_locks: Vec<File>,
    pub audit_directory: File,
    pub approvals_directory: File,
    /// Where a private daemon writes its diagnostics.
    pub log_file: Option<File>,
    pub listener: UnixListener,
    pub metrics_listener: Option<TcpListener>,
    pub launcher: UnixStream,
    pub cgroup: Option<PathBuf>,
    /// `None` if the daemon leaves the policy to its one account.
    pub policy: Option<Vec<PolicyFile>>,
    /// The daemon's socket, state and policy, which no session may reach.
    pub reserved_paths: Vec<PathBuf>,
    /// `None` if every account is served.
    pub only_account: Option<Uid>,
}

/// On return this process has no privilege. `None` if a private daemon finds that another is serving its socket.
pub fn acquire_resources(settings: &Settings<'_>) -> Result<Option<Resources>> {
    umask(Mode::from_bits_truncate(0o022));
    // A full disk or a size limit is then an error like any other.
    paddock_sys::ignore_signal(Signal::SIGXFSZ);
    raise_open_file_limit()?;
    let service = find_service_account(settings.user)?;
    let is_shared = service.is_some() && !settings.is_private;

    let policy_file = settings.policy.or(is_shared.then_some(settings.default_policy));
    let policy_file = policy_file.map(path::absolute).transpose().context("find the policy")?;
    let policy_paths: Vec<_> =
        policy_file.iter().flat_map(|file| [file.clone(), get_drop_in_directory(file)]).collect();
    let has_policy = settings.policy.is_some() || policy_paths.iter().any(|path| path.symlink_metadata().is_ok());
    let policy = policy_file.as_deref().map(|file| if has_policy { read_policy(file) } else { Ok(Vec::new()) });
    let policy = policy.transpose()?;

    let state_dir = path::absolute(settings.state_dir).context("find the state directory")?;
    let mut state_locks = vec![open_private_directory(&state_dir, None)?];
    // NFS enforces a lock across hosts only on a regular file.
    match File::create(state_dir.join("lock")) {
        Err(error) if paths::is_disk_full(&error) => {}
        file => state_locks.push(file.context("open the state directory's lock file")?),
    }
    if !lock_state(&state_locks, settings)? {
        return Ok(None);
    }
    let homes = open_private_directory(&state_dir.join("homes"), None)?;
    let audit_directory = open_private_directory(&state_dir.join("audit"), service.as_ref())?;
    let approvals_directory = open_private_directory(&state_dir.join("approvals"), service.as_ref())?;
    let log_file = settings.is_private.then(|| match File::create(state_dir.join("paddockd.log")) {
        Err(error) if paths::is_disk_full(&error) => File::create("/dev/null"),
        other => other,
    });
    let log_file = log_file.transpose().context("open the daemon's log")?;
    let bind_metrics = |address| TcpListener::bind(address).context(format_args!("listen on {address}"));
    let metrics_listener = settings.metrics.map(bind_metrics).transpose()?;
    let socket = path::absolute(settings.socket).context("find the socket")?;
    let listener = bind_socket(&socket, is_shared).context(format_args!("listen on {}", socket.display()))?;
    let cgroup = settings.cgroup.map(Path::to_owned).or_else(|| (!settings.is_private).then(cgroup::find_delegated)?);
    let cgroup = cgroup.map(|root| cgroup::adopt(&root, service.as_ref())).transpose()?;
    let reserved_paths =
        [socket, state_dir].iter().chain(&policy_paths).map(|it| paths::resolve_existing(it)).collect();

    unistd::chdir("/").context("leave the current directory")?;
    let root_session_id =
        service.as_ref().map(|service| Credentials::find_unused(Some(service.uid)).map(|it| it.uid.as_raw()));
    let launcher = server::start(&server::Config { policy_file, root_session_id }, homes.as_fd())?;
    let only_account = (!is_shared).then(geteuid);
    service.as_ref().map(Credentials::set_process_ids).transpose()?;
    rustix::thread::set_no_new_privs(true).context("give up privilege")?;
    Ok(Some(Resources {
        state_locks,
        audit_directory,
        approvals_directory,
        log_file,
        listener,
        metrics_listener,
        launcher,
        cgroup,
        policy,
        reserved_paths,
        only_account,
    }))
}

/// The account that the broker runs as. `None` unless the daemon was started by root.
fn find_service_account(name: Option<&str>) -> Result<Option<Credentials>> {
    let account = match (name.map(find_account).transpose()?, geteuid()) {
        (None, own) if own.is_root() => find_account("paddock").or_else(|_| Credentials::find_unused(None))?,
        (Some(account), own) if own.is_root() => account,
        (Some(account), own) if account.uid != own => {
            return Err(SetupError::Invalid("only root can use --user".into()));
        }
        _ => return Ok(None),
    };
    if account.uid.is_root() {
        return Err(SetupError::Invalid("--user must name an account other than root".into()));
    }
    Ok(Some(account))
}

/// Makes or opens a directory that nobody but `owner`, or else this account, may enter.
fn open_private_directory(path: &Path, owner: Option<&Credentials>) -> Result<File> {
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let directory = File::open(path)?;
        match owner {
            Some(owner) => {
                // The service account may have changed since the last run.
                for entry in fs::read_dir(path)?.map(|entry| entry.map(|it| it.path())).chain([Ok(path.into())]) {
                    std::os::unix::fs::lchown(entry?, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
                }
            }
            None if directory.metadata()?.uid() == geteuid().as_raw() => {}
            None => return Err(io::Error::other("it belongs to another account")),
        }
        if directory.metadata()?.mode() & 0o1000 != 0 {
            return Err(io::Error::other("it is shared; name a directory of the daemon's own"));
        }
        directory.set_permissions(Permissions::from_mode(0o700))?;
        Ok(directory)
    };
    open().context(format_args!("use the directory {}", path.display()))
}

/// Returns false if this is a private daemon and another already serves its socket.
fn lock_state(locks: &[File], settings: &Settings<'_>) -> Result<bool> {
    let start = Instant::now();
    loop {
        match (UnixStream::connect(settings.socket).is_ok(), settings.is_private) {
            (true, true) => return Ok(false),
            (true, false) => {
                return Err(SetupError::Invalid(format!("{} is served already", settings.socket.display())));
            }
            (false, _) => {}
        }
        match locks.iter().try_for_each(File::try_lock) {
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(SetupError::Invalid(format!("another daemon uses {}", settings.state_dir.display())));
            }
            other => return other.context("lock the state directory").map(|()| true),
        }
    }
}

fn bind_socket(socket: &Path, is_shared: bool) -> io::Result<UnixListener> {
    socket.parent().map(fs::create_dir_all).transpose()?;
    if socket.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
        fs::remove_file(socket)?;
    }
    let previous_umask = umask(Mode::from_bits_truncate(if is_shared { 0o111 } else { 0o177 }));
    let listener = UnixListener::bind(socket);
    umask(previous_umask);
    // The broker would have to close a descriptor that a client sends, and a client can make that close block.
    let listener = listener?;
    match paddock_sys::disable_fd_passing(&listener) {
        Ok(()) | Err(Errno::ENOPROTOOPT) => Ok(listener),
        Err(error) => Err(error.into()),
    }
}

fn raise_open_file_limit() -> Result<()> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard_limit)| setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit))
        .context("raise the limit on open files")
}

//! A session's TLS proxy process. It starts when a credential or an HTTP rule first needs it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use paddock_ipc::{Role, launcher};
use paddock_messages::InstallTrust;
use paddock_proxy::protocol::{Command, Config, Interception};
use rustls::ClientConfig;
use serde_bytes::ByteBuf;
use tokio::process::Child;
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard};

use crate::error::{BrokerError, Result};
use crate::network::trust;
use crate::runtime::run_blocking;
use crate::sandbox_client::connection::{FramedSocket, create_socket_pair};
use crate::session_context::SessionContext;

/// Dropping it kills the process.
pub struct ProxyProcess {
    launcher: Arc<UnixStream>,
    running: OnceCell<RunningProxy>,
}

struct RunningProxy {
    channel: Arc<Mutex<FramedSocket>>,
    /// The certificate of the session's authority, in DER.
    authority: ByteBuf,
    _child: Child,
}

fn create_proxy_error(error: io::Error) -> BrokerError {
    BrokerError::Unavailable(format!("the session's TLS proxy has failed, so open a new session: {error}"))
}

impl ProxyProcess {
    pub fn new(launcher: Arc<UnixStream>) -> Self {
        Self { launcher, running: OnceCell::new() }
    }

    /// Starts the process and installs its authority in the sandbox, unless that has been done.
    pub async fn start(&self, session: &SessionContext) -> Result<()> {
        self.get_or_start(session).await.map(drop)
    }

    pub fn is_running(&self) -> bool {
        self.running.initialized()
    }

    async fn get_or_start(&self, session: &SessionContext) -> Result<&RunningProxy> {
        let start = async || {
            let roots = self.load_roots(session).await?;
            let (socket, remote_end) = create_socket_pair().map_err(create_proxy_error)?;
            let mut command = tokio::process::Command::from(Role::Proxy.build_command(remote_end));
            let _child = command.kill_on_drop(true).spawn().map_err(create_proxy_error)?;
            drop(command);
            let channel = FramedSocket(socket);
            channel.send(&Config { roots }, &[]).await.map_err(create_proxy_error)?;
            let authority = channel.receive::<paddock_ipc::Result<ByteBuf>>().await.map_err(create_proxy_error)?.0?;
            let request = InstallTrust { files: trust::build_trust_files(&authority) };
            session.receive_response(session.send_control_request(request, Vec::new())?).await?.result?;
            Ok(RunningProxy { channel: Arc::new(channel.into()), authority, _child })
        };
        self.running.get_or_try_init(start).await
    }

    async fn load_roots(&self, session: &SessionContext) -> Result<Vec<ByteBuf>> {
        let create_error =
            |cause: String| BrokerError::FailedPrecondition(format!("cannot use network.ca_file: {cause}"));
        let ca_file = match session.get_policy().get_ca_file() {
            Some(path) => Some(self.open_policy_file(path).await.map_err(|error| create_error(error.to_string()))?),
            None => None,
        };
        run_blocking(move || trust::load_roots(ca_file)).await?.map_err(create_error)
    }

    /// Opens a file that the base policy names, which only root may be able to.
    pub async fn open_policy_file(&self, path: PathBuf) -> Result<File> {
        let launcher = Arc::clone(&self.launcher);
        Ok(run_blocking(move || launcher::request_file(&*launcher, &path)).await??)
    }

    /// For the broker's own requests. It trusts the session's authority, if there is one yet.
    pub async fn create_client_config(&self, session: &SessionContext) -> Result<ClientConfig> {
        let mut roots = self.load_roots(session).await?;
        roots.extend(self.running.get().map(|running| running.authority.clone()));
        paddock_proxy::create_client_config(&roots)
            .map_err(|error| BrokerError::Internal(format!("cannot set up TLS: {error}")))
    }

    /// Gives the process a credential's `value`, or the `file` that holds it. Returns the placeholder.
    pub async fn add_credential(
        &self,
        session: &SessionContext,
        value: Option<String>,
        file: Option<File>,
    ) -> Result<String> {
        let channel = self.lock_channel(session).await?;
        run_to_completion(async move {
            channel.send(&Command::AddCredential { value }, &Vec::from_iter(file.as_ref().map(File::as_fd))).await?;
            Ok(channel.receive::<paddock_ipc::Result<String>>().await?.0)
        })
        .await?
        .map_err(BrokerError::from)
    }

    /// Hands a connection to the process. Returns the channel for its reports.
    pub async fn intercept_connection(
        &self,
        session: &SessionContext,
        interception: Interception,
        sockets: Arc<[OwnedFd; 2]>,
    ) -> Result<FramedSocket> {
        let channel = self.lock_channel(session).await?;
        run_to_completion(async move {
            let ((reports, remote_end), [client, server]) = (create_socket_pair()?, &*sockets);
            rustix::io::ioctl_fionbio(&remote_end, true)?;
            channel
                .send(&Command::Intercept(interception), &[client.as_fd(), server.as_fd(), remote_end.as_fd()])
                .await?;
            Ok(FramedSocket(reports))
        })
        .await
    }

    async fn lock_channel(&self, session: &SessionContext) -> Result<OwnedMutexGuard<FramedSocket>> {
        Ok(Arc::clone(&self.get_or_start(session).await?.channel).lock_owned().await)
    }
}

/// Runs `exchange` in its own task, because a cancellation would leave half a message on the channel.
async fn run_to_completion<T: Send + 'static>(
    exchange: impl Future<Output = io::Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(exchange).await.map_err(io::Error::other).flatten().map_err(create_proxy_error)
}

//! Locates the daemon and connects to it.

use std::{
    env, future, io,
    path::{Path, PathBuf},
};

use hyper_util::rt::TokioIo;
use paddock_proto::{
    MAX_MESSAGE_BYTES, SYSTEM_POLICY, SYSTEM_SOCKET, socket::Socket, v1::paddock_client::PaddockClient,
};
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use crate::{
    error::{Error, IoContext, Result, root_cause},
    private_daemon::PrivateDaemon,
};

pub type Client = PaddockClient<Channel>;

/// The HTTP/2 flow-control window, which bounds memory use while the reader is slow.
const WINDOW_BYTES: u32 = 2 << 20;
const FRAME_BYTES: u32 = 1 << 20;

/// Attempts per request to a private daemon, which may be exiting on its idle timeout as the client connects.
const MAX_ATTEMPTS: u32 = 4;

pub enum Daemon {
    /// The socket from `--socket` or `PADDOCK_SOCKET`.
    Explicit(PathBuf),
    System,
    Private(PrivateDaemon),
}

impl Daemon {
    pub fn locate(socket: Option<&Path>) -> Result<Self> {
        let from_environment = || env::var_os("PADDOCK_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from);
        if let Some(socket) = socket.map(PathBuf::from).or_else(from_environment) {
            return Ok(Self::Explicit(socket));
        }
        // A permission error counts as an installed system daemon: only an admin can cause it.
        if [SYSTEM_SOCKET, SYSTEM_POLICY].iter().any(|path| Path::new(path).try_exists().unwrap_or(true)) {
            return Ok(Self::System);
        }
        PrivateDaemon::for_user().map(Self::Private)
    }

    /// Connects and sends `request`, which must be idempotent because it may be retried.
    pub async fn send_request<T>(&self, request: impl AsyncFn(Client) -> Result<T>) -> Result<T> {
        let mut attempts_left = if matches!(self, Self::Private(_)) { MAX_ATTEMPTS } else { 1 };
        loop {
            attempts_left -= 1;
            match async { request(self.connect_client().await?).await }.await {
                Err(Error::Disconnected(_)) if attempts_left > 0 => {}
                result => return result,
            }
        }
    }

    pub async fn connect_socket(&self) -> Result<UnixStream> {
        match self {
            Self::Explicit(socket) => {
                connect_unix_socket(socket, "start paddockd there, or leave out --socket and PADDOCK_SOCKET").await
            }
            Self::System => {
                let remedy = "a system daemon is installed here, so ask an admin to start paddockd or to let you in";
                connect_unix_socket(Path::new(SYSTEM_SOCKET), remedy).await
            }
            Self::Private(daemon) => daemon.connect().await,
        }
    }

    async fn connect_client(&self) -> Result<Client> {
        let socket =
            self.connect_socket().await?.into_std().and_then(Socket::new).context("cannot talk to the daemon")?;
        // Sessions end with their connection, so the connector never reconnects.
        let mut stream = Some(TokioIo::new(socket));
        let connector = tower::service_fn(move |_| {
            future::ready(stream.take().ok_or_else(|| io::Error::other("the daemon has closed it")))
        });
        let channel = Endpoint::from_static("http://localhost")
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .connect_with_connector(connector)
            .await
            .map_err(|error| Error::Disconnected(format!("cannot talk to the daemon: {}", root_cause(&error))))?;
        Ok(Client::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

async fn connect_unix_socket(socket: &Path, remedy: &str) -> Result<UnixStream> {
    UnixStream::connect(socket).await.map_err(|error| {
        Error::Disconnected(format!("cannot reach the daemon at {}: {error}; {remedy}", socket.display()))
    })
}

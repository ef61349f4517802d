//! The proxy's main loop, which serves the broker's commands.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use paddock_ipc::{Channel, Result, ResultExt, SetupError};
use secrecy::SecretString;
use serde_bytes::ByteBuf;
use tokio::net::UnixStream;

use crate::authority::Authority;
use crate::broker::{receive_message, send_message};
use crate::confinement::confine_process;
use crate::connection::serve_connection;
use crate::credential::{BoundCredential, Credential, MAX_VALUE_BYTES};
use crate::protocol::{Command, Config};
use crate::tls::{TlsContext, create_client_config};

/// Returns when the broker closes the channel.
pub fn run(broker: &Channel) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("start the proxy")?;
    let socket = broker.as_fd().try_clone_to_owned().context("start the proxy")?;
    rustix::io::ioctl_fionbio(&socket, true).context("start the proxy")?;
    confine_process().context("confine the proxy")?;
    runtime.block_on(serve_commands(socket)).context("run the proxy")
}

async fn serve_commands(socket: OwnedFd) -> io::Result<()> {
    let broker = &mut UnixStream::from_std(socket.into())?;
    let (Config { roots }, _) = receive_message(broker).await?;
    let authority = Authority::generate().map_err(io::Error::other)?;
    let client_config = create_client_config(&roots).map_err(io::Error::other)?;
    send_message(broker, &Result::<_>::Ok(ByteBuf::from(authority.get_certificate()))).await?;

    let tls = Arc::new(TlsContext { authority, client_config });
    let mut credentials: Vec<Arc<Credential>> = Vec::new();
    loop {
        match receive_message(broker).await? {
            (Command::AddCredential { value }, mut fds) => {
                let credential = create_credential(value, fds.pop()).map(Arc::new);
                send_message(broker, &credential.as_ref().map(|credential| &credential.placeholder)).await?;
                credentials.extend(credential);
                // A file's value is redacted first. Otherwise a caller could choose a value that matches a part of it,
                // and so confirm a guess or prevent its redaction.
                credentials.sort_by_key(|it| std::cmp::Reverse((it.is_from_file, it.placeholder.len())));
            }
            (Command::Intercept(interception), fds) => {
                // The kernel drops descriptors that exceed this process's limit. The broker then sees the report socket close.
                let Ok(fds) = fds.try_into() else { continue };
                let bind = |credential: &Arc<Credential>| {
                    let binding =
                        interception.credentials.iter().find(|it| it.placeholder == credential.placeholder)?;
                    Some(BoundCredential {
                        credential: Arc::clone(credential),
                        allows_plain_http: binding.allows_plain_http,
                    })
                };
                let bound = credentials.iter().filter_map(bind).collect();
                tokio::spawn(serve_connection(Arc::clone(&tls), interception, bound, fds));
            }
        }
    }
}

fn create_credential(value: Option<String>, file: Option<OwnedFd>) -> Result<Credential> {
    let is_from_file = file.is_some();
    let mut value = value.unwrap_or_default();
    if let Some(file) = file {
        File::from(file).take(2 * MAX_VALUE_BYTES as u64).read_to_string(&mut value).context("read its file")?;
    }
    Credential::new(&SecretString::from(value), is_from_file).map_err(SetupError::Invalid)
}

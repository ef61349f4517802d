//! The broker's listeners on a session's loopback: the proxy, and one for each listed service on the host's loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use paddock_messages::Endpoint;
use paddock_messages::layout::PROXY_ADDRESS;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{BrokerError, Result};
use crate::network::client::{CommandTable, ProxyClient};
use crate::network::egress::Egress;
use crate::network::proxy;
use crate::network::target::Target;
use crate::network::tunnel::FLUSH_TIMEOUT;
use crate::session_context::SessionContext;

const BACKLOG: i32 = 1024;
/// Each takes one of the broker's descriptors. Further services are reachable through the proxy.
const MAX_SERVICES: usize = 64;

#[derive(Default)]
pub struct Listeners(Mutex<BTreeMap<SocketAddr, AbortOnDropHandle<()>>>);

impl Listeners {
    /// Listens on exactly the proxy's address and `services`. `egress` gets a note for a service that fails.
    pub async fn update(
        &self,
        services: &BTreeSet<SocketAddr>,
        commands: &Arc<CommandTable>,
        egress: &Egress,
    ) -> Result<()> {
        let (mut listeners, proxy) = (self.0.lock().await, SocketAddr::from(PROXY_ADDRESS));
        listeners.retain(|address, _| *address == proxy || services.contains(address));
        for &address in [&proxy].into_iter().chain(services.iter().take(MAX_SERVICES)) {
            if listeners.contains_key(&address) {
                continue;
            }
            match open_listener(&egress.session, address).await {
                Ok(listener) => {
                    let task = accept_connections(listener, address, Arc::clone(commands), Arc::clone(&egress.session));
                    listeners.insert(address, AbortOnDropHandle::new(tokio::spawn(task)));
                }
                Err(error) if address == proxy => return Err(error),
                Err(error) => egress.add_note(format!("The host's {address} is reachable only by proxy: {error}.")),
            }
        }
        Ok(())
    }
}

async fn open_listener(session: &SessionContext, address: SocketAddr) -> Result<TcpListener> {
    let [socket] = session.open_endpoint(Endpoint::Listener { address }).await?;
    let register = || {
        rustix::net::listen(&socket, BACKLOG)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        TcpListener::from_std(socket.into())
    };
    register().map_err(|error| BrokerError::Internal(format!("cannot listen on {address} in the sandbox: {error}")))
}

async fn accept_connections(
    listener: TcpListener,
    address: SocketAddr,
    commands: Arc<CommandTable>,
    session: Arc<SessionContext>,
) {
    let is_proxy = address == PROXY_ADDRESS.into();
    loop {
        let accepted = tokio::select! {
            biased;
            _ = session.wait_until_ended() => return,
            accepted = listener.accept() => accepted,
        };
        match (accepted, session.quota.admit_network_connection()) {
            (Ok((stream, peer)), Ok(count_guard)) => {
                // A failure only reduces throughput.
                let _ = stream.set_nodelay(true);
                let client =
                    ProxyClient::new(Arc::clone(&session), Arc::clone(&commands), (peer, address), count_guard);
                match is_proxy {
                    true => tokio::spawn(proxy::serve_connection(stream, Arc::new(client))),
                    false => tokio::spawn(forward_to_service(stream, client)),
                };
            }
            (Ok((stream, _)), Err(full)) => {
                commands.add_note_to_all(&format!("The proxy refused a connection: {full}."));
                if is_proxy {
                    let _ =
                        rustix::io::write(&stream, b"HTTP/1.1 503 Too Many Connections\r\nContent-Length: 0\r\n\r\n");
                }
            }
            (Err(error), _) => {
                tracing::warn!("the proxy cannot accept a connection: {error}");
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Treats a plain connection as a `CONNECT` to the address that it was made to. A refusal closes it.
async fn forward_to_service(stream: TcpStream, client: ProxyClient) {
    if let Err(error) = client.session.quota.admit_request() {
        return client.commands.add_note_to_all(&format!("The proxy refused a connection: {error}."));
    }
    let Some(egress) = client.find_owner().await else { return };
    // The command may exit before the host has accepted, and its data must still be delivered.
    let _count_guard = egress.connections.token();
    let (host, port) = (client.listener_address.ip().to_string(), client.listener_address.port());
    // Go and Java never send a request for `localhost` to a proxy, so the name is not known here.
    let is_intercepted = |host: &str| egress.is_intercepted(&Target { host: host.into(), port });
    let host = if is_intercepted("localhost") && !is_intercepted(&host) { "localhost".into() } else { host };
    let mut connect = std::pin::pin!(egress.connect(&host, port));
    let connected = tokio::select! {
        connected = &mut connect => Ok(connected),
        () = egress.wait_until_closed() => timeout(FLUSH_TIMEOUT, connect).await,
    };
    if let Ok(Ok(connection)) = connected {
        egress.relay_connection(stream, Vec::new(), connection).await;
    }
}

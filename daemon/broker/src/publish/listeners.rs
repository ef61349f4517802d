//! Binds a port on the host's loopback on a client's behalf.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use nix::errno::Errno;
use paddock_sys::get_network_namespace_cookie;
use tokio::net::{TcpListener, TcpStream};

use crate::error::{BrokerError, Result};
use crate::peer::Peer;

/// The kernel chooses a free port for IPv4 only, so it may be in use for IPv6.
const MAX_EPHEMERAL_ATTEMPTS: usize = 8;

/// Both loopback addresses, so that no other account can serve `localhost:PORT` on the other one.
pub struct Listeners {
    pub port: u16,
    ipv4: TcpListener,
    /// `None` on a host without IPv6.
    ipv6: Option<TcpListener>,
}

impl Listeners {
    /// The broker has no capability, so it can bind only ports that any account in its network namespace can.
    pub fn bind(peer: &Peer, port: u16) -> Result<Self> {
        let build_error = |error: io::Error| {
            let hint = match error.kind() {
                io::ErrorKind::AddrInUse => "; choose another with HOST_PORT:PORT, or 0:PORT for any free port",
                io::ErrorKind::PermissionDenied => "; choose a port above 1023 with HOST_PORT:PORT",
                _ => "",
            };
            BrokerError::FailedPrecondition(format!("cannot listen on the host's port {port}: {error}{hint}"))
        };
        ensure_same_network_namespace(peer).map_err(build_error)?;
        let mut result = Self::bind_both(port);
        for _ in 1..MAX_EPHEMERAL_ATTEMPTS {
            if port == 0 && result.is_err() {
                result = Self::bind_both(port);
            }
        }
        result.map_err(build_error)
    }

    fn bind_both(port: u16) -> io::Result<Self> {
        let register = |listener: std::net::TcpListener| {
            listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
        };
        let ipv4 = register(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?)?;
        let port = ipv4.local_addr()?.port();
        let ipv6 = match std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            Err(error) if is_ipv6_unavailable(&error) => None,
            listener => Some(register(listener?)?),
        };
        Ok(Self { port, ipv4, ipv6 })
    }

    pub async fn accept_connection(&self) -> io::Result<TcpStream> {
        let accept_ipv6 = async { Some(self.ipv6.as_ref()?.accept().await) };
        tokio::select! {
            accepted = self.ipv4.accept() => Ok(accepted?.0),
            Some(accepted) = accept_ipv6 => Ok(accepted?.0),
        }
    }
}

fn is_ipv6_unavailable(error: &io::Error) -> bool {
    matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EAFNOSUPPORT | Errno::EADDRNOTAVAIL))
}

/// An accepted Unix socket belongs to the network namespace of the socket that connected.
fn ensure_same_network_namespace(peer: &Peer) -> io::Result<()> {
    let own_socket = std::os::unix::net::UnixDatagram::unbound()?;
    if get_network_namespace_cookie(&peer.connection)? == get_network_namespace_cookie(own_socket)? {
        return Ok(());
    }
    Err(io::Error::other("the client is not in the daemon's network namespace"))
}

//! Resolves a name once, checks the addresses, and connects to exactly those.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use paddock_messages::Endpoint;
use paddock_policy::Policy;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::error::{BrokerError, Result};
use crate::network::target::Target;
use crate::quota::AccountQuota;
use crate::session_context::SessionContext;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay between connection attempts (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// A DNS lookup cannot be cancelled and occupies a shared thread, so each account's concurrent lookups are limited.
pub async fn resolve_target(
    target: &Target,
    quota: &AccountQuota,
    command_timeout: Duration,
) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = target.host.parse() {
        return Ok(vec![SocketAddr::new(address, target.port)]);
    }
    let look_up = async {
        let slot = Arc::clone(&quota.dns_lookups).acquire_owned().await;
        let Target { host, port } = target.clone();
        spawn_blocking(move || ((host, port).to_socket_addrs(), slot).0).await?
    };
    Ok(timeout(command_timeout, look_up).await??.take(MAX_ADDRESSES).collect())
}

/// Refuses a forbidden IP literal early, so that the user is not asked for an approval that cannot help.
pub fn check_literal(target: &Target, policy: &Policy) -> Result<(), String> {
    target.host.parse().map_or(Ok(()), |address| {
        filter_addresses(&target.host, vec![SocketAddr::new(address, target.port)], policy).map(drop)
    })
}

/// Returns the permitted `addresses` of `host`, or the reason if none is permitted.
pub fn filter_addresses(
    host: &str,
    mut addresses: Vec<SocketAddr>,
    policy: &Policy,
) -> Result<Vec<SocketAddr>, String> {
    let mut refusal = None;
    addresses.retain(|address| {
        let reason = policy
            .check_address(*address, || is_local_address(*address))
            .or_else(|| policy.check_alias(host, *address));
        reason.map(|reason| refusal.get_or_insert(reason)).is_none()
    });
    refusal.filter(|_| addresses.is_empty()).map_or(Ok(addresses), Err)
}

/// A connection to this host's own public address would bypass its firewall. This queries the route and sends nothing.
fn is_local_address(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let any: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let Ok(socket) = UdpSocket::bind((any, 0)) else { return ip.is_ipv4() };
    socket.connect((ip, address.port())).and_then(|()| socket.local_addr()).is_ok_and(|source| source.ip() == ip)
}

/// Returns the first connection that succeeds.
pub async fn connect_to_first(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let race = async {
        let (mut waiting, mut attempts) = (addresses.into_iter(), JoinSet::new());
        let mut failure = io::Error::other("its name has no address");
        loop {
            if let Some(address) = waiting.next() {
                attempts.spawn(TcpStream::connect(address));
            }
            tokio::select! {
                attempt = attempts.join_next() => match attempt {
                    None => return Err(failure),
                    Some(attempt) => match attempt? {
                        Ok(stream) => return Ok(stream),
                        Err(error) => failure = error,
                    },
                },
                () = sleep(ATTEMPT_DELAY), if waiting.len() > 0 => {}
            }
        }
    };
    timeout(CONNECT_TIMEOUT, race).await?
}

pub async fn open_sandbox_socket(session: &SessionContext, is_v6: bool) -> Result<TcpSocket> {
    let [socket] = session.open_endpoint(Endpoint::Socket { is_v6 }).await?;
    rustix::io::ioctl_fionbio(&socket, true).map_err(|error| BrokerError::Internal(error.to_string()))?;
    Ok(TcpSocket::from_std_stream(socket.into()))
}

/// Connects to the session's own loopback, for a program that sends such requests to the proxy.
pub async fn connect_to_session_loopback(session: &SessionContext, target: &Target) -> Option<TcpStream> {
    let addresses = match target.host.as_str() {
        "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        host => vec![host.parse().ok().filter(|address: &IpAddr| address.is_loopback() || address.is_unspecified())?],
    };
    for address in addresses {
        let socket = open_sandbox_socket(session, address.is_ipv6()).await.ok()?;
        if let Ok(stream) = socket.connect(SocketAddr::new(address, target.port)).await {
            return Some(stream);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use paddock_policy::{Account, Document};

    use super::*;

    #[test]
    fn only_permitted_addresses_pass_the_filter() {
        let document = Document::parse("p", b"network.allow = ['a.test', '10.0.0.7:443']").unwrap();
        let policy = Policy::resolve(&[document], &[], &Account::anonymous()).unwrap();
        let parse = |list: &str| list.split(' ').map(|address| address.parse().unwrap()).collect::<Vec<_>>();
        assert_eq!(
            filter_addresses("a.test", parse("[::1]:443 10.0.0.7:443 10.0.0.8:443"), &policy),
            Ok(parse("10.0.0.7:443"))
        );
        assert_eq!(
            filter_addresses("a.test", parse("10.0.0.7:80 127.0.0.1:80"), &policy).unwrap_err(),
            "10.0.0.7 is a private address, which is reached only if network.allow lists \"10.0.0.7:80\""
        );
    }
}

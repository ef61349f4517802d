//! Finds the account at the other end of a loopback TCP connection, with sock_diag(7).

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::libc;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use tokio::net::TcpStream;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The size of `struct nlmsghdr`.
const HEADER_BYTES: usize = 16;
/// The size of `struct inet_diag_req_v2`.
const REQUEST_BYTES: usize = 56;

/// Offsets in `struct inet_diag_msg`.
const PORTS_OFFSET: usize = 4;
const UID_OFFSET: usize = 64;
const INODE_OFFSET: usize = 68;

/// Returns the uid that created the peer's socket. Fails if no process has that socket open.
pub fn find_peer_uid(stream: &TcpStream) -> io::Result<u32> {
    find_socket_uid(stream.peer_addr()?, stream.local_addr()?)
}

fn find_socket_uid(source: SocketAddr, destination: SocketAddr) -> io::Result<u32> {
    let ports = [source.port().to_be_bytes(), destination.port().to_be_bytes()].concat();
    let family = if source.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let request = [
        &((HEADER_BYTES + REQUEST_BYTES) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8], // nlmsg_seq, nlmsg_pid
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4], // idiag_states: all
        &ports,
        &encode_address(source.ip()),
        &encode_address(destination.ip()),
        &[0; 4],    // idiag_if
        &[0xff; 8], // INET_DIAG_NOCOOKIE
    ];
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    // The kernel queues the response before `send` returns.
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    let mut response = [0; 512];
    let (length, _) = rustix::net::recv(&socket, &mut response[..], RecvFlags::DONTWAIT)?;
    parse_response(&response[..length], &ports).ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn parse_response(response: &[u8], ports: &[u8]) -> Option<u32> {
    let (header, message) = response.split_at_checked(HEADER_BYTES)?;
    let read_u32 = |offset: usize| Some(u32::from_ne_bytes(*message.get(offset..)?.first_chunk()?));
    // If the connection is gone, the kernel describes a listener on the source port instead. A closed socket has no
    // inode, and may report uid 0.
    let is_open_peer = header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && message.get(PORTS_OFFSET..)?.starts_with(ports)
        && read_u32(INODE_OFFSET)? != 0;
    read_u32(UID_OFFSET).filter(|_| is_open_peer)
}

fn encode_address(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_an_open_connected_socket_has_an_owner() {
        for (server_ip, client_ip) in [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")] {
            let listener = TcpListener::bind((server_ip, 0)).unwrap();
            let server_address = listener.local_addr().unwrap();
            let client = TcpStream::connect((client_ip, server_address.port())).unwrap();
            let (_server, client_address) = listener.accept().unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(find_socket_uid(client_address, server_address).unwrap(), nix::unistd::geteuid().as_raw());

            drop(client);
            assert!(find_socket_uid(client_address, server_address).is_err(), "closed socket, {client_ip}");
            let unconnected_address = SocketAddr::new(server_address.ip(), 1);
            assert!(find_socket_uid(server_address, unconnected_address).is_err(), "listener, {server_ip}");
        }
    }
}

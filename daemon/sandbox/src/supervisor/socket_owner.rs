//! Finds the worker whose processes hold a TCP socket, through the session's /proc.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use nix::unistd::Pid;

use super::watchdog;

/// Returns the inits of the workers that hold the socket that is connected from `local` to `remote`.
pub fn find_holding_workers(local: SocketAddr, remote: SocketAddr, init_pids: &[Pid]) -> Vec<Pid> {
    let find_in = |table| find_inode(&fs::read_to_string(table).ok()?, local, remote);
    // An IPv6 socket can connect to an IPv4 address, as the JVM's do.
    let Some(inode) = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(find_in) else { return Vec::new() };
    let link = PathBuf::from(format!("socket:[{inode}]"));
    let holds_socket = |pid: &i32| {
        let mut entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        entries.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == link))
    };
    let parents: HashMap<_, _> = watchdog::list_parents().collect();
    let find_init = |pid: i32| {
        let ancestors = std::iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(parents.len());
        ancestors.map(Pid::from_raw).find(|pid| init_pids.contains(pid))
    };
    parents.keys().copied().filter(holds_socket).filter_map(find_init).collect()
}

fn find_inode(table: &str, local: SocketAddr, remote: SocketAddr) -> Option<u64> {
    table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_match = parse_address(fields.get(1)?)? == local && parse_address(fields.get(2)?)? == remote;
        fields.get(9)?.parse().ok().filter(|inode| is_match && *inode != 0)
    })
}

/// The kernel prints an address as 32-bit words in native byte order, and the port after a colon, all in hexadecimal.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let parse_word = |offset: usize| u32::from_str_radix(address.get(offset..offset + 8)?, 16).ok();
    let words: Option<Vec<_>> = (0..address.len()).step_by(8).map(parse_word).collect();
    let bytes: Vec<u8> = words?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let address =
        <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    Some(SocketAddr::new(address.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn finds_the_process_that_holds_a_connected_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (remote, own_pid) = (listener.local_addr().unwrap(), [Pid::this()]);
        let client = TcpStream::connect(remote).unwrap();
        let local = client.local_addr().unwrap();
        assert!(find_holding_workers(local, remote, &own_pid).contains(&own_pid[0]));
        assert_eq!(find_holding_workers(local, local, &own_pid), []);
    }

    #[test]
    fn parses_an_ipv4_mapped_address() {
        assert_eq!(parse_address("0000000000000000FFFF00000100007F:0328"), "127.0.0.1:808".parse().ok());
        assert_eq!(parse_address("local_address"), None);
    }
}

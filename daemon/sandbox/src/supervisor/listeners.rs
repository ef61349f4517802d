//! Lists the TCP ports on which a session's processes listen.

use std::collections::{BTreeSet, HashMap};
use std::fs;

const TCP_LISTEN: &str = "0A";
const MAX_PORTS: usize = 64;

/// Omits the daemon's own listeners, such as the proxy's: no process of the session has those open.
pub fn list_listening_ports() -> Vec<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let listeners: HashMap<_, _> = tables.iter().flat_map(|table| table.lines()).filter_map(parse_listener).collect();
    if listeners.is_empty() {
        return Vec::new();
    }
    let list_directory = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let fds = list_directory("/proc".into()).flat_map(|process| list_directory(process.join("fd")));
    let ports: BTreeSet<_> = fds.filter_map(|fd| listeners.get(fd.read_link().ok()?.to_str()?).copied()).collect();
    ports.into_iter().take(MAX_PORTS).collect()
}

/// Returns the target of a listening socket's symlinks in /proc/PID/fd, and its port.
fn parse_listener(row: &str) -> Option<(String, u16)> {
    let [_, address, _, TCP_LISTEN, _, _, _, _, _, inode, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((format!("socket:[{inode}]"), u16::from_str_radix(address.split_once(':')?.1, 16).ok()?))
}

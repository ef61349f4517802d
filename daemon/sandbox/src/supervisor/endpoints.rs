//! Opens terminals and sockets in the session's namespaces, which the broker cannot enter.

use std::net::TcpListener;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::termios::{InputModes, OptionalActions, tcgetattr, tcsetattr};

use paddock_ipc::{Result, ResultExt};
use paddock_messages::Endpoint;

pub fn open_endpoint(endpoint: Endpoint) -> Result<Vec<OwnedFd>> {
    match endpoint {
        Endpoint::Terminal => open_terminal().context("open a terminal in the sandbox"),
        Endpoint::Socket { is_v6 } => {
            let family = if is_v6 { AddressFamily::INET6 } else { AddressFamily::INET };
            let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None);
            Ok(vec![socket.context("open a socket in the sandbox")?])
        }
        Endpoint::Listener { address } => {
            Ok(vec![TcpListener::bind(address).context(format_args!("listen on {address} in the sandbox"))?.into()])
        }
    }
}

fn open_terminal() -> std::io::Result<Vec<OwnedFd>> {
    let pty = nix::pty::openpty(None, None)?;
    let mut settings = tcgetattr(&pty.slave)?;
    // Makes backspace erase a whole UTF-8 character.
    settings.input_modes |= InputModes::IUTF8;
    tcsetattr(&pty.slave, OptionalActions::Now, &settings)?;
    Ok(vec![pty.master, pty.slave])
}

//! Socket options and interface flags.

use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

/// The supplementary groups that the peer had when it connected.
pub fn get_peer_groups(connection: impl AsFd) -> nix::Result<Vec<libc::gid_t>> {
    let fd = connection.as_fd().as_raw_fd();
    let mut groups: Vec<libc::gid_t> = Vec::new();
    loop {
        let mut size = size_of_val(groups.as_slice()) as libc::socklen_t;
        let buffer = groups.as_mut_ptr().cast();
        // SAFETY: the kernel writes at most `size` bytes to `buffer`, which is that long, and any
        // bits are a valid gid.
        let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut size) };
        groups.resize(size as usize / size_of::<libc::gid_t>(), 0);
        match Errno::result(result) {
            // The kernel has set `size` to the required length, and the list never changes.
            Err(Errno::ERANGE) => {}
            other => return other.map(|_| groups),
        }
    }
}

/// Makes the kernel reject `SCM_RIGHTS` on this listener's connections. `ENOPROTOOPT` before Linux 6.16.
pub fn disable_fd_passing(listener: impl AsFd) -> nix::Result<()> {
    /// The same on x86-64 and AArch64.
    const SO_PASSRIGHTS: libc::c_int = 83;
    let (fd, disabled): (_, libc::c_int) = (listener.as_fd().as_raw_fd(), 0);
    let size = size_of_val(&disabled) as libc::socklen_t;
    // SAFETY: the kernel reads `size` bytes at the pointer, which are those of `disabled`.
    Errno::result(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, SO_PASSRIGHTS, (&raw const disabled).cast(), size) })
        .map(drop)
}

/// A number that identifies the network namespace of `socket` until the next boot.
pub fn get_network_namespace_cookie(socket: impl AsFd) -> nix::Result<u64> {
    /// The same on x86-64 and AArch64.
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (fd, mut cookie) = (socket.as_fd().as_raw_fd(), 0_u64);
    let mut size = size_of_val(&cookie) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes at the pointer, which are those of `cookie`.
    let result =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, SO_NETNS_COOKIE, (&raw mut cookie).cast(), &mut size) };
    Errno::result(result).map(|_| cookie)
}

/// Brings up `lo` in the current network namespace.
pub fn bring_up_loopback() -> nix::Result<()> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: `ifreq` holds integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[0] = b'l' as libc::c_char;
    request.ifr_name[1] = b'o' as libc::c_char;
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call and has a terminated name.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

//! Selects this host's state directory for the private daemon, in a home directory that several hosts may share.
//!
//! The first host claims the default directory with a symlink in it. Every other host uses a sibling, `DEFAULT@HOST`,
//! because two daemons would corrupt one audit log, and a lock on a network file system may not exclude another host.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use nix::{sys::statfs::statfs, unistd::gethostname};

use crate::dirs::create_private_directory;

/// The symlink's target is `HOSTNAME/NAMESPACE`. See `Host::uts_namespace`.
const OWNER_LINK: &str = "host";

/// The target of /proc/self/ns/uts outside any container (`PROC_UTS_INIT_INO`).
const INITIAL_UTS_NAMESPACE: &str = "uts:[4026531838]";

/// The `statfs` types of ext2 to 4, xfs, btrfs, tmpfs, zfs, f2fs, bcachefs and overlayfs.
const LOCAL_FILE_SYSTEMS: &[u32] =
    &[0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e, 0x794c_7630];

struct Host {
    name: String,
    /// Empty unless the state is on a local file system. Two hosts that both have one therefore share a kernel.
    uts_namespace: String,
}

/// Returns this host's state directory, if it has one yet.
pub fn find_state_directory(default_directory: &Path) -> io::Result<Option<PathBuf>> {
    Ok(find_for_host(default_directory, &get_host_name()?))
}

/// Returns this host's state directory, after creating or claiming it. The caller excludes concurrent calls on this
/// kernel until its daemon has locked the directory.
pub fn claim_state_directory(default_directory: &Path) -> io::Result<PathBuf> {
    create_private_directory(default_directory)?;
    let is_local = LOCAL_FILE_SYSTEMS.contains(&(statfs(default_directory)?.filesystem_type().0 as u32));
    let uts_namespace = if is_local { fs::read_link("/proc/self/ns/uts")? } else { PathBuf::new() };
    let host = Host { name: get_host_name()?, uts_namespace: uts_namespace.display().to_string() };
    claim_for_host(default_directory, &host)
}

fn get_host_name() -> io::Result<String> {
    Ok(gethostname()?.to_string_lossy().replace('/', "_"))
}

fn find_for_host(default_directory: &Path, host_name: &str) -> Option<PathBuf> {
    match read_owner(default_directory) {
        Ok(owner) if owner.name == host_name => Some(default_directory.into()),
        _ => Some(get_sibling_directory(default_directory, host_name)).filter(|directory| directory.is_dir()),
    }
}

fn claim_for_host(default_directory: &Path, host: &Host) -> io::Result<PathBuf> {
    if let Some(directory) = find_for_host(default_directory, &host.name) {
        return Ok(directory);
    }
    let (link, target) = (default_directory.join(OWNER_LINK), format!("{}/{}", host.name, host.uts_namespace));
    // symlink(2) is atomic across hosts.
    match symlink(&target, &link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        result => return result.map(|()| default_directory.into()),
    }
    if is_renamed_owner(default_directory, host)? {
        let temporary_link = link.with_extension("new");
        // Exists only after a crash.
        let _ = fs::remove_file(&temporary_link);
        symlink(&target, &temporary_link)?;
        return fs::rename(temporary_link, link).map(|()| default_directory.into());
    }
    let directory = get_sibling_directory(default_directory, &host.name);
    create_private_directory(&directory).map(|()| directory)
}

/// Whether `host` is the owner of `directory` under a new name: a renamed machine, or a stopped container's successor.
fn is_renamed_owner(directory: &Path, host: &Host) -> io::Result<bool> {
    let owner = read_owner(directory)?;
    if owner.uts_namespace.is_empty() || host.uts_namespace.is_empty() {
        return Ok(false);
    }
    let is_owner_container = owner.uts_namespace != INITIAL_UTS_NAMESPACE;
    Ok(owner.uts_namespace == host.uts_namespace || is_owner_container && File::open(directory)?.try_lock().is_ok())
}

fn read_owner(directory: &Path) -> io::Result<Host> {
    let target = fs::read_link(directory.join(OWNER_LINK))?.display().to_string();
    let (name, uts_namespace) = target.split_once('/').unwrap_or((&target, ""));
    Ok(Host { name: name.into(), uts_namespace: uts_namespace.into() })
}

fn get_sibling_directory(default_directory: &Path, host_name: &str) -> PathBuf {
    let mut path = default_directory.as_os_str().to_owned();
    path.push(format!("@{host_name}"));
    path.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the name of the directory that `second` gets after `first`. Each is a host name and a UTS namespace.
    fn claim_in_order(first: (&str, &str), second: (&str, &str), is_locked: bool) -> String {
        let root = tempfile::tempdir().unwrap();
        let default_directory = root.path().join("daemon");
        fs::create_dir(&default_directory).unwrap();
        let claim = |(name, uts_namespace): (&str, &str)| {
            let host = Host { name: name.into(), uts_namespace: uts_namespace.into() };
            claim_for_host(&default_directory, &host).unwrap()
        };
        assert_eq!(claim(first), default_directory);
        let _lock = is_locked.then(|| File::open(&default_directory).inspect(|file| file.lock().unwrap()));
        let directory = claim(second);
        assert_eq!(find_for_host(&default_directory, second.0).as_ref(), Some(&directory));
        directory.file_name().unwrap().display().to_string()
    }

    #[test]
    fn hosts_never_share_a_directory_on_a_network_file_system() {
        assert_eq!(claim_in_order(("a", ""), ("b", ""), false), "daemon@b");
        assert_eq!(claim_in_order(("client", ""), ("server", INITIAL_UTS_NAMESPACE), false), "daemon@server");
        assert_eq!(claim_in_order(("server", "uts:[1]"), ("client", ""), false), "daemon@client");
    }

    #[test]
    fn a_renamed_machine_keeps_its_directory() {
        assert_eq!(claim_in_order(("a", INITIAL_UTS_NAMESPACE), ("b", INITIAL_UTS_NAMESPACE), true), "daemon");
    }

    #[test]
    fn a_container_inherits_only_from_a_container_without_a_daemon() {
        assert_eq!(claim_in_order(("a", "uts:[1]"), ("b", "uts:[2]"), false), "daemon");
        assert_eq!(claim_in_order(("a", "uts:[1]"), ("b", "uts:[2]"), true), "daemon@b");
        assert_eq!(claim_in_order(("a", INITIAL_UTS_NAMESPACE), ("b", "uts:[2]"), false), "daemon@b");
    }
}

//! `homes/UID`, the directory of an account's sandbox homes and undo stores.
//!
//! A uid can pass to another account, so the symlink `homes/UID.owner` records the account's name. When the name
//! changes, the directory is renamed to `homes/UID@NAME`, which only root can reach. It returns if the name does.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use nix::unistd::fchown;
use paddock_ipc::launcher::AccountName;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use paddock_ipc::Credentials;

/// Makes the account's directory the working directory. `name` is `None` if the daemon serves one account only.
pub(super) fn enter(homes: BorrowedFd<'_>, host: &Credentials, name: Option<AccountName>) -> io::Result<()> {
    let open =
        |name: &str| fs::openat(homes, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    let lock = File::from(open(".")?);
    lock.lock()?;
    let uid = host.uid.to_string();
    name.map(|name| select_owner(homes, &uid, &name)).transpose()?;
    ignore_error(Errno::EXIST, fs::mkdirat(homes, &uid, Mode::RWXU))?;
    let directory = open(&uid)?;
    if fs::fstat(&directory)?.st_uid != host.uid.as_raw() {
        fchown(&directory, Some(host.uid), Some(host.gid))?;
    }
    Ok(rustix::process::fchdir(&directory)?)
}

/// Each step can be repeated after a crash.
fn select_owner(homes: BorrowedFd<'_>, uid: &str, name: &AccountName) -> io::Result<()> {
    let marker = format!("{uid}.owner");
    let recorded = ignore_error(Errno::NOENT, fs::readlinkat(homes, &marker, Vec::new()))?;
    let recorded = recorded.map(CString::into_string).transpose().map_err(io::Error::other)?;
    let owner = recorded.as_ref().unwrap_or(&name.default_owner);
    if owner.contains('/') || name.current.contains('/') {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    if *owner != name.current {
        ignore_error(Errno::NOENT, fs::renameat(homes, uid, homes, format!("{uid}@{owner}")))?;
    }
    if recorded.as_ref() != Some(&name.current) {
        let temporary = format!("{uid}.owner.new");
        ignore_error(Errno::NOENT, fs::unlinkat(homes, &temporary, AtFlags::empty()))?;
        fs::symlinkat(&name.current, homes, &temporary)?;
        fs::renameat(homes, temporary, homes, marker)?;
    }
    ignore_error(Errno::NOENT, fs::renameat(homes, format!("{uid}@{}", name.current), homes, uid)).map(drop)
}

fn ignore_error<T>(ignored: Errno, result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error == ignored => Ok(None),
        other => Ok(Some(other?)),
    }
}

//! Makes a sandbox's programs trust the session's certificate authority.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use paddock_messages::TrustFiles;
use paddock_messages::layout::{TRUST, TRUST_AUTHORITY, TRUST_BUNDLE, TRUST_KEY_STORE};
use paddock_sys::paths;
use rustix::mount::UnmountFlags;

use super::{java, mounts};
use crate::plan::Plan;

/// Where Debian, Red Hat, SUSE and Alpine keep the system's roots.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Replaces the trust stores with `files`, or restores the host's. Returns whether the rootfs has changed.
pub fn replace_stores(plan: &Plan, files: Option<&TrustFiles>) -> io::Result<bool> {
    let was_mounted = mounts::is_mount_point(paths::open_entry(Path::new(TRUST))?)?;
    if was_mounted {
        // A mount is gone already if the host has replaced its file.
        let device = fs::metadata(TRUST)?.dev();
        for (target, _) in list_stores(plan).iter().filter(|(it, _)| it.metadata().is_ok_and(|it| it.dev() == device)) {
            rustix::mount::unmount(target, UnmountFlags::DETACH)?;
        }
        rustix::mount::unmount(TRUST, UnmountFlags::DETACH)?;
    }
    let Some(TrustFiles { authority, bundle, key_store }) = files else { return Ok(was_mounted) };
    let mount = mounts::create_internal_tmpfs()?;
    for (path, content) in [(TRUST_AUTHORITY, authority), (TRUST_BUNDLE, bundle), (TRUST_KEY_STORE, key_store)] {
        fs::write(paths::get_fd_path(&mount).join(Path::new(path).file_name().unwrap_or_default()), content)?;
    }
    mounts::make_read_only(&mount, false)?;
    mounts::attach_at(mount, TRUST)?;
    for (target, source) in list_stores(plan) {
        mounts::attach_at(mounts::clone_path(source)?, target)?;
    }
    Ok(true)
}

/// Returns each of the host's trust stores, with the file that replaces it.
fn list_stores(plan: &Plan) -> BTreeSet<(PathBuf, &'static str)> {
    let bundles = SYSTEM_BUNDLES.iter().filter_map(|path| paths::resolve_symlinks(Path::new(path)).ok());
    let key_stores = java::find_files(plan, &["lib/security/cacerts", "jre/lib/security/cacerts"]);
    bundles.map(|path| (path, TRUST_BUNDLE)).chain(key_stores.into_iter().map(|path| (path, TRUST_KEY_STORE))).collect()
}

//! Finds the sandbox's Java installations. A JVM ignores `https_proxy`, and prints a notice for each variable that it
//! takes options from, so it is configured through its own files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use paddock_messages::layout::PROXY_ADDRESS;
use paddock_sys::paths;

use crate::plan::{BindPurpose, Plan};

/// Returns a `net.properties` for each installation. The host's file is not read, since the policy may hide it.
pub(super) fn generate_proxy_settings(plan: &Plan) -> BTreeMap<PathBuf, Vec<u8>> {
    let (host, port) = (PROXY_ADDRESS.ip(), PROXY_ADDRESS.port());
    let settings = format!(
        "http.proxyHost={host}\nhttp.proxyPort={port}\nhttps.proxyHost={host}\nhttps.proxyPort={port}\n\
         http.nonProxyHosts=localhost|127.*|[::1]\njdk.net.unixdomain.tmpdir=/tmp\n"
    );
    let files = find_files(plan, &["conf/net.properties", "jre/lib/net.properties"]);
    files.into_iter().map(|path| (path, settings.clone().into())).collect()
}

/// Returns the existing, read-only files at `relative_paths` in any installation, free of symlinks.
pub(super) fn find_files(plan: &Plan, relative_paths: &[&str]) -> BTreeSet<PathBuf> {
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten();
    let installed = installed.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path());
    let toolchains = plan.binds.iter().filter(|(_, bind)| bind.purpose == BindPurpose::Toolchain);
    let search_path = plan.variables.get("PATH").into_iter().flat_map(|path| path.split(':'));
    let on_path = search_path.filter_map(|directory| paths::resolve_symlinks(&Path::new(directory).join("java")).ok());
    let homes: BTreeSet<PathBuf> = installed
        .chain(toolchains.map(|(root, _)| root.clone()))
        .chain(on_path.take(1).filter_map(|program| Some(program.parent()?.parent()?.to_owned())))
        .chain(plan.variables.get("JAVA_HOME").map(PathBuf::from))
        .collect();
    let candidates = homes.iter().flat_map(|home| relative_paths.iter().map(|relative| home.join(relative)));
    let is_read_only = |path: &PathBuf| plan.find_bind(path).is_some_and(|(_, purpose)| !purpose.is_writable());
    candidates.filter_map(|path| paths::resolve_symlinks(&path).ok()).filter(is_read_only).collect()
}

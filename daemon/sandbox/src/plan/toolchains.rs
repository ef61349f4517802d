//! Finds compilers and runtimes that live outside the system's directories, by their known layouts.

mod caches;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{BindPurpose, Plan};
use crate::rootfs;
use paddock_messages::Variables;
use paddock_sys::paths;

/// A kind of installation, recognised from a directory on `PATH`, whose parent is its root.
struct Layout {
    /// A path below the root that only this kind has.
    marker: &'static str,
    /// The paths to mount, relative to the root.
    parts: &'static [&'static str],
    /// The variable that tells the tool its root, because `HOME` differs in the sandbox.
    variable: Option<&'static str>,
}

const fn build_whole_layout(marker: &'static str) -> Layout {
    Layout { marker, parts: &[""], variable: None }
}

const VERSION_MANAGER_PARTS: &[&str] =
    &["bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "shims", "version", "versions"];

const LAYOUTS: &[Layout] = &[
    // Cargo's home also has registry tokens.
    Layout { marker: "bin/rustup", parts: &["bin"], variable: None },
    Layout { marker: "shims/python3", parts: VERSION_MANAGER_PARTS, variable: Some("PYENV_ROOT") },
    Layout { marker: "shims/ruby", parts: VERSION_MANAGER_PARTS, variable: Some("RBENV_ROOT") },
    Layout { marker: "shims/node", parts: VERSION_MANAGER_PARTS, variable: Some("NODENV_ROOT") },
    // One version of Node, as nvm, fnm and n lay it out.
    Layout { marker: "include/node", parts: &["bin", "include", "lib"], variable: None },
    Layout { marker: "bin/bun", parts: &["bin"], variable: None },
    Layout { marker: "bin/deno", parts: &["bin"], variable: None },
    Layout { marker: "Cellar", parts: &["bin", "Cellar", "include", "lib", "opt", "share"], variable: None },
    // A conda environment, a virtualenv, Go, a JDK, Maven and Gradle.
    build_whole_layout("conda-meta"),
    build_whole_layout("pyvenv.cfg"),
    build_whole_layout("pkg/tool"),
    build_whole_layout("lib/modules"),
    build_whole_layout("bin/m2.conf"),
    build_whole_layout("init.d/readme.txt"),
];

/// Tools that are a single file, often in a directory with the user's own scripts.
const SINGLE_FILE_TOOLS: &[&str] = &["uv", "uvx", "mise", "asdf", "git-lfs", "git-crypt"];

/// Where those tools and pipx keep what they install, below the user's data directory.
const TOOL_STORES: &[(&str, &str, Option<&str>)] =
    &[("uv", "uv/python", Some("UV_PYTHON_INSTALL_DIR")), ("uv", "uv/tools", None), ("pipx", "pipx/venvs", None)];

/// Files that may contain credentials, relative to a toolchain's root.
const CREDENTIAL_FILES: &[&str] = &[".condarc", "condarc", "pip.conf", "etc/npmrc"];

/// Hooks that regenerate shims after an install. The shims are read-only, so they would fail a successful install.
const REHASH_HOOKS: &[&str] = &["pyenv.d/exec/pip-rehash.bash", "rbenv.d/exec/gem-rehash.bash"];

const MAX_SETTINGS_BYTES: usize = 1 << 20;
const MAX_UNMOUNTED_PROGRAMS: usize = 4096;

/// What the sandbox needs to know about the caller's tools, besides their mounts.
#[derive(Default, Serialize)]
pub struct HostTools {
    /// The programs on the caller's `PATH` that are not mounted, by name, for hints.
    pub unmounted_programs: BTreeMap<String, PathBuf>,
    /// The entries of the caller's `PATH` that were dropped because a command can write them, for hints.
    pub writable_search_path: Vec<PathBuf>,
    /// Created in the sandbox's home before a command starts: a symlink to the value, or a directory for `None`.
    pub home_entries: BTreeMap<PathBuf, Option<PathBuf>>,
}

impl Plan {
    /// `mounts_toolchains` is `filesystem.toolchains`.
    pub(super) fn add_host_tools(
        &mut self,
        client: &Variables,
        search_path: &[PathBuf],
        account_home: &Path,
        mounts_toolchains: bool,
    ) {
        let requested = client.get("PATH").into_iter().flat_map(std::env::split_paths);
        let is_writable = |path: &PathBuf| self.find_bind(path).is_some_and(|(_, purpose)| purpose.is_writable());
        self.host_tools.writable_search_path = requested.filter(is_writable).collect();
        if mounts_toolchains {
            self.add_toolchains(client, search_path, account_home);
            self.add_playwright_browsers(client);
        } else {
            search_path.iter().for_each(|directory| self.add_single_programs(directory, false));
        }
        self.add_pnpm_store(client, search_path);
    }

    fn add_toolchains(&mut self, client: &Variables, search_path: &[PathBuf], account_home: &Path) {
        let data = self.get_data_home(client);
        let java = get_absolute_path(client, "JAVA_HOME").map(|home| home.join("bin"));
        let directories: Vec<_> = search_path.iter().cloned().chain(java).collect();
        let has_program = |program: &str| directories.iter().any(|directory| directory.join(program).is_file());

        let mut unknown = Vec::new();
        for directory in &directories {
            if !self.is_fully_visible(directory) && !self.add_layout(directory, &data, client, account_home) {
                unknown.push(directory);
            }
        }
        let rustup = get_absolute_path(client, "RUSTUP_HOME").unwrap_or_else(|| self.host_home.join(".rustup"));
        if rustup.join("toolchains").is_dir() && has_program("rustup") {
            self.add_toolchain(&rustup, &["toolchains", "settings.toml"], Some("RUSTUP_HOME"));
            // rustup makes these if it does not find them.
            for directory in ["downloads", "tmp", "update-hashes"] {
                self.files.insert(rustup.join(directory).join(".keep"), Vec::new());
            }
        }
        for (program, store, variable) in TOOL_STORES {
            if data.join(store).is_dir() && has_program(program) {
                self.add_toolchain(&data.join(store), &[""], *variable);
            }
        }
        for directory in unknown {
            self.add_single_programs(directory, true);
        }
    }

    fn get_data_home(&self, client: &Variables) -> PathBuf {
        get_absolute_path(client, "XDG_DATA_HOME").unwrap_or_else(|| self.host_home.join(".local/share"))
    }

    fn add_layout(&mut self, directory: &Path, data: &Path, client: &Variables, account_home: &Path) -> bool {
        let managers = [(data.join("mise"), "MISE_DATA_DIR"), (self.host_home.join(".asdf"), "ASDF_DATA_DIR")];
        if let Some((root, variable)) = managers.iter().find(|(root, _)| directory.starts_with(root)) {
            self.add_toolchain(root, &["installs", "shims", "plugins", "bin", "lib"], Some(variable));
            self.add_tool_versions(client);
            return true;
        }
        // ~/bin/deno must not cause the home directory, or ~/.local, to be mounted as a toolchain.
        let contains_home = |root: PathBuf| {
            [&self.host_home, account_home, data].iter().any(|home| paths::resolve_existing(home).starts_with(&root))
        };
        if let Some(root) = directory.parent()
            && let Some(layout) = LAYOUTS.iter().find(|layout| root.join(layout.marker).exists())
            && !contains_home(paths::resolve_existing(root))
        {
            self.add_toolchain(root, layout.parts, layout.variable);
            if layout.parts == VERSION_MANAGER_PARTS {
                self.disable_rehash_hooks(root);
            }
            return true;
        }
        // An admin's package, such as /opt/tools/bin.
        let package: PathBuf = directory.components().take(3).collect();
        let is_root_owned_and_public =
            |path: &Path| rustix::fs::stat(path).is_ok_and(|it| it.st_uid == 0 && it.st_mode & 0o7 == 0o5);
        let is_package = package.parent() == Some(Path::new("/opt")) && is_root_owned_and_public(&package);
        if is_package {
            self.add_toolchain(&package, &[""], None);
        }
        is_package
    }

    fn disable_rehash_hooks(&mut self, root: &Path) {
        for hook in REHASH_HOOKS.iter().filter_map(|hook| paths::resolve_symlinks(&root.join(hook)).ok()) {
            if self.find_bind(&hook).is_some_and(|(_, purpose)| purpose == BindPurpose::Toolchain) {
                self.override_file(hook, String::new());
            }
        }
    }

    /// From a directory such as ~/.local/bin, adds the known tools and the symlinks to paths that are mounted anyway, if
    /// `mounts_tools` is true. Records the other programs as unmounted.
    fn add_single_programs(&mut self, directory: &Path, mounts_tools: bool) {
        if self.is_fully_visible(directory) {
            return;
        }
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if mounts_tools && SINGLE_FILE_TOOLS.iter().any(|name| entry.file_name() == *name) {
                self.add_toolchain(&path, &[""], None);
            } else if mounts_tools
                && entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(target) = path.canonicalize()
                && self.find_bind(&target).is_some_and(|(_, purpose)| !purpose.is_writable())
            {
                self.symlinks.insert(path, target);
            } else if let Ok(name) = entry.file_name().into_string()
                && path.to_str().is_some()
                && self.host_tools.unmounted_programs.len() < MAX_UNMOUNTED_PROGRAMS
            {
                self.host_tools.unmounted_programs.entry(name).or_insert(path);
            }
        }
    }

    /// Copies the `[tools]` table of mise's settings. The other tables may contain secrets.
    fn add_tool_versions(&mut self, client: &Variables) {
        let settings = self.get_config_home(client).join("mise/config.toml");
        let text = paths::read_small_file(&settings, MAX_SETTINGS_BYTES).ok().and_then(|it| String::from_utf8(it).ok());
        let table = text.and_then(|text| text.parse::<toml::Table>().ok());
        if let Some(tools) = table.and_then(|mut table| table.remove_entry("tools")) {
            let settings = toml::Table::from_iter([tools]).to_string();
            self.files.insert("/sandbox/mise.toml".into(), settings.into());
            self.variables.insert("MISE_GLOBAL_CONFIG_FILE".into(), "/sandbox/mise.toml".into());
        }
        self.variables.insert("MISE_TRUSTED_CONFIG_PATHS".into(), self.workspace.display().to_string());
    }

    fn add_toolchain(&mut self, root: &Path, parts: &[&str], variable: Option<&str>) {
        let home = paths::resolve_existing(&self.host_home);
        for part in parts {
            let requested = if part.is_empty() { root.to_owned() } else { root.join(part) };
            let Ok(resolved) = paths::resolve_symlinks(&requested) else { continue };
            let is_too_broad = home.starts_with(&resolved) || self.workspace.starts_with(&resolved);
            if !is_too_broad && !rootfs::is_reserved_path(&resolved) && !rootfs::is_reserved_path(&requested) {
                // A toolchain that was deleted meanwhile is omitted.
                let _ = self.add_bind_with_alias(&requested, &resolved, BindPurpose::Toolchain);
            }
        }
        for file in CREDENTIAL_FILES.iter().filter_map(|file| paths::resolve_symlinks(&root.join(file)).ok()) {
            self.hide_path(&file, "a toolchain's settings may hold credentials");
        }
        self.variables.extend(variable.map(|name| (name.to_owned(), root.display().to_string())));
    }
}

fn get_absolute_path(client: &Variables, name: &str) -> Option<PathBuf> {
    client.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

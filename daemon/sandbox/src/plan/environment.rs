//! The variables that every command starts with. Nothing is inherited.

use std::path::{Path, PathBuf};

use super::{HOME, Plan};
use paddock_messages::{AccountNames, Variables};
use paddock_sys::paths;

/// The variables that are copied from the client. `*` matches any suffix.
const CLIENT_VARIABLES: &[&str] = &["TERM", "TZ", "LANG", "LANGUAGE", "LC_*", "RUSTUP_TOOLCHAIN", "PYENV_VERSION"];

const SYSTEM_PATH: &[&str] = &["/usr/local/bin", "/usr/bin", "/bin"];

/// Where package managers install programs in the sandbox's home. They come last in `PATH`, so that one command cannot
/// shadow `ls` for the next.
const HOME_PATH: &[&str] = &[".local/bin", ".cargo/bin", "go/bin"];

const MAX_PATH_ENTRIES: usize = 128;

impl Plan {
    /// The caller's `PATH`, without directories that a command can write.
    pub(super) fn build_search_path(&self, client: &Variables) -> Vec<PathBuf> {
        let mut directories: Vec<PathBuf> = Vec::new();
        let requested = client.get("PATH").into_iter().flat_map(|path| path.split(':')).take(MAX_PATH_ENTRIES);
        for directory in requested.chain(SYSTEM_PATH.iter().copied()).map(Path::new) {
            let is_read_only = |path: &Path| self.find_bind(path).is_none_or(|(_, purpose)| !purpose.is_writable());
            if directory.is_absolute()
                && !directories.iter().any(|known| known == directory)
                && is_read_only(directory)
                && paths::resolve_symlinks(directory).is_ok_and(|resolved| is_read_only(&resolved))
            {
                directories.push(directory.components().collect());
            }
        }
        directories
    }

    pub(super) fn get_config_home(&self, client: &Variables) -> PathBuf {
        let requested = client.get("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        requested.unwrap_or_else(|| self.host_home.join(".config"))
    }

    pub(super) fn add_environment(&mut self, client: &Variables, search_path: Vec<PathBuf>, names: &AccountNames) {
        let home = Path::new(HOME);
        let visible = search_path.into_iter().filter(|directory| self.is_partly_visible(directory));
        let path: Vec<_> = visible.chain(HOME_PATH.iter().map(|directory| home.join(directory))).collect();
        let path: Vec<_> = path.iter().map(|directory| directory.to_string_lossy()).collect();
        let java = client.get("JAVA_HOME").filter(|java| self.is_partly_visible(Path::new(java))).cloned();

        let mut set = |name: &str, value: &str| self.variables.insert(name.into(), value.into());
        set("PATH", &path.join(":"));
        set("HOME", HOME);
        set("USER", &names.user);
        set("LOGNAME", &names.user);
        set("SHELL", "/bin/bash");
        set("LANG", "C.UTF-8");
        set("PADDOCK_SANDBOX", "1");
        // The toolchain itself is read-only.
        set("NPM_CONFIG_PREFIX", &format!("{HOME}/.local"));
        // An update check would prompt for approval of a host that the task does not need.
        set("NPM_CONFIG_UPDATE_NOTIFIER", "false");
        set("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        // uv's cache is on another mount than the workspace, so each attempt at a hard link would fail with a warning.
        set("UV_LINK_MODE", "copy");
        if let Some(java) = java {
            set("JAVA_HOME", &java);
        }
        if self.caller_is_root {
            // tar sees uid 0 and would try to `chown` the extracted files.
            set("TAR_OPTIONS", "--no-same-owner");
        }
        for (name, value) in client {
            if CLIENT_VARIABLES.iter().any(|pattern| paddock_policy::matches_wildcard(pattern, name)) {
                set(name, value);
            }
        }
        self.add_mirrors(client);
    }

    /// Whether the rootfs contains `directory` or one of its entries.
    fn is_partly_visible(&self, directory: &Path) -> bool {
        self.is_fully_visible(directory)
            || self.binds.keys().chain(self.symlinks.keys()).any(|path| path.parent() == Some(directory))
    }

    /// Whether `directory` is in a bind mount, or below a planned symlink such as `/bin`.
    pub(super) fn is_fully_visible(&self, directory: &Path) -> bool {
        self.find_bind(directory).is_some() || directory.ancestors().any(|link| self.symlinks.contains_key(link))
    }
}

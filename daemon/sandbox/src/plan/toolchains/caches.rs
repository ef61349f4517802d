//! Lets tools that keep state in the caller's home work with the sandbox's home.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::get_absolute_path;
use crate::plan::{HOME, Plan};
use crate::rootfs;
use paddock_messages::Variables;
use paddock_sys::paths;

const PLAYWRIGHT_CACHE: &str = "ms-playwright";
/// Only a downloaded browser has this file. The cache also holds browser profiles, with their cookies.
const PLAYWRIGHT_MARKER: &str = "INSTALLATION_COMPLETE";

const PNPM_STATE_FILE: &str = "node_modules/.modules.yaml";
const MAX_PNPM_STATE_BYTES: usize = 16 << 20;

impl Plan {
    /// Mounts each browser that Playwright has downloaded, and links it into the sandbox's own cache. That cache stays
    /// writable, so `playwright install` can add other versions.
    pub(super) fn add_playwright_browsers(&mut self, client: &Variables) {
        let cache_home = get_absolute_path(client, "XDG_CACHE_HOME").unwrap_or_else(|| self.host_home.join(".cache"));
        let cache = get_absolute_path(client, "PLAYWRIGHT_BROWSERS_PATH").unwrap_or(cache_home.join(PLAYWRIGHT_CACHE));
        // A command could have replaced a writable path with a symlink to anywhere.
        if self.find_bind(&cache).is_some_and(|(_, purpose)| purpose.is_writable()) {
            return;
        }
        for entry in fs::read_dir(&cache).into_iter().flatten().flatten() {
            let browser = entry.path();
            if browser.to_str().is_some()
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && browser.join(PLAYWRIGHT_MARKER).is_file()
            {
                self.add_toolchain(&browser, &[""], None);
                let link = Path::new(HOME).join(".cache").join(PLAYWRIGHT_CACHE).join(entry.file_name());
                self.host_tools.home_entries.insert(link, Some(browser));
            }
        }
    }

    /// pnpm refuses to change a `node_modules` that was installed from a store at another path. So the sandbox's own
    /// store appears at the path of the host's, which stays unmounted.
    pub(super) fn add_pnpm_store(&mut self, client: &Variables, search_path: &[PathBuf]) {
        let get_default_store = || {
            let pnpm_home = get_absolute_path(client, "PNPM_HOME").unwrap_or(self.get_data_home(client).join("pnpm"));
            let uses_pnpm = self.workspace.join("pnpm-lock.yaml").exists()
                || search_path.iter().any(|directory| directory.join("pnpm").exists());
            uses_pnpm.then(|| pnpm_home.join("store"))
        };
        let Some(store) = self.read_recorded_pnpm_store().or_else(get_default_store) else { return };
        let Some(text) = store.to_str().map(String::from) else { return };
        match self.find_bind(&store) {
            Some((_, purpose)) if purpose.is_writable() => {}
            None if !self.conflicts_with_plan(&store, search_path) => {
                let own_store = Path::new(HOME).join(".local/share/pnpm/store");
                self.host_tools.home_entries.insert(own_store.clone(), None);
                self.symlinks.insert(store, own_store);
            }
            _ => return,
        }
        self.variables.insert("pnpm_config_store_dir".into(), text);
    }

    /// The store from which the workspace's `node_modules` was installed. A command can write that record, so only the
    /// path of an existing store is accepted.
    fn read_recorded_pnpm_store(&self) -> Option<PathBuf> {
        let content = paths::read_small_file(&self.workspace.join(PNPM_STATE_FILE), MAX_PNPM_STATE_BYTES).ok()?;
        // The file is YAML, or JSON with one key on each line.
        let versioned = str::from_utf8(&content).ok()?.lines().find_map(|line| {
            let value = line.trim_start_matches([' ', '"']).strip_prefix("storeDir")?;
            Some(Path::new(value.trim_matches([':', ' ', '"', '\'', ','])))
        })?;
        let is_normalized = versioned.is_absolute() && !versioned.components().any(|it| it == Component::ParentDir);
        let has_version = versioned.file_name()?.to_str()?.strip_prefix('v')?.parse::<u32>().is_ok();
        (is_normalized && has_version && versioned.join("files").is_dir())
            .then(|| versioned.parent().map(Path::to_owned))?
    }

    /// Whether a symlink at `path` could shadow a program, or would overlap a path that the sandbox creates.
    fn conflicts_with_plan(&self, path: &Path, search_path: &[PathBuf]) -> bool {
        let mut planned = self.binds.keys().chain(self.symlinks.keys()).chain(self.files.keys()).chain(search_path);
        rootfs::is_reserved_path(path)
            || path.starts_with("/dev")
            // `PNPM_HOME`, which contains the default store, is often on `PATH`.
            || !path.ends_with("store") && search_path.iter().any(|directory| path.parent() == Some(directory))
            || planned.any(|planned| planned.starts_with(path))
            || self.is_fully_visible(path)
    }
}

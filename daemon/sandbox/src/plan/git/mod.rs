//! What git needs from outside the workspace: the user's settings, and a worktree's git directory.

mod host_config;
mod layout;
mod user_config;

use std::path::{Path, PathBuf};

pub use self::layout::LinkedGit;
use self::user_config::UserConfig;
use super::Plan;
use paddock_messages::Variables;
use paddock_workspace::git::{config, sandbox_config};

const SYSTEM_CONFIG: &str = "/etc/gitconfig";

const IDENTITY_VARIABLES: &[&str] =
    &["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];

impl Plan {
    pub(super) fn add_git(&mut self, client: &Variables, reserved: &[PathBuf]) {
        self.add_linked_git(reserved);
        let directory = self.get_config_home(client).join("git");
        let default_files = vec![directory.join("config"), self.host_home.join(".gitconfig")];
        self.host_git = host_config::scan_host_config(self, client, default_files.clone());
        let (git_dir, common_dir) = self.inspect_repository();

        let get_override = |name| client.get(name).map(|path| vec![self.workspace.join(path)]);
        // Such as Homebrew's or conda's git. `SYSTEM_CONFIG` is in the sandbox, so it is included as a whole.
        let prefix_files = || self.host_git.prefixes.iter().map(|prefix| prefix.join("etc/gitconfig")).collect();
        let mut files = get_override("GIT_CONFIG_SYSTEM").unwrap_or_else(prefix_files);
        files.retain(|file| file != Path::new(SYSTEM_CONFIG));
        files.extend(get_override("GIT_CONFIG_GLOBAL").unwrap_or(default_files));

        let mut user_config = UserConfig::new(self, &git_dir, &common_dir);
        let system_entries = user_config.copy_entries(Path::new(SYSTEM_CONFIG), true);
        let mut entries: Vec<_> = files.iter().flat_map(|file| user_config.copy_entries(file, true)).collect();
        entries.extend(host_config::parse_environment(client).into_iter().filter(user_config::is_copied));
        user_config.copy_rule_files(&directory);

        let is_lfs_filter = |entry: &config::Entry| entry.format_name() == "filter.lfs.process";
        let has_lfs_filter = system_entries.iter().chain(&entries).any(is_lfs_filter);
        let user_settings = [format!("[include]\n\tpath = {SYSTEM_CONFIG}\n").into(), config::write(&entries)].concat();
        let files = sandbox_config::generate_files(&user_settings, has_lfs_filter);
        self.files.extend(files.map(|(path, content)| (path.into(), content)));
        self.variables.insert("GIT_CONFIG_SYSTEM".into(), sandbox_config::CONFIG.into());
        let identity = IDENTITY_VARIABLES.iter().filter_map(|name| client.get_key_value(*name));
        self.variables.extend(identity.map(|(name, value)| (name.clone(), value.clone())));
    }
}

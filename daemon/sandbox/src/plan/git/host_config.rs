//! Records the git configuration that lies outside the sandbox, which the supervisor cannot read.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use rustix::fs::OFlags;

use super::SYSTEM_CONFIG;
use crate::plan::Plan;
use paddock_messages::Variables;
use paddock_sys::paths;
use paddock_workspace::git::config::{self, Entry};
use paddock_workspace::git::host::{self, HostConfig, Repository};
use paddock_workspace::git::references::{self, ConfigSource, ReferenceKind};
use paddock_workspace::git::{self, redact, remotes};

/// How many entries of a writable directory are checked for a repository.
const MAX_CHILD_ENTRIES: usize = 512;

/// Environment variables, and the config keys that they override.
const VARIABLE_KEYS: &[(&str, &str)] = &[
    ("GIT_ASKPASS", "core.askpass"),
    ("GIT_EDITOR", "core.editor"),
    ("GIT_EXTERNAL_DIFF", "diff.external"),
    ("GIT_PAGER", "core.pager"),
    ("GIT_PROXY_COMMAND", "core.gitproxy"),
    ("GIT_SEQUENCE_EDITOR", "sequence.editor"),
    ("GIT_SSH", "core.sshcommand"),
    ("GIT_SSH_COMMAND", "core.sshcommand"),
    ("GIT_TEMPLATE_DIR", "init.templatedir"),
];

/// `global_files` are the user's config files. They count even if `client` overrides them, as it may not next time.
pub(super) fn scan_host_config(plan: &Plan, client: &Variables, mut global_files: Vec<PathBuf>) -> HostConfig {
    let mut scanner = HostConfigScanner { plan, config: HostConfig::default() };
    scanner.scan_search_path(client.get("PATH").map_or("", String::as_str));
    global_files.push(SYSTEM_CONFIG.into());
    global_files.extend(scanner.config.prefixes.iter().map(|prefix| prefix.join("etc/gitconfig")));
    let overrides = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(|name| client.get(name));
    global_files.extend(overrides.filter(|path| !path.is_empty()).map(|path| plan.workspace.join(path)));
    // git too skips a config in a directory that it may not search.
    global_files.retain(|file| !file.symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied));

    let environment: Vec<_> = parse_environment(client).into_iter().filter(references::is_relevant).collect();
    scanner.scan_configs(&global_files, &environment, &plan.workspace);
    for (root, _) in plan.binds.iter().filter(|(_, bind)| bind.purpose.is_writable()) {
        let children = fs::read_dir(root).into_iter().flatten().flatten().take(MAX_CHILD_ENTRIES);
        let children = children.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for worktree in root.ancestors().map(Path::to_owned).chain(children.map(|entry| entry.path())) {
            scanner.scan_repository(&worktree, worktree.starts_with(root));
        }
    }
    HostConfig { global_files, environment, ..scanner.config }
}

/// The entries that `git -c`, `GIT_CONFIG_COUNT` and `VARIABLE_KEYS` add.
pub(super) fn parse_environment(client: &Variables) -> Vec<Entry> {
    let numbered = client.iter().filter_map(|(name, key)| {
        let value = client.get(&format!("GIT_CONFIG_VALUE_{}", name.strip_prefix("GIT_CONFIG_KEY_")?))?;
        Entry::from_name(key, value.as_bytes())
    });
    let parameters = client.get("GIT_CONFIG_PARAMETERS").and_then(|text| shlex::split(text)).unwrap_or_default();
    let parameters = parameters.iter().filter_map(|parameter| parameter.split_once('='));
    let requested = VARIABLE_KEYS.iter().filter_map(|(name, key)| Some((*key, client.get(*name)?.as_str())));
    numbered
        .chain(parameters.chain(requested).filter_map(|(key, value)| Entry::from_name(key, value.as_bytes())))
        .collect()
}

struct HostConfigScanner<'a> {
    plan: &'a Plan,
    config: HostConfig,
}

impl HostConfigScanner<'_> {
    fn scan_search_path(&mut self, search_path: &str) {
        self.config.prefixes.push("/usr".into());
        for directory in search_path.split(':').map(Path::new).filter(|directory| directory.is_absolute()) {
            if self.plan.find_bind(directory).is_some_and(|(_, purpose)| purpose.is_writable()) {
                self.config.search_path.push(directory.into());
            } else if let Ok(program) = paths::resolve_symlinks(&directory.join("git")) {
                // A package manager may link the program into a prefix other than its own.
                let prefixes = [directory.parent(), program.ancestors().nth(2)];
                self.config.prefixes.extend(prefixes.into_iter().flatten().map(Path::to_owned));
            }
        }
        self.config.prefixes.sort();
        self.config.prefixes.dedup();
    }

    fn scan_repository(&mut self, worktree: &Path, is_inside_root: bool) {
        let dot_git = worktree.join(".git");
        let caller_uid = if self.plan.caller_is_root { 0 } else { geteuid().as_raw() };
        // git refuses another account's repository, which anybody could create in /tmp.
        let Some(metadata) = dot_git.metadata().ok().filter(|it| is_inside_root || it.uid() == caller_uid) else {
            return;
        };
        let Some(git_dir) = (if metadata.is_dir() { Some(dot_git) } else { git::read_pointer(&dot_git) }) else {
            return;
        };
        let git_dir = self.resolve_path(&git_dir);
        let common_dir = git::read_pointer(&git_dir.join("commondir"));
        let common_dir = common_dir.map_or_else(|| git_dir.clone(), |path| self.resolve_path(&path));
        let repository = Repository { worktree: worktree.into(), git_dir, common_dir };
        self.scan_configs(&repository.list_config_files(), &[], worktree);
        if !is_inside_root || self.plan.find_bind(&repository.common_dir).is_none() {
            self.config.external_repositories.push(repository);
        }
    }

    fn scan_configs(&mut self, files: &[PathBuf], entries: &[Entry], worktree: &Path) {
        for reference in references::collect_references(self, files, entries) {
            if reference.kind != ReferenceKind::Argument || reference.path.is_absolute() {
                self.resolve_path(&worktree.join(reference.path));
            }
        }
    }

    /// Records the symlinks outside the sandbox that `path` passes through.
    fn resolve_path(&mut self, path: &Path) -> PathBuf {
        let has_no_symlink =
            paths::open_without_symlinks(path, OFlags::PATH).map_or_else(|it| paths::is_not_found(&it), |_| true);
        let read_link = |symlink: &Path| {
            let target = (!has_no_symlink).then(|| symlink.read_link().ok())??;
            if self.plan.find_bind(symlink).is_none() {
                self.config.external_symlinks.insert(symlink.into(), target.clone());
            }
            Some(target)
        };
        host::resolve_path(path, read_link).target
    }
}

impl ConfigSource for HostConfigScanner<'_> {
    fn read_config(&mut self, file: &Path, _is_included: bool) -> Vec<Entry> {
        let target = self.resolve_path(file);
        let entries = config::try_read(&target).map_err(|error| error.to_string());
        let select_entry = |entry: Entry| match references::is_relevant(&entry) {
            true => Some(entry),
            false => remotes::get_remote_name(&entry).and_then(|_| redact::redact_entry(&entry)),
        };
        let entries = entries.map(|entries| entries.into_iter().filter_map(select_entry).collect::<Vec<_>>());
        if self.plan.find_bind(&target).is_none() {
            self.config.external_files.insert(target, entries.clone());
        }
        entries.unwrap_or_default()
    }

    fn find_home(&mut self, user: &str) -> Option<PathBuf> {
        let find_home = || match user {
            "" => Some(self.plan.host_home.clone()),
            _ => Some(User::from_name(user).ok()??.dir),
        };
        self.config.homes.entry(user.into()).or_insert_with(find_home).clone()
    }

    fn get_prefixes(&self) -> &[PathBuf] {
        &self.config.prefixes
    }

    fn get_search_path(&self) -> &[PathBuf] {
        &self.config.search_path
    }

    /// The supervisor scans the same files, and reports the same error.
    fn record_error(&mut self, _file: &Path, _cause: &str) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_config_from_each_kind_of_variable() {
        let variables = [
            ("GIT_CONFIG_KEY_0", "core.hooksPath"),
            ("GIT_CONFIG_VALUE_0", "a"),
            ("GIT_CONFIG_PARAMETERS", "'hook.Lint.command'='b c' 'core.pager=d'"),
            ("GIT_SSH_COMMAND", "e"),
        ];
        let entries =
            parse_environment(&variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        let expected = "[core]\nhookspath=a\n[hook \"Lint\"]\ncommand=b c\n[core]\npager=d\nsshcommand=e\n";
        assert_eq!(String::from_utf8(config::write_compact(&entries)).unwrap(), expected);
    }
}

//! Protects git's config files, and the hooks and programs that they name.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::CONFIG_REASON;
use crate::path_protection::collector::Collector;
use crate::path_protection::restrictions::GitRole;
use paddock_workspace::git::config::{self, Entry};
use paddock_workspace::git::host::{self, Repository};
use paddock_workspace::git::references::{self, ConfigSource, Reference, ReferenceKind};
use paddock_workspace::git::remotes;

const TEMPLATE_REASON: &str = "git copies its hooks and settings into each new repository";
const SECRET_FILE_REASON: &str = "git's config names it as a file of credentials";

impl Collector<'_> {
    /// Without a `repository`, only the system's and the user's configs are read, and only absolute paths count.
    pub(super) fn protect_configs(&mut self, repository: Option<&Repository>) {
        let host = &self.rules.plan.host_git;
        let mut files = host.global_files.clone();
        files.extend(repository.into_iter().flat_map(Repository::list_config_files));
        let mut source = SandboxSource {
            collector: self,
            current_file: PathBuf::new(),
            worktrees: Vec::new(),
            remote_entries: Vec::new(),
        };
        let references = references::collect_references(&mut source, &files, &host.environment);

        let mut bases = Vec::new();
        if let Some(Repository { worktree, git_dir, common_dir }) = repository {
            // `core.worktree` in the common config applies to the main checkout only.
            let configured = source.worktrees.iter().filter(|_| git_dir == common_dir).map(|path| git_dir.join(path));
            bases.extend(configured.chain([worktree.clone(), git_dir.clone()]));
            bases.dedup();
        }
        if let Some(repository) = repository {
            let remote_entries = source.remote_entries;
            self.add_savable_configs(repository, &remote_entries);
        }
        for reference in &references {
            if reference.path.is_absolute() {
                self.protect_reference(reference, &reference.path);
            } else {
                bases.iter().for_each(|base| self.protect_reference(reference, &base.join(&reference.path)));
            }
        }
    }

    fn protect_reference(&mut self, Reference { kind, key, .. }: &Reference, path: &Path) {
        let (target, aliases) = self.resolve_on_host(path);
        let is_program = match kind {
            // A command could replace a directory with a program.
            ReferenceKind::Program => !target.is_dir() || self.stat_dependency(&target).is_none(),
            ReferenceKind::Argument => target.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0),
            _ => false,
        };
        for alias in aliases {
            match kind {
                ReferenceKind::HooksDirectory => self.protect_hooks(&alias, true),
                ReferenceKind::TemplateDirectory => {
                    self.protect(&alias, TEMPLATE_REASON, GitRole::Other, true);
                    self.protect_hooks(&alias.join("hooks"), true);
                }
                ReferenceKind::SecretFile => self.hide_git_file(&target, SECRET_FILE_REASON),
                ReferenceKind::Program | ReferenceKind::Argument if is_program => {
                    self.protect(&alias, &format!("git runs it outside the sandbox, as {key}"), GitRole::Other, true);
                }
                ReferenceKind::Program | ReferenceKind::Argument => {}
            }
        }
    }

    /// Returns the target of `path` on the host, and `path` as it reads after each symlink that the sandbox lacks.
    fn resolve_on_host(&self, path: &Path) -> (PathBuf, Vec<PathBuf>) {
        let plan = self.rules.plan;
        let external = &plan.host_git.external_symlinks;
        let read_link = |symlink: &Path| {
            external.get(symlink).cloned().or_else(|| plan.find_bind(symlink).and_then(|_| symlink.read_link().ok()))
        };
        let resolved = host::resolve_path(path, read_link);
        let aliases = resolved.expansions.into_iter().filter(|(symlink, _)| external.contains_key(symlink));
        (resolved.target, [path.to_owned()].into_iter().chain(aliases.map(|(_, alias)| alias)).collect())
    }
}

/// Reads a config from the sandbox if it is there, and otherwise from the plan. Protects each file that it reads.
struct SandboxSource<'c, 'a> {
    collector: &'c mut Collector<'a>,
    current_file: PathBuf,
    /// The values of `core.worktree`.
    worktrees: Vec<PathBuf>,
    /// The entries that name a remote, each with its file.
    remote_entries: Vec<(PathBuf, Entry)>,
}

impl ConfigSource for SandboxSource<'_, '_> {
    fn read_config(&mut self, file: &Path, is_included: bool) -> Vec<Entry> {
        let plan = self.collector.rules.plan;
        let (target, aliases) = self.collector.resolve_on_host(file);
        let is_visible = plan.find_bind(&target).is_some();
        if is_visible {
            self.collector.stat_dependency(&target);
            self.collector.redact_config(&target);
        }
        let describe_error = |cause: &dyn std::fmt::Display| format!("{cause}; repair or remove it");
        let entries = match plan.host_git.external_files.get(&target) {
            Some(entries) => entries.clone().map_err(|cause| describe_error(&cause) + ", and open a new session"),
            None if is_visible => config::try_read(&target).map_err(|cause| describe_error(&cause)),
            None if is_included => Err("a repository includes it from outside the sandbox; add it to the policy's \
                filesystem.read, or open a new session with that repository as the workspace"
                .into()),
            None => Ok(Vec::new()),
        };
        let entries = entries.unwrap_or_else(|cause| {
            self.collector.restrictions.config_errors.insert(target.clone(), cause);
            Vec::new()
        });
        for alias in &aliases {
            self.collector.protect(alias, CONFIG_REASON, GitRole::Config(entries.clone()), is_included);
        }
        let worktrees = entries.iter().filter(|entry| entry.has_name("core", "worktree"));
        self.worktrees.extend(worktrees.map(|entry| config::to_path(&entry.value).to_owned()));
        let remote_entries = entries.iter().filter(|entry| remotes::get_remote_name(entry).is_some());
        self.remote_entries.extend(remote_entries.map(|entry| (target.clone(), entry.clone())));
        self.current_file = file.into();
        entries
    }

    fn find_home(&mut self, user: &str) -> Option<PathBuf> {
        let plan = self.collector.rules.plan;
        let home =
            if user.is_empty() { Some(Some(plan.host_home.clone())) } else { plan.host_git.homes.get(user).cloned() };
        if home.is_none() {
            let cause =
                format!("the home directory ~{user} is unknown in the sandbox; replace it with an absolute path");
            self.collector.restrictions.config_errors.insert(self.current_file.clone(), cause);
        }
        home.flatten()
    }

    fn get_prefixes(&self) -> &[PathBuf] {
        &self.collector.rules.plan.host_git.prefixes
    }

    fn get_search_path(&self) -> &[PathBuf] {
        &self.collector.rules.plan.host_git.search_path
    }

    fn record_error(&mut self, file: &Path, cause: &str) {
        self.collector.restrictions.config_errors.insert(file.into(), format!("{cause}; remove some"));
    }
}

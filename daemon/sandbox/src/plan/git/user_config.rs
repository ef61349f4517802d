//! Copies the parts of the user's git config that decide what a commit contains: identity, filters, ignore rules and
//! attributes.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use crate::plan::{BindPurpose, Plan};
use paddock_sys::paths;
use paddock_workspace::git::config::{self, Entry};
use paddock_workspace::git::{self, host, keys, redact, remotes, sandbox_config};

/// A file that includes itself twice would otherwise be read 2^depth times.
const MAX_INCLUDED_FILES: usize = 64;

pub(super) struct UserConfig<'a> {
    plan: &'a mut Plan,
    /// The git directory of the workspace's repository, and its common directory.
    git_dir: &'a Path,
    common_dir: &'a Path,
    included_count: usize,
    /// The `core` settings that name a file and apply to the workspace's repository.
    file_settings: Vec<Entry>,
}

impl<'a> UserConfig<'a> {
    pub fn new(plan: &'a mut Plan, git_dir: &'a Path, common_dir: &'a Path) -> Self {
        Self { plan, git_dir, common_dir, included_count: 0, file_settings: Vec::new() }
    }

    /// Returns the entries of `file` for the sandbox. A conditional include gets a generated file, so that git evaluates
    /// its condition for each repository. `is_active`: `file` applies to the workspace's repository.
    pub fn copy_entries(&mut self, file: &Path, is_active: bool) -> Vec<Entry> {
        let (directory, mut copied) = (file.parent().unwrap_or(file), Vec::new());
        for entry in config::read(file) {
            if entry.is_include() && self.included_count < MAX_INCLUDED_FILES {
                self.included_count += 1;
                copied.extend(self.copy_include(&entry, directory, is_active));
            } else if entry.has_name("core", "excludesfile") || entry.has_name("core", "attributesfile") {
                self.file_settings.extend(is_active.then_some(entry));
            } else if is_copied(&entry) {
                copied.push(entry);
            }
        }
        copied
    }

    fn copy_include(&mut self, include: &Entry, directory: &Path, is_active: bool) -> Vec<Entry> {
        let file = include.resolve_path(directory, &self.plan.host_home);
        let Some(condition) = &include.subsection else { return self.copy_entries(&file, is_active) };
        let Some((condition, is_met)) = self.translate_condition(&condition.to_str_lossy(), directory) else {
            return Vec::new();
        };
        let copy = format!("{}-{}", sandbox_config::CONFIG, self.included_count);
        let entries = self.copy_entries(&file, is_active && is_met);
        self.plan.files.insert(copy.clone().into(), config::write(&entries));
        let include = Entry { subsection: Some(condition.into()), value: copy.into(), ..include.clone() };
        // The sandbox's URLs have no userinfo, so the pattern must have none.
        redact::redact_entry(&include).into_iter().collect()
    }

    /// Returns the condition for the sandbox, and whether the workspace's repository meets it now. `None` if no
    /// repository in the sandbox can.
    fn translate_condition(&self, condition: &str, directory: &Path) -> Option<(String, bool)> {
        if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
            let urls = config::read(&self.common_dir.join("config")).into_iter().filter(remotes::is_remote_url);
            let urls: Vec<BString> = urls.map(|entry| entry.value).collect();
            return Some((
                condition.into(),
                urls.iter().any(|url| config::matches_pattern(pattern, false, config::to_path(url))),
            ));
        }
        let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
            return Some((condition.into(), false));
        };
        let mut pattern = match pattern.split_once('/') {
            Some(("~", rest)) => format!("{}/{rest}", self.plan.host_home.display()),
            Some((".", rest)) => format!("{}/{rest}", directory.display()),
            Some(("", _)) => pattern.to_owned(),
            _ => format!("**/{pattern}"),
        };
        pattern += if pattern.ends_with('/') { "**" } else { "" };
        let literal = &pattern[..pattern.find(['*', '?', '[', '\\']).unwrap_or(pattern.len())];
        if let Some((prefix, _)) = literal.rsplit_once('/').filter(|(prefix, _)| !prefix.is_empty()) {
            // The sandbox has neither the user's home nor its symlinks.
            let resolved = paths::resolve_existing(Path::new(prefix));
            let overlaps = |path: &PathBuf| path.starts_with(&resolved) || resolved.starts_with(path);
            let mut binds = self.plan.binds.iter().filter(|(_, bind)| bind.purpose != BindPurpose::System);
            if kind == "gitdir" && !binds.any(|(path, _)| overlaps(path)) {
                return None;
            }
            pattern = format!("{}{}", resolved.display(), &pattern[prefix.len()..]);
        }
        Some((format!("{kind}:{pattern}"), config::matches_pattern(&pattern, kind != "gitdir", self.git_dir)))
    }

    /// Copies the global ignore and attributes files, which are in `default_directory` unless the config names others.
    pub fn copy_rule_files(self, default_directory: &Path) {
        let Self { plan, file_settings, .. } = self;
        for (key, name) in [("excludesfile", "ignore"), ("attributesfile", "attributes")] {
            let file = match file_settings.iter().rfind(|entry| entry.key == key) {
                Some(entry) => entry.resolve_path(&plan.workspace, &plan.host_home),
                None => default_directory.join(name),
            };
            let content = paths::read_small_file(&file, git::MAX_FILE_BYTES).ok().filter(|_| {
                // A command could have made this symlink, to any file of the user's.
                let is_writable = |path: &Path| plan.find_bind(path).is_some_and(|(_, purpose)| purpose.is_writable());
                let symlinks = host::resolve_path(&file, |path| path.read_link().ok()).expansions;
                !symlinks.iter().any(|(symlink, _)| is_writable(symlink))
            });
            let content = content.unwrap_or_default();
            plan.files.insert(Path::new(sandbox_config::RULES).join(name), content);
        }
    }
}

/// Filters and merge drivers name programs, which then run in the sandbox. A command with a credential is omitted.
pub(super) fn is_copied(entry: &Entry) -> bool {
    let is_driver = ["filter", "merge"].contains(&&*entry.section) && entry.subsection.is_some();
    (keys::is_preference(entry) || is_driver || entry.section == "lfs")
        && redact::redact_entry(entry).as_ref() == Some(entry)
}

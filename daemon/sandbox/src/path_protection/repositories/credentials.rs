//! Finds the git metadata that holds credentials.

use std::fs::FileType;
use std::path::Path;

use bstr::ByteSlice;
use paddock_policy::secrets::find_secrets;

use super::list_entries;
use crate::path_protection::collector::Collector;
use crate::path_protection::restrictions::{GitRole, HiddenPath, Redaction, RefStack};
use crate::path_protection::stamp::FileIdentity;
use crate::plan::BindPurpose;
use paddock_sys::paths;
use paddock_workspace::git::host::Repository;
use paddock_workspace::git::redact::{self, Format};
use paddock_workspace::git::ref_stack::{self, StackDirectory, TABLE_LIST};
use paddock_workspace::git::{self, config};

const UNREADABLE_REASON: &str = "it could not be checked for credentials";
const REDACTED_REASON: &str = "it holds a credential";
const BARE_REPOSITORY_REASON: &str = "it identifies a repository whose config holds a credential";

/// The suffixes of the copies of a config that git, editors, users and the quarantine create.
const COPY_SUFFIXES: &[&str] = &[".lock", "~", ".backup", ".bak", ".old", ".orig", ".save", ".set-aside"];

impl Collector<'_> {
    /// `file` is free of symlinks.
    pub(super) fn redact_config(&mut self, file: &Path) {
        if self.restrictions.redactions.contains_key(file) {
            return;
        }
        // Listed even without a credential, so that one that the host adds is redacted for a running job.
        self.restrictions.redactions.insert(file.into(), Redaction { format: Format::Config, version: None });
        self.redact_file(file, Format::Config);
        let Some((directory, name)) = file.parent().zip(file.file_name()) else { return };
        if !file.exists() || self.rules.plan.find_bind(file).is_some_and(|(_, purpose)| purpose == BindPurpose::System)
        {
            return;
        }
        for sibling in list_entries(directory, FileType::is_file) {
            let suffix = sibling.file_name().and_then(|it| it.as_encoded_bytes().strip_prefix(name.as_encoded_bytes()));
            if suffix.is_some_and(|suffix| COPY_SUFFIXES.iter().any(|known| suffix.ends_with_str(known))) {
                self.redact_file(&sibling, Format::Config);
            }
        }
    }

    pub(super) fn redact_repository(&mut self, Repository { worktree, git_dir, .. }: &Repository) {
        // `git pull URL` writes its arguments to the reflogs of `HEAD` and of the branch.
        for file in [git_dir.join("FETCH_HEAD"), git_dir.join("logs/HEAD")] {
            self.stat_dependency(&file);
            self.redact_file(&file, Format::Log);
        }
        let directories = [("logs/refs/heads", Format::Log), ("remotes", Format::Text), ("branches", Format::Text)];
        for (directory, format) in directories {
            let mut pending = vec![git_dir.join(directory)];
            while let Some(directory) = pending.pop() {
                list_entries(&directory, FileType::is_file).iter().for_each(|file| self.redact_file(file, format));
                pending.extend(list_entries(&directory, FileType::is_dir));
            }
        }
        // These are source files, and a redacted copy is read-only, so a mere user name in a URL is left alone.
        for file in [".gitmodules", ".lfsconfig"].map(|name| worktree.join(name)) {
            self.stat_dependency(&file);
            if paths::read_small_file(&file, git::MAX_FILE_BYTES)
                .is_ok_and(|content| !find_secrets(&content).is_empty())
            {
                self.redact_file(&file, Format::Config);
            }
        }
    }

    fn redact_file(&mut self, path: &Path, format: Format) {
        let read_version = || {
            let Some(file) = redact::open_regular_file(path)? else { return Ok(None) };
            let Some(redacted) = redact::read_redacted(&file, format, None)? else { return Ok(None) };
            std::io::Result::Ok(Some((FileIdentity::from_metadata(&file.metadata()?), redacted.original_hash)))
        };
        match read_version() {
            Ok(None) => {}
            Ok(version) => {
                self.stat_dependency(path);
                self.restrictions.redactions.insert(path.into(), Redaction { format, version });
            }
            Err(_) => self.hide_git_file(path, UNREADABLE_REASON),
        }
    }

    /// Returns the encoded value of `HEAD`, if `directory` is a reftable stack.
    pub(super) fn inspect_ref_stack(&mut self, directory: &Path) -> Option<Vec<u8>> {
        self.stat_dependency(&directory.join(TABLE_LIST));
        match StackDirectory::open(directory).ok()?.read_stack() {
            Ok((table_list, mut table)) => {
                if ref_stack::redact_logs(&mut table) {
                    let new = RefStack { table_list, has_credential: true, has_foreign_head: false };
                    self.restrictions.ref_stacks.entry(directory.into()).or_insert(new).has_credential = true;
                }
                return table.refs.remove(b"HEAD".as_slice()).map(|record| record.value);
            }
            Err(error) if paths::is_not_found(&error) => {}
            Err(_) => self.hide_git_file(directory, UNREADABLE_REASON),
        }
        None
    }

    /// The index finds a bare repository by these entries only, so moving one would expose the config.
    pub(super) fn pin_bare_repository(&mut self, git_dir: &Path) {
        let file = git_dir.join("config");
        if self.restrictions.redactions.get(&file).is_some_and(|redaction| redaction.version.is_some())
            && config::read(&file).iter().any(|entry| entry.has_name("core", "bare") && entry.value == "true")
        {
            self.protect(&git_dir.join("HEAD"), BARE_REPOSITORY_REASON, GitRole::Shared, false);
            self.restrictions.pinned.extend(["objects", "refs"].map(|name| git_dir.join(name)));
        }
    }

    /// `path` is free of symlinks.
    pub(super) fn hide_git_file(&mut self, path: &Path, reason: &str) {
        let metadata = self.rules.plan.find_bind(path).and_then(|_| self.stat_dependency(path));
        if let Some(metadata) = metadata.filter(|it| it.is_file() || it.is_dir() && path.ends_with("reftable")) {
            let hidden = HiddenPath::new(reason, FileIdentity::from_metadata(&metadata), metadata.is_dir());
            self.restrictions.hidden.entry(path.into()).or_insert(hidden);
        }
    }

    /// Drops the redactions of hidden paths, pins the ancestors of the others, and excludes their copies from commits.
    pub(super) fn finish_redactions(&mut self) {
        let restrictions = &mut self.restrictions;
        let is_hidden = |path: &Path| path.ancestors().any(|ancestor| restrictions.hidden.contains_key(ancestor));
        restrictions.redactions.retain(|path, _| !is_hidden(path));
        restrictions.ref_stacks.retain(|path, _| !is_hidden(path));

        let files = restrictions.redactions.iter().filter(|(_, redaction)| redaction.version.is_some());
        let files: Vec<_> = files.map(|(path, _)| path.clone()).collect();
        let ancestors = files.iter().chain(restrictions.ref_stacks.keys()).flat_map(|path| path.ancestors().skip(1));
        restrictions.pinned.extend(ancestors.map(Path::to_owned));
        for file in files.iter().filter(|file| file.iter().all(|component| component != ".git")) {
            self.hide_git_file(file, REDACTED_REASON);
        }
    }
}

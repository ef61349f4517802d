//! Gives a command a writable copy of each repository's config, and saves the allowed changes.
//!
//! git replaces its config by rename, which fails on a mount point. It does follow a symlink first, so a symlink to the
//! copy is mounted over the real file. The copy is in the git directory, so that `cp -r` yields a separate repository.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Component, Path};

use rustix::fs::Mode;
use rustix::mount::UnmountFlags;

use crate::path_protection::restrictions::{PathRestrictions, SavableConfigs};
use crate::path_protection::rules::ProtectionRules;
use crate::rootfs::{DIRECTORY_MASK, mounts};
use paddock_sys::paths;
use paddock_workspace::git::redact::{self, Format};
use paddock_workspace::git::remotes::RemoteRules;
use paddock_workspace::git::{MAX_FILE_BYTES, config_update, host};

/// The mount point for the copies. It is an obsolete part of git's layout, so it is empty.
pub const COPY_DIRECTORY: &str = "branches";

pub(super) struct ConfigCopies<'a> {
    git_dir: &'a Path,
    settings: &'a SavableConfigs,
    /// A detached mount of the git directory, without the restrictions.
    real: OwnedFd,
    private: OwnedFd,
    /// The name of each copy, and its content when it was last saved.
    saved: Vec<(&'static str, Vec<u8>)>,
    pub has_changed: bool,
}

impl PathRestrictions {
    /// Must precede the other restrictions. A config that is not in the result still has to be protected.
    pub(super) fn mount_config_copies(&self) -> Vec<ConfigCopies<'_>> {
        self.savable_configs.iter().filter_map(|(git_dir, it)| ConfigCopies::mount(git_dir, it).ok()).collect()
    }
}

impl<'a> ConfigCopies<'a> {
    fn mount(git_dir: &'a Path, settings: &'a SavableConfigs) -> io::Result<Self> {
        let real = mounts::clone_path(git_dir)?;
        let _ = rustix::fs::mkdirat(&real, COPY_DIRECTORY, Mode::from_raw_mode(0o777));
        let mut saved = Vec::new();
        for name in settings.files.keys() {
            let content = config_update::read_file(real.as_fd(), name)?;
            saved.push((*name, redact::redact_file(&content, Format::Config, None).unwrap_or(content)));
        }
        let size = (4 * MAX_FILE_BYTES).to_string();
        let options = [("mode", "0700"), ("size", &size), ("nr_inodes", "64")];
        // Before Linux 6.15 only an attached mount can be cloned. Any directory serves as the temporary mount point.
        mounts::attach_at(mounts::create_file_system("tmpfs", &options)?, DIRECTORY_MASK)?;
        let created = create_mounts(Path::new(DIRECTORY_MASK), &saved);
        rustix::mount::unmount(DIRECTORY_MASK, UnmountFlags::DETACH)?;
        let (private, symlinks) = created?;
        mounts::attach_at(&private, git_dir.join(COPY_DIRECTORY))?;
        for ((name, _), symlink) in saved.iter().zip(symlinks) {
            mounts::attach_at(symlink, git_dir.join(name))?;
        }
        Ok(Self { git_dir, settings, real, private, saved, has_changed: false })
    }

    pub fn contains_path(&self, path: &Path) -> bool {
        self.settings.contains_path(self.git_dir, path)
    }

    /// Saves the changes since the last call. Returns a note for each file that needs one.
    pub fn save_changes(&mut self, rules: &ProtectionRules<'_>) -> Vec<String> {
        let is_guarded_repository = &|url: &Path| is_guarded_repository(rules, self.settings.url_base.as_deref(), url);
        let mut notes = Vec::new();
        for ((name, saved), foreign_remotes) in self.saved.iter_mut().zip(self.settings.files.values()) {
            let remote_rules = RemoteRules { foreign_remotes, is_guarded_repository };
            let content = config_update::read_file(self.private.as_fd(), name);
            if content.as_ref().is_ok_and(|content| content == saved) {
                continue;
            }
            self.has_changed = true;
            let messages = content.and_then(|content| {
                let messages = config_update::save_changes(self.real.as_fd(), name, saved, &content, &remote_rules)?;
                *saved = content;
                Ok(messages.join("; "))
            });
            let messages = messages.unwrap_or_else(|error| format!("the changes were not saved: {error}"));
            if !messages.is_empty() {
                notes.push(format!("{} is protected: {messages}.", rules.format_path(&self.git_dir.join(*name))));
            }
        }
        notes
    }
}

/// Returns detached mounts of a new directory with `files`, and of a symlink to each file.
fn create_mounts(root: &Path, files: &[(&str, Vec<u8>)]) -> io::Result<(OwnedFd, Vec<OwnedFd>)> {
    fs::create_dir(root.join(COPY_DIRECTORY))?;
    let create_file = |(name, content): &(&str, Vec<u8>)| {
        let target = Path::new(COPY_DIRECTORY).join(name);
        io::Write::write_all(&mut File::create_new(root.join(&target))?, content)?;
        symlink(target, root.join(name))?;
        mounts::clone_path(root.join(name))
    };
    let symlinks = files.iter().map(create_file).collect::<io::Result<_>>()?;
    Ok((mounts::clone_path(root.join(COPY_DIRECTORY))?, symlinks))
}

/// Whether the local remote `url` is a repository that is read-only, or whose hooks and config the index finds.
fn is_guarded_repository(rules: &ProtectionRules<'_>, base: Option<&Path>, url: &Path) -> bool {
    // A directory before a `..` could be a symlink on the host.
    let mut rest = url.components().skip_while(|it| matches!(it, Component::ParentDir | Component::CurDir));
    let Some(base) = base.or(url.is_absolute().then_some(url)) else { return false };
    let host::ResolvedPath { target, expansions } = host::resolve_path(&base.join(url), |path| path.read_link().ok());
    // The index skips `.git/objects`.
    rest.all(|component| component != Component::ParentDir)
        && expansions.is_empty()
        && target.iter().all(|name| name != "objects")
        && rules
            .plan
            .find_bind(&target)
            .is_some_and(|(_, it)| !it.is_writable() || rules.get_subject(&target).is_some())
        && ["HEAD", ".git"].iter().any(|name| target.join(name).exists())
}

/// If `path` is a copy of a mounted symlink, replaces it with the file that it points to.
pub fn replace_copied_symlink(path: &Path) -> io::Result<bool> {
    let (git_dir, name) = paths::open_parent(path)?;
    let target = Path::new(COPY_DIRECTORY).join(name);
    if !name.as_encoded_bytes().starts_with(b"config") || path.read_link()? != target {
        return Ok(false);
    }
    let copies = paths::open_entry(&path.with_file_name(COPY_DIRECTORY))?;
    Ok(rustix::fs::renameat(copies, name, git_dir, name).map(|()| true)?)
}

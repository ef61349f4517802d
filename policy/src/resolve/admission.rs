//! Admission checks for an account, a workspace and workspace writes.

use std::path::{Path, PathBuf};

use super::Policy;
use crate::account::expand_tilde;
use crate::decision::{BUILT_IN, Refusal};
use crate::error::escape_text;
use crate::format::keys::Key;

/// These directories and their descendants cannot be a workspace, except inside `PROJECT_AREAS`.
const SYSTEM_TREES: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/proc",
    "/run",
    "/sandbox",
    "/sbin",
    "/snap",
    "/sys",
    "/usr",
    "/var/lib/dpkg",
    "/var/lib/rpm",
    "/var/log",
    "/var/mail",
    "/var/run",
    "/var/spool",
];

/// Directories that contain many projects. A descendant can be a workspace; the directory and its ancestors cannot.
const PROJECT_AREAS: &[&str] = &[
    "/dev/shm",
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/root",
    "/run/media",
    "/srv",
    "/tmp",
    "/usr/local/src",
    "/usr/src",
    "/var/cache",
    "/var/home",
    "/var/lib",
    "/var/opt",
    "/var/tmp",
    "/var/www",
];

impl Policy {
    pub fn admit_account(&self) -> Result<(), Refusal> {
        self.require_permission(Key::Enabled, || {
            format!(
                "the policy does not let the account {} open a session; ask the administrator",
                escape_text(&self.account.name)
            )
        })
    }

    /// Fails if `workspace.writable` is false.
    pub fn admit_write(&self) -> Result<(), Refusal> {
        self.require_permission(Key::Writable, || {
            "the policy keeps the workspace read-only; describe the change instead".into()
        })
    }

    fn require_permission(&self, key: Key, reason: impl Fn() -> String) -> Result<(), Refusal> {
        match self.scalars.get(&key) {
            Some(setting) if setting.value == 0 => Err(Refusal { reason: reason(), rule: setting.origin.to_string() }),
            _ => Ok(()),
        }
    }

    /// `canonical` must have its symlinks resolved. `reserved` are Paddock's socket, state and configuration paths.
    pub(crate) fn admit_workspace(&self, canonical: &Path, reserved: &[PathBuf]) -> Result<(), Refusal> {
        self.admit_directory(canonical, "a workspace", reserved)?;
        self.added_directories.iter().try_for_each(|it| self.admit_directory(&it.path, "an added directory", reserved))
    }

    fn admit_directory(&self, canonical: &Path, role: &str, reserved: &[PathBuf]) -> Result<(), Refusal> {
        let deny = |cause: &str, rule: &str| {
            let reason = escape_text(&format!("{} cannot be {role}: {cause}", canonical.display()));
            Err(Refusal { reason, rule: rule.to_owned() })
        };
        let home = self.account.real_home.as_ref().unwrap_or(&self.account.home);
        if !canonical.is_absolute() {
            return deny("the path is not absolute", BUILT_IN);
        }
        if canonical == home
            || canonical.parent().is_some_and(|parent| ["/home", "/var/home"].map(Path::new).contains(&parent))
        {
            return deny(
                "it is a home directory, which contains keys and settings; use a project directory inside it",
                BUILT_IN,
            );
        }
        if is_system_directory(canonical) {
            return deny("it is a system directory; use a project's own directory", BUILT_IN);
        }
        if home.starts_with(canonical) {
            return deny("it contains your home directory; use a project's own directory", BUILT_IN);
        }
        if let Some(reserved_path) = reserved
            .iter()
            .find(|reserved_path| reserved_path.starts_with(canonical) || canonical.starts_with(reserved_path))
        {
            let cause = format!(
                "it overlaps {}, where Paddock keeps its own files; use another directory",
                reserved_path.display()
            );
            return deny(&cause, BUILT_IN);
        }
        for layer in &self.layers {
            let Some(rule) = layer.get_list_origin(Key::Roots) else { continue };
            let entries = layer.list_items(Key::Roots);
            let expand_root = |root: &str| Some(expand_tilde(&self.account.substitute_user(root)?, home));
            let roots: Vec<_> = entries.iter().filter_map(|root| expand_root(&root.value)).collect();
            if !entries.is_empty() && !roots.iter().any(|root| canonical.starts_with(root)) {
                let roots: Vec<_> = roots.iter().map(|root| root.to_string_lossy()).collect();
                return deny(&format!("workspace.roots accepts only directories in {}", roots.join(", ")), rule);
            }
        }
        Ok(())
    }
}

fn is_system_directory(path: &Path) -> bool {
    let is_in_tree = |tree: &&str| {
        let is_exception = |area: &&str| Path::new(area).starts_with(tree) && path.starts_with(area);
        path.starts_with(tree) && !PROJECT_AREAS.iter().any(is_exception)
    };
    SYSTEM_TREES.iter().any(is_in_tree) || PROJECT_AREAS.iter().any(|area| Path::new(area).starts_with(path))
}

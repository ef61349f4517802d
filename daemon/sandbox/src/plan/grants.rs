//! Plans the bind mounts for the system directories and for the policy's grants.

use std::path::{Path, PathBuf};

use paddock_policy::{AbsolutePattern, Grants, SYSTEM_DIRECTORIES};

use super::{BindPurpose, Plan};
use crate::rootfs;
use paddock_ipc::{Result, ResultExt, SetupError};
use paddock_sys::paths;

impl Plan {
    pub(super) fn add_system(&mut self) {
        for requested in SYSTEM_DIRECTORIES.iter().map(Path::new) {
            // Each host has only some of them.
            let _ = paths::resolve_symlinks(requested)
                .and_then(|resolved| self.add_bind_with_alias(requested, &resolved, BindPurpose::System));
        }
    }

    pub(super) fn add_grants(&mut self, grants: &Grants, reserved: &[PathBuf]) -> Result<()> {
        let writes = grants.write.iter().map(|path| (path, BindPurpose::WriteGrant));
        let mut granted: Vec<_> = writes.chain(grants.read.iter().map(|path| (path, BindPurpose::ReadGrant))).collect();
        granted.sort_by_key(|(path, _)| *path);
        for (requested, purpose) in granted {
            // The path is already writable, and a command could have replaced it with a symlink to anywhere.
            if self.find_bind(requested).is_some_and(|(_, outer)| outer.is_writable()) {
                continue;
            }
            let build_error =
                |reason: &str| SetupError::Invalid(format!("cannot grant {}: {reason}", requested.display()));
            let resolved = match requested.canonicalize() {
                Ok(resolved) => resolved,
                // One policy serves many accounts, and not every one has every directory.
                Err(error) if paths::is_not_found(&error) || error.kind() == std::io::ErrorKind::PermissionDenied => {
                    continue;
                }
                Err(error) => return Err(build_error(&error.to_string())),
            };
            if rootfs::is_reserved_path(&resolved) || rootfs::is_reserved_path(requested) {
                return Err(build_error("the sandbox has its own; grant a narrower directory"));
            }
            let overlaps =
                |reserved_path: &PathBuf| reserved_path.starts_with(&resolved) || resolved.starts_with(reserved_path);
            if purpose.is_writable() && reserved.iter().any(overlaps) {
                return Err(build_error("it overlaps Paddock's socket, state or settings; grant a narrower directory"));
            }
            // A later layer must not escape the base layer's patterns by naming a narrower path, or a symlink.
            let base = grants.find_base(requested).unwrap_or(requested);
            let anchor = paths::resolve_existing(base);
            if !resolved.starts_with(&anchor) {
                return Err(build_error(&format!(
                    "it leads out of {}, which is what the policy grants",
                    base.display()
                )));
            }
            if !reserved.iter().any(|reserved_path| resolved.starts_with(reserved_path)) {
                self.add_bind_with_alias(requested, &resolved, purpose)
                    .map_err(|error| build_error(&error.to_string()))?;
                self.scanned_grants.extend(grants.is_scanned(base).then_some(anchor));
            }
        }
        // Reverse order puts a directory before its ancestors.
        self.scanned_grants.sort_by(|first, second| second.cmp(first));
        self.add_hidden_patterns(&grants.hidden)
    }

    /// Resolves the symlinks in each pattern on the host, because they may not exist in the sandbox.
    fn add_hidden_patterns(&mut self, patterns: &[(String, String)]) -> Result<()> {
        for (text, rule) in patterns {
            let pattern = AbsolutePattern::new(text, rule).context("read filesystem.hidden")?;
            self.hidden_patterns.push((text.clone(), rule.clone()));
            let resolved = paths::resolve_existing(&pattern.base);
            if resolved != pattern.base {
                self.hidden_patterns.push((pattern.replace_base(&resolved), rule.clone()));
            }
        }
        Ok(())
    }
}

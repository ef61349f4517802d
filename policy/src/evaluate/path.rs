//! Evaluation of a session's access to a path. The sandbox enforces the same rules independently.

use std::path::{Path, PathBuf};

use super::{Context, ScriptText, relativize_path};
use crate::account::expand_tilde;
use crate::decision::{Access, BUILT_IN, Decision, Verdict};
use crate::error::{to_excerpt, truncate_escaped};
use crate::format::keys::Key;
use crate::{AbsolutePattern, PathKind, PathMatch, PathRules, PathSubject, Policy, PolicyError, SYSTEM_DIRECTORIES};

/// The entries of a git directory that determine which code git executes.
const GIT_SETTINGS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

pub const SCRATCH_DIRECTORIES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The sandbox's own home directory.
pub const SANDBOX_HOME: &str = "/sandbox/home";

/// Expands a leading `~` as a file tool does, to the sandbox's home.
pub fn expand_tool_path(path: &str) -> PathBuf {
    expand_tilde(path, Path::new(SANDBOX_HOME))
}

impl Policy {
    /// Matches `path` against the patterns, then queries `context`, because symlinks and file content are only visible
    /// in the sandbox. A `path` that ends with `/` is a directory.
    pub(crate) fn evaluate_path(&self, path: &str, context: &mut dyn Context) -> Result<Verdict, PolicyError> {
        let location = relativize_path(&expand_tilde(path, &self.account.home), context.get_workspace());
        let (access, rule, cause) = self.determine_access(&location, path.ends_with('/'), context)?;
        let decision = if access.is_some() { Decision::Allow } else { Decision::Deny };
        Ok(Verdict {
            decision,
            access: access.unwrap_or(Access::Read),
            rule,
            reason: format!("{} {cause}", truncate_escaped(path, 200)),
        })
    }

    /// Returns an `Ask` verdict if `path` matches `workspace.reviewed` and no pattern of `workspace.protected`.
    pub(crate) fn require_review(&self, path: &str, workspace: &Path) -> Option<Verdict> {
        self.admit_write().ok()?;
        let location = relativize_path(&expand_tool_path(path), workspace);
        let absolute = workspace.join(&location);
        if self.evaluate_added_directory(&absolute, workspace).is_some_and(|(access, ..)| access == Some(Access::Read))
        {
            return None;
        }
        let rules = self.get_path_rules().ok()?;
        let entries = location.ancestors().filter(|entry| entry.is_relative());
        let subjects = entries.map(|entry| (PathSubject::Workspace(entry), entry != location));
        let subjects = subjects.chain(self.list_added_subjects(&absolute, false));
        let matches = subjects.filter_map(|(subject, is_dir)| rules.find_subject_protection(subject, is_dir));
        let found = matches.max_by_key(|found| found.kind).filter(|found| found.kind == PathKind::Reviewed)?;
        let reason = format!("{} {}", truncate_escaped(path, 200), describe_match(found));
        Some(Verdict { decision: Decision::Ask, access: Access::Write, rule: found.rule.into(), reason })
    }

    /// The rule of the grant that contains `path`, a file tool's argument, if that is outside the workspace.
    pub(crate) fn find_grant_rule(&self, path: &str, workspace: &Path) -> Option<String> {
        let location = Some(relativize_path(&expand_tool_path(path), workspace)).filter(|it| it.is_absolute())?;
        Some(self.evaluate_outside_workspace(&location, workspace).1).filter(|rule| rule != BUILT_IN)
    }

    fn get_path_rules(&self) -> Result<&PathRules, PolicyError> {
        (**self.path_rules.get_or_init(|| PathRules::new(self.path_patterns()).into())).as_ref().map_err(Clone::clone)
    }

    /// `path` is relative if it is in the workspace.
    fn determine_access(
        &self,
        path: &Path,
        is_dir: bool,
        context: &mut dyn Context,
    ) -> Result<PathAccess, PolicyError> {
        let absolute = context.get_workspace().join(path);
        for (pattern, rule) in &self.grants().hidden {
            let pattern = AbsolutePattern::new(pattern, rule)?;
            if absolute.ancestors().any(|entry| pattern.matches(entry, is_dir || entry != absolute)) {
                return Ok((None, rule.clone(), describe_match(pattern.as_match())));
            }
        }
        let base_access = self.evaluate_added_directory(&absolute, context.get_workspace()).unwrap_or_else(|| {
            if path.is_absolute() {
                self.evaluate_outside_workspace(path, context.get_workspace())
            } else {
                self.evaluate_workspace()
            }
        });
        if base_access.0.is_none() {
            return Ok(base_access);
        }
        let rules = self.get_path_rules()?;
        let grant = self.grants().find_base(path).filter(|root| self.grants().is_scanned(root));
        let subjects = || {
            path.ancestors()
                .filter_map(move |entry| {
                    let subject = match grant {
                        Some(root) => PathSubject::Grant { absolute: entry, relative: entry.strip_prefix(root).ok()? },
                        None => entry.is_relative().then_some(PathSubject::Workspace(entry))?,
                    };
                    Some((subject, is_dir || entry != path))
                })
                .chain(self.list_added_subjects(&absolute, is_dir))
        };
        let hidden = subjects().filter_map(|(it, is_dir)| rules.classify_subject(it, is_dir)).max_by_key(|it| it.kind);
        let protected = subjects().filter_map(|(it, is_dir)| rules.find_subject_protection(it, is_dir));
        let protected = protected.max_by_key(|found| found.kind);

        let content = context.read_script(path);
        if let Some(found) = hidden.filter(|found| !found.kind.is_readable())
            && (found.kind == PathKind::Hidden || !matches!(content, ScriptText::Found(_) | ScriptText::Directory))
        {
            let suffix = protected.map(|it| format!(", and {}", describe_match(it))).unwrap_or_default();
            return Ok((None, found.rule.into(), describe_match(found) + &suffix));
        }
        if let ScriptText::Hidden(cause) = content {
            return Ok((None, BUILT_IN.into(), format!("cannot be read in the sandbox: {cause}")));
        }
        let names: Vec<_> = path.iter().collect();
        let is_git_setting =
            names.windows(2).any(|pair| pair[0] == ".git" && GIT_SETTINGS.iter().any(|name| pair[1] == *name));
        Ok(match protected {
            _ if path.is_absolute() && base_access.0 == Some(Access::Read) => base_access,
            Some(found) => (Some(Access::Read), found.rule.into(), describe_match(found)),
            None if is_git_setting
                && (path.is_relative() || grant.is_some() || self.find_added_directory(path).is_some()) =>
            {
                (Some(Access::Read), BUILT_IN.into(), "is protected, because it determines which code git runs".into())
            }
            None => base_access,
        })
    }

    fn evaluate_workspace(&self) -> PathAccess {
        match self.admit_write() {
            Err(refusal) => (Some(Access::Read), refusal.rule, "is in a workspace that is read-only".into()),
            Ok(_) => {
                (Some(Access::Write), self.get_setting_rule("workspace", "writable"), "is in the workspace".into())
            }
        }
    }

    fn evaluate_outside_workspace(&self, path: &Path, workspace: &Path) -> PathAccess {
        let grants = self.grants();
        for (access, granted, key) in
            [(Access::Write, &grants.write, Key::Write), (Access::Read, &grants.read, Key::Read)]
        {
            if granted.iter().any(|directory| path.starts_with(directory)) {
                let entries = [key, Key::Write].into_iter().flat_map(|key| self.layers[0].list_items(key));
                let mut containing = entries.filter(|entry| {
                    self.account.expand_path(&entry.value).is_some_and(|grant| path.starts_with(grant))
                });
                let rule = containing.next().map_or(BUILT_IN, |entry| &entry.origin);
                return (Some(access), rule.into(), format!("is granted by {key}"));
            }
        }
        if SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory)) {
            let cause = "is part of the system, which commands may read as far as any account may";
            return (Some(Access::Read), BUILT_IN.into(), cause.into());
        }
        // An entry of a scratch directory that leads to a mount holds nothing else.
        let is_scratch = |directory: &Path| SCRATCH_DIRECTORIES.iter().any(|scratch| directory == Path::new(scratch));
        let added = self.added_directories().iter().map(|directory| &directory.path);
        let mut mounts = grants.read.iter().chain(&grants.write).chain(added).map(PathBuf::as_path).chain([workspace]);
        let scratch_entry = path.ancestors().find(|ancestor| ancestor.parent().is_some_and(is_scratch));
        if path.starts_with(SANDBOX_HOME)
            || is_scratch(path)
            || scratch_entry.is_some_and(|entry| !mounts.any(|mount| mount.starts_with(entry)))
        {
            let access = if self.admit_write().is_ok() { Access::Write } else { Access::Read };
            return (
                Some(access),
                BUILT_IN.into(),
                "is the sandbox's own, and not the host's path of that name".into(),
            );
        }
        let cause = if grants.toolchains {
            "is outside the workspace, and not accessible unless it is part of a toolchain on PATH"
        } else {
            "is outside the workspace"
        };
        (None, BUILT_IN.into(), cause.into())
    }
}

fn describe_match(found: PathMatch<'_>) -> String {
    let pattern = to_excerpt(found.pattern);
    match found.kind {
        PathKind::Hidden => format!("is hidden by `{pattern}`"),
        PathKind::Secret => format!("is hidden by `{pattern}`, unless it equals git's copy"),
        PathKind::PossibleKey => {
            format!("is hidden by `{pattern}`, if it contains a private key or another credential")
        }
        PathKind::Protected => format!("is protected by `{pattern}`"),
        PathKind::Reviewed => format!("is protected by `{pattern}`: a change to it needs a person's approval"),
    }
}

/// The access (`None` if denied), the rule and the reason.
type PathAccess = (Option<Access>, String, String);

//! The account that a policy is resolved for, and the expansion of `~` and `${USER}` in paths.

use std::path::{Path, PathBuf};

use crate::paths::normalize;

pub(crate) const USER_PLACEHOLDER: &str = "${USER}";

/// Expands a leading `~` to `home` and normalizes `path`. For a policy entry, use `Account::expand_path`.
pub(crate) fn expand_tilde(path: &str, home: &Path) -> PathBuf {
    let path = Path::new(path);
    normalize(&path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| Path::new("/").join(home).join(rest)))
}

/// The Unix account that a policy is resolved for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub groups: Vec<String>,
    pub home: PathBuf,
    /// The canonical path of `home`, if `home` contains a symlink.
    pub real_home: Option<PathBuf>,
}

impl Account {
    /// An account that matches no `[users.NAME]` or `[groups.NAME]` table.
    pub fn anonymous() -> Self {
        Self { name: String::new(), uid: u32::MAX, groups: Vec::new(), home: "/home/user".into(), real_home: None }
    }

    pub(crate) fn for_group(name: &str) -> Self {
        Self { groups: vec![name.into()], ..Self::anonymous() }
    }

    pub(crate) fn for_user(name: &str) -> Self {
        Self { name: name.into(), ..Self::anonymous() }
    }

    /// Expands a grant or a workspace root. Returns `None`, which grants nothing, if `path` contains `${USER}` and the
    /// account name is not a safe path component.
    pub(crate) fn expand_path(&self, path: &str) -> Option<PathBuf> {
        Some(expand_tilde(&self.substitute_user(path)?, &self.home))
    }

    pub(crate) fn substitute_user(&self, path: &str) -> Option<String> {
        match path.contains(USER_PLACEHOLDER) {
            true => Some(path.replace(USER_PLACEHOLDER, self.get_path_component()?)),
            false => Some(path.to_owned()),
        }
    }

    /// Expands a `filesystem.hidden` pattern. An account name that is not a safe path component becomes `*`, so that
    /// the pattern hides more and never less.
    pub(crate) fn expand_pattern(&self, pattern: &str) -> String {
        let name = self.get_path_component().map_or_else(|| "*".to_owned(), escape_wildcards);
        let home = escape_wildcards(&self.home.to_string_lossy());
        expand_tilde(&pattern.replace(USER_PLACEHOLDER, &name), Path::new(&home)).to_string_lossy().into()
    }

    fn get_path_component(&self) -> Option<&str> {
        let name = if self.name.is_empty() && self.uid == u32::MAX { "user" } else { &self.name };
        let has_syntax = name.contains(|c: char| c.is_control() || "/*?[]{}".contains(c));
        (!has_syntax && !name.trim_matches('.').is_empty()).then_some(name)
    }
}

fn escape_wildcards(text: &str) -> String {
    text.chars().flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

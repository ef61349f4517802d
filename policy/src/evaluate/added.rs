//! The directories that a session adds to its workspace. The workspace's rules apply in each.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::decision::{Access, BUILT_IN};
use crate::{PathSubject, Policy};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AddedDirectory {
    /// Absolute. Free of symlinks once it is part of a `Policy`.
    pub path: PathBuf,
    #[serde(rename = "read_only")]
    pub is_read_only: bool,
}

impl Policy {
    /// `Action::OpenSession` admits each of `directories` as it does the workspace.
    pub fn with_added_directories(mut self, directories: &[AddedDirectory]) -> Self {
        self.added_directories = directories.into();
        self
    }

    pub fn added_directories(&self) -> &[AddedDirectory] {
        &self.added_directories
    }

    /// The innermost added directory that contains the absolute `path`.
    pub fn find_added_directory(&self, path: &Path) -> Option<&AddedDirectory> {
        self.added_directories.iter().filter(|it| path.starts_with(&it.path)).max_by_key(|it| &it.path)
    }

    /// The access, rule and reason for the absolute `path`. `None` unless an added directory determines them.
    pub(super) fn evaluate_added_directory(
        &self,
        path: &Path,
        workspace: &Path,
    ) -> Option<(Option<Access>, String, String)> {
        let directory = self.find_added_directory(path)?;
        let name = directory.path.display();
        Some(match self.admit_write() {
            _ if path.starts_with(workspace) && workspace.starts_with(&directory.path) => return None,
            _ if directory.is_read_only => {
                (Some(Access::Read), BUILT_IN.into(), format!("is in {name}, which was added as read-only"))
            }
            Err(refusal) => (Some(Access::Read), refusal.rule, format!("is in {name}, and the session is read-only")),
            Ok(()) => {
                let rule = self.get_setting_rule("workspace", "writable");
                (Some(Access::Write), rule, format!("is in the added directory {name}"))
            }
        })
    }

    /// The absolute `path` and its ancestors in every added directory, each with whether it is a directory.
    pub(super) fn list_added_subjects<'p>(
        &'p self,
        path: &'p Path,
        is_dir: bool,
    ) -> impl Iterator<Item = (PathSubject<'p>, bool)> {
        self.added_directories.iter().flat_map(move |directory| {
            path.ancestors().map_while(move |absolute| {
                let relative = absolute.strip_prefix(&directory.path).ok()?;
                Some((PathSubject::Added { absolute, relative }, is_dir || absolute != path))
            })
        })
    }
}

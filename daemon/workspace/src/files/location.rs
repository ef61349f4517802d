//! Explains to the model what a path outside the workspace is, and what a change to it means.

use std::path::Path;

use paddock_messages::layout::HOME;
use paddock_messages::undo::{LostPath, Scope};
use paddock_proto::v1::ErrorCode;

use super::resolve::FinalSymlink;
use super::text::format_path;
use super::{FileToolError, FileToolOutput, Result, Workspace};

/// The kind of mount that contains a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    /// The workspace or an added directory, whose changes undo records.
    Journalled,
    /// A host directory that is writable, and that undo does not record.
    HostWritable,
    ReadOnly,
    /// A scratch directory or the sandbox's home, which the host does not share.
    Private,
    /// `/proc` and `/dev`, where a path would name the file worker's own state instead of a command's.
    Kernel,
    Unmounted,
}

impl Workspace<'_> {
    /// `path` is resolved.
    pub(super) fn get_location(&self, path: &Path) -> Location {
        if path.is_absolute() { (self.locate_path)(path) } else { Location::Journalled }
    }

    /// `path` is the resolved form of `input_path`.
    pub(super) fn check_location(&self, input_path: &Path, path: &Path, is_write: bool) -> Result<()> {
        let explanation = match self.get_location(path) {
            Location::Unmounted => {
                let key = if is_write { "write" } else { "read" };
                format!("so the sandbox does not show it. It needs --add-dir, or the policy's filesystem.{key}")
            }
            Location::Kernel => "and file tools do not open /proc or devices. Use run_shell".into(),
            Location::ReadOnly if is_write => {
                "so it is read-only. Write in the workspace or in /tmp, or have it added to the policy's \
                 filesystem.write"
                    .into()
            }
            _ => return Ok(()),
        };
        let text = format!("{} is outside the workspace, {explanation}.", format_path(input_path));
        let missing_path = (self.get_location(path) == Location::Unmounted).then(|| input_path.to_owned());
        Err(FileToolError { missing_path, ..FileToolError::new(ErrorCode::OutsideWorkspace, text) })
    }

    /// The paths of a file tool's `scope` that it may write, and that are in a host directory without a journal.
    pub fn list_unjournalled_paths(&self, scope: &Scope) -> Vec<LostPath> {
        let find_target = |path: &str| {
            [FinalSymlink::NoFollow, FinalSymlink::Follow].into_iter().find_map(|final_symlink| {
                let target = self.resolve_writable(path, final_symlink).ok()?.path;
                (self.get_location(&target) == Location::HostWritable).then_some(target)
            })
        };
        let paths = match scope {
            Scope::Workspace => Vec::new(),
            Scope::Files(paths) => paths.iter().collect(),
            Scope::Tree(path) => vec![path],
            Scope::Move { from, to } => vec![from, to],
        };
        let reason = "outside the workspace and its added directories";
        let targets = paths.into_iter().filter_map(|path| find_target(path));
        targets.map(|path| LostPath { path: format_path(&path).to_string(), reason: reason.into() }).collect()
    }

    pub(super) fn report_outside_changes(&self, mut output: FileToolOutput) -> FileToolOutput {
        for path in output.changed_files.iter().map(Path::new) {
            if self.get_location(path) == Location::HostWritable {
                output.text +=
                    &format!(" {} is outside the workspace, so this change cannot be undone.", format_path(path));
            }
            if path.starts_with(HOME) {
                *output.home_bytes.get_or_insert(0) += path.symlink_metadata().map_or(0, |metadata| metadata.len());
            }
        }
        // Like a command's, the list has only the changes that `diff` and `undo` know.
        output.changed_files.retain(|path| self.get_location(Path::new(path)) == Location::Journalled);
        output
    }
}

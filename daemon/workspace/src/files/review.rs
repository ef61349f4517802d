//! Changes to `workspace.reviewed` paths: computed first, shown for approval, and then applied exactly as shown.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use paddock_messages::files::ProposedChange;
use paddock_proto::v1::ErrorCode;

use super::request::{DeleteFile, EditFile, WriteFile};
use super::resolve::ResolvedPath;
use super::text::{self, format_path};
use super::{FileToolError, FileToolOutput, Request, Result, Workspace, diff, edit};

/// Neither limit lets `diff::format_unified_diff` truncate its output.
const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_DIFF_BYTES: usize = 24_000;

impl Workspace<'_> {
    /// Computes what `request` would change, and changes nothing.
    pub fn propose_change(&self, request: &Request) -> Result<ProposedChange, Box<FileToolOutput>> {
        self.compute_change(request).map_err(|error| self.build_output(Err(error)).into())
    }

    /// Fails if the file no longer has the content that the change was computed from.
    pub fn apply_change(
        &self,
        ProposedChange { path, old_content, new_content, .. }: &ProposedChange,
    ) -> FileToolOutput {
        let apply = || {
            let input_path = path.to_string_lossy();
            if self.read_reviewed_file(&self.resolve_reviewed_file(&input_path)?)? != *old_content {
                return Err(FileToolError::for_path(
                    path,
                    "changed while the approval was awaited; nothing was written",
                ));
            }
            match new_content {
                Some(content) => self.with_parent_directories(path, || self.lock_file(path)?.write(content.as_bytes())),
                None => self.delete_file(&DeleteFile { path: input_path.into(), recursive: false }),
            }
        };
        self.build_output(apply())
    }

    fn compute_change(&self, request: &Request) -> Result<ProposedChange> {
        let (Request::WriteFile(WriteFile { path, .. })
        | Request::EditFile(EditFile { path, .. })
        | Request::DeleteFile(DeleteFile { path, .. })) = request
        else {
            let text = "Only write_file, edit_file and delete_file can change a path in workspace.reviewed.";
            return Err(FileToolError::new(ErrorCode::ProtectedPath, text.into()));
        };
        let target = self.resolve_reviewed_file(path)?;
        let (old_content, path) = (self.read_reviewed_file(&target)?, target.path);
        let new_content = match (request, &old_content) {
            (Request::WriteFile(arguments), _) => Some(arguments.content.clone()),
            (Request::EditFile(arguments), old)
                if arguments.old_text.is_empty() && old.as_ref().is_none_or(String::is_empty) =>
            {
                Some(arguments.new_text.clone())
            }
            (_, None) => return Err(FileToolError::not_found(&path)),
            (Request::EditFile(arguments), Some(_)) if arguments.old_text.is_empty() => {
                return Err(FileToolError::for_path(
                    &path,
                    "already exists, and an empty old_text only creates a file",
                ));
            }
            (Request::EditFile(arguments), Some(old)) => {
                Some(String::from_utf8_lossy_owned(edit::replace_text(&path, old.as_bytes(), arguments)?.content))
            }
            _ => None,
        };
        let [old, new] = [&old_content, &new_content].map(|content| content.as_deref().map(str::as_bytes));
        let diff = if old == new { String::new() } else { diff::format_unified_diff(&path, old, new) };
        let is_displayable = |side: &[u8]| !text::is_binary(side) && side.len() <= MAX_FILE_BYTES;
        if diff.len() > MAX_DIFF_BYTES || ![old, new].into_iter().flatten().all(is_displayable) {
            return Err(refuse_review(&path, "the change is binary or too large to show"));
        }
        Ok(ProposedChange { path, diff, old_content, new_content })
    }

    /// Rejects symlinks, because the path that the approver sees must be the file that changes.
    fn resolve_reviewed_file(&self, input_path: &str) -> Result<ResolvedPath> {
        if self.resolve_readable(input_path).is_ok_and(|target| target.is_dir()) {
            return Err(refuse_review(Path::new(input_path), "a change to a whole directory has no diff"));
        }
        let target = self.resolve_file_for_write(input_path)?;
        if target.has_aliases() {
            Err(refuse_review(Path::new(input_path), "the path has a symlink in it"))
        } else {
            Ok(target)
        }
    }

    fn read_reviewed_file(&self, target: &ResolvedPath) -> Result<Option<String>> {
        if target.is_missing() {
            return Ok(None);
        }
        let file = self.open_file(target)?;
        // The change would also apply to the other hard link, which the approver does not see.
        if file.metadata.nlink() > 1 {
            return Err(refuse_review(&target.path, "the file has another hard link"));
        }
        let content = file
            .read_content(MAX_FILE_BYTES as u64)
            .map_err(|error| FileToolError::from_io("read", &target.path, error))?;
        let content = content.and_then(|bytes| String::from_utf8(bytes).ok());
        content.map(Some).ok_or_else(|| refuse_review(&target.path, "the file is not UTF-8 text of at most 256 KiB"))
    }
}

fn refuse_review(path: &Path, cause: &str) -> FileToolError {
    let text = format!(
        "{} is protected, and {cause}, so nobody can approve it. Describe the change for the user to make.",
        format_path(path)
    );
    FileToolError::new(ErrorCode::ProtectedPath, text)
}

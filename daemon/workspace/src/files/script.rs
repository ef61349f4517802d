//! Reads a file for the script audit.

use std::path::Path;

use paddock_policy::ScriptText;
use paddock_proto::v1::ErrorCode;

use super::{FileToolError, Result, Workspace, retry_on_race, text};

impl Workspace<'_> {
    /// Reads a regular file of at most `limit` bytes.
    pub fn read_script(&self, path: &Path, limit: usize) -> ScriptText {
        retry_on_race(|| self.read_script_text(path, limit)).unwrap_or_else(|failure| match failure.code {
            ErrorCode::NotFound => ScriptText::Missing,
            code if code == ErrorCode::HiddenPath || failure.is_permission_denied => ScriptText::Hidden(failure.text),
            _ => ScriptText::Unavailable(failure.text),
        })
    }

    fn read_script_text(&self, path: &Path, limit: usize) -> Result<ScriptText> {
        // The shell has expanded `path` already, so a leading `~` is a directory of that name.
        let target = self.resolve_visible(&self.root_path.join(path))?;
        // A command's /proc has entries that the file worker's lacks, such as its other descriptors.
        if target.path.starts_with("/proc") {
            return Err(FileToolError::for_path(path, "is in /proc, which differs for each process"));
        }
        if target.is_dir() {
            return Ok(ScriptText::Directory);
        }
        let content = self.open_file(&target)?.read_content(limit as u64);
        Ok(match content.map_err(|error| FileToolError::from_io("read", &target.path, error))? {
            Some(content) => ScriptText::Found(content),
            None => ScriptText::Unavailable(format!("{} is larger than {limit} bytes.", text::format_path(path))),
        })
    }
}

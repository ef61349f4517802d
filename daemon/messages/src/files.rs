//! A file tool's call, as it crosses from the broker to the file worker.
//!
//! The doc comments on the argument fields are the descriptions that a model sees in the tool schemas.

use std::path::PathBuf;

use paddock_proto::MEMORY_FILES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Linux's `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;
pub const DEFAULT_MAX_RESULTS: usize = 50;
const MAX_NOTE_BYTES: usize = 4096;
const MAX_PATTERN_BYTES: usize = 16 << 10;

/// One call of a file tool.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    ListDir(ListDir),
    ReadFile(ReadFile),
    WriteFile(WriteFile),
    EditFile(EditFile),
    MoveFile(MoveFile),
    DeleteFile(DeleteFile),
    Grep(Grep),
    FindFiles(FindFiles),
    Remember(Remember),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListDir {
    /// Default: the workspace itself.
    #[serde(default)]
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReadFile {
    /// Relative to the workspace, or absolute.
    pub path: String,
    /// First line to read, from 1.
    #[schemars(range(min = 1))]
    pub offset: Option<u64>,
    /// Number of lines.
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
    /// Start each line with its number and a tab, which are not part of the file.
    #[serde(default)]
    pub line_numbers: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WriteFile {
    /// Relative to the workspace, or absolute.
    pub path: String,
    /// The whole file.
    pub content: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EditFile {
    /// Relative to the workspace, or absolute.
    pub path: String,
    /// Text copied from the file. Empty creates a file that does not exist.
    pub old_text: String,
    /// What replaces it.
    pub new_text: String,
    /// Replace every match.
    #[serde(default)]
    pub replace_all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MoveFile {
    /// Relative to the workspace, or absolute.
    pub from: String,
    /// The new path, name included. Missing directories are created.
    pub to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeleteFile {
    /// Relative to the workspace, or absolute.
    pub path: String,
    /// Delete a directory with everything in it.
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Grep {
    /// Literal text within one line, unless regex is true.
    pub pattern: String,
    /// Where to search. Default: the whole workspace.
    #[serde(default)]
    pub path: String,
    /// Read pattern as a regular expression, in ripgrep's syntax.
    #[serde(default)]
    pub regex: bool,
    /// Search only files that match, such as *.py or src/**/*.{c,h}.
    #[serde(default)]
    pub glob: String,
    /// Default: false.
    #[serde(default)]
    pub ignore_case: bool,
    #[schemars(description = format!("Default: {DEFAULT_MAX_RESULTS}."))]
    #[schemars(range(min = 1))]
    pub max_results: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FindFiles {
    /// A glob. *.py matches names at any depth; src/**/*.py matches paths.
    pub pattern: String,
    /// Where to search. Default: the whole workspace.
    #[serde(default)]
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Remember {
    /// One short fact or rule that stands on its own.
    pub text: String,
}

/// What a file tool did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileToolOutput {
    /// For the model, within the output limit.
    pub text: String,
    /// A `paddock.v1.ErrorCode`; 0 is success.
    pub error: i32,
    /// Relative to the workspace, or absolute if outside it.
    pub changed_files: Vec<String>,
    /// For the person: a unified diff, cut if long.
    pub diff: String,
    /// The fields of a `paddock.v1.Page`.
    pub page: Option<(u64, u64)>,
    /// For a successful grep: the number of matching lines that `text` lists.
    pub match_count: Option<u64>,
    /// If the call changed the sandbox's home: the size of what it wrote there, for `limits.home_size`.
    pub home_bytes: Option<u64>,
}

impl FileToolOutput {
    pub fn from_text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn from_change(text: String, paths: &[&std::path::Path], diff: String) -> Self {
        let changed_files = paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        Self { text, changed_files, diff, ..Self::default() }
    }
}

/// A change to a path in `workspace.reviewed`, as a person is shown it.
#[derive(Serialize, Deserialize)]
pub struct ProposedChange {
    pub path: PathBuf,
    /// The whole change. Empty if there is none.
    pub diff: String,
    /// `None` for a file that does not exist.
    pub old_content: Option<String>,
    pub new_content: Option<String>,
}

impl Request {
    /// Whether the call may change the workspace.
    pub fn writes(&self) -> bool {
        matches!(
            self,
            Self::WriteFile(_) | Self::EditFile(_) | Self::MoveFile(_) | Self::DeleteFile(_) | Self::Remember(_)
        )
    }

    /// The paths as given, for the audit record; `.` for one left out.
    pub fn list_paths(&self) -> Vec<&str> {
        match self {
            Self::MoveFile(MoveFile { from, to }) => vec![from, to],
            Self::Remember(_) => MEMORY_FILES.into(),
            Self::ListDir(ListDir { path })
            | Self::ReadFile(ReadFile { path, .. })
            | Self::WriteFile(WriteFile { path, .. })
            | Self::EditFile(EditFile { path, .. })
            | Self::DeleteFile(DeleteFile { path, .. })
            | Self::Grep(Grep { path, .. })
            | Self::FindFiles(FindFiles { path, .. }) => vec![if path.is_empty() { "." } else { path }],
        }
    }

    /// The error names the argument that is empty, too long or out of range.
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::Remember(Remember { text }) => required("text", text.trim(), MAX_NOTE_BYTES),
            Self::ListDir(ListDir { path }) => optional("path", path, MAX_PATH_BYTES),
            Self::ReadFile(ReadFile { path, limit, .. }) => {
                required("path", path, MAX_PATH_BYTES).and(positive("limit", *limit))
            }
            Self::WriteFile(WriteFile { path, .. })
            | Self::EditFile(EditFile { path, .. })
            | Self::DeleteFile(DeleteFile { path, .. }) => required("path", path, MAX_PATH_BYTES),
            Self::MoveFile(MoveFile { from, to }) => {
                required("from", from, MAX_PATH_BYTES).and(required("to", to, MAX_PATH_BYTES))
            }
            Self::Grep(Grep { pattern, path, glob, max_results, .. }) => {
                required("pattern", pattern, MAX_PATTERN_BYTES)?;
                optional("path", path, MAX_PATH_BYTES)?;
                optional("glob", glob, MAX_PATH_BYTES)?;
                positive("max_results", *max_results)
            }
            Self::FindFiles(FindFiles { pattern, path }) => {
                required("pattern", pattern, MAX_PATH_BYTES).and(optional("path", path, MAX_PATH_BYTES))
            }
        }
    }
}

fn required(name: &str, value: &str, max_bytes: usize) -> Result<(), String> {
    if value.is_empty() { Err(format!("`{name}`: it is empty")) } else { optional(name, value, max_bytes) }
}

fn optional(name: &str, value: &str, max_bytes: usize) -> Result<(), String> {
    if value.len() > max_bytes {
        Err(format!("`{name}`: it is longer than {max_bytes} bytes"))
    } else if value.contains('\0') {
        Err(format!("`{name}`: it holds a NUL character"))
    } else {
        Ok(())
    }
}

fn positive(name: &str, value: Option<usize>) -> Result<(), String> {
    if value == Some(0) { Err(format!("`{name}`: it must be 1 or more")) } else { Ok(()) }
}

//! Agent errors. A tool that fails or is refused produces a `ToolResult`, not an error.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] paddock_client::Error),
    /// An invalid base URL, key or conversation name.
    #[error("{0}")]
    Usage(String),
    /// Holds the name of the key's environment variable.
    #[error("set {0}, or pass --base-url for a server of your own")]
    MissingKey(&'static str),
    #[error("other accounts can read {0}: run chmod 600 {0}")]
    InsecureKeyFile(PathBuf),
    #[error("cannot read {path}: {reason}")]
    ReadFile { path: PathBuf, reason: String },
    #[error("cannot write {path}: {reason}")]
    WriteFile { path: PathBuf, reason: String },
    /// A request to the model provider failed and is not retried.
    #[error("{0}")]
    Provider(String),
    /// The conversation does not fit the model's context window.
    #[error("{0}")]
    ContextOverflow(String),
    #[error("the model wrote no summary when the conversation had to be shortened")]
    EmptySummary,
    /// A tool call and its result are not paired.
    #[error("{0}")]
    InvalidHistory(String),
    #[error("the model repeated one failing call of {tool} {count} times")]
    RepeatedFailure { tool: String, count: u32 },
    #[error("the check `{line}` may not run: {reason}")]
    CheckRefused { line: String, reason: String },
}

impl Error {
    pub(crate) fn from_read(path: &Path, reason: impl Display) -> Self {
        Self::ReadFile { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn from_write(path: &Path, reason: impl Display) -> Self {
        Self::WriteFile { path: path.into(), reason: reason.to_string() }
    }
}

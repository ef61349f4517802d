//! Client errors. A tool that fails or is refused produces a `ToolResult`, not an error.

use std::{fmt::Display, io, iter, path::PathBuf};

use nix::sys::signal::Signal;
use tonic::{Code, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{operation}: {error}")]
    Io { operation: String, error: io::Error },
    /// Holds the name of the XDG variable that is unset too.
    #[error("cannot find your home directory: set HOME or {0}")]
    NoHomeDirectory(&'static str),
    #[error("cannot start the private daemon: {0}")]
    DaemonStart(String),
    #[error("the private daemon did not get ready; see {log_path}")]
    DaemonStartTimeout { log_path: PathBuf },
    #[error("cannot load skills, plugins and MCP servers: {0}")]
    LoadExtensions(String),
    /// The daemon rejected one request. The session remains usable.
    #[error("{0}")]
    Rejected(String),
    /// The connection or the session has ended.
    #[error("{0}")]
    Disconnected(String),
    #[error("{0}")]
    Cancelled(CancelReason),
    /// An observer could not write to stdout or stderr.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum CancelReason {
    #[error("interrupted by {0}")]
    Signal(Signal),
    #[error("the time ran out")]
    Deadline,
}

impl Error {
    /// Whether the session cannot be used for further work.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Disconnected(_) | Self::Output(_))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // Only a status that the local transport generated has a source.
        if std::error::Error::source(&status).is_some() {
            return Self::Disconnected(format!("lost the connection to the daemon: {}", root_cause(&status)));
        }
        let message = if status.message().is_empty() { status.code().description() } else { status.message() };
        match status.code() {
            Code::Unavailable | Code::NotFound | Code::Cancelled => Self::Disconnected(message.into()),
            _ => Self::Rejected(message.into()),
        }
    }
}

/// Returns the innermost error of the chain. The outer errors of an HTTP stack only name its layers.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

pub trait IoContext<T> {
    /// Prefixes the error with the `operation` that failed.
    fn context(self, operation: impl Display) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Io { operation: operation.to_string(), error })
    }
}

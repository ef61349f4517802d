//! CLI errors. A tool that fails or is refused produces a `ToolResult`, not an error.

use std::{fmt::Display, io};

use paddock_client::CancelReason;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Invalid arguments or settings.
    #[error("{0}")]
    Usage(String),
    #[error("no model is named: pass --model NAME, set PADDOCK_MODEL, or run `paddock` in a terminal to choose one")]
    MissingModel,

    #[error("{0}")]
    Failed(String),

    /// The connection or the session has ended.
    #[error("{0}")]
    Disconnected(String),

    #[error("{0}")]
    Cancelled(CancelReason),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Error {
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Usage(_) | Self::MissingModel)
    }

    /// Whether the reader has closed the output pipe, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl From<paddock_client::Error> for Error {
    fn from(error: paddock_client::Error) -> Self {
        match error {
            paddock_client::Error::Disconnected(reason) => Self::Disconnected(reason),
            paddock_client::Error::Cancelled(reason) => Self::Cancelled(reason),
            paddock_client::Error::Output(error) => Self::Output(error),
            error => Self::Failed(error.to_string()),
        }
    }
}

impl From<paddock_agent::Error> for Error {
    fn from(error: paddock_agent::Error) -> Self {
        match error {
            paddock_agent::Error::Client(error) => error.into(),
            paddock_agent::Error::Usage(_) | paddock_agent::Error::MissingKey(_) => Self::Usage(error.to_string()),
            error => Self::Failed(error.to_string()),
        }
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        paddock_client::Error::from(status).into()
    }
}

pub trait Context<T> {
    /// Prefixes the error with the `operation` that failed.
    fn context(self, operation: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("{operation}: {error}")))
    }
}

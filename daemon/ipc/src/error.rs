//! Why the daemon, a session or a command's sandbox could not be set up.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum SetupError {
    /// The caller asked for something that cannot be.
    #[error("{0}")]
    Invalid(String),
    /// The host cannot do a step that the sandbox needs.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T, E = SetupError> = std::result::Result<T, E>;

/// Names the step that an error belongs to.
pub trait ResultExt<T>: Sized {
    /// `action` completes "cannot ...".
    fn context(self, action: impl Display) -> Result<T>;

    fn context_with_remedy(self, action: impl Display, remedy: &str) -> Result<T> {
        self.context(action).map_err(|failure| SetupError::Unavailable(format!("{failure}; {remedy}")))
    }
}

impl<T, E: Display> ResultExt<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|error| SetupError::Unavailable(format!("cannot {action}: {error}")))
    }
}

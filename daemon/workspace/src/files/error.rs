//! The error type of the file tools.

use std::io;
use std::path::{Path, PathBuf};

use paddock_messages::text::format_path;
use paddock_proto::v1::ErrorCode;
use rustix::io::Errno;

pub type Result<T, E = FileToolError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct FileToolError {
    pub code: ErrorCode,
    /// The message for the model.
    pub text: String,
    /// Another process changed the path during the call, and the call itself changed nothing.
    pub is_retryable: bool,
    /// A system call failed with `EACCES`.
    pub is_permission_denied: bool,
    /// The path that was not found, for which near matches are suggested.
    pub missing_path: Option<PathBuf>,
}

impl FileToolError {
    pub fn new(code: ErrorCode, text: String) -> Self {
        Self { code, text, is_retryable: false, is_permission_denied: false, missing_path: None }
    }

    /// An error with the message "{path} {predicate}."
    pub fn for_path(path: &Path, predicate: &str) -> Self {
        Self::new(ErrorCode::FileError, format!("{} {predicate}.", format_path(path)))
    }

    pub fn invalid_arguments(text: String) -> Self {
        Self::new(ErrorCode::InvalidArguments, text)
    }

    pub fn outside_workspace(path: &Path) -> Self {
        Self::new(ErrorCode::OutsideWorkspace, format!("{} is outside the workspace.", format_path(path)))
    }

    pub fn not_found(path: &Path) -> Self {
        Self {
            code: ErrorCode::NotFound,
            missing_path: Some(path.to_owned()),
            ..Self::for_path(path, "does not exist")
        }
    }

    pub fn concurrent_change(path: &Path) -> Self {
        Self { is_retryable: true, ..Self::for_path(path, "is being changed by another process; try again") }
    }

    /// A failed system call on a resolved path. `action` is a verb, such as "read".
    pub fn from_io(action: &str, path: &Path, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let build_error =
            |code, cause: &str| Self::new(code, format!("Cannot {action} {}: {cause}.", format_path(path)));
        match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => Self::not_found(path),
            // The path had no symlinks when it was resolved, so a component has been replaced since.
            Some(Errno::LOOP) => {
                let cause = "it keeps turning into a link, which may lead outside the workspace";
                Self { is_retryable: true, ..build_error(ErrorCode::OutsideWorkspace, cause) }
            }
            Some(Errno::ACCESS) => {
                Self { is_permission_denied: true, ..build_error(ErrorCode::FileError, &describe_io_error(&error)) }
            }
            Some(Errno::FBIG) => {
                build_error(ErrorCode::LimitExceeded, "it would be larger than limits.file_size allows")
            }
            _ => build_error(ErrorCode::FileError, &describe_io_error(&error)),
        }
    }
}

/// Describes `error` in lower case, without the error number.
pub fn describe_io_error(error: &io::Error) -> String {
    match error.raw_os_error().map(nix::errno::Errno::from_raw) {
        Some(nix::errno::Errno::ENOTDIR) => "a part of the path is not a directory".to_owned(),
        Some(nix::errno::Errno::EXDEV) => "that would cross into another filesystem".to_owned(),
        Some(errno) => errno.desc().to_lowercase(),
        None => error.to_string(),
    }
}

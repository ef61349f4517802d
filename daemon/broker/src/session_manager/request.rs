//! Validates the paths of an `OpenSessionRequest`.

use std::path::PathBuf;

use paddock_policy::AddedDirectory;
use paddock_proto::v1;

use crate::error::{BrokerError, Result};

/// Each writable one has a recorder process.
const MAX_ADDED_DIRECTORIES: usize = 16;

const MAX_PATH_BYTES: usize = 4096;

pub(super) fn parse_absolute_path(path: &str) -> Result<PathBuf> {
    if path.starts_with('/') && path.len() < MAX_PATH_BYTES && !path.contains('\0') {
        return Ok(path.into());
    }
    Err(BrokerError::InvalidArgument(format!("{path:.200} is not an absolute path of under {MAX_PATH_BYTES} bytes")))
}

pub(super) fn parse_added_directories(directories: &[v1::AddedDirectory]) -> Result<Vec<AddedDirectory>> {
    if directories.len() > MAX_ADDED_DIRECTORIES {
        return Err(BrokerError::InvalidArgument(format!(
            "a session takes at most {MAX_ADDED_DIRECTORIES} added directories, not {}; add their parent directory",
            directories.len()
        )));
    }
    let parse = |it: &v1::AddedDirectory| {
        Ok(AddedDirectory { path: parse_absolute_path(&it.path)?, is_read_only: it.read_only })
    };
    directories.iter().map(parse).collect()
}

//! Loading of a policy file and its sibling `policy.d` directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Document, MAX_POLICY_BYTES};
use crate::error::PolicyError;

/// A file's name and its bytes.
pub type SourceFile = (String, Vec<u8>);

impl Document {
    /// Reads and parses the file at `path`, then `policy.d/*.toml` sorted by name. For drafts: use `check_files` for a
    /// policy that will be enforced.
    pub fn load(path: &Path) -> Result<Vec<Self>, PolicyError> {
        collect_all(Self::read_files(path)?.iter().map(|(name, bytes)| Self::parse(name, bytes)))
    }

    /// Like `parse`, but rejects a blank file.
    pub fn parse_file(name: &str, bytes: &[u8]) -> Result<Self, PolicyError> {
        reject_blank_file(name, bytes)?;
        Self::parse(name, bytes)
    }

    /// Reads the files that `load` parses.
    pub fn read_files(path: &Path) -> Result<Vec<SourceFile>, PolicyError> {
        collect_all(Self::read_each_file(path))
    }

    /// Reads the files that `load` parses, with a separate result for each.
    pub fn read_each_file(path: &Path) -> Vec<Result<SourceFile, PolicyError>> {
        let mut files = vec![read_file(path)];
        match list_drop_in_files(&path.with_file_name("policy.d")) {
            Ok(paths) => files.extend(paths.iter().map(|path| read_file(path))),
            Err(error) => files.push(Err(error)),
        }
        files
    }
}

/// A full disk or an interrupted write leaves an empty file, which is valid TOML without any of the rules.
pub(crate) fn reject_blank_file(name: &str, bytes: &[u8]) -> Result<(), PolicyError> {
    if !str::from_utf8(bytes).is_ok_and(|text| text.chars().all(|c| c.is_whitespace() || c == '\u{feff}')) {
        return Ok(());
    }
    Err(PolicyError::new(name, "the file is empty, so it may have been truncated")
        .with_hint("restore its contents; for a policy without rules, write `version = 1`"))
}

fn collect_all<T>(results: impl IntoIterator<Item = Result<T, PolicyError>>) -> Result<Vec<T>, PolicyError> {
    let mut errors = Vec::new();
    let values = results.into_iter().filter_map(|result| result.map_err(|error| errors.push(error)).ok()).collect();
    PolicyError::combine(errors).map(|()| values)
}

fn list_drop_in_files(directory: &Path) -> Result<Vec<PathBuf>, PolicyError> {
    let listed = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Ok(paths) => paths,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(describe_read_error(directory, &error)),
    };
    // Editors keep lock and swap files under names that start with a dot.
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.ends_with(b".toml") && !name.starts_with(b".")
    });
    paths.sort();
    Ok(paths)
}

fn read_file(path: &Path) -> Result<SourceFile, PolicyError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| describe_read_error(path, &error))?;
    Ok((path.to_string_lossy().into(), bytes))
}

fn describe_read_error(path: &Path, error: &io::Error) -> PolicyError {
    PolicyError::new(&path.to_string_lossy(), format!("cannot be read: {error}"))
}

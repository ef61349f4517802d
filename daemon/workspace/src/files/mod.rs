//! The file tools.
//!
//! The broker parses a [`Request`], and the confined file worker runs it in a [`Workspace`]. Every path goes through
//! `resolve`, which checks it with the [`Guard`]. A resolved path is relative if it is in the workspace, and absolute
//! otherwise. Outside the workspace, the worker's mounts and Landlock ruleset, which are a command's, decide the access.

mod delete;
pub(crate) mod diff;
pub(crate) mod directory;
mod edit;
pub(crate) mod error;
pub(crate) mod ignores;
mod list;
mod location;
mod move_file;
mod near_match;
pub(crate) mod pool;
pub(crate) mod read;
pub(crate) mod resolve;
mod review;
mod script;
mod search;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod write;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub use directory::rename_no_replace;
use error::{FileToolError, Result};
pub use location::Location;
use paddock_messages::files::{self as request, FileToolOutput, Request};
pub(crate) use paddock_messages::text;

/// How often a call is retried because another process changed its path concurrently.
const MAX_RETRIES: usize = 8;

/// The policy's decisions on paths, which are resolved: relative to the workspace, or absolute.
///
/// Each method also checks the ancestors of `path`. It returns `None` to allow, or a message that names the denying
/// rule.
pub trait Guard: Sync {
    /// Why the path may not be read, searched, written, moved, replaced or deleted.
    fn get_hidden_reason(&self, path: &Path, is_dir: bool) -> Option<String>;
    /// Why the path, which need not exist, may not be written.
    fn get_unwritable_reason(&self, path: &Path, is_dir: bool) -> Option<String>;
    /// Why the directory may not be moved or deleted: it contains a hidden or protected path.
    fn get_pinned_reason(&self, path: &Path) -> Option<String>;
}

/// The directory at which the file tools start relative paths.
pub struct Workspace<'a> {
    pub(crate) root: OwnedFd,
    pub(crate) root_path: PathBuf,
    pub(crate) guard: &'a dyn Guard,
    output_limit: usize,
    locate_path: &'a (dyn Fn(&Path) -> Location + Sync),
}

impl<'a> Workspace<'a> {
    /// `root` must be absolute and free of symlinks. `output_limit` is the maximum number of characters in a result.
    pub fn open(root: &Path, guard: &'a dyn Guard, output_limit: usize) -> io::Result<Self> {
        let directory = rustix::fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            root: directory,
            root_path: root.to_owned(),
            guard,
            output_limit,
            locate_path: &|_| Location::Unmounted,
        })
    }

    /// Lets the tools leave the workspace. `locate_path` classifies an absolute path outside it.
    pub fn with_locations(self, locate_path: &'a (dyn Fn(&Path) -> Location + Sync)) -> Self {
        Self { locate_path, ..self }
    }

    /// Runs one tool. An error is returned as an output with an error code.
    pub fn run_tool(&self, request: Request) -> FileToolOutput {
        let result = retry_on_race(|| match &request {
            Request::ListDir(arguments) => self.list_dir(arguments),
            Request::ReadFile(arguments) => self.read_file(arguments),
            Request::WriteFile(arguments) => self.write_file(arguments),
            Request::EditFile(arguments) => self.edit_file(arguments),
            Request::Remember(arguments) => self.remember(arguments),
            Request::MoveFile(arguments) => self.move_file(arguments),
            Request::DeleteFile(arguments) => self.delete_file(arguments),
            Request::Grep(arguments) => self.grep(arguments),
            Request::FindFiles(arguments) => self.find_files(arguments),
        });
        let result = result.map(|output| self.report_outside_changes(output));
        self.build_output(result.map_err(|error| self.add_near_matches(error)))
    }

    fn build_output(&self, result: Result<FileToolOutput>) -> FileToolOutput {
        let mut output = result.unwrap_or_else(|error| FileToolOutput {
            error: error.code.into(),
            ..FileToolOutput::from_text(error.text)
        });
        text::truncate_text(&mut output.text, self.output_limit);
        output
    }
}

fn retry_on_race<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..MAX_RETRIES {
        match attempt() {
            Err(error) if error.is_retryable => {}
            result => return result,
        }
    }
    attempt()
}

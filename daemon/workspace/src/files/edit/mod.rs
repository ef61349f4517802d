//! `edit_file`.

mod closest_match;
mod encoding;
pub(super) mod remember;
mod splice;

use std::path::Path;

use paddock_proto::v1::ErrorCode;

use super::request::EditFile;
use super::text::{count_newlines, format_path};
use super::{FileToolError, FileToolOutput, Result, Workspace, diff};
use encoding::Encoding;
use splice::{Mismatch, Splice};

/// An edit holds the old and the new content in memory.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub(super) struct Replacement {
    pub content: Vec<u8>,
    /// The line on which the first match starts, counted from 1.
    line: usize,
    match_count: usize,
}

impl Workspace<'_> {
    pub(super) fn edit_file(&self, arguments: &EditFile) -> Result<FileToolOutput> {
        let EditFile { path, old_text, new_text, .. } = arguments;
        let target = self.resolve_file_for_write(path)?;
        let path = target.path.as_path();
        if old_text.is_empty() {
            return self.create_file(path, new_text);
        }
        target.require_existing("edit")?;
        let locked_file = self.lock_file(path)?;
        let current = locked_file.current.as_ref().ok_or_else(|| FileToolError::not_found(path))?;
        let old = current.read_content(MAX_FILE_BYTES).map_err(|error| FileToolError::from_io("read", path, error))?;
        let old = old.ok_or_else(|| build_size_error(path, "is"))?;
        let (encoding, old) = Encoding::decode(old);

        let Replacement { content: new, line, match_count } = replace_text(path, &old, arguments)?;
        if new == old {
            return Ok(FileToolOutput::from_text(format!(
                "{} is unchanged: new_text is the same as old_text.",
                format_path(path)
            )));
        }
        let warning = locked_file.save(&encoding.encode(&new))?;
        let matches = if match_count > 1 { format!("{match_count} matches, the first at ") } else { String::new() };
        let text = format!("Edited {} at {matches}line {line}.{warning}", format_path(path));
        Ok(FileToolOutput::from_change(text, &[path], diff::format_unified_diff(path, Some(&old), Some(&new))))
    }

    fn create_file(&self, path: &Path, content: &str) -> Result<FileToolOutput> {
        self.with_parent_directories(path, || {
            let locked_file = self.lock_file(path)?;
            if locked_file.current.as_ref().is_some_and(|current| current.metadata.len() > 0) {
                let advice = "an empty old_text only creates a file. Give the text to replace, or use write_file";
                return Err(FileToolError::for_path(path, &format!("already exists, and {advice}")));
            }
            locked_file.write(content.as_bytes())
        })
    }
}

pub(super) fn replace_text(
    path: &Path,
    content: &[u8],
    EditFile { old_text, new_text, replace_all, .. }: &EditFile,
) -> Result<Replacement> {
    let splice = Splice::find(content, old_text, new_text, *replace_all).map_err(|mismatch| {
        FileToolError::new(ErrorCode::NoUniqueMatch, describe_mismatch(path, content, old_text, mismatch))
    })?;
    let starts: Vec<_> = splice.ranges.iter().map(|range| range.start).collect();
    encoding::check_insertion(path, content, &splice.inserted, &starts)?;
    if splice.inserted.len().saturating_mul(starts.len()) as u64 > MAX_FILE_BYTES {
        return Err(build_size_error(path, "would be"));
    }
    let line = 1 + count_newlines(&content[..splice.first_match]);
    Ok(Replacement { content: splice.apply(content), line, match_count: starts.len() })
}

fn build_size_error(path: &Path, verb: &str) -> FileToolError {
    let text =
        format!("{} {verb} larger than the {} MiB that edit_file takes.", format_path(path), MAX_FILE_BYTES >> 20);
    FileToolError::new(ErrorCode::LimitExceeded, text)
}

fn describe_mismatch(path: &Path, content: &[u8], old_text: &str, Mismatch { count, lines }: Mismatch) -> String {
    let summary = format!("old_text matches {count} places in {}", format_path(path));
    if count == 0 {
        return format!("{summary}; nothing was changed. {}", closest_match::describe_closest_match(content, old_text));
    }
    let ellipsis = if count > lines.len() { ", …" } else { "" };
    let lines = lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    format!(
        "{summary}, at lines {lines}{ellipsis}; nothing was changed. Add some of the text around the one you mean, \
         or set replace_all."
    )
}

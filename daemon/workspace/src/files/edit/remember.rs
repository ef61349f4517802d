//! `remember`: appends a list item to the memory file that agents read at the start of each goal.

use paddock_proto::MEMORY_FILES;

use super::encoding::{Encoding, check_insertion};
use crate::files::request::Remember;
use crate::files::text::format_path;
use crate::files::{FileToolError, FileToolOutput, Result, Workspace, diff};

impl Workspace<'_> {
    pub(in crate::files) fn remember(&self, Remember { text }: &Remember) -> Result<FileToolOutput> {
        let mut target = self.resolve_file_for_write(MEMORY_FILES[0])?;
        if target.is_missing() && self.resolve_readable(MEMORY_FILES[1]).is_ok_and(|other| !other.is_missing()) {
            target = self.resolve_file_for_write(MEMORY_FILES[1])?;
        }
        let path = target.path.as_path();
        let locked_file = self.lock_file(path)?;
        let read = locked_file.current.as_ref().map(|current| current.read_content(diff::MAX_FILE_BYTES));
        let read = read.transpose().map_err(|error| FileToolError::from_io("read", path, error))?;
        let old =
            read.unwrap_or(Some(Vec::new())).ok_or_else(|| FileToolError::for_path(path, "is too large to add to"))?;
        let (encoding, old) = Encoding::decode(old);

        let Some(addition) = format_addition(&String::from_utf8_lossy(&old), text) else {
            return Ok(FileToolOutput::from_text(format!("{} already says that.", format_path(path))));
        };
        check_insertion(path, &old, addition.as_bytes(), &[])?;
        let new = [&old, addition.as_bytes()].concat();
        let warning = locked_file.save(&encoding.encode(&new))?;
        let diff = diff::format_unified_diff(path, locked_file.current.is_some().then_some(&old), Some(&new));
        Ok(FileToolOutput::from_change(format!("Added to {}.{warning}", format_path(path)), &[path], diff))
    }
}

/// Formats `note` as a list item with the line endings of `old`. Returns `None` if `old` already contains it.
fn format_addition(old: &str, note: &str) -> Option<String> {
    let old = old.trim_start_matches('\u{feff}');
    let line_ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let lines: Vec<_> = note.trim().trim_start_matches("- ").lines().collect();
    let item = format!("- {}{line_ending}", lines.join(&format!("{line_ending}  ")));
    let is_new = !format!("\n{old}{line_ending}").contains(&format!("\n{item}"));
    is_new.then(|| if old.is_empty() || old.ends_with('\n') { item } else { format!("{line_ending}{item}") })
}

#[cfg(test)]
mod tests {
    use super::format_addition;

    #[test]
    fn formats_a_list_item_with_the_existing_line_ending() {
        assert_eq!(format_addition("", " - a\n").unwrap(), "- a\n");
        assert_eq!(format_addition("# x\r\n- ab", "a\nb").unwrap(), "\r\n- a\r\n  b\r\n");
        assert_eq!(format_addition("\u{feff}- a", "a"), None);
    }
}

//! Refs in git's `files` format: loose files and `packed-refs`.

use std::io::{self, Write};
use std::path::Path;

use bstr::{BString, ByteSlice};
use paddock_sys::paths;

use super::change::Value;
use super::directory::{GitDirectory, to_path};

const PACKED_REFS: &str = "packed-refs";
const MAX_PACKED_REFS_BYTES: usize = 256 << 20;

/// Returns the name and the object ID of each packed ref.
pub fn read_packed_refs(directory: &GitDirectory) -> Vec<(BString, BString)> {
    let content = directory.read_file(PACKED_REFS, MAX_PACKED_REFS_BYTES).unwrap_or_default();
    content.lines().filter_map(parse_packed_line).map(|(id, name)| (name.into(), id.into())).collect()
}

/// A name is written as a path when its ref is restored, so it must stay below `refs/`.
fn parse_packed_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (id, name) = line.split_once_str(" ")?;
    let is_valid = |component: &[u8]| !component.is_empty() && !component.starts_with(b".");
    (name.starts_with(b"refs/") && name.split_str("/").all(is_valid)).then_some((id, name))
}

/// Removes `names` from `packed-refs`, which must precede the removal of their loose files.
pub fn remove_packed_refs(directory: &GitDirectory, is_removed: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    let content = match directory.read_file(PACKED_REFS, MAX_PACKED_REFS_BYTES) {
        Err(error) if paths::is_not_found(&error) => return Ok(()),
        content => content?,
    };
    let (mut kept, mut is_kept) = (Vec::new(), true);
    for line in content.lines_with_terminator() {
        // A line with `^` has the peeled ID of the preceding ref. git refuses a file with any other line.
        if !line.starts_with(b"^") {
            is_kept = line.starts_with(b"# pack-refs with:")
                || parse_packed_line(line.trim_ascii_end()).is_some_and(|(_, name)| !is_removed(name));
        }
        kept.extend_from_slice(if is_kept { line } else { b"" });
    }
    if kept == content { Ok(()) } else { directory.write_file(Path::new(PACKED_REFS), |file| file.write_all(&kept)) }
}

pub fn write_loose_ref(directory: &GitDirectory, name: &[u8], target: &Value) -> io::Result<()> {
    match target {
        Value::Inline(text) => directory.write_file(to_path(name), |file| file.write_all(&[text, &b"\n"[..]].concat())),
        _ => directory.remove_file(to_path(name)),
    }
}

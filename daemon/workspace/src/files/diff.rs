//! Computes unified diffs, in time linear in the file size.

use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, DiffTag};

use super::text::{self, find_line_end, find_line_start, format_path};

/// A file that is replaced or deleted is read for its diff only up to this size.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
const CONTEXT_LINES: usize = 3;
/// How many bytes of each side `format_unified_diff` compares, starting at the first difference.
const WINDOW_BYTES: usize = 256 << 10;
const MAX_CHARACTERS: usize = 32_000;
/// After this timeout, the algorithm returns a valid diff that may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// The part of a unified diff after the `---` and `+++` lines.
#[derive(Default)]
pub struct Hunks {
    pub text: Vec<u8>,
    pub added: u64,
    pub removed: u64,
}

/// Formats a diff for display, truncated to `MAX_CHARACTERS`. `None` is a file that does not exist.
pub fn format_unified_diff(path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let label =
        |side: &str, exists: bool| if exists { format_path(&Path::new(side).join(path)) } else { "/dev/null".into() };
    let (old_label, new_label) = (label("a", old.is_some()), label("b", new.is_some()));
    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    if text::is_binary(old) || text::is_binary(new) {
        return format!("Binary files {old_label} and {new_label} differ\n");
    }
    let hunks = compute_hunks(old, new, WINDOW_BYTES);
    let mut output = format!("--- {old_label}\n+++ {new_label}\n{}", String::from_utf8_lossy(&hunks.text));
    text::truncate_text(&mut output, MAX_CHARACTERS);
    output
}

/// Compares at most `window` bytes of each side, and appends `[cut]` if a side is longer.
pub fn compute_hunks(old: &[u8], new: &[u8], window: usize) -> Hunks {
    let (prefix_length, suffix_length) = text::count_common_affixes(old, new);
    let start = (0..CONTEXT_LINES)
        .fold(find_line_start(old, prefix_length), |offset, _| find_line_start(old, offset.saturating_sub(1)));
    let tail = old.len() - (0..=CONTEXT_LINES).fold(old.len() - suffix_length, |offset, _| find_line_end(old, offset));
    let lines_before = text::count_newlines(&old[..start]);
    let sides = [old, new].map(|side| &side[start..side.len() - tail]);
    let is_truncated = sides.iter().any(|side| side.len() > window);
    // Split here because the library would also end a line at a lone CR, which patch tools do not.
    let [old, new]: [Vec<&[u8]>; 2] =
        sides.map(|side| side[..side.len().min(window)].split_inclusive(|byte| *byte == b'\n').collect());

    let mut operations =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIMEOUT));
    if is_truncated && operations.len() > 2 {
        // The two windows end at different lines, which would appear as a change.
        operations.pop_if(|operation| operation.tag() != DiffTag::Equal);
    }
    let mut output = Hunks::default();
    for hunk in similar::group_diff_ops(operations, CONTEXT_LINES) {
        let Some(first) = hunk.first() else { continue };
        let range = |from: usize, count: usize| format!("{},{count}", lines_before + from + usize::from(count > 0));
        let old_range = range(first.old_range().start, hunk.iter().map(|operation| operation.old_range().len()).sum());
        let new_range = range(first.new_range().start, hunk.iter().map(|operation| operation.new_range().len()).sum());
        output.text.extend(format!("@@ -{old_range} +{new_range} @@\n").bytes());
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
            output.push_line(change.tag(), change.value());
        }
    }
    if is_truncated {
        output.text.extend(b"[cut]\n");
    }
    output
}

impl Hunks {
    fn push_line(&mut self, tag: ChangeTag, line: &[u8]) {
        let (sign, added, removed) = match tag {
            ChangeTag::Equal => (b' ', 0, 0),
            ChangeTag::Insert => (b'+', 1, 0),
            ChangeTag::Delete => (b'-', 0, 1),
        };
        self.added += added;
        self.removed += removed;
        self.text.push(sign);
        self.text.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            self.text.extend(b"\n\\ No newline at end of file\n");
        }
    }
}

//! Finds the text that is most similar to an `old_text` without a match, in one pass over the file.
//!
//! A window as long as `old_text` slides over the file and is scored by the trigrams that the two share. White space
//! and case are left out, since those are what a model most often gets wrong.

use std::fmt::Write;
use std::ops::Range;

use crate::files::text::{count_newlines, find_line_end, find_line_start, format_excerpt};

const MAX_LISTED_LINES: usize = 40;

/// Returns an introductory sentence and the closest match with line numbers.
pub fn describe_closest_match(content: &[u8], old_text: &str) -> String {
    let Some(found) = find_closest_match(content, old_text.as_bytes()) else {
        return "Nothing in it is close; read it again.".to_owned();
    };
    let matched_text = &content[found.clone()];
    let hint = if normalize_bytes(matched_text)
        .map(|(_, byte)| byte)
        .eq(normalize_bytes(old_text.as_bytes()).map(|(_, byte)| byte))
    {
        " differs only in white space or case"
    } else if old_text.contains('\u{fffd}') {
        " follows. \u{fffd} cannot match bytes that are not UTF-8, so leave them out of old_text"
    } else {
        ""
    };
    let mut output = format!("The nearest text{hint}:");
    let start = find_line_start(content, found.start);
    let first_line = 1 + count_newlines(&content[..start]);
    let lines = content[start..find_line_end(content, found.end - 1)].split_inclusive(|byte| *byte == b'\n');
    for (index, line) in lines.enumerate() {
        if index == MAX_LISTED_LINES {
            return output + "\n[cut]";
        }
        let focus = if index == 0 { found.start - start } else { 0 };
        let _ = write!(output, "\n{}:{}", first_line + index, format_excerpt(line, || focus));
    }
    output
}

fn find_closest_match(content: &[u8], needle: &[u8]) -> Option<Range<usize>> {
    // For each trigram hash, its count in `needle` minus its count in the window.
    let mut deficits = vec![0i32; 1 << 16];
    let mut width = 0;
    for (_, trigram) in hash_trigrams(needle) {
        deficits[trigram] += 1;
        width += 1;
    }
    let mut window_start = hash_trigrams(content);
    let (mut score, mut best_score, mut best_end) = (0, 0, 0);
    for (index, (end, trigram)) in hash_trigrams(content).enumerate() {
        if index >= width {
            let (_, removed) = window_start.next()?;
            deficits[removed] += 1;
            score -= usize::from(deficits[removed] > 0);
        }
        score += usize::from(deficits[trigram] > 0);
        deficits[trigram] -= 1;
        if score > best_score {
            (best_score, best_end) = (score, end + 1);
        }
    }
    if best_score == 0 || best_score * 4 < width {
        return None;
    }
    let start = normalize_bytes(&content[..best_end]).rev().take(width + 2).last()?.0;
    Some(start..best_end)
}

fn normalize_bytes(text: &[u8]) -> impl DoubleEndedIterator<Item = (usize, u8)> {
    text.iter().map(u8::to_ascii_lowercase).enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace())
}

/// The offset of each trigram's last byte, and a 16-bit hash of the trigram.
fn hash_trigrams(text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let mut recent = 0u32;
    let hashed = normalize_bytes(text).map(move |(offset, byte)| {
        recent = (recent << 8 | u32::from(byte)) & 0xff_ffff;
        (offset, (recent.wrapping_mul(0x9e37_79b1) >> 16) as usize)
    });
    hashed.skip(2)
}

//! Recognizes credentials in text, and redacts them.
//!
//! Each syntax has its own scanner, which makes a single forward pass.

mod assignments;
mod commands;
mod files;
mod names;
mod options;
mod private_keys;
mod redaction;
mod tokens;
mod urls;
mod values;

use std::ops::Range;

pub use commands::RedactedCommand;
pub use files::{MAX_SECRET_BYTES, holds_credential};
pub use redaction::{CodeWords, PLACEHOLDER, Redactor, TextKind, hash_for_publication};

/// Returns the byte ranges of the credential values in `text`: sorted, non-empty and disjoint.
///
/// A range covers the value only, without its name or quotes. If `text` is UTF-8, every range lies on character
/// boundaries. References such as `$TOKEN`, empty values and expressions in source code are not credentials.
pub fn find_secrets(text: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    private_keys::find_private_keys(text, &mut ranges);
    urls::find_url_credentials(text, &mut ranges);
    tokens::find_tokens(text, &mut ranges);
    assignments::find_assigned_values(text, &mut ranges);
    options::find_option_values(text, &mut ranges);

    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let overlaps = next.start <= previous.end;
        if overlaps {
            previous.end = previous.end.max(next.end);
        }
        overlaps
    });
    ranges
}

/// Returns the index of the first byte at or after `start` that fails `predicate`, or `text.len()`.
fn skip_while(text: &[u8], start: usize, predicate: impl Fn(u8) -> bool) -> usize {
    let start = start.min(text.len());
    start + text[start..].iter().take_while(|&&byte| predicate(byte)).count()
}

/// Returns the start of the run of bytes that satisfy `predicate` and end at `end`.
fn skip_back_while(text: &[u8], end: usize, predicate: impl Fn(u8) -> bool) -> usize {
    end - text[..end].iter().rev().take_while(|&&byte| predicate(byte)).count()
}

/// Returns the index of the first occurrence of the non-empty `needle` at or after `start`.
fn find_bytes(text: &[u8], start: usize, needle: &[u8]) -> Option<usize> {
    let mut windows = text.get(start..)?.windows(needle.len());
    windows.position(|window| window[0] == needle[0] && window == needle).map(|offset| start + offset)
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Whether `word` is one of `list`, ignoring ASCII case.
fn is_listed(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|entry| word.eq_ignore_ascii_case(entry.as_bytes()))
}

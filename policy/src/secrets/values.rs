//! Reading of a value, and the distinction between a literal and a reference or placeholder.

use std::ops::Range;

use super::names::NameKind;
use super::{is_listed, is_quote, skip_while};

/// Keywords, type names and settings that follow a secret-like name.
const KEYWORDS: &[&str] = &[
    "any",
    "await",
    "bool",
    "boolean",
    "bytes",
    "disabled",
    "enabled",
    "false",
    "inherit",
    "int",
    "new",
    "nil",
    "no",
    "none",
    "null",
    "number",
    "off",
    "on",
    "optional",
    "read",
    "required",
    "str",
    "string",
    "true",
    "undefined",
    "write",
    "yes",
];

pub(super) struct Value {
    /// Without the quotes.
    pub range: Range<usize>,
    pub is_quoted: bool,
}

/// Reads the quoted string or the unquoted word that starts at `start`.
pub(super) fn read_value(text: &[u8], start: usize) -> Value {
    let start = start.min(text.len());
    let delimiter = match &text[start..] {
        [quote, ..] if is_quote(*quote) => &text[start..=start],
        // A string inside another string.
        [b'\\', b'"', ..] => &text[start..start + 2],
        _ => return Value { range: start..find_word_end(text, start), is_quoted: false },
    };
    let start = start + delimiter.len();
    let mut end = start;
    while end < text.len() && text[end] != b'\n' {
        if text[end..].starts_with(delimiter) {
            return Value { range: start..end, is_quoted: true };
        }
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    Value { range: start..find_word_end(text, start), is_quoted: true }
}

fn find_word_end(text: &[u8], start: usize) -> usize {
    let is_terminator = |byte| matches!(byte, 0..=b' ' | b'"' | b'\'' | b'`' | b';' | b'&' | b'|' | b',' | b'\\');
    skip_while(text, start, |byte| !is_terminator(byte) && !matches!(byte, b'<' | b'>' | b'(' | b')' | b'[' | b']'))
}

/// Returns the part of `range` before any substitution, if that is a plausible value for a name of this `kind`.
pub(super) fn find_literal(text: &[u8], range: Range<usize>, kind: NameKind) -> Option<Range<usize>> {
    let starts_substitution =
        |&index: &usize| matches!(text[index..], [b'`', ..] | [b'$', b'(' | b'{', ..] | [b'{', b'{', ..]);
    let end = range.clone().find(starts_substitution).unwrap_or(range.end);
    let value = &text[range.start..end];
    if is_placeholder(value) || is_listed(value, KEYWORDS) {
        return None;
    }
    let is_number = value.iter().all(u8::is_ascii_digit);
    let is_plausible = match kind {
        NameKind::Password => !is_number || value.len() >= 4,
        NameKind::Ambiguous => looks_generated(value) && !is_path(value),
        _ => !value.contains(&b' ') && !is_path(value) && value.len() >= if is_number { 6 } else { 3 },
    };
    is_plausible.then_some(range.start..end)
}

/// Whether `value` is empty, masked, a variable reference or a template field.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    let is_identifier = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_.:".contains(&byte));
    match value {
        [b'$', b'{' | b'(', ..] | [b'`', ..] | [b'{', b'{', ..] | [b'<', .., b'>'] | [b'%', b's'] => true,
        [b'$', name @ ..] | [b'%', name @ .., b'%'] | [b'{', name @ .., b'}'] if is_identifier(name) => true,
        _ => value.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()),
    }
}

/// Whether `value` is one long word of letters and digits.
pub(super) fn looks_generated(value: &[u8]) -> bool {
    value.len() >= 16
        && value.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"+/=_-.:%~".contains(&byte))
        && value.iter().any(u8::is_ascii_alphabetic)
        && value.iter().any(u8::is_ascii_digit)
}

fn is_path(value: &[u8]) -> bool {
    match value {
        [b'~' | b'.', b'/', ..] | [b'.', b'.', b'/', ..] => true,
        // Base64 can start with a slash too.
        [b'/', ..] => value.contains(&b'.') || !value.iter().any(u8::is_ascii_uppercase),
        _ => false,
    }
}

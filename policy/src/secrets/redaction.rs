//! Replaces credential values with a placeholder, without removing code.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use super::names::{NameKind, classify_name};
use super::values::{find_literal, looks_generated};
use super::{find_bytes, find_secrets, is_quote, skip_back_while, skip_while};

/// A plain word in every syntax, so that redacted code parses as before.
pub const PLACEHOLDER: &str = "REDACTED";

/// Bounds the time that `redact_derived` takes.
const MAX_KNOWN_VALUES: usize = 64;
/// A shorter value, or a shorter prefix of one, would match ordinary text.
const MIN_KNOWN_BYTES: usize = 4;

/// How much of a recognized value is replaced.
#[derive(Clone, Copy)]
pub enum TextKind<'a> {
    /// Prose or output: the whole value.
    Data,
    /// A path, a host or another name that decisions depend on: only a generated token.
    Identifier,
    /// Text that might be executed: substitutions, operators and options stay.
    Code,
    /// Like `Code`, but quotes are not trusted and the listed words stay.
    AmbiguousCode(&'a CodeWords),
}

/// What an analysis of a command found to be executed.
#[derive(Default)]
pub struct CodeWords {
    /// Programs, scripts and words that a rule matched.
    pub words: HashSet<Vec<u8>>,
    /// Variables whose values are executed.
    pub variables: HashSet<Vec<u8>>,
}

/// Remembers the values that it replaces, so that they can be removed from text that quotes them out of context.
#[derive(Clone, Default)]
pub struct Redactor {
    known_values: Vec<Vec<u8>>,
}

impl Redactor {
    /// Returns `Cow::Borrowed` if nothing was replaced.
    pub fn redact_bytes<'t>(&mut self, text: &'t [u8], kind: TextKind<'_>) -> Cow<'t, [u8]> {
        let ranges = select_ranges(text, kind);
        self.replace_ranges(text, &ranges)
    }

    pub fn redact(&mut self, text: &mut String, kind: TextKind<'_>) {
        if let Cow::Owned(redacted) = self.redact_bytes(text.as_bytes(), kind) {
            *text = String::from_utf8_lossy_owned(redacted);
        }
    }

    /// Redacts `text`, the value of the key `name` in structured data.
    pub fn redact_named(&mut self, name: &str, text: &mut String) {
        let kind = classify_name(name.as_bytes()).map(|kind| match kind {
            NameKind::Authorization | NameKind::Cookie => NameKind::Password,
            other => other,
        });
        match kind.and_then(|kind| find_literal(text.as_bytes(), 0..text.len(), kind)) {
            Some(range) if range.end == text.len() => {
                self.remember_value(text.as_bytes());
                *text = PLACEHOLDER.into();
            }
            _ => self.redact(text, TextKind::Code),
        }
    }

    /// Redacts an argument list, in which an option and its value are separate strings.
    pub fn redact_words(&mut self, words: &mut [&mut String]) {
        let line = words.iter().map(|word| word.as_str()).collect::<Vec<_>>().join(" ");
        let mut ranges = select_ranges(line.as_bytes(), TextKind::Code).into_iter().peekable();
        let mut start = 0;
        for word in words {
            let end = start + word.len();
            let word_ranges = std::iter::from_fn(|| ranges.next_if(|range| range.start <= end));
            let word_ranges: Vec<_> =
                word_ranges.map(|range| range.start - start..range.end.min(end) - start).collect();
            if let Cow::Owned(redacted) = self.replace_ranges(word.as_bytes(), &word_ranges) {
                **word = String::from_utf8_lossy_owned(redacted);
            }
            start = end + 1;
        }
    }

    /// Removes the values replaced so far from `text`, also where `text` quotes only the start of one.
    pub fn redact_derived(&self, text: &mut String) {
        for value in &self.known_values {
            let (bytes, mut ranges, mut cursor) = (text.as_bytes(), Vec::new(), 0);
            while let Some(start) = find_bytes(bytes, cursor, &value[..MIN_KNOWN_BYTES]) {
                cursor = start + bytes[start..].iter().zip(value).take_while(|(left, right)| left == right).count();
                let is_truncated = matches!(bytes[cursor..], [] | [b'.', b'.', ..] | [b'\n', b'[', ..]);
                if cursor - start == value.len() || is_truncated {
                    ranges.push(start..cursor);
                }
            }
            if !ranges.is_empty() {
                *text = String::from_utf8_lossy_owned(substitute_placeholder(bytes, &ranges));
            }
        }
    }

    /// Adds the values that `other` has replaced.
    pub fn merge(&mut self, other: &Self) {
        other.known_values.iter().for_each(|value| self.remember_value(value));
    }

    fn replace_ranges<'t>(&mut self, text: &'t [u8], ranges: &[Range<usize>]) -> Cow<'t, [u8]> {
        if ranges.is_empty() {
            return Cow::Borrowed(text);
        }
        ranges.iter().for_each(|range| self.remember_value(&text[range.clone()]));
        Cow::Owned(substitute_placeholder(text, ranges))
    }

    fn remember_value(&mut self, value: &[u8]) {
        let is_new = value != PLACEHOLDER.as_bytes() && !self.known_values.iter().any(|known| known == value);
        if is_new && value.len() >= MIN_KNOWN_BYTES && self.known_values.len() < MAX_KNOWN_VALUES {
            // Longest first, since one value can contain another.
            let index = self.known_values.partition_point(|known| known.len() >= value.len());
            self.known_values.insert(index, value.to_vec());
        }
    }
}

/// Hashes `text` so that the result can be published. If `text` holds a credential, the hash is keyed with a random
/// value of this process: it still changes with `text`, but cannot confirm a guess.
pub fn hash_for_publication(text: &[u8]) -> blake3::Hash {
    static KEY: LazyLock<[u64; 4]> = LazyLock::new(|| [0, 1, 2, 3].map(|index| RandomState::new().hash_one(index)));
    let mut hasher = blake3::Hasher::new();
    if !find_secrets(text).is_empty() {
        hasher.update(KEY.map(u64::to_le_bytes).as_flattened());
    }
    hasher.update(text).finalize()
}

fn substitute_placeholder(text: &[u8], ranges: &[Range<usize>]) -> Vec<u8> {
    let (mut redacted, mut cursor) = (Vec::with_capacity(text.len()), 0);
    for range in ranges {
        redacted.extend_from_slice(&text[cursor..range.start]);
        redacted.extend_from_slice(PLACEHOLDER.as_bytes());
        cursor = range.end;
    }
    redacted.extend_from_slice(&text[cursor..]);
    redacted
}

fn select_ranges(text: &[u8], kind: TextKind<'_>) -> Vec<Range<usize>> {
    let mut secrets = find_secrets(text);
    let code_words = match kind {
        TextKind::Data => return secrets,
        TextKind::Identifier => {
            secrets.retain(|range| looks_generated(&text[range.clone()]) && !text[range.clone()].contains(&b'/'));
            return secrets;
        }
        TextKind::Code => None,
        TextKind::AmbiguousCode(code_words) => Some(code_words),
    };
    let (mut ranges, mut quotes) = (Vec::new(), QuoteTracker::default());
    for secret in secrets {
        let name_end = skip_back_while(text, secret.start, |byte| is_quote(byte) || byte == b'=');
        let name =
            &text[skip_back_while(text, name_end, |byte| byte.is_ascii_alphanumeric() || byte == b'_')..name_end];
        match code_words {
            Some(code) if code.variables.contains(name) => {}
            None if quotes.is_whole_string(text, &secret) && is_plain_string(&text[secret.clone()]) => {
                ranges.push(secret)
            }
            _ => {
                let is_code = |word: &[u8]| is_option(word) || code_words.is_some_and(|code| code.words.contains(word));
                ranges.extend(select_inert_words(text, secret).filter(|word| !is_code(&text[word.clone()])));
            }
        }
    }
    ranges
}

/// Returns the parts of `secret` that are data however the text is quoted: its first word, and key material.
fn select_inert_words(text: &[u8], secret: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let text = &text[..secret.end];
    let is_key_block =
        [&b"\n"[..], b"\\n"].iter().any(|line_break| find_bytes(text, secret.start, line_break).is_some())
            && !text[secret.start..].iter().any(|byte| b";&|$`(".contains(byte));
    let mut cursor = secret.start;
    let words = std::iter::from_fn(move || {
        let mut start = skip_while(text, cursor, |byte| !is_inert(byte));
        if start > cursor && text[start - 1] == b'\\' {
            start += usize::from(text.get(start).is_some_and(u8::is_ascii));
        }
        cursor = skip_while(text, start, is_inert);
        (start < text.len()).then_some(start..cursor)
    });
    words.filter(move |word| {
        let is_variable = text[..word.start].ends_with(b"$") || text[..word.start].ends_with(b"${");
        !word.is_empty()
            && (word.start == secret.start || is_key_block || looks_generated(&text[word.clone()]) && !is_variable)
    })
}

/// Whether `byte` neither separates words nor starts an expansion in a shell.
fn is_inert(byte: u8) -> bool {
    byte > b' ' && !b";&|<>()$`\"'\\{}[]".contains(&byte)
}

fn is_option(word: &[u8]) -> bool {
    word.starts_with(b"--") || word.starts_with(b"-") && !looks_generated(word)
}

/// Whether a quoted `value` is one word or a passphrase, as opposed to a command line.
fn is_plain_string(value: &[u8]) -> bool {
    let has_substitution = value.contains(&b'`') || find_bytes(value, 0, b"$(").is_some();
    let is_one_word = !value.iter().any(u8::is_ascii_whitespace);
    let mut words = value.split(|&byte| byte == b' ');
    !has_substitution && words.all(|word| !is_option(word) && (is_one_word || word.iter().copied().all(is_inert)))
}

/// Counts the quotes on each line, to tell an opening quote from a closing one.
#[derive(Default)]
struct QuoteTracker {
    cursor: usize,
    /// For `"` and `'`: whether the line has an odd number of them before `cursor`.
    is_open: [bool; 2],
}

impl QuoteTracker {
    /// Whether `range` is the content of one quoted string. Ranges must be passed in ascending order.
    fn is_whole_string(&mut self, text: &[u8], range: &Range<usize>) -> bool {
        for &byte in &text[self.cursor..range.start] {
            match byte {
                b'\n' => self.is_open = [false; 2],
                b'"' | b'\'' => self.is_open[usize::from(byte == b'\'')] ^= true,
                _ => {}
            }
        }
        self.cursor = range.start;
        let Some(&quote) = text[..range.start].last().filter(|&&byte| is_quote(byte)) else { return false };
        self.is_open[usize::from(quote == b'\'')] && text.get(range.end) == Some(&quote)
    }
}

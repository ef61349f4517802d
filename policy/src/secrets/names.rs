//! Classifies the names of variables, keys, headers and options.

use super::is_listed;

/// The kind of value that a name indicates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NameKind {
    /// Chosen by a person: may be short and contain spaces.
    Password,
    /// Generated: a single word.
    Token,
    /// Often not a credential (`SORT_KEY`), so the value must look generated.
    Ambiguous,
    /// An HTTP authorization header: a scheme, then the credential.
    Authorization,
    /// An HTTP cookie header: `name=value` pairs.
    Cookie,
}

/// Matched against the end of the name, in lower case and without separators.
const SUFFIXES: &[(&str, NameKind)] = &[
    ("password", NameKind::Password),
    ("passwd", NameKind::Password),
    ("passphrase", NameKind::Password),
    ("secret", NameKind::Password),
    ("token", NameKind::Token),
    ("apikey", NameKind::Token),
    ("accesskey", NameKind::Token),
    ("accountkey", NameKind::Token),
    ("authkey", NameKind::Token),
    ("encryptionkey", NameKind::Token),
    ("masterkey", NameKind::Token),
    ("privatekey", NameKind::Token),
    ("secretkey", NameKind::Token),
    ("secretkeybase", NameKind::Token),
    ("clientkeydata", NameKind::Token),
    ("authident", NameKind::Token),
    ("authorization", NameKind::Authorization),
    ("cookie", NameKind::Cookie),
];

/// Matched against the last word of a name of several words: `DB_PASS`, `_auth`, but not `PWD` or `bypass`.
const PASSWORD_WORDS: &[&str] = &["pass", "pwd", "pw"];
const TOKEN_WORDS: &[&str] = &["auth", "pat"];
/// Matched against the last word of any name.
const AMBIGUOUS_WORDS: &[&str] = &["auth", "credential", "credentials", "pass", "sig", "signature"];
/// First words of names that hold a flag or a public value.
const EXCLUDED_FIRST_WORDS: &[&str] = &["ask", "has", "is", "no", "public", "show", "skip", "use", "with"];

const MAX_NAME_BYTES: usize = 128;

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// Returns `None` if `name` does not suggest a credential.
pub(super) fn classify_name(name: &[u8]) -> Option<NameKind> {
    if name.len() < 3 || name.len() > MAX_NAME_BYTES {
        return None;
    }
    let name = &name[name.iter().position(|&byte| byte != b'-')?..];
    // `TOKEN_2` is classified as `TOKEN`.
    let name = &name[..=name.iter().rposition(u8::is_ascii_alphabetic)?];
    let kind = classify_suffix(name).or_else(|| classify_last_word(name))?;
    let first_word = name.split(|byte| !byte.is_ascii_alphanumeric()).next()?;
    (!is_listed(first_word, EXCLUDED_FIRST_WORDS)).then_some(kind)
}

fn classify_suffix(name: &[u8]) -> Option<NameKind> {
    let has_suffix = |suffix: &str| {
        let mut letters = name.iter().rev().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase);
        suffix.bytes().rev().all(|expected| letters.next() == Some(expected))
    };
    SUFFIXES.iter().find(|(suffix, _)| has_suffix(suffix)).map(|&(_, kind)| kind)
}

fn classify_last_word(name: &[u8]) -> Option<NameKind> {
    let starts_word = |&index: &usize| {
        !name[index - 1].is_ascii_alphanumeric()
            || name[index - 1].is_ascii_lowercase() && name[index].is_ascii_uppercase()
    };
    let start = (1..name.len()).rev().find(starts_word).unwrap_or(0);
    let word = &name[start..];
    if start > 0 && is_listed(word, PASSWORD_WORDS) {
        Some(NameKind::Password)
    } else if start > 0 && is_listed(word, TOKEN_WORDS) {
        Some(NameKind::Token)
    } else if is_listed(word, AMBIGUOUS_WORDS) || start > 0 && word.eq_ignore_ascii_case(b"key") {
        Some(NameKind::Ambiguous)
    } else {
        None
    }
}

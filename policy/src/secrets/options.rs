//! Credentials given as a word of their own: `--password x`, `curl -u name:x`, a `.netrc` entry.

use std::ops::Range;

use super::names::{NameKind, classify_name, is_name_byte};
use super::values::{find_literal, read_value};
use super::{is_blank, skip_while};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    /// `-p x` or `-px`.
    Password,
    /// `-px` only.
    AttachedPassword,
    /// `-u name:x`.
    UserAndPassword,
}

/// Options that take a credential only after a certain word of the same command.
const COMMAND_OPTIONS: &[(&str, &[&str], Syntax)] = &[
    ("curl", &["-u", "-su", "-U", "--user", "--proxy-user"], Syntax::UserAndPassword),
    ("http", &["-a", "--auth"], Syntax::UserAndPassword),
    ("login", &["-p", "password"], Syntax::Password),
    ("mariadb", &["-p"], Syntax::AttachedPassword),
    ("mongosh", &["-p"], Syntax::Password),
    ("mysql", &["-p"], Syntax::AttachedPassword),
    ("mysqladmin", &["-p"], Syntax::AttachedPassword),
    ("mysqldump", &["-p"], Syntax::AttachedPassword),
    ("redis-cli", &["-a"], Syntax::Password),
    ("sshpass", &["-p"], Syntax::Password),
    ("twine", &["-p"], Syntax::Password),
];

pub(super) fn find_option_values(text: &[u8], ranges: &mut Vec<Range<usize>>) {
    let mut command: Option<(&[&str], Syntax)> = None;
    let mut previous_word: &[u8] = b"";
    let mut cursor = 0;
    while let Some(&byte) = text.get(cursor) {
        if !is_name_byte(byte) {
            if byte == b'|' || byte == b'\n' && !text[..cursor].ends_with(b"\\") {
                (command, previous_word) = (None, b"");
            }
            cursor += 1;
            continue;
        }
        let word_range = cursor..skip_while(text, cursor, is_name_byte);
        let word = &text[word_range.clone()];
        cursor = word_range.end;

        if let Some((options, syntax)) = command
            && let Some(start) = options.iter().find_map(|option| find_argument(text, &word_range, option, syntax))
        {
            let value = read_value(text, start).range;
            cursor = cursor.max(value.end);
            ranges.extend(find_password(text, value, syntax));
            // The next `-p` of `sshpass -p x ssh -p 22` is a port.
            command = command.filter(|_| syntax == Syntax::UserAndPassword);
        } else if text.get(cursor).copied().is_some_and(is_blank) {
            if let Some(&(_, options, syntax)) = COMMAND_OPTIONS.iter().find(|entry| entry.0.as_bytes() == word) {
                command = Some((options, syntax));
            } else if (word.starts_with(b"--") || previous_word == b"set" || word == b"_authToken")
                && let Some(kind) = classify_name(word)
            {
                let value = read_value(text, skip_while(text, cursor, is_blank));
                if value.is_quoted || text.get(value.range.start) != Some(&b'-') {
                    ranges.extend(find_literal(text, value.range, kind));
                }
            }
        }
        previous_word = word;
    }
}

/// Returns the start of the argument, if the word at `word_range` is `option`.
fn find_argument(text: &[u8], word_range: &Range<usize>, option: &str, syntax: Syntax) -> Option<usize> {
    if !text[word_range.clone()].starts_with(option.as_bytes()) {
        return None;
    }
    let end = word_range.start + option.len();
    match *text.get(end)? {
        b' ' | b'\t' if syntax == Syntax::AttachedPassword => None,
        b' ' | b'\t' => Some(skip_while(text, end, is_blank)).filter(|&start| text.get(start) != Some(&b'-')),
        b'=' => Some(end + 1),
        _ => (option.len() == 2).then_some(end),
    }
}

fn find_password(text: &[u8], mut value: Range<usize>, syntax: Syntax) -> Option<Range<usize>> {
    if syntax == Syntax::UserAndPassword {
        let colon = value.clone().find(|&index| text[index] == b':')?;
        if colon + 1 == value.end {
            // `-u KEY:` sends an API key as the user name.
            return find_literal(text, value.start..colon, NameKind::Ambiguous);
        }
        value.start = colon + 1;
    }
    find_literal(text, value, NameKind::Password)
}

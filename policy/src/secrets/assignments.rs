//! Values assigned to secret-like names: env, INI, YAML, JSON, TOML, XML, HTTP headers and query strings.

use std::ops::Range;

use super::names::{NameKind, classify_name, is_name_byte};
use super::urls::find_proxy_password;
use super::values::{Value, find_literal, looks_generated, read_value};
use super::{is_blank, is_listed, is_quote, skip_back_while, skip_while};

const AUTHORIZATION_SCHEMES: &[&str] = &["apikey", "basic", "bearer", "bot", "key", "negotiate", "ntlm", "token"];
const COOKIE_ATTRIBUTES: &[&str] = &["domain", "expires", "max-age", "path", "samesite"];

pub(super) fn find_assigned_values(text: &[u8], ranges: &mut Vec<Range<usize>>) {
    // The kind of the previous `name: DB_PASSWORD` or `key="Password"`, which applies to a following `value`.
    let mut indirect_kind = None;
    let mut cursor = 0;
    loop {
        let separator = skip_while(text, cursor, |byte| !matches!(byte, b'=' | b':' | b'>'));
        if separator == text.len() {
            return;
        }
        cursor = separator + 1;
        if text[separator] == b'>' {
            ranges.extend(find_element_text(text, separator));
            continue;
        }
        let Some(assignment) = Assignment::parse(text, separator) else { continue };
        let name = &text[assignment.name.clone()];
        let previous_kind = indirect_kind.take();
        if is_listed(name, &["key", "name"]) {
            let start = skip_while(text, assignment.value_start, is_quote);
            indirect_kind = classify_name(&text[start..skip_while(text, start, is_name_byte)]);
            continue;
        }
        if name.last_chunk::<5>().is_some_and(|suffix| suffix.eq_ignore_ascii_case(b"proxy")) {
            let value = read_value(text, assignment.value_start).range;
            cursor = cursor.max(value.end);
            ranges.extend(find_proxy_password(text, value));
            continue;
        }
        let kind = if name.eq_ignore_ascii_case(b"value") { previous_kind } else { classify_name(name) };
        cursor = cursor.max(match kind {
            None => continue,
            Some(NameKind::Authorization) => assignment.find_authorization(ranges),
            Some(NameKind::Cookie) => assignment.find_cookies(ranges),
            Some(kind) => assignment.find_value(kind, ranges),
        });
    }
}

/// Returns the text of `<password>text</password>`, where `tag_end` is the index of the first `>`.
fn find_element_text(text: &[u8], tag_end: usize) -> Option<Range<usize>> {
    let name_start = skip_back_while(text, tag_end, is_name_byte);
    if !text[..name_start].ends_with(b"<") {
        return None;
    }
    let kind = classify_name(&text[name_start..tag_end])?;
    let start = skip_while(text, tag_end + 1, |byte| byte.is_ascii_whitespace());
    let end = skip_while(text, start, |byte| byte != b'<');
    if !text[end..].starts_with(b"</") {
        return None;
    }
    find_literal(text, start..start + text[start..end].trim_ascii_end().len(), kind)
}

/// `name = value` or `name: value`. The `find_` methods return the index at which the scan continues.
struct Assignment<'a> {
    text: &'a [u8],
    name: Range<usize>,
    separator: usize,
    value_start: usize,
}

impl<'a> Assignment<'a> {
    fn parse(text: &'a [u8], separator: usize) -> Option<Self> {
        let name_end =
            skip_back_while(text, separator, |byte| is_blank(byte) || is_quote(byte) || b"\\]".contains(&byte));
        let name = skip_back_while(text, name_end, is_name_byte)..name_end;
        let operator_length = match text[separator..] {
            _ if name.is_empty() => return None,
            [b'=', b'=', ..] | [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
            [b'=', b'>', ..] | [b':', b'=', ..] => 2,
            _ => 1,
        };
        Some(Self { text, name, separator, value_start: skip_while(text, separator + operator_length, is_blank) })
    }

    fn find_value(&self, kind: NameKind, ranges: &mut Vec<Range<usize>>) -> usize {
        let mut value = read_value(self.text, self.skip_type_annotation());
        if !value.is_quoted
            && let Some(end) = self.find_env_line_end()
            && !self.text[value.range.end..end].contains(&b'=')
        {
            value.range.end = end;
        }
        if self.is_literal(&value, kind) {
            ranges.extend(find_literal(self.text, value.range.clone(), kind));
        }
        // A quoted string can hold further assignments.
        if value.is_quoted { value.range.start } else { value.range.end }
    }

    /// Returns the start of the value in `name: str = "value"`, or else `value_start`.
    fn skip_type_annotation(&self) -> usize {
        let type_end = skip_while(self.text, self.value_start, |byte| byte.is_ascii_alphabetic() || byte == b'&');
        match self.text[type_end..] {
            [b' ', b'=', b' ', quote, ..] if is_quote(quote) && self.text[self.separator] == b':' => type_end + 3,
            _ => self.value_start,
        }
    }

    /// In an env file the value of `NAME=value` runs to the end of the line, punctuation included.
    fn find_env_line_end(&self) -> Option<usize> {
        let is_env_line = matches!(self.text[..self.name.start], [] | [.., b'\n'])
            && (self.name.end, self.text[self.separator], self.value_start)
                == (self.separator, b'=', self.separator + 1)
            && self.text.get(self.value_start).is_some_and(|byte| !b"$([{".contains(byte));
        let end = is_env_line.then(|| skip_while(self.text, self.value_start, |byte| byte > b' '))?;
        let is_statement = b")],;\\".contains(&self.text[end - 1]);
        (matches!(self.text.get(end), None | Some(b'\r' | b'\n')) && !is_statement).then_some(end)
    }

    /// Distinguishes a literal from source code and prose.
    fn is_literal(&self, value: &Value, kind: NameKind) -> bool {
        let word = &self.text[value.range.clone()];
        let Some(first_byte) = word.first() else { return false };
        // `$TOKEN:x`, `${TOKEN:-x}`.
        if matches!(self.text[..self.name.start], [.., b'$', b'{'] | [.., b'$']) && self.text[self.separator] == b':' {
            return false;
        }
        if value.is_quoted {
            // In `print("password:", x, "y")` the quote closes a string.
            return !b" ,;)]".contains(first_byte);
        }
        let next_byte = self.text.get(value.range.end).copied();
        let has_blank = self.value_start > self.separator + 1;
        let is_equals = self.text[self.separator] == b'=';
        if matches!(next_byte, Some(b'(' | b'[')) {
            return false;
        }
        if is_equals && !has_blank && !matches!(next_byte, Some(b',' | b')')) {
            return true;
        }
        // In `TOKEN= make` the value is empty.
        let is_empty_variable = is_equals && has_blank && self.name.end == self.separator;
        if is_empty_variable && !looks_generated(word) || b"{*!-".contains(first_byte) || next_byte == Some(b'<') {
            return false;
        }
        let is_expression = word.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_.:?!}".contains(&byte));
        let has_digit = word.iter().any(u8::is_ascii_digit);
        if is_expression && !has_digit && (classify_name(word).is_some() || word.contains(&b'.')) {
            return false;
        }
        if self.is_whole_line(value.range.end) {
            let is_variable = word.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b'_') && word.len() < 16;
            return !(is_equals && is_variable && kind != NameKind::Password);
        }
        let is_header = !is_equals && self.text[self.name.clone()].contains(&b'-');
        is_header
            || looks_generated(word)
            || has_digit && word.len() >= 6 && !matches!(next_byte, Some(b';' | b',' | b')'))
    }

    /// Whether the line holds only this assignment, as in an INI or YAML file.
    fn is_whole_line(&self, value_end: usize) -> bool {
        let line_start = skip_back_while(self.text, self.name.start, |byte| is_blank(byte) || b"-#".contains(&byte));
        let line_end = skip_while(self.text, value_end, is_blank);
        matches!(self.text[..line_start], [] | [.., b'\n' | b'"' | b'\'' | b':'] | [0xEF, 0xBB, 0xBF])
            && matches!(self.text[line_end..], [] | [b'\n' | b'\r' | b'#' | b'"' | b'\'', ..] | [b'\\', b'n', ..])
    }

    fn find_authorization(&self, ranges: &mut Vec<Range<usize>>) -> usize {
        let start = skip_while(self.text, self.value_start, |byte| is_quote(byte) || byte == b'\\');
        let scheme_end = skip_while(self.text, start, |byte| byte.is_ascii_alphabetic());
        let credential_start = skip_while(self.text, scheme_end, is_blank);
        if !is_listed(&self.text[start..scheme_end], AUTHORIZATION_SCHEMES) {
            return self.find_value(NameKind::Token, ranges);
        }
        if credential_start == scheme_end {
            return scheme_end;
        }
        let credential = read_value(self.text, credential_start);
        if credential.is_quoted {
            return credential_start;
        }
        ranges.extend(find_literal(self.text, credential.range.clone(), NameKind::Token));
        credential.range.end
    }

    fn find_cookies(&self, ranges: &mut Vec<Range<usize>>) -> usize {
        let mut cursor = skip_while(self.text, self.value_start, |byte| is_quote(byte) || byte == b'\\');
        loop {
            let name_end = skip_while(self.text, cursor, is_name_byte);
            if self.text.get(name_end) != Some(&b'=') {
                return cursor;
            }
            let value = read_value(self.text, name_end + 1).range;
            if !is_listed(&self.text[cursor..name_end], COOKIE_ATTRIBUTES) {
                ranges.extend(find_literal(self.text, value.clone(), NameKind::Token));
            }
            if self.text.get(value.end) != Some(&b';') {
                return value.end;
            }
            cursor = skip_while(self.text, value.end + 1, is_blank);
        }
    }
}

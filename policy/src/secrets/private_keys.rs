//! The bodies of PEM, OpenSSH, PGP and PuTTY private keys.

use std::ops::Range;

use super::{find_bytes, skip_while};

const DASHES: &[u8] = b"-----";
/// Outside a well-formed block, only a word of at least this length counts as key material.
const MIN_BASE64_BYTES: usize = 32;

pub(super) fn find_private_keys(text: &[u8], ranges: &mut Vec<Range<usize>>) {
    let mut cursor = 0;
    while let Some(begin) = find_bytes(text, cursor, b"-----BEGIN ") {
        cursor = skip_while(text, begin + DASHES.len(), |byte| byte.is_ascii_alphanumeric() || byte == b' ');
        if text[cursor..].starts_with(DASHES) && find_bytes(&text[..cursor], begin, b"PRIVATE KEY").is_some() {
            ranges.extend(find_pem_body(text, cursor + DASHES.len()));
        }
    }
    cursor = 0;
    while let Some(header) = find_bytes(text, cursor, b"Private-Lines: ") {
        let start = skip_while(text, header + b"Private-Lines: ".len(), |byte| byte.is_ascii_digit());
        let start = skip_while(text, start, |byte| byte.is_ascii_whitespace());
        cursor = start;
        let mut end = start;
        loop {
            let line_end = skip_while(text, cursor, |byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte));
            if line_end == cursor || !matches!(text.get(line_end), None | Some(b'\r' | b'\n')) {
                break;
            }
            end = line_end;
            cursor = skip_while(text, line_end, |byte| byte.is_ascii_whitespace());
        }
        ranges.push(start..end);
    }
}

/// Returns the key material after the header that ends at `start`. The block may be truncated, or be written as
/// string literals with escaped line breaks.
fn find_pem_body(text: &[u8], start: usize) -> Option<Range<usize>> {
    let mut body: Option<Range<usize>> = None;
    let mut base64_end = None;
    let mut has_quote = false;
    let mut cursor = start;
    while cursor < text.len() && !text[cursor..].starts_with(DASHES) {
        match text[cursor] {
            b'\\' => cursor = skip_while(text, cursor, |byte| byte == b'\\') + 1,
            b'"' | b'\'' => (has_quote, cursor) = (true, cursor + 1),
            b' ' | b'\t' | b'\r' | b'\n' | b':' | b',' | b'.' | b'-' => cursor += 1,
            _ => {
                let end = skip_while(text, cursor, |byte| byte.is_ascii_alphanumeric() || b"+/=_".contains(&byte));
                if end == cursor {
                    break;
                }
                if end - cursor >= MIN_BASE64_BYTES {
                    base64_end = Some(end);
                }
                body = Some(body.map_or(cursor, |body| body.start)..end);
                cursor = end;
            }
        }
    }
    let body = body?;
    let has_footer = text.get(cursor..).is_some_and(|rest| rest.starts_with(b"-----END "));
    let starts_on_new_line = matches!(text[start..], [b'\r' | b'\n' | b'\\', ..]);
    if has_footer && (base64_end.is_some() || starts_on_new_line && !has_quote) {
        return Some(body);
    }
    let first_line_end = skip_while(text, body.start, |byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte));
    Some(body.start..base64_end.or((starts_on_new_line && !has_quote).then_some(first_line_end))?)
}

//! Credentials in the userinfo of a URL.

use std::ops::Range;

use super::values::{is_placeholder, looks_generated};
use super::{find_bytes, is_listed, skip_back_while, skip_while};

/// Passwords that mean "the user name is the token".
const TOKEN_MARKERS: &[&str] = &["", "x-oauth-basic"];

pub(super) fn find_url_credentials(text: &[u8], ranges: &mut Vec<Range<usize>>) {
    let mut cursor = 0;
    while let Some(scheme_end) = find_bytes(text, cursor, b"://") {
        let start = scheme_end + 3;
        cursor = skip_while(text, start, |byte| byte > b' ' && !b"/\"'`<>\\".contains(&byte));
        // People leave `@`, `#` and `?` unescaped in passwords, so the last `@` ends the userinfo.
        let Some(end) = (start..cursor).rfind(|&index| text[index] == b'@') else { continue };
        let colon = (start..end).find(|&index| text[index] == b':').unwrap_or(end);
        let (user, password) = (start..colon, end.min(colon + 1)..end);
        if text[user.clone()].iter().any(|byte| b"?#".contains(byte)) {
            continue;
        }
        let scheme = &text[skip_back_while(text, scheme_end, |byte| byte.is_ascii_alphabetic())..scheme_end];
        let secret = if !is_listed(&text[password.clone()], TOKEN_MARKERS) {
            password
        } else if is_listed(scheme, &["http", "https"]) && (colon < end || is_token(&text[user.clone()])) {
            user
        } else {
            continue;
        };
        if !is_placeholder(&text[secret.clone()]) {
            ranges.push(secret);
        }
    }
}

/// Returns the password in `user:password@host`, the form without a scheme that proxy settings accept.
pub(super) fn find_proxy_password(text: &[u8], value: Range<usize>) -> Option<Range<usize>> {
    let end = value.clone().rfind(|&index| text[index] == b'@')?;
    let password = (value.start..end).find(|&index| text[index] == b':')? + 1..end;
    let content = &text[password.clone()];
    (!content.starts_with(b"//") && !is_placeholder(content)).then_some(password)
}

/// Distinguishes a token from a user name.
fn is_token(user: &[u8]) -> bool {
    looks_generated(user) || user.len() >= 20 && !user.iter().any(|byte| b".@%".contains(byte))
}

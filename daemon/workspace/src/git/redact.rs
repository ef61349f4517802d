//! Removes credentials from git's metadata.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bstr::ByteSlice;
use paddock_policy::secrets::find_secrets;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::config::{self, Entry, ItemKind};
use paddock_sys::paths;

/// A config key or a query parameter that contains one of these holds a credential.
const CREDENTIAL_NAMES: &[&str] =
    &["apikey", "api-key", "api_key", "authorization", "passphrase", "passwd", "password", "secret", "token"];
/// A config key or a query parameter that equals one of these holds a credential.
const CREDENTIAL_KEYS: &[&str] = &["dbpass", "extraheader", "jwt", "pass", "pat", "sig", "signature", "smtppass"];
/// Sections whose keys are names that the user chooses, or commands.
const FREE_FORM_SECTIONS: &[&str] = &["alias", "color", "pager"];
/// Credential helpers whose arguments are not credentials.
const KNOWN_HELPERS: &[&str] = &["cache ", "store "];
/// In these schemes the user name is an account, never a token.
const SSH_SCHEMES: &[&str] = &["ssh", "ssh+git"];

const UNPARSABLE_NOTICE: &[u8] = b"# Paddock hides this file's content, because it is not a valid git config.\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Config,
    /// Text with URLs.
    Text,
    /// Text with URLs that git appends to, such as a reflog.
    Log,
}

/// `content` without its credentials, or `None` if it has none. The result is padded to `padded_size` if it fits.
pub fn redact_file(content: &[u8], format: Format, padded_size: Option<usize>) -> Option<Vec<u8>> {
    let mut redacted = match format {
        Format::Config => redact_config(content, padded_size.is_some())?,
        Format::Text | Format::Log => redact_urls(content)?,
    };
    redacted.resize(redacted.len().max(padded_size.unwrap_or(0).min(super::MAX_FILE_BYTES)), b'\n');
    Some(redacted)
}

/// The size above which a file of this `format` is not searched, and its redacted copy is empty.
fn get_size_limit(format: Format) -> usize {
    if format == Format::Log { 64 << 20 } else { super::MAX_FILE_BYTES }
}

pub struct RedactedFile {
    pub original_hash: blake3::Hash,
    pub content: Vec<u8>,
}

/// Reads `file` and applies `redact_file`.
pub fn read_redacted(file: &File, format: Format, padded_size: Option<usize>) -> io::Result<Option<RedactedFile>> {
    let (mut original, limit) = (Vec::new(), get_size_limit(format));
    let is_too_large = file.take(limit as u64 + 1).read_to_end(&mut original)? > limit;
    let content = if is_too_large { Some(Vec::new()) } else { redact_file(&original, format, padded_size) };
    Ok(content.map(|content| RedactedFile { original_hash: blake3::hash(&original), content }))
}

/// Opens the regular file at exactly `path`. `None` if there is none, or if the caller may not read it.
pub fn open_regular_file(path: &Path) -> io::Result<Option<File>> {
    match paths::open_without_symlinks(path, OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from) {
        Ok(file) => Ok(file.metadata()?.is_file().then_some(file)),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NXIO | Errno::NAMETOOLONG) => {
                Ok(None)
            }
            _ => Err(error),
        },
    }
}

fn redact_config(content: &[u8], is_compact: bool) -> Option<Vec<u8>> {
    let Ok(document) = config::parse_document(content) else { return Some(UNPARSABLE_NOTICE.into()) };
    let entries: Vec<_> = document.iter_items(ItemKind::Entry).filter_map(redact_entry).collect();
    let has_credential = entries.iter().ne(document.iter_items(ItemKind::Entry))
        || document.iter_items(ItemKind::Comment).any(has_commented_credential);
    has_credential.then(|| if is_compact { config::write_compact(&entries) } else { config::write(&entries) })
}

fn has_commented_credential(comment: &Entry) -> bool {
    let text = comment.value.trim_start_with(|character| "#; \t".contains(character));
    let (key, value) = text.split_once_str("=").unwrap_or_default();
    let key = key.trim_ascii().to_str_lossy().to_ascii_lowercase();
    let entry = Entry { key, value: value.trim_ascii().into(), ..comment.clone() };
    redact_text(text) != text || !value.is_empty() && redact_entry(&entry).as_ref() != Some(&entry)
}

fn is_credential_name(name: &str) -> bool {
    CREDENTIAL_KEYS.contains(&name) || CREDENTIAL_NAMES.iter().any(|part| name.contains(part))
}

/// `None` if the whole entry is a credential.
pub fn redact_entry(entry: &Entry) -> Option<Entry> {
    let value = entry.value.to_str_lossy();
    let is_flag = ["", "true", "false", "yes", "no", "on", "off", "0", "1"].contains(&value.to_lowercase().as_str());
    let is_credential = match entry.key.as_str() {
        _ if is_flag || FREE_FORM_SECTIONS.contains(&entry.section.as_str()) => false,
        "bundlecreationtoken" => false,
        "helper" => may_embed_credential(&value),
        key => is_credential_name(key),
    };
    if is_credential {
        return None;
    }
    let mut value = redact_text(&entry.value);
    // curl accepts `user:password@host` without a scheme.
    if (entry.key.ends_with("proxy") || entry.key.ends_with("url"))
        && !value.contains_str("://")
        && let Some((userinfo, host)) = value.rsplit_once_str("@")
        && (entry.key.ends_with("proxy") || userinfo.contains(&b':') && !userinfo.contains(&b'/'))
    {
        value = host.to_vec();
    }
    let subsection = entry.subsection.as_ref().map(|name| redact_text(name).into());
    Some(Entry { subsection, value: value.into(), ..entry.clone() })
}

/// A helper is arbitrary shell code, so only forms that are known to hold no literal credential are kept.
fn may_embed_credential(helper: &str) -> bool {
    let program = helper.trim_end_matches(" auth git-credential");
    let is_known =
        !program.contains([' ', '\t', '\n', '=', '$']) || KNOWN_HELPERS.iter().any(|it| helper.starts_with(it));
    let is_variable = |value: &str| {
        let name = value.trim_start_matches('"').strip_prefix('$').map(|name| name.trim_start_matches('{'));
        let name = name.and_then(|name| name.split([' ', ';', '"', '}', '\\']).next());
        name.is_some_and(|name| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
                && !helper.contains(&format!("{name}="))
        })
    };
    let reads_environment = helper.contains("password=") && helper.split("password=").skip(1).all(is_variable);
    !is_known && !reads_environment
}

fn redact_text(text: &[u8]) -> Vec<u8> {
    let text = redact_urls(text).unwrap_or_else(|| text.to_vec());
    let (mut redacted, mut offset) = (Vec::new(), 0);
    for range in find_secrets(&text) {
        redacted.extend(text.get(offset..range.start).unwrap_or_default());
        offset = offset.max(range.end);
    }
    redacted.extend(text.get(offset..).unwrap_or_default());
    redacted
}

/// `text` without the userinfo and the credential parameters of its URLs, or `None` if it has neither.
pub(super) fn redact_urls(text: &[u8]) -> Option<Vec<u8>> {
    let (mut redacted, mut rest) = (Vec::new(), text);
    while let Some(index) = rest.find("://") {
        let (before, after) = rest.split_at(index + 3);
        let length = after.iter().position(u8::is_ascii_whitespace).unwrap_or(after.len());
        // Stop at a second URL in the same word, which the next iteration handles.
        let length = after[..length].find("://").unwrap_or(length);
        let is_ssh = SSH_SCHEMES.iter().any(|scheme| before[..index].ends_with(scheme.as_bytes()));
        redacted.extend(before);
        redacted.extend(redact_url(&after[..length], is_ssh));
        rest = &after[length..];
    }
    (redacted.len() + rest.len() != text.len()).then(|| [&redacted, rest].concat())
}

/// `url` starts after the `://`.
fn redact_url(url: &[u8], keeps_user: bool) -> Vec<u8> {
    let authority = &url[..url.find_byte(b'/').unwrap_or(url.len())];
    // What follows a colon and is not a port is a password, even if it contains an unescaped slash.
    let has_password = !authority.starts_with(b"[")
        && authority.split_once_str(":").is_some_and(|(_, port)| !port.iter().all(u8::is_ascii_digit));
    let separator = authority.rfind_byte(b'@').or_else(|| url.find_byte(b'@').filter(|_| has_password));
    let (userinfo, location) = separator.map_or((&url[..0], url), |index| (&url[..index], &url[index + 1..]));
    let mut redacted = Vec::new();
    if keeps_user && separator.is_some() {
        redacted.extend(userinfo.iter().take_while(|byte| **byte != b':').chain(b"@"));
    }
    let (path, query) = location.split_at(location.find_byte(b'?').unwrap_or(location.len()));
    let is_credential = |parameter: &[u8]| {
        let name = parameter.split_once_str("=").map(|(name, _)| name.to_str_lossy().to_ascii_lowercase());
        name.is_some_and(|name| is_credential_name(&name))
    };
    redacted.extend(path);
    if !query.split(|byte| b"?&".contains(byte)).any(is_credential) {
        redacted.extend(query);
    }
    redacted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_each_kind_of_credential_and_is_idempotent() {
        for text in [
            "[remote \"o\"]\nurl = https://bob:CANARY@example.org/r.git",
            "[remote \"o\"]\npushurl = https://CANARY@example.org/r.git",
            "[remote \"o\"]\nurl = https://bob:a/CANARY@example.org/r.git",
            "[remote \"o\"]\nurl = https://bob:CAN\\\nARY@example.org/r.git",
            "[remote \"o\"]\nurl = ssh://bob:CANARY@example.org/r.git",
            "[lfs]\nurl = https://example.org/lfs?a=1&private_token=CANARY",
            "[url \"https://x:CANARY@example.org/\"]\ninsteadOf = https://example.org/",
            "[http]\nproxy = bob:CANARY@example.org:3128",
            "[http \"https://example.org/\"]\nextraHeader = X-Key: CANARY",
            "[credential]\nhelper = \"!f() { echo password=CANARY; }; f\"",
            "[credential]\nhelper = \"!P=CANARY; echo password=$P\"",
            "[sendemail]\nsmtpPass = CANARY",
            "[imap]\n# pass = CANARY",
            "[github]\noauth-token = CANARY",
            "; old: https://bob:CANARY@example.org/",
            "[broken\nCANARY",
        ] {
            let redacted = redact_file(text.as_bytes(), Format::Config, None).unwrap_or_else(|| panic!("{text}"));
            assert!(!redacted.contains_str("ARY"), "{text}");
            assert_eq!(redact_file(&redacted, Format::Config, None), None, "{text}");
        }
    }

    #[test]
    fn does_not_change_a_config_without_credentials() {
        let text = "# note\n[remote \"o\"]\nurl = git@example.org:a.git\nurl = ssh://git@example.org:22/a\n\
            url = https://example.org:8443/@scope/a\n[user]\nemail = a@example.org\n[core]\naskPass = ask\n\
            [http]\nsslCertPasswordProtected\n[credential]\nhelper = cache --timeout=60\n\
            helper = !/usr/bin/gh auth git-credential\nhelper = \"!f() { echo password=$GH_TOKEN; }; f\"\n";
        assert_eq!(redact_file(text.as_bytes(), Format::Config, None), None);
    }
}

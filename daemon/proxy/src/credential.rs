//! A credential's value and placeholder, and their exchange in a request's authentication headers.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::rand::{GetRandomFlags, getrandom};
use secrecy::{ExposeSecret, SecretString};

use crate::redactor::{Redactor, Replacement};
use crate::request::Rejection;

/// A shorter value would occur in unrelated data, which its redaction would corrupt.
const MIN_VALUE_BYTES: usize = 6;
pub const MAX_VALUE_BYTES: usize = 16 << 10;
/// A placeholder keeps a public prefix only if this much remains to be random.
const MIN_RANDOM_BYTES: usize = 12;

/// Prefixes that name the kind of a token, which clients check. The first match applies.
const PUBLIC_PREFIXES: &str = "sk-ant-api03- sk-ant-oat01- sk-ant- sk-proj- sk-svcacct- sk-or-v1- sk- github_pat_ ghp_ \
    gho_ ghs_ ghu_ glpat- hf_ npm_ pypi- gsk_ xai- xoxb- xoxp- AIza ya29. sk_live_ sk_test_";

/// An authentication header's name ends with one of these words.
const HEADER_SUFFIXES: &[&str] =
    &["authorization", "auth", "token", "secret", "apikey", "api-key", "auth-key", "access-key", "subscription-key"];

const URL_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Credential {
    value: SecretString,
    /// As long as `value`, so that a redacted response keeps its length.
    pub placeholder: String,
    pub is_from_file: bool,
    /// For each form in which a server may echo `value`.
    replacements: Vec<Arc<Replacement>>,
}

pub struct BoundCredential {
    pub credential: Arc<Credential>,
    pub allows_plain_http: bool,
}

pub struct Insertion {
    /// Those that were replaced.
    pub placeholders: Vec<String>,
    /// For the response.
    pub redactor: Redactor,
}

impl Credential {
    /// The error does not quote `text`.
    pub fn new(text: &SecretString, is_from_file: bool) -> Result<Self, String> {
        let value = text.expose_secret().trim_start_matches('\u{feff}').trim();
        if !(MIN_VALUE_BYTES..=MAX_VALUE_BYTES).contains(&value.len()) {
            return Err(format!("its value must have {MIN_VALUE_BYTES} to {MAX_VALUE_BYTES} bytes"));
        }
        if !value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err("its value must be one line of printable ASCII".into());
        }
        let placeholder = generate_placeholder(value).map_err(|error| format!("cannot get random bytes: {error}"))?;
        let mut forms: Vec<_> = list_encodings(value).into_iter().zip(list_encodings(&placeholder)).collect();
        forms.sort();
        forms.dedup_by(|(later, _), (earlier, _)| later == earlier);
        let replacements = forms.iter().map(|(from, to)| Arc::new(Replacement::new(from.as_bytes(), to.as_bytes())));
        Ok(Self { value: value.into(), placeholder, is_from_file, replacements: replacements.collect() })
    }

    /// Returns `None` if `text` lacks the placeholder.
    fn insert_value(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut offsets = memmem::find_iter(text, &self.placeholder).peekable();
        offsets.peek()?;
        let (mut text, value) = (text.to_vec(), self.value.expose_secret().as_bytes());
        offsets.for_each(|offset| text[offset..offset + value.len()].copy_from_slice(value));
        Some(text)
    }
}

fn generate_placeholder(value: &str) -> rustix::io::Result<String> {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let is_prefix = |prefix: &&str| value.starts_with(prefix) && value.len() >= prefix.len() + MIN_RANDOM_BYTES;
    let mut placeholder = PUBLIC_PREFIXES.split(' ').find(is_prefix).unwrap_or_default().to_owned();
    while placeholder.len() < value.len() {
        let mut random = [0; 256];
        let count = getrandom(&mut random, GetRandomFlags::empty())?;
        placeholder
            .extend(random[..count].iter().map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()])));
    }
    placeholder.truncate(value.len());
    Ok(placeholder)
}

/// Returns `text` as it is, in a URL, in a JSON string, and inside Base64 at each of the three alignments.
fn list_encodings(text: &str) -> Vec<String> {
    let json = text.replace('\\', r"\\").replace('"', "\\\"");
    let mut encodings =
        vec![text.into(), utf8_percent_encode(text, URL_COMPONENT).to_string(), json.replace('/', r"\/"), json];
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], text.as_bytes()].concat();
        // The characters outside this range also depend on the adjacent bytes.
        let range = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
        for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
            encodings.push(engine.encode(&padded)[range.clone()].to_owned());
        }
    }
    encodings
}

/// A server may store or forward any other header, such as an object's metadata.
fn is_authentication_header(name: &HeaderName) -> bool {
    let name = name.as_str().replace('_', "-");
    let has_suffix =
        |suffix: &&str| name.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('-'));
    HEADER_SUFFIXES.iter().any(has_suffix) && !name.contains("-meta-")
}

/// Replaces placeholders in the authentication headers, and asks for a response that can be redacted.
pub fn insert_credentials(
    headers: &mut HeaderMap,
    credentials: &[BoundCredential],
    is_tls: bool,
) -> Result<Insertion, Rejection> {
    let (mut placeholders, mut stages) = (Vec::new(), Vec::new());
    for BoundCredential { credential, allows_plain_http } in credentials {
        let (mut replacements, mut is_inserted) = (Vec::new(), false);
        for (_, value) in headers.iter_mut().filter(|(name, _)| is_authentication_header(name)) {
            let mut insert_in_basic = || {
                let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
                let decoded =
                    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
                let inserted = BASE64_STANDARD.encode(credential.insert_value(&decoded)?);
                replacements.push(Arc::new(Replacement::new(inserted.as_bytes(), encoded.trim().as_bytes())));
                Some(format!("{scheme} {inserted}").into_bytes())
            };
            let inserted = insert_in_basic().or_else(|| credential.insert_value(value.as_bytes()));
            if let Some(inserted) = inserted.and_then(|inserted| HeaderValue::from_bytes(&inserted).ok()) {
                (*value, is_inserted) = (inserted, true);
                // HTTP/2 then never indexes it, so the size of later requests reveals nothing about it.
                value.set_sensitive(true);
            }
        }
        if is_inserted && !is_tls && !allows_plain_http {
            let reason = "its credential is sent only over TLS, unless the credential's host is written with http://";
            return Err(Rejection { status: StatusCode::FORBIDDEN, reason: reason.into() });
        }
        placeholders.extend(is_inserted.then(|| credential.placeholder.clone()));
        replacements.extend(credential.replacements.iter().cloned());
        stages.push(replacements);
    }
    if !credentials.is_empty() {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    }
    // Several ranges could each return a part of an echo.
    if !placeholders.is_empty() {
        headers.remove(header::RANGE);
    }
    Ok(Insertion { placeholders, redactor: Redactor::new(stages) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "sk-proj-fake/Value+0123456789?>";

    fn bind_credential(value: &str) -> BoundCredential {
        BoundCredential { credential: Credential::new(&value.into(), false).unwrap().into(), allows_plain_http: false }
    }

    #[test]
    fn a_placeholder_has_the_length_and_public_prefix_of_the_trimmed_value() {
        let placeholder = &bind_credential(&format!("\u{feff}{VALUE}\r\n")).credential.placeholder.clone();
        assert!(
            placeholder.len() == VALUE.len() && placeholder.starts_with("sk-proj-") && !placeholder.contains("fake")
        );
        for invalid in ["short", "two\nlines", "non-ascii-é"] {
            assert!(Credential::new(&invalid.into(), false).is_err_and(|error| !error.contains(invalid)));
        }
    }

    #[test]
    fn only_authentication_headers_get_the_value() {
        let credentials = [bind_credential(VALUE)];
        let authentication = ["authorization", "x-api-key", "api_key", "private-token", "x-goog-api-key"];
        let names = authentication.into_iter().chain(["user-agent", "idempotency-key", "x-amz-meta-token", "x-oauth"]);
        let placeholder: HeaderValue = credentials[0].credential.placeholder.parse().unwrap();
        let mut headers: HeaderMap = names.clone().map(|name| (name.parse().unwrap(), placeholder.clone())).collect();
        assert!(insert_credentials(&mut headers.clone(), &credentials, false).is_err());
        assert!(insert_credentials(&mut headers, &credentials, true).is_ok());
        assert_eq!(names.filter(|name| headers[*name] == VALUE).collect::<Vec<_>>(), authentication);
    }

    #[test]
    fn encoded_echoes_are_redacted_at_every_split() {
        let credentials = [bind_credential(VALUE)];
        let redactor = insert_credentials(&mut HeaderMap::new(), &credentials, true).ok().unwrap().redactor;
        let basic = ["", "u:", "us:", "use:"].map(|user| BASE64_STANDARD.encode(format!("{user}{VALUE}")));
        let others = [VALUE.into(), VALUE.replace('/', r"\/"), "sk-proj-fake%2FValue%2B0123456789%3F%3E".into()];
        for echo in basic.into_iter().chain(others) {
            let text = format!("key {echo} end");
            for offset in 0..text.len() {
                let (mut redactor, (first, second)) = (redactor.clone(), text.as_bytes().split_at(offset));
                let output = [redactor.redact_chunk(first, false), redactor.redact_chunk(second, true)].concat();
                let output = String::from_utf8(output).unwrap();
                assert!(output.len() == text.len() && output.ends_with(" end"), "{output}");
                assert!(!output.contains(&echo[18..28]), "{echo} at {offset}: {output}");
            }
        }
    }
}

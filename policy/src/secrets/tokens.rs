//! Tokens that are recognizable without a name.

use std::ops::Range;

use super::names::is_name_byte;
use super::skip_while;
use super::values::looks_generated;

/// Each prefix, with the minimum number of bytes that follow it.
const PREFIXES: &[(&str, usize)] = &[
    ("AGE-SECRET-KEY-", 20), // age
    ("AIza", 30),            // Google
    ("AKIA", 16),            // AWS
    ("ASIA", 16),            // AWS
    ("GOCSPX-", 20),         // Google
    ("SG.", 40),             // SendGrid
    ("dckr_pat_", 16),       // Docker Hub
    ("dop_v1_", 32),         // DigitalOcean
    ("gho_", 16),            // GitHub
    ("ghp_", 16),            // GitHub
    ("ghr_", 16),            // GitHub
    ("ghs_", 16),            // GitHub
    ("ghu_", 16),            // GitHub
    ("github_pat_", 16),     // GitHub
    ("gldt-", 16),           // GitLab
    ("glpat-", 16),          // GitLab
    ("glrt-", 16),           // GitLab
    ("gsk_", 32),            // Groq
    ("hf_", 30),             // Hugging Face
    ("hvs.", 20),            // Vault
    ("npm_", 30),            // npm
    ("pypi-", 40),           // PyPI
    ("rk_live_", 16),        // Stripe
    ("shpat_", 30),          // Shopify
    ("sk-", 20),             // OpenAI, OpenRouter
    ("sk-ant-", 8),          // Anthropic
    ("sk-proj-", 8),         // OpenAI
    ("sk_live_", 16),        // Stripe
    ("sk_test_", 16),        // Stripe
    ("whsec_", 20),          // Stripe
    ("xai-", 40),            // xAI
    ("xapp-", 16),           // Slack
    ("xoxa-", 16),           // Slack
    ("xoxb-", 16),           // Slack
    ("xoxp-", 16),           // Slack
    ("ya29.", 20),           // Google
];

/// No entry of `PREFIXES` matches a shorter word.
const MIN_TOKEN_BYTES: usize = 15;
/// Prefixes up to this length also start ordinary names (`npm_config_...`, `sk-learn-...`).
const SHORT_PREFIX_BYTES: usize = 5;

pub(super) fn find_tokens(text: &[u8], ranges: &mut Vec<Range<usize>>) {
    let mut cursor = 0;
    while cursor < text.len() {
        let mut start = skip_while(text, cursor, |byte| !byte.is_ascii_alphanumeric());
        cursor = skip_while(text, start, is_name_byte);
        if cursor - start < MIN_TOKEN_BYTES {
            continue;
        }
        if text[..start].ends_with(b"\\") && b"nrt".contains(&text[start]) {
            start += 1;
        }
        if text[..start].ends_with(b"Bearer ") && looks_generated(&text[start..cursor]) {
            cursor = skip_while(text, cursor, |byte| is_name_byte(byte) || b"+/=~".contains(&byte));
            ranges.push(start..cursor);
        } else if let Some(length) = match_jwt(&text[start..cursor]).or_else(|| match_prefix(&text[start..cursor])) {
            ranges.push(start..start + length);
        }
    }
}

/// Returns the length of the JSON Web Token at the start of `word`.
fn match_jwt(word: &[u8]) -> Option<usize> {
    if !word.starts_with(b"eyJ") {
        return None;
    }
    let word = &word[..=word.iter().rposition(|&byte| byte != b'.')?];
    (word.split(|&byte| byte == b'.').count() >= 3).then_some(word.len())
}

/// Returns the length of the prefixed token at the start of `word`.
fn match_prefix(word: &[u8]) -> Option<usize> {
    PREFIXES.iter().find_map(|&(prefix, min_length)| {
        let rest = word.strip_prefix(prefix.as_bytes())?;
        let body = &rest[..skip_while(rest, 0, |byte| byte != b'.' || prefix.ends_with('.'))];
        let has_separator = body.iter().any(|byte| b"_-".contains(byte));
        let has_both_cases = body.iter().any(u8::is_ascii_uppercase) && body.iter().any(u8::is_ascii_lowercase);
        let is_name = prefix.len() <= SHORT_PREFIX_BYTES && has_separator && !has_both_cases && !looks_generated(body);
        (body.len() >= min_length && !is_name).then_some(prefix.len() + body.len())
    })
}

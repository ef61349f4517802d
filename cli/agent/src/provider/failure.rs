//! Classifies a failed request: a message for the user, and a retry strategy.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Response, header::HeaderMap};
use serde_json::Value;

use super::{Endpoint, endpoint::format_public_url};

/// Prefixes of error types that a retry cannot resolve.
const CLIENT_ERROR_PREFIXES: &[&str] = &["invalid_", "authentication_", "permission_", "not_found", "billing_"];

/// Few servers have an error code for a context overflow, so their messages are matched.
const CONTEXT_OVERFLOW_PATTERNS: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "prompt is too long",
    "input is too long",
    "context length",
    "context window",
    "context limit",
    "context size",
    "exceeds the maximum number of tokens",
];

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestFailure {
    pub message: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    /// For a failure that takes minutes to detect.
    Once,
    WithBackoff,
    After(Duration),
    /// The request exceeds the context window. Retry after compaction.
    AfterCompaction,
}

impl RequestFailure {
    pub fn new(retry: Retry, message: impl Into<String>) -> Self {
        Self { message: message.into(), retry }
    }

    pub fn from_unexpected_format() -> Self {
        Self::new(Retry::Once, "the response holds no reply of a model (check --base-url and --provider)")
    }

    /// Classifies a response with an error status.
    pub fn from_response(endpoint: &Endpoint, response: &Response, body: &[u8]) -> Self {
        let (status, headers) = (response.status(), response.headers());
        let json = serde_json::from_slice(body).unwrap_or(Value::Null);
        // Gemini wraps its error in a list.
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json);
        let text = String::from_utf8_lossy(body);
        let detail =
            extract_message(error).unwrap_or(if text.trim_start().starts_with('<') { "" } else { text.trim() });

        let (name, variable) = (format_public_url(response.url()), endpoint.api.key_variable());
        let advice = match status.as_u16() {
            300..=399 => " (a redirect: give --base-url the final address)".into(),
            401 | 403 if endpoint.key.is_none() => format!(" (set {variable}, or store a key with /model)"),
            401 | 403 => format!(" (check {variable}, or the key stored with /model)"),
            404 | 405 => " (check --model, --provider, and --base-url, which usually ends in /v1)".into(),
            _ => String::new(),
        };
        let retry = match classify_error(
            status.as_u16().into(),
            &if error.is_null() { detail.into() } else { error.clone() },
        ) {
            Retry::WithBackoff => parse_retry_after(headers, Timestamp::now()).map_or(Retry::WithBackoff, Retry::After),
            retry => retry,
        };
        Self::new(
            retry,
            format!("{name} answered {status}{advice}{}{detail}", if detail.is_empty() { "" } else { ": " }),
        )
    }

    /// Classifies an error object in a response with a success status.
    pub fn from_stream(error: &Value) -> Self {
        let code = &error["code"];
        let code = code.as_u64().or_else(|| code.as_str()?.parse().ok()).filter(|code| (400..600).contains(code));
        let is_client_error = |field| {
            error[field].as_str().is_some_and(|kind| CLIENT_ERROR_PREFIXES.iter().any(|start| kind.starts_with(start)))
        };
        let status = code.unwrap_or(if is_client_error("type") || is_client_error("code") { 400 } else { 500 });
        let detail = extract_message(error).map_or_else(|| error.to_string(), String::from);
        Self::new(classify_error(status, error), format!("the provider reported an error: {detail}"))
    }
}

fn extract_message(error: &Value) -> Option<&str> {
    error["message"].as_str().or(error["detail"].as_str()).or(error.as_str())
}

fn classify_error(status: u64, error: &Value) -> Retry {
    let detail = error.to_string().to_lowercase();
    match status {
        413 => Retry::AfterCompaction,
        400 | 422 | 500 if CONTEXT_OVERFLOW_PATTERNS.iter().any(|pattern| detail.contains(pattern)) => {
            Retry::AfterCompaction
        }
        // OpenAI also returns 429 for an exhausted quota.
        _ if error["code"] == "insufficient_quota" => Retry::Never,
        408 | 409 | 429 | 500.. => Retry::WithBackoff,
        _ => Retry::Never,
    }
}

fn parse_retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number = |name| header(name)?.parse::<f64>().ok().filter(|number| *number >= 0.0);
    let date = || Some(DateTimeParser::new().parse_timestamp(header("retry-after")?).ok()?.duration_since(now));
    let seconds = number("retry-after-ms").map(|millis| millis / 1000.0).or(number("retry-after"));
    let seconds = seconds.or_else(|| Some(date()?.as_secs_f64().max(0.0)))?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2027-01-04T12:00:00Z".parse().unwrap();
        for (name, value, millis) in [
            ("retry-after", "2", Some(2000)),
            ("retry-after-ms", "250", Some(250)),
            ("retry-after", "Mon, 04 Jan 2027 12:00:30 GMT", Some(30_000)),
            ("retry-after", "Mon, 04 Jan 2027 11:00:00 GMT", Some(0)),
            ("retry-after", "-1", None),
            ("retry-after", "soon", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(parse_retry_after(&headers, now), millis.map(Duration::from_millis), "{value}");
        }
    }

    #[test]
    fn a_stream_error_is_retried_unless_it_is_a_client_error() {
        for (error, retry) in [
            (json!({"message": "overloaded", "type": "server_error"}), Retry::WithBackoff),
            (json!({"code": 429}), Retry::WithBackoff),
            (json!({"type": "overloaded_error"}), Retry::WithBackoff),
            (json!({"code": "invalid_prompt"}), Retry::Never),
            (json!({"code": "context_length_exceeded"}), Retry::AfterCompaction),
            (json!({"code": 400, "type": "exceed_context_size_error"}), Retry::AfterCompaction),
            (
                json!({"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8"}),
                Retry::AfterCompaction,
            ),
            (json!({"code": "400"}), Retry::Never),
            (json!({"type": "invalid_request_error"}), Retry::Never),
            (json!({"code": "insufficient_quota"}), Retry::Never),
        ] {
            assert_eq!(RequestFailure::from_stream(&error).retry, retry, "{error}");
        }
    }
}

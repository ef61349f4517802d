//! Builds one reply from its chunks.

use serde_json::{Map, Value};

use super::{calls::CallAccumulator, request};
use crate::{
    history::{Assistant, History, RawMessage},
    model::{Reply, Usage},
    provider::{
        failure::{RequestFailure, Retry},
        reply_builder::{Progress, ReplyBuilder, ReplyDelta, check_call_count},
    },
};

/// String fields that are concatenated across chunks. Any other string field may be repeated in each chunk.
const STREAMED_FIELDS: &[&str] = &["reasoning_content", "reasoning", "reasoning_text"];

#[derive(Default)]
pub struct CompletionBuilder {
    has_choice: bool,
    text: String,
    calls: CallAccumulator,
    extra: Map<String, Value>,
    finish_reason: Option<String>,
    usage: Option<Usage>,
}

impl ReplyBuilder for CompletionBuilder {
    fn get_progress(&self) -> Progress {
        if self.finish_reason.is_some() { Progress::Finished } else { Progress::Streaming }
    }

    fn add_event(&mut self, chunk: &Value) -> Result<ReplyDelta, RequestFailure> {
        self.usage = parse_usage(&chunk["usage"]).or(self.usage);
        let choice = &chunk["choices"][0];
        if !choice["error"].is_null() {
            return Err(RequestFailure::from_stream(&choice["error"]));
        }
        self.has_choice |= choice.is_object();
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }

        // A non-streaming response has the whole message in the same format.
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        let text = extract_text(&delta["content"]) + &extract_text(&delta["refusal"]);
        self.text += &text;
        let mut has_progress = merge_extra(&mut self.extra, delta, &["role", "content", "refusal", "tool_calls"]);
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            has_progress |= self.calls.add_fragment(fragment);
            check_call_count(self.calls.count())?;
        }
        Ok(ReplyDelta { has_progress: has_progress || !text.is_empty(), text })
    }

    fn finish(self, history: &History, binding: &str) -> Result<Reply, RequestFailure> {
        let is_truncated = match self.finish_reason.as_deref() {
            None if !self.has_choice => return Err(RequestFailure::from_unexpected_format()),
            Some("content_filter") => {
                return Err(RequestFailure::new(Retry::Never, "the provider's content filter stopped the reply"));
            }
            Some(reason @ ("error" | "abort" | "insufficient_system_resource")) => {
                return Err(RequestFailure::new(
                    Retry::WithBackoff,
                    format!("the provider gave up on the reply ({reason})"),
                ));
            }
            reason => matches!(reason, Some("length" | "model_length")),
        };
        let (calls, wire_calls) = self.calls.finish(history);
        let raw = RawMessage {
            binding: binding.into(),
            message: request::build_assistant_message(&self.text, wire_calls, self.extra),
        };
        Ok(Reply { message: Assistant { text: self.text, calls, raw: Some(raw) }, is_truncated, usage: self.usage })
    }
}

/// `content` is a string or an array of parts.
fn extract_text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => content.as_str().unwrap_or_default().into(),
    }
}

fn parse_usage(reported: &Value) -> Option<Usage> {
    let count = |name: &str| reported[name].as_u64().unwrap_or(0);
    let prompt_tokens = count("prompt_tokens");
    // Gemini includes reasoning tokens only in the total.
    let completion_tokens = count("completion_tokens").max(count("total_tokens").saturating_sub(prompt_tokens));
    let cached = reported["prompt_tokens_details"]["cached_tokens"].as_u64();
    Usage::from_reported(prompt_tokens, cached.unwrap_or(count("prompt_cache_hit_tokens")), completion_tokens)
}

/// Merges the fields of `delta` that are not `known` into `extra`, for later requests. Returns true if data was added.
pub fn merge_extra(extra: &mut Map<String, Value>, delta: &Value, known: &[&str]) -> bool {
    let mut has_grown = false;
    for (name, value) in delta.as_object().into_iter().flatten() {
        if value.is_null() || known.contains(&name.as_str()) {
            continue;
        }
        match (extra.get_mut(name), value) {
            (Some(Value::String(existing)), Value::String(addition)) if STREAMED_FIELDS.contains(&name.as_str()) => {
                existing.push_str(addition);
                has_grown |= !addition.is_empty();
            }
            (Some(Value::Array(existing)), Value::Array(addition)) => {
                existing.extend(addition.iter().cloned());
                has_grown |= !addition.is_empty();
            }
            (Some(Value::Object(existing)), Value::Object(_)) => has_grown |= merge_extra(existing, value, &[]),
            _ => has_grown |= extra.insert(name.clone(), value.clone()).is_none(),
        }
    }
    has_grown
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_reasoning_is_joined_and_an_empty_chunk_is_no_progress() {
        let mut builder = CompletionBuilder::default();
        let mut add = |delta: Value| builder.add_event(&json!({"choices": [{"delta": delta}]})).unwrap().has_progress;
        assert!(add(json!({"reasoning": "a", "channel": "analysis", "reasoning_details": [1]})));
        assert!(add(json!({"reasoning": "b", "channel": "analysis", "reasoning_details": [2], "content": null})));
        assert!(!add(json!({"role": "assistant", "content": "", "channel": "analysis", "tool_calls": [{}]})));
        assert_eq!(
            builder.finish(&History::default(), "").unwrap().message.raw.unwrap().message,
            json!({"role": "assistant", "content": "", "reasoning": "ab", "channel": "analysis", "reasoning_details": [1, 2]})
        );
    }

    #[test]
    fn chunks_of_any_shape_cause_no_panic() {
        let values = [json!(null), json!(1), json!("x"), json!([]), json!([[1]]), json!({}), json!([{"function": 1}])];
        let mut builder = CompletionBuilder::default();
        for value in &values {
            let delta = json!({"content": value, "tool_calls": value, "reasoning": value});
            for chunk in [value, &json!({"choices": value, "usage": value}), &json!({"choices": [{"delta": delta}]})] {
                builder.add_event(chunk).unwrap();
            }
        }
        assert_eq!(builder.finish(&History::default(), "").unwrap().message.text, "x");
    }
}

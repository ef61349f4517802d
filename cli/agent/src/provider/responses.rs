//! OpenAI's Responses API in stateless mode: every output item is included in later requests.

use serde_json::{Value, json};

use super::{
    config::ModelConfig,
    failure::{RequestFailure, Retry},
    replay::{self, Binding, Entry},
    reply_builder::{Progress, ReplyBuilder, ReplyDelta, check_call_count, get_items, get_string},
};
use crate::{
    error::Result,
    history::{Assistant, History, RawMessage, ToolCall},
    model::{Reply, Request, Usage},
};

pub fn build_body(config: &ModelConfig, Request { history, tools }: Request) -> Result<(Value, String)> {
    let (entries, binding) = replay::convert_history(history, Binding::for_model(config));
    let mut input = Vec::new();
    for entry in entries {
        match entry {
            Entry::User(text) => input.push(json!({"role": "user", "content": text})),
            Entry::Verbatim(output) => input.extend_from_slice(get_items(output)),
            Entry::Assistant(text, calls) => {
                input.extend(
                    (!text.is_empty()).then(|| json!({"type": "message", "role": "assistant", "content": text})),
                );
                input.extend(calls.into_iter().map(|ToolCall { id, name, arguments }| {
                    json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
                }));
            }
            Entry::Result { id, text, .. } => {
                input.push(json!({"type": "function_call_output", "call_id": id, "output": text}));
            }
        }
    }
    let mut body = json!({
        "model": config.model,
        "instructions": history.system,
        "stream": true,
        "store": false,
        // Routes requests with the same system prompt to the same cache.
        "prompt_cache_key": format!("{:.32}", blake3::hash(history.system.as_bytes()).to_hex().as_str()),
    });
    // Assigned separately, because `json!` would clone the value.
    body["input"] = input.into();
    if let Some(max_tokens) = config.max_output_tokens {
        body["max_output_tokens"] = max_tokens.into();
    }
    if !tools.is_empty() {
        body["tools"] = replay::convert_tools(
            tools,
            |name, description, schema| json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false}),
        )?;
    }
    Ok((body, binding))
}

#[derive(Default)]
pub struct ResponseBuilder {
    /// From `response.output_item.done`, the only event in which a reasoning item is guaranteed to be complete.
    completed_items: Vec<Value>,
    streamed_text: String,
    /// The response object from the final event.
    response: Option<Value>,
}

impl ReplyBuilder for ResponseBuilder {
    fn add_event(&mut self, event: &Value) -> Result<ReplyDelta, RequestFailure> {
        let kind = event["type"].as_str().unwrap_or_default();
        let mut text = String::new();
        match kind {
            "error" => return Err(RequestFailure::from_stream(event)),
            "response.failed" => return Err(RequestFailure::from_stream(&event["response"]["error"])),
            "response.output_text.delta" | "response.refusal.delta" => text = get_string(&event["delta"]),
            "response.output_item.done" => self.completed_items.push(event["item"].clone()),
            "response.completed" | "response.incomplete" => self.response = Some(event["response"].clone()),
            // A non-streaming response.
            _ if event["object"] == "response" => self.response = Some(event.clone()),
            _ => {}
        }
        if let Some(response) = &self.response {
            if self.completed_items.is_empty() {
                self.completed_items = get_items(&response["output"]).into();
            }
            if self.streamed_text.is_empty() {
                text = extract_text(&self.completed_items);
            }
        }
        self.streamed_text += &text;
        Ok(ReplyDelta { text, has_progress: kind.starts_with("response.") && kind != "response.in_progress" })
    }

    fn get_progress(&self) -> Progress {
        if self.response.is_some() { Progress::Closed } else { Progress::Streaming }
    }

    fn finish(self, history: &History, binding: &str) -> Result<Reply, RequestFailure> {
        let response = self.response.ok_or_else(RequestFailure::from_unexpected_format)?;
        if response["incomplete_details"]["reason"] == "content_filter" {
            return Err(RequestFailure::new(Retry::Never, "the provider's content filter stopped the reply"));
        }
        let is_truncated = self.completed_items.iter().chain([&response]).any(|part| part["status"] == "incomplete");
        let call = |item: &Value| ToolCall {
            id: get_string(&item["call_id"]),
            name: get_string(&item["name"]),
            arguments: get_string(&item["arguments"]),
        };
        let mut calls: Vec<_> =
            self.completed_items.iter().filter(|item| item["type"] == "function_call").map(call).collect();
        check_call_count(calls.len())?;

        // Incomplete or invalid items would make the server reject every later request.
        let renamed = replay::make_ids_unique(&mut calls, history);
        let is_replayable = !is_truncated && !renamed && calls.iter().all(|call| replay::is_object(&call.arguments));
        let has_all_text = self.streamed_text.is_empty() || !extract_text(&self.completed_items).is_empty();
        let raw = (is_replayable && has_all_text)
            .then(|| RawMessage { binding: binding.into(), message: self.completed_items.into() });
        let count = |pointer| response["usage"].pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let usage = Usage::from_reported(
            count("/input_tokens"),
            count("/input_tokens_details/cached_tokens"),
            count("/output_tokens"),
        );
        Ok(Reply { message: Assistant { text: self.streamed_text, calls, raw }, is_truncated, usage })
    }
}

fn extract_text(output: &[Value]) -> String {
    let parts = output.iter().filter(|item| item["type"] == "message").flat_map(|item| get_items(&item["content"]));
    parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect()
}

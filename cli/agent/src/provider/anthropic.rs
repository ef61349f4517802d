//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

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

/// The API requires a limit. Thinking tokens count towards it.
pub const MAX_TOKENS: u64 = 32_000;

/// Sets neither a temperature nor a thinking budget, which recent models reject.
pub fn build_body(config: &ModelConfig, Request { history, tools }: Request) -> Result<(Value, String)> {
    let tools = replay::convert_tools(
        tools,
        |name, description, schema| json!({"name": name, "description": description, "input_schema": schema}),
    )?;
    let (entries, binding) =
        replay::convert_history(history, Binding::for_model(config).with_history(&history.system, &tools));

    // The results of one reply must share one message, ahead of any user text.
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for (role, blocks) in entries.into_iter().map(convert_entry) {
        match messages.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ => messages.push((role, blocks)),
        }
    }
    let messages: Value =
        messages.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect();
    let mut body = json!({
        "model": config.model,
        "max_tokens": config.max_output_tokens.unwrap_or(MAX_TOKENS),
        "system": history.system,
        "cache_control": {"type": "ephemeral"},
        "stream": true,
    });
    // Assigned separately, because `json!` would clone the value.
    body["messages"] = messages;
    if !get_items(&tools).is_empty() {
        body["tools"] = tools;
    }
    Ok((body, binding))
}

fn convert_entry(entry: Entry) -> (&'static str, Vec<Value>) {
    match entry {
        Entry::User(text) => ("user", vec![json!({"type": "text", "text": text})]),
        Entry::Result { id, text, is_error } => {
            ("user", vec![json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error})])
        }
        Entry::Verbatim(content) => ("assistant", get_items(content).into()),
        Entry::Assistant(text, calls) => {
            let text = Some(json!({"type": "text", "text": text})).filter(|block| !is_blank(block));
            let calls = calls.into_iter().map(|ToolCall { id, name, arguments }| {
                json!({"type": "tool_use", "id": id, "name": name, "input": parse_arguments(&arguments)})
            });
            ("assistant", text.into_iter().chain(calls).collect())
        }
    }
}

/// The API emits blank text blocks but rejects them in requests.
fn is_blank(block: &Value) -> bool {
    block["type"] == "text" && get_string(&block["text"]).trim().is_empty()
}

fn parse_arguments(arguments: &str) -> Map<String, Value> {
    serde_json::from_str(arguments).unwrap_or_default()
}

#[derive(Default)]
pub struct MessageBuilder {
    /// Content blocks by index, each with the partial JSON of its input.
    blocks: BTreeMap<u64, (Map<String, Value>, String)>,
    usage: BTreeMap<String, u64>,
    stop_reason: Option<String>,
    is_closed: bool,
}

impl MessageBuilder {
    /// Records the stop reason and the usage from a message or a message delta.
    fn record_metadata(&mut self, message: &Value, usage: &Value) {
        self.stop_reason = message["stop_reason"].as_str().map(String::from).or(self.stop_reason.take());
        let counts = usage.as_object().into_iter().flatten();
        self.usage.extend(counts.filter_map(|(name, count)| Some((name.clone(), count.as_u64()?))));
    }

    fn start_block(&mut self, index: u64, block: &Value) -> String {
        self.blocks.insert(index, (block.as_object().cloned().unwrap_or_default(), String::new()));
        get_string(&block["text"])
    }

    fn extend_block(&mut self, index: u64, delta: &Value) -> String {
        if let Some((block, input)) = self.blocks.get_mut(&index) {
            *input += &get_string(&delta["partial_json"]);
            for field in ["text", "thinking", "signature"] {
                if let Some(addition) = delta[field].as_str()
                    && let Value::String(existing) = block.entry(field).or_insert("".into())
                {
                    existing.push_str(addition);
                }
            }
        }
        get_string(&delta["text"])
    }
}

impl ReplyBuilder for MessageBuilder {
    fn add_event(&mut self, event: &Value) -> Result<ReplyDelta, RequestFailure> {
        let index = event["index"].as_u64().unwrap_or(0);
        let mut text = String::new();
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.record_metadata(&event["message"], &event["message"]["usage"]),
            "content_block_start" => text = self.start_block(index, &event["content_block"]),
            "content_block_delta" => text = self.extend_block(index, &event["delta"]),
            "message_delta" => self.record_metadata(&event["delta"], &event["usage"]),
            "message_stop" => self.is_closed = true,
            // A non-streaming response.
            "message" => {
                self.record_metadata(event, &event["usage"]);
                text = (0..)
                    .zip(get_items(&event["content"]))
                    .map(|(index, block)| self.start_block(index, block))
                    .collect();
            }
            _ => return Ok(ReplyDelta::default()),
        }
        Ok(ReplyDelta { text, has_progress: true })
    }

    fn get_progress(&self) -> Progress {
        match (self.is_closed, &self.stop_reason) {
            (true, _) => Progress::Closed,
            (_, Some(_)) => Progress::Finished,
            (_, None) => Progress::Streaming,
        }
    }

    fn finish(self, history: &History, binding: &str) -> Result<Reply, RequestFailure> {
        let reason = match self.stop_reason.as_deref() {
            None if !self.is_closed => return Err(RequestFailure::from_unexpected_format()),
            Some("refusal") => return Err(RequestFailure::new(Retry::Never, "the model refused to go on")),
            Some("model_context_window_exceeded") => {
                return Err(RequestFailure::new(
                    Retry::AfterCompaction,
                    "the reply ran past the model's context window",
                ));
            }
            reason => reason.unwrap_or_default(),
        };
        let (mut content, mut calls) = (Vec::new(), Vec::new());
        for (block, input) in self.blocks.into_values() {
            let mut block = Value::Object(block);
            if block["type"] == "tool_use" {
                let arguments = if input.trim().is_empty() { block["input"].to_string() } else { input };
                block["input"] = parse_arguments(&arguments).into();
                calls.push(ToolCall { id: get_string(&block["id"]), name: get_string(&block["name"]), arguments });
            }
            content.push(block);
        }
        check_call_count(calls.len())?;
        let text = content.iter().filter_map(|block| block["text"].as_str()).collect();
        content.retain(|block| !is_blank(block));

        // Truncated thinking has no signature.
        let is_replayable = !replay::make_ids_unique(&mut calls, history) && reason != "max_tokens";
        let raw = is_replayable.then(|| RawMessage { binding: binding.into(), message: content.into() });
        let is_truncated = reason == "max_tokens" || (reason == "pause_turn" && calls.is_empty());
        let count = |name: &str| self.usage.get(name).copied().unwrap_or(0);
        let cached = count("cache_read_input_tokens");
        let prompt = count("input_tokens").saturating_add(count("cache_creation_input_tokens")).saturating_add(cached);
        let usage = Usage::from_reported(prompt, cached, count("output_tokens"));
        Ok(Reply { message: Assistant { text, calls, raw }, is_truncated, usage })
    }
}

//! Builds a Chat Completions request.

use std::iter;

use serde_json::{Map, Value, json};

use crate::{
    error::Result,
    history::ToolCall,
    model::Request,
    provider::{
        Api,
        config::ModelConfig,
        replay::{self, Binding, Entry, is_object},
    },
};

/// Sets no temperature, and an output limit only if configured: some servers reject them.
pub fn build_body(config: &ModelConfig, Request { history, tools }: Request) -> Result<(Value, String)> {
    let (entries, binding) = replay::convert_history(history, Binding::for_model(config));
    let system = json!({"role": "system", "content": history.system});
    let mut body = json!({
        "model": config.model,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    // Assigned separately, because `json!` would clone the value.
    body["messages"] = iter::once(system).chain(entries.into_iter().map(convert_entry)).collect();
    if let Some(max_tokens) = config.max_output_tokens {
        let is_openai = config.base_url.starts_with(Api::Chat.default_url());
        body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = max_tokens.into();
    }
    if !tools.is_empty() {
        body["tools"] = replay::convert_tools(tools, |name, description, schema| {
            let function = json!({"name": name, "description": description, "parameters": schema});
            json!({"type": "function", "function": function})
        })?;
    }
    Ok((body, binding))
}

fn convert_entry(entry: Entry) -> Value {
    match entry {
        Entry::User(text) => json!({"role": "user", "content": text}),
        Entry::Result { id, text, .. } => json!({"role": "tool", "tool_call_id": id, "content": text}),
        Entry::Verbatim(message) => message.clone(),
        Entry::Assistant(text, calls) => {
            build_assistant_message(text, calls.iter().map(|call| build_call(call, Map::new())).collect(), Map::new())
        }
    }
}

/// `extra` holds the provider's own fields, such as its reasoning.
pub fn build_assistant_message(text: &str, calls: Vec<Value>, extra: Map<String, Value>) -> Value {
    let mut message = Value::Object(extra);
    message["role"] = "assistant".into();
    message["content"] = if text.is_empty() && !calls.is_empty() { Value::Null } else { text.into() };
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

pub fn build_call(ToolCall { id, name, arguments }: &ToolCall, extra: Map<String, Value>) -> Value {
    // Servers that apply a chat template parse the arguments, and invalid JSON would fail every later request.
    let arguments = if is_object(arguments) { arguments } else { "{}" };
    let mut call = Value::Object(extra);
    call["id"] = id.as_str().into();
    call["type"] = "function".into();
    call["function"] = json!({"name": name, "arguments": arguments});
    call
}

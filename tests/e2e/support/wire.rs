//! Encodes replies and validates requests in the three provider API formats.

use serde_json::{Value, json};

use super::provider::{Message, Request};

fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Real providers reject a history in which a call and its result are not paired.
pub fn validate_request(request: &Request) -> Result<(), String> {
    let mut pending_ids: Vec<&Value> = Vec::new();
    for message in get_items(request.body.get("input").unwrap_or(&request.body["messages"])) {
        let parts =
            || [message].into_iter().chain(get_items(&message["tool_calls"])).chain(get_items(&message["content"]));
        let result_ids = parts().filter_map(|part| match part["type"].as_str() {
            Some("function_call_output") => part.get("call_id"),
            _ => part.get("tool_call_id").or(part.get("tool_use_id")),
        });
        for id in result_ids {
            let index =
                pending_ids.iter().position(|call| *call == id).ok_or(format!("a result for {id} has no call"))?;
            pending_ids.remove(index);
        }
        if !pending_ids.is_empty() && matches!(message["role"].as_str(), Some("user" | "assistant")) {
            break;
        }
        for id in parts().filter_map(|part| match part["type"].as_str() {
            Some("function_call") => part.get("call_id"),
            Some("function" | "tool_use") => part.get("id"),
            _ => None,
        }) {
            if pending_ids.contains(&id) {
                return Err(format!("two calls have the id {id}"));
            }
            pending_ids.push(id);
        }
    }
    pending_ids.first().map_or(Ok(()), |id| Err(format!("the call {id} has no result")))
}

pub fn encode_events(request: &Request, message: &Message) -> Vec<Value> {
    let calls = message.calls.iter().enumerate();
    let calls: Vec<_> =
        calls.map(|(index, (name, text))| (format!("call_{}_{index}", request.number), &**name, &**text)).collect();
    match request.path.as_str() {
        "/v1/chat/completions" => encode_chat(message, &calls),
        "/v1/responses" => encode_responses(message, &calls),
        "/v1/messages" => encode_anthropic(message, &calls),
        path => panic!("no provider serves {path}"),
    }
}

/// Id, name and arguments.
type Call<'a> = (String, &'a str, &'a str);

fn split_in_two(text: &str) -> impl Iterator<Item = &str> {
    <[&str; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2)))
        .into_iter()
        .filter(|half| !half.is_empty())
}

fn encode_chat(message: &Message, calls: &[Call]) -> Vec<Value> {
    let chunk = |choices: Value| json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": choices});
    let delta = |delta: Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]));
    let mut events = vec![delta(json!({"role": "assistant"}))];
    events.extend(split_in_two(&message.text).map(|half| delta(json!({"content": half}))));
    for (index, (id, name, arguments)) in calls.iter().enumerate() {
        let call = json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}});
        let fragments = split_in_two(arguments).map(|half| json!({"index": index, "function": {"arguments": half}}));
        events.extend([call].into_iter().chain(fragments).map(|call| delta(json!({"tool_calls": [call]}))));
    }
    let reason = match (message.is_truncated, calls.is_empty()) {
        (true, _) => "length",
        (_, true) => "stop",
        _ => "tool_calls",
    };
    events.push(chunk(json!([{"index": 0, "delta": {}, "finish_reason": reason}])));
    if let Some((prompt, completion)) = message.usage {
        let mut last = chunk(json!([]));
        last["usage"] =
            json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion});
        events.push(last);
    }
    events
}

fn encode_responses(message: &Message, calls: &[Call]) -> Vec<Value> {
    let mut output = vec![json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"})];
    if !message.text.is_empty() {
        let content = json!([{"type": "output_text", "text": message.text, "annotations": []}]);
        output.push(json!({
            "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary",
            "content": content,
        }));
    }
    output.extend(calls.iter().map(|(id, name, arguments)| {
        json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments})
    }));

    let mut events = Vec::new();
    for (index, item) in output.iter().enumerate() {
        events.extend(split_in_two(if item["type"] == "message" { &message.text } else { "" }).map(|half| {
            json!({
                "type": "response.output_text.delta", "item_id": "msg_1", "output_index": index, "content_index": 0,
                "delta": half, "logprobs": [],
            })
        }));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let status = if message.is_truncated { "incomplete" } else { "completed" };
    let usage = message.usage.map(|(prompt, completion)| {
        json!({
            "input_tokens": prompt, "output_tokens": completion, "total_tokens": prompt + completion,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        })
    });
    events.push(json!({"type": format!("response.{status}"), "response": {
        "id": "resp_1", "object": "response", "created_at": 1, "model": "scripted", "status": status, "output": output,
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": usage,
        "incomplete_details": message.is_truncated.then(|| json!({"reason": "max_output_tokens"})),
    }}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

fn encode_anthropic(message: &Message, calls: &[Call]) -> Vec<Value> {
    let signature = json!({"type": "signature_delta", "signature": "signed"});
    let mut blocks = vec![(json!({"type": "thinking", "thinking": "", "signature": ""}), vec![signature])];
    if !message.text.is_empty() {
        let deltas = split_in_two(&message.text).map(|half| json!({"type": "text_delta", "text": half}));
        blocks.push((json!({"type": "text", "text": ""}), deltas.collect()));
    }
    for (id, name, arguments) in calls {
        let deltas = split_in_two(arguments).map(|half| json!({"type": "input_json_delta", "partial_json": half}));
        blocks.push((json!({"type": "tool_use", "id": id, "name": name, "input": {}}), deltas.collect()));
    }

    let (prompt, completion) = message.usage.unwrap_or_default();
    let usage = json!({"input_tokens": prompt - prompt / 2, "cache_read_input_tokens": prompt / 2, "output_tokens": 0});
    let mut events = vec![json!({"type": "message_start", "message": {
        "id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage,
    }})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = match (message.is_truncated, calls.is_empty()) {
        (true, _) => "max_tokens",
        (_, true) => "end_turn",
        _ => "tool_use",
    };
    let usage = json!({"output_tokens": completion});
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

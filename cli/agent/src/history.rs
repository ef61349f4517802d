//! The provider-independent representation of a conversation.

use paddock_client::escape;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Prose averages four bytes per token and code fewer. Overestimating tokens is the safe error.
pub const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Default)]
pub struct History {
    pub system: String,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// Begins a turn.
    User {
        text: String,
    },
    /// A message that Paddock sends in the user role: a verification failure or a summary.
    Notice {
        text: String,
    },
    Assistant(Assistant),
    Tool {
        id: String,
        text: String,
        is_error: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assistant {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub raw: Option<RawMessage>,
}

/// A message in its provider's wire format. Reasoning and signatures must be returned to that provider unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RawMessage {
    /// A hash of the context in which this message is valid. See `provider::replay::Binding`.
    pub binding: String,
    pub message: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Verbatim from the model, so possibly invalid JSON.
    pub arguments: String,
}

pub fn convert_bytes_to_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

impl History {
    pub fn new(system: String) -> Self {
        Self { system, messages: Vec::new() }
    }

    /// Excludes the system prompt.
    pub fn estimate_tokens(&self) -> u64 {
        self.messages.iter().map(Message::estimate_tokens).sum()
    }

    /// Whether a call of the last reply has failed.
    pub fn has_failed_last_call(&self) -> bool {
        let mut results = self.messages.iter().rev().take_while(|message| matches!(message, Message::Tool { .. }));
        results.any(|result| matches!(result, Message::Tool { is_error: true, .. }))
    }

    pub fn iter_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.messages.iter().flat_map(|message| match message {
            Message::Assistant(assistant) => assistant.calls.as_slice(),
            _ => &[],
        })
    }

    pub fn iter_turn_starts(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.messages.len()).filter(|&index| matches!(self.messages[index], Message::User { .. }))
    }

    /// Drops all but the last `count` turns. Returns true if any were dropped.
    pub fn keep_turns(&mut self, count: usize) -> bool {
        if self.iter_turn_starts().count() <= count {
            return false;
        }
        let start = self.iter_turn_starts().rev().take(count).last().unwrap_or(self.messages.len());
        self.messages.drain(..start);
        true
    }

    /// Providers reject a history unless each call is directly followed by its one result.
    pub fn check_pairing(&self) -> Result<(), String> {
        let mut messages = self.messages.iter();
        while let Some(message) = messages.next() {
            match message {
                Message::User { .. } | Message::Notice { .. } => {}
                Message::Tool { id, .. } => return Err(format!("the history has a result for {id} but no such call")),
                Message::Assistant(assistant) => {
                    for call in &assistant.calls {
                        if !matches!(messages.next(), Some(Message::Tool { id, .. }) if *id == call.id) {
                            return Err(format!("the history has no result for the call {}", call.id));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Message {
    pub fn estimate_tokens(&self) -> u64 {
        match self {
            Self::User { text } | Self::Notice { text } | Self::Tool { text, .. } => {
                convert_bytes_to_tokens(text.len())
            }
            Self::Assistant(assistant) => assistant.estimate_tokens(),
        }
    }
}

impl Assistant {
    pub fn estimate_tokens(&self) -> u64 {
        convert_bytes_to_tokens(match &self.raw {
            // Only the raw message includes the reasoning.
            Some(raw) => count_json_bytes(&raw.message),
            None => {
                self.text.len() + self.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum::<usize>()
            }
        })
    }
}

fn count_json_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(count_json_bytes).sum(),
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + count_json_bytes(value)).sum(),
        _ => BYTES_PER_TOKEN,
    }
}

impl ToolCall {
    /// Formats the call as one escaped line: commands and paths verbatim, other arguments as `name=value`.
    pub fn format_summary(&self) -> String {
        let argument = |(name, value): (&String, &Value)| match (name.as_str(), value) {
            ("command" | "path" | "profile", Value::String(text)) => Some(escape::truncate(text, 400)),
            // These are displayed as a diff instead.
            ("content" | "old_text" | "new_text", _) => None,
            _ => Some(format!("{name}={}", escape::truncate(&value.to_string(), 60))),
        };
        let arguments = match serde_json::from_str(&self.arguments) {
            Ok(Value::Object(arguments)) => arguments.iter().filter_map(argument).collect::<Vec<_>>().join(" "),
            _ => self.arguments.clone(),
        };
        escape::line(escape::truncate(&format!("{} {arguments}", self.name), 800).trim_end())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Builds a history from `script`: `[ab]` is a reply with calls a and b, `a` is the result of a, `u` is a user
    /// message and `n` a notice.
    pub fn build_history(script: &str, result_bytes: usize) -> History {
        let call = |id: char| ToolCall { id: id.into(), name: "tool".into(), arguments: "{}".into() };
        let message = |word: &str| match word.strip_circumfix('[', ']') {
            Some(ids) => Message::Assistant(Assistant { calls: ids.chars().map(call).collect(), ..Default::default() }),
            None if word == "u" => Message::User { text: "goal".into() },
            None if word == "n" => Message::Notice { text: "notice".into() },
            None => Message::Tool { id: word.into(), text: "x".repeat(result_bytes), is_error: false },
        };
        History { system: String::new(), messages: script.split_whitespace().map(message).collect() }
    }

    #[test]
    fn each_call_needs_exactly_its_result() {
        build_history("u [ab] a b [c] c [] u", 0).check_pairing().unwrap();
        for script in ["u [a]", "u [ab] a", "u [a] a a", "u [a] b", "u [a] u a", "u a", "u [a] [b] b"] {
            assert!(build_history(script, 0).check_pairing().is_err(), "{script}");
        }
    }

    #[test]
    fn only_whole_turns_are_dropped() {
        let script = "n u [ab] a b [] u [c] c [] n [] u [de] d e";
        for (count, rest) in [(0, ""), (1, "u [de] d e"), (2, "u [c] c [] n [] u [de] d e"), (3, script), (9, script)] {
            let mut kept = build_history(script, 0);
            assert_eq!(kept.keep_turns(count), rest != script);
            assert_eq!(kept.messages, build_history(rest, 0).messages);
        }
    }
}

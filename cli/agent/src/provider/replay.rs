//! Converts a history for a provider, which may differ from the one that produced it.

use std::collections::HashSet;

use paddock_proto::v1::Tool;
use serde_json::{Map, Value};

use super::config::ModelConfig;
use crate::{
    error::{Error, Result},
    history::{History, Message, ToolCall},
};

/// The lowest id length limit among the providers.
const MAX_ID_LENGTH: usize = 40;
const MAX_NAME_LENGTH: usize = 64;

pub enum Entry<'a> {
    User(String),
    /// A message exactly as this provider sent it.
    Verbatim(&'a Value),
    /// A message whose ids and names every provider accepts, and whose arguments are JSON objects.
    Assistant(&'a str, Vec<ToolCall>),
    Result {
        id: String,
        text: &'a str,
        is_error: bool,
    },
}

/// A hash of the context in which a raw message is valid. Reasoning is specific to a server and model, and Anthropic's
/// thinking signature also covers the preceding history.
pub struct Binding {
    hasher: blake3::Hasher,
    covers_history: bool,
}

impl Binding {
    pub fn for_model(ModelConfig { provider, base_url, model, .. }: &ModelConfig) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{provider} {base_url} {model}").as_bytes());
        Self { hasher, covers_history: false }
    }

    pub fn with_history(mut self, system: &str, tools: &Value) -> Self {
        self.hasher.update(system.as_bytes()).update(tools.to_string().as_bytes());
        Self { covers_history: true, ..self }
    }

    fn add_message(&mut self, message: &Message) {
        if self.covers_history {
            // Writing to a hasher cannot fail.
            let _ = serde_json::to_writer(&mut self.hasher, message);
        }
    }

    fn to_hex(&self) -> String {
        format!("{:.16}", self.hasher.finalize().to_hex().as_str())
    }
}

/// Returns the entries of `history`, and the binding for the next reply.
pub fn convert_history(history: &History, mut binding: Binding) -> (Vec<Entry<'_>>, String) {
    let mut entries = Vec::new();
    let mut keeps_ids = false;
    for message in &history.messages {
        match message {
            // Many chat templates require alternating roles.
            Message::User { text } | Message::Notice { text } => match entries.last_mut() {
                Some(Entry::User(earlier)) => earlier.extend(["\n\n", text]),
                _ => entries.push(Entry::User(text.clone())),
            },
            Message::Assistant(assistant) if assistant.text.trim().is_empty() && assistant.calls.is_empty() => {}
            Message::Assistant(assistant) => {
                let raw = assistant.raw.as_ref().filter(|raw| raw.binding == binding.to_hex());
                keeps_ids = raw.is_some();
                entries.push(match raw {
                    Some(raw) => Entry::Verbatim(&raw.message),
                    None => Entry::Assistant(&assistant.text, assistant.calls.iter().map(make_portable).collect()),
                });
            }
            Message::Tool { id, text, is_error } => {
                let id = if keeps_ids { id.clone() } else { sanitize_identifier(id, MAX_ID_LENGTH) };
                entries.push(Entry::Result { id, text, is_error: *is_error });
            }
        }
        binding.add_message(message);
    }
    (entries, binding.to_hex())
}

fn make_portable(ToolCall { id, name, arguments }: &ToolCall) -> ToolCall {
    let arguments = if is_object(arguments) { arguments.clone() } else { "{}".into() };
    ToolCall { id: sanitize_identifier(id, MAX_ID_LENGTH), name: sanitize_identifier(name, MAX_NAME_LENGTH), arguments }
}

fn sanitize_identifier(identifier: &str, max_length: usize) -> String {
    let is_valid = (1..=max_length).contains(&identifier.len())
        && identifier.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    if is_valid { identifier.into() } else { format!("x{:.8}", blake3::hash(identifier.as_bytes()).to_hex().as_str()) }
}

pub fn is_object(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<Map<String, Value>>(arguments).is_ok()
}

/// Replaces missing and duplicate call ids. Returns true if any was replaced.
pub fn make_ids_unique(calls: &mut [ToolCall], history: &History) -> bool {
    let mut seen_ids: HashSet<_> = history.iter_calls().map(|call| call.id.clone()).chain([String::new()]).collect();
    let used_ids: HashSet<_> = calls.iter().map(|call| call.id.clone()).chain(seen_ids.iter().cloned()).collect();
    // Nine alphanumeric characters: the only format that Mistral accepts.
    let unused = (1_u64..).map(|number| format!("call{number:05}")).filter(|id| !used_ids.contains(id));
    let duplicates = calls.iter_mut().filter(|call| !seen_ids.insert(call.id.clone()));
    duplicates.zip(unused).map(|(call, id)| call.id = id).count() > 0
}

/// Converts each tool with `convert`, which takes its name, description and schema.
pub fn convert_tools(tools: &[Tool], convert: impl Fn(&str, &str, Value) -> Value) -> Result<Value> {
    let convert_tool = |Tool { name, description, parameters_json, .. }: &Tool| {
        let schema = serde_json::from_str(parameters_json)
            .map_err(|error| Error::Provider(format!("the schema of {name}: {error}")))?;
        Ok(convert(name, description, schema))
    };
    tools.iter().map(convert_tool).collect()
}

//! Joins streamed fragments of tool calls. OpenAI gives each call an index; other servers omit the index or the id, use
//! one index for every call, or repeat the name in each fragment.

use serde_json::{Map, Value};

use super::{reply::merge_extra, request};
use crate::{
    history::{History, ToolCall},
    provider::replay,
};

#[derive(Default)]
pub struct CallAccumulator(Vec<PartialCall>);

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Map<String, Value>,
}

impl CallAccumulator {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns false if `fragment` added no data.
    pub fn add_fragment(&mut self, fragment: &Value) -> bool {
        let mut new = PartialCall::parse(fragment);
        let existing_index = match (new.index, new.id.as_str()) {
            (None, "") => self.0.len().checked_sub(1),
            (None, id) => self.0.iter().rposition(|call| call.id == id).or(self.0.len().checked_sub(1)),
            (index, _) => self.0.iter().rposition(|call| call.index == index),
        };
        let Some(call) =
            existing_index.and_then(|index| self.0.get_mut(index)).filter(|call| !new.starts_new_call(call))
        else {
            merge_extra(&mut new.extra, fragment, KNOWN_FIELDS);
            let is_call = !(new.id.is_empty() && new.name.is_empty() && new.arguments.is_empty());
            self.0.extend(is_call.then_some(new));
            return is_call;
        };
        for (field, value) in [(&mut call.id, new.id), (&mut call.name, new.name)] {
            if field.is_empty() {
                *field = value;
            }
        }
        call.arguments += &new.arguments;
        merge_extra(&mut call.extra, fragment, KNOWN_FIELDS) || !new.arguments.is_empty()
    }

    /// Returns the calls and their wire formats. Replaces missing and duplicate ids.
    pub fn finish(self, history: &History) -> (Vec<ToolCall>, Vec<Value>) {
        let split = |PartialCall { id, name, arguments, extra, .. }| {
            (ToolCall { id, name: if name.is_empty() { "unnamed".into() } else { name }, arguments }, extra)
        };
        let (mut calls, extras): (Vec<_>, Vec<_>) = self.0.into_iter().map(split).unzip();
        replay::make_ids_unique(&mut calls, history);
        let wire = calls.iter().zip(extras).map(|(call, extra)| request::build_call(call, extra)).collect();
        (calls, wire)
    }
}

const KNOWN_FIELDS: &[&str] = &["index", "id", "type", "function"];

impl PartialCall {
    fn parse(fragment: &Value) -> Self {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            // Some servers send the arguments as an object.
            other => other.to_string(),
        };
        let function = &fragment["function"];
        Self {
            index: fragment["index"].as_u64(),
            id: text(&fragment["id"]),
            name: text(&function["name"]),
            arguments: text(&function["arguments"]),
            extra: Map::new(),
        }
    }

    /// Whether this fragment starts a new call instead of continuing `previous`.
    fn starts_new_call(&self, previous: &Self) -> bool {
        if self.name.is_empty() || previous.name.is_empty() {
            return false;
        }
        let has_other_id = !self.id.is_empty() && !previous.id.is_empty() && self.id != previous.id;
        let is_anonymous = self.index.is_none() && self.id.is_empty();
        let starts_new_arguments = is_anonymous || self.arguments.trim_start().starts_with('{');
        has_other_id || self.name != previous.name || (starts_new_arguments && replay::is_object(&previous.arguments))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    type Fragment<'a> = (Option<u64>, &'a str, &'a str, &'a str);

    fn join_fragments(fragments: &[Fragment]) -> Vec<String> {
        let mut calls = CallAccumulator::default();
        for (index, id, name, arguments) in fragments {
            calls.add_fragment(&json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}}));
        }
        let (calls, _) = calls.finish(&History::default());
        calls.iter().map(|call| format!("{} {} {}", call.id, call.name, call.arguments)).collect()
    }

    #[test]
    fn every_dialect_gives_the_same_two_calls() {
        let (first, second) = (Some(0), Some(1));
        let dialects: [&[Fragment]; 5] = [
            &[(first, "a", "f", ""), (second, "b", "f", "{"), (first, "", "", "{}"), (second, "", "", "}")],
            &[(None, "a", "f", "{"), (None, "", "", "}"), (None, "b", "f", "{}")],
            &[(None, "a", "f", "{"), (None, "b", "f", "{}"), (None, "a", "", "}")],
            &[(first, "a", "f", "{}"), (first, "b", "f", "{"), (first, "", "", "}")],
            &[(first, "a", "f", "{"), (first, "a", "f", "}"), (first, "a", "f", ""), (second, "b", "f", "{}")],
        ];
        for fragments in dialects {
            assert_eq!(join_fragments(fragments), ["a f {}", "b f {}"], "{fragments:?}");
        }
    }

    #[test]
    fn missing_and_repeated_ids_are_replaced() {
        let anonymous = [(None, "", "f", "{}"), (None, "", "f", ""), (None, "", "", "{}"), (None, "", "g", "")];
        assert_eq!(join_fragments(&anonymous), ["call00001 f {}", "call00002 f {}", "call00003 g "]);
        let repeated = [(Some(0), "call00001", "f", "{}"), (Some(1), "call00001", "f", "{}")];
        assert_eq!(join_fragments(&repeated), ["call00001 f {}", "call00002 f {}"]);
    }
}

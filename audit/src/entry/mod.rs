//! The only path from an `Event` to its line: credentials are redacted first, then long values are truncated.

mod fields;
mod redaction;

use std::borrow::Cow;
use std::mem::take;
use std::path::Path;

use paddock_policy::secrets::{Redactor, TextKind};
use paddock_policy::{Action, Decision, Document, EmptyWorkspace, Policy, Script};
use paddock_proto::v1::ErrorCode;
use serde::Serialize;
use serde_json::{Map, Value};

use self::fields::{Fields, LONG_TEXT_BYTES, SHORT_TEXT_BYTES, truncate_text};
pub use self::redaction::{redact_excerpt, redact_unparsed_arguments};
use self::redaction::{redact_field, redact_fields, redact_hashes, redact_policy};
use crate::event::{
    Approval, Call, Event, EventType, Identity, LayerDocument, LogRecovered, Outcome, SHELL_TOOL, SessionOpened,
    Subject,
};

/// The file tools whose arguments hold a file's content.
const CONTENT_TOOLS: &[&str] = &["write_file", "edit_file"];
const OMITTED_CONTENT: &str = "[omitted]";
/// The fields of a call and of its outcome that are limited to `SHORT_TEXT_BYTES`.
const SHORT_CALL_FIELDS: &[&str] = &["client_call_id", "sub_agent", "text"];

/// A redacted and truncated event, which is all that `Log::append` accepts.
pub struct Entry {
    pub(crate) event_type: EventType,
    fields: Fields,
    /// The redacted scripts, policy layers and goal that the record names by hash.
    pub(crate) texts: Vec<Vec<u8>>,
}

impl Entry {
    pub fn encode(identity: &Identity, event: Event) -> Self {
        let event = match event {
            Event::Call(call) => return CallEncoder::encode_call(identity, *call, None).0,
            Event::Result(result) => {
                return CallEncoder::encode_call(identity, result.call, None).1.encode_result(result.outcome);
            }
            other => other,
        };
        let mut values = convert_to_map(&event);
        redact_fields(&mut Redactor::default(), &mut values, |_| LONG_TEXT_BYTES);
        // The hash of a server's or plugin's definition would confirm a guess at a password in it.
        if let Event::ApprovalRevoked(_) | Event::Approval(Approval { about: Subject::Content, .. }) = event {
            redact_hashes(&mut values);
        }
        let mut fields = Fields::from_struct(identity);
        values.iter().for_each(|(name, value)| fields.add_field(name, value, LONG_TEXT_BYTES));
        Self { event_type: (&event).into(), fields, texts: Vec::new() }
    }

    /// Sets `session.layers` from `layers`, and attaches the text of each document.
    pub fn encode_session(identity: &Identity, mut session: SessionOpened, layers: &[Vec<Document>]) -> Self {
        let mut texts = Vec::new();
        let mut attach_document = |document: &Document| {
            let text = redact_policy(document).into_bytes();
            let hash = blake3::hash(&text).to_string();
            texts.push(text);
            LayerDocument { name: document.name().into(), hash }
        };
        let layers = layers.iter().filter(|layer| !layer.is_empty());
        session.layers = layers.map(|layer| layer.iter().map(&mut attach_document).collect()).collect();
        Self { texts, ..Self::encode(identity, Event::SessionOpened(session)) }
    }

    /// For the log's own records, whose content is already redacted and bounded.
    pub(crate) fn encode_verbatim(identity: &Identity, event: &Event) -> Self {
        let mut fields = Fields::from_struct(identity);
        fields.add_struct(event);
        Self { event_type: event.into(), fields, texts: Vec::new() }
    }

    /// Quotes the start of `partial_line`, which was redacted when it was written.
    pub(crate) fn encode_recovery(partial_line: &[u8]) -> Self {
        let text = String::from_utf8_lossy(partial_line);
        let text = truncate_text(&text, SHORT_TEXT_BYTES).unwrap_or_else(|| text.into());
        let event = Event::LogRecovered(LogRecovered { bytes: partial_line.len(), text });
        Self::encode_verbatim(&Identity::default(), &event)
    }

    /// Returns `,"NAME":VALUE` for each field.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.fields.as_bytes()
    }
}

/// What redaction needs to keep a shell line replayable, and to recognize a write to a secret file.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub policy: &'a Policy,
    /// The source of each of `Call::scripts`, in the same order.
    pub scripts: &'a [Script],
}

/// The state between a call's two records. The `result` record repeats the call, which is redacted only once.
pub struct CallEncoder {
    call_fields: Fields,
    /// Holds the credentials found in the call's arguments, which its output may repeat.
    redactor: Redactor,
    is_file_tool: bool,
    is_content_omitted: bool,
}

impl CallEncoder {
    /// Returns the `call` record, and the encoder for the `result` record.
    pub fn encode_call(identity: &Identity, mut call: Call, context: Option<CallContext<'_>>) -> (Entry, Self) {
        let mut redactor = Redactor::default();
        // Built-in tools ignore null arguments. Plugins and MCP servers can receive them.
        if let (Value::Object(arguments), None) = (&mut call.arguments, call.source) {
            arguments.retain(|_, value| !value.is_null());
        }
        let is_content_omitted = omit_secret_content(&mut call, context);
        let mut texts = redact_arguments(&mut redactor, &mut call, context);
        // Placeholders can lengthen a shell line, which must not be truncated for that.
        let argument_limit = call.get_command().map_or(0, |line| line.len()).max(LONG_TEXT_BYTES);
        let (arguments, mut goal) = (call.arguments.take(), take(&mut call.goal));
        let mut output_files = take(&mut call.output_files).into();
        redactor.redact(&mut goal, TextKind::Data);
        redact_field(&mut redactor, "output_files", &mut output_files, LONG_TEXT_BYTES);

        let mut fields = Fields::from_struct(identity);
        if !goal.is_empty() {
            texts.extend((goal.len() > SHORT_TEXT_BYTES).then(|| goal.clone().into_bytes()));
            fields.add_field("goal", &goal.into(), SHORT_TEXT_BYTES);
        }
        add_call_fields(&mut fields, &mut redactor, &call);
        let mut call_fields = fields.clone();
        call_fields.add_field("arguments", &arguments, SHORT_TEXT_BYTES);
        fields.add_field("arguments", &arguments, argument_limit);
        fields.add_field("output_files", &output_files, LONG_TEXT_BYTES);
        let encoder = Self { call_fields, redactor, is_file_tool: !call.paths.is_empty(), is_content_omitted };
        (Entry { event_type: EventType::Call, fields, texts }, encoder)
    }

    pub fn encode_result(mut self, mut outcome: Outcome) -> Entry {
        // The output of a file tool is file content, and a failed edit can quote the file too.
        let is_refusal =
            matches!(outcome.error, ErrorCode::HiddenPath | ErrorCode::OutsideWorkspace | ErrorCode::Denied);
        if self.is_file_tool && outcome.error == ErrorCode::Unspecified || self.is_content_omitted && !is_refusal {
            outcome.text.clear();
        }
        add_call_fields(&mut self.call_fields, &mut self.redactor, &outcome);
        Entry { event_type: EventType::Result, fields: self.call_fields, texts: Vec::new() }
    }
}

fn add_call_fields(fields: &mut Fields, redactor: &mut Redactor, value: &impl Serialize) {
    let get_limit = |name: &str| if SHORT_CALL_FIELDS.contains(&name) { SHORT_TEXT_BYTES } else { LONG_TEXT_BYTES };
    let mut values = convert_to_map(value);
    redact_fields(redactor, &mut values, get_limit);
    values.iter().for_each(|(name, value)| fields.add_field(name, value, get_limit(name)));
}

fn convert_to_map(value: &impl Serialize) -> Map<String, Value> {
    if let Ok(Value::Object(values)) = serde_json::to_value(value) { values } else { Map::new() }
}

/// Omits what a file tool writes, unless the policy lets the session read that path. Returns whether it did.
fn omit_secret_content(call: &mut Call, context: Option<CallContext<'_>>) -> bool {
    let is_readable = |(path, CallContext { policy, .. }): (&str, _)| {
        let action = Action::PredictPath { path: path.into() };
        policy.authorize(&action, &mut EmptyWorkspace(Path::new(&call.workspace))).decision != Decision::Deny
    };
    if !CONTENT_TOOLS.contains(&call.tool.as_str())
        || call.arguments["path"].as_str().zip(context).is_some_and(is_readable)
    {
        return false;
    }
    match &mut call.arguments {
        Value::Object(arguments) => {
            let contents = arguments.iter_mut().filter(|(name, _)| *name != "path");
            contents.for_each(|(_, value)| *value = OMITTED_CONTENT.into());
        }
        malformed => *malformed = OMITTED_CONTENT.into(),
    }
    true
}

/// Redacts `call.arguments` and the call's scripts. Returns the redacted text of each script that is a file.
fn redact_arguments(redactor: &mut Redactor, call: &mut Call, context: Option<CallContext<'_>>) -> Vec<Vec<u8>> {
    let is_line = |value: &&mut Value| value.as_str().is_some_and(|line| line.len() <= LONG_TEXT_BYTES);
    let context = context.filter(|_| call.tool == SHELL_TOOL);
    let line = context.and_then(|_| call.arguments.get_mut("command").filter(is_line).map(Value::take));
    redact_field(redactor, "arguments", &mut call.arguments, LONG_TEXT_BYTES);
    let (Some(Value::String(line)), Some(CallContext { policy, scripts })) = (line, context) else { return Vec::new() };

    let command = redactor.redact_command(policy, Path::new(&call.workspace), &line, scripts);
    call.arguments["command"] = command.line.into();
    let mut file_texts = Vec::new();
    for (script, text) in call.scripts.iter_mut().zip(command.scripts) {
        // The original's hash would confirm a guess at the credential, and would name no recorded text.
        if let Cow::Owned(redacted) = &text {
            script.hash = blake3::hash(redacted).to_string();
        }
        file_texts.extend(script.path.is_some().then(|| text.into_owned()));
    }
    file_texts
}

//! A tool call and its outcome.

use std::borrow::Cow;
use std::ops::Not;

use paddock_policy::{Access, Decision};
use paddock_proto::v1::ErrorCode;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::approval::Answerer;

/// The tool whose `command` argument is a shell line.
pub const SHELL_TOOL: &str = "run_shell";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub client_call_id: String,
    pub turn: Option<u64>,
    pub step: Option<u64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub goal: String,
    pub sub_agent: Option<SubAgent>,
    pub tool: String,
    pub workspace: String,
    /// The path arguments of a file tool.
    pub paths: Vec<String>,
    pub source: Option<ToolSource>,
    /// The name of the plugin or MCP server.
    pub provider: Option<String>,
    /// The MCP server's own name for the tool.
    pub provider_tool: Option<String>,

    /// `None` if the call failed before it was authorized.
    pub decision: Option<Decision>,
    pub access: Option<Access>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rule: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Who must approve: `group:NAME` or `user:NAME`.
    #[serde(rename = "needs")]
    pub required_approver: Option<String>,
    pub findings: Vec<Finding>,
    pub scripts: Vec<Script>,
    /// For each denied command, the words of the rule that would permit it.
    pub denied: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Not::not")]
    pub has_input: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub decide_only: bool,

    /// The policy's hash.
    pub policy: String,
    pub protections: Vec<String>,
    #[serde(deserialize_with = "deserialize_arguments")]
    pub arguments: Value,
    /// The files that the client redirects output to, which undo excludes.
    pub output_files: Vec<String>,
}

impl Call {
    /// Returns the shell line of a `SHELL_TOOL` call.
    pub fn get_command(&self) -> Option<Cow<'_, str>> {
        match self.arguments.get("command").filter(|_| self.tool == SHELL_TOOL)? {
            Value::String(line) => Some(line.into()),
            // Tools accept an integer in place of a string.
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        }
    }
}

/// Release 0.1.0 recorded an object that the client had encoded twice as a string.
fn deserialize_arguments<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => serde_json::from_str(&text).map_or(Value::String(text), Value::Object),
        arguments => arguments,
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubAgent {
    pub id: String,
    pub profile: String,
    pub task: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolSource {
    Mcp,
    Plugin,
}

impl From<paddock_policy::ToolSource> for ToolSource {
    fn from(source: paddock_policy::ToolSource) -> Self {
        match source {
            paddock_policy::ToolSource::Mcp => Self::Mcp,
            paddock_policy::ToolSource::Plugin => Self::Plugin,
        }
    }
}

impl From<ToolSource> for paddock_policy::ToolSource {
    fn from(source: ToolSource) -> Self {
        match source {
            ToolSource::Mcp => Self::Mcp,
            ToolSource::Plugin => Self::Plugin,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub script: String,
    pub line: u32,
    pub what: String,
    pub excerpt: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub name: String,
    /// `None` for code in the shell line itself.
    pub path: Option<String>,
    /// The hash of the redacted text. Names a `Text` if `path` is set.
    pub hash: String,
}

/// A `result` record: the fields of the call, then those of its outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CallResult {
    #[serde(flatten)]
    pub call: Call,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// `Record::parse` lists these fields too.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    pub approved: Option<bool>,
    pub answerer: Option<Answerer>,
    pub approver: Option<String>,
    /// `Unspecified` for success.
    #[serde(serialize_with = "serialize_error_code")]
    pub error: ErrorCode,
    pub exit_code: Option<i32>,
    pub changed_files: Vec<String>,
    pub elapsed_micros: u64,
    pub resources: Option<Resources>,
    /// The output or the error message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
}

impl Outcome {
    /// Whether the sandbox refused a path.
    pub fn is_sandbox_refusal(&self) -> bool {
        matches!(self.error, ErrorCode::OutsideWorkspace | ErrorCode::HiddenPath | ErrorCode::ProtectedPath)
    }
}

fn serialize_error_code<S: Serializer>(error: &ErrorCode, serializer: S) -> Result<S::Ok, S::Error> {
    error.word().serialize(serializer)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu_micros: u64,
    /// In bytes.
    pub peak_memory: u64,
}

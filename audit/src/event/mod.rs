//! The events of the audit log, for both writing and reading. Field names are the stored format, version 1.

mod approval;
mod call;
mod network;
mod publish;

use paddock_policy::{Access, Decision};
use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr, VariantArray};

pub use self::approval::{Answerer, Approval, ApprovalRevoked, Grant, GrantKind, Scope, Subject};
pub use self::call::{Call, CallResult, Finding, Outcome, Resources, SHELL_TOOL, Script, SubAgent, ToolSource};
pub use self::network::{Connection, CredentialAdded};
pub use self::publish::{Publish, PublishEnded};

/// The account, session and call that an event belongs to. The default is the daemon itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Identity {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub session: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// The call's number in its session, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
}

impl Identity {
    pub fn for_account(user: &str, uid: u32) -> Self {
        Self { user: user.into(), uid: Some(uid), ..Self::default() }
    }

    pub fn with_call(&self, call: u64) -> Self {
        Self { call: Some(call), ..self.clone() }
    }
}

/// Serializes to its own fields only. The record's `type` is the name of its `EventType`.
#[derive(Clone, Debug, PartialEq, Serialize, EnumDiscriminants)]
#[serde(untagged)]
#[strum_discriminants(name(EventType), derive(EnumString, IntoStaticStr, VariantArray))]
#[strum_discriminants(strum(serialize_all = "snake_case"))]
pub enum Event {
    Approval(Approval),
    ApprovalRevoked(ApprovalRevoked),
    /// Written before the call runs.
    Call(Box<Call>),
    /// Written before a connection is made.
    Connect(Connection),
    CredentialAdded(CredentialAdded),
    DaemonStarted(DaemonStarted),
    DaemonStopped,
    JobEnded(JobEnded),
    JobStarted(JobStarted),
    LogExpired(LogExpired),
    LogRecovered(LogRecovered),
    LogStarted(LogStarted),
    /// Written after a connection has ended or was refused.
    Network(Connection),
    PolicyLoaded(PolicyLoaded),
    PolicyRejected(PolicyRejected),
    Probe(Probe),
    Publish(Publish),
    PublishEnded(PublishEnded),
    /// Written before an intercepted HTTP request is sent or refused.
    Request(Connection),
    /// Written after the call has ended.
    Result(Box<CallResult>),
    ServerStarted(ServerStarted),
    SessionClosed(SessionClosed),
    SessionOpened(SessionOpened),
    SessionRefused(SessionRefused),
    Text(Text),
    /// A record that a later release wrote, with the name of its type. Never written.
    Unknown(String),
}

impl EventType {
    /// Returns the name of every type that this release writes.
    pub fn list_names() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().filter(|event_type| **event_type != Self::Unknown).map(<&str>::from)
    }
}

impl Event {
    pub fn get_type_name(&self) -> &str {
        match self {
            Self::Unknown(name) => name,
            known => EventType::from(known).into(),
        }
    }

    /// Returns the call of a `call` or `result` record.
    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            Self::Result(result) => Some(&result.call),
            _ => None,
        }
    }

    /// Returns the connection of a `connect`, `network` or `request` record.
    pub fn as_connection(&self) -> Option<&Connection> {
        match self {
            Self::Connect(connection) | Self::Network(connection) | Self::Request(connection) => Some(connection),
            _ => None,
        }
    }

    /// Returns the record's `decision` field.
    pub fn get_decision(&self) -> Option<Decision> {
        if let Self::Publish(publish) = self {
            return Some(publish.decision);
        }
        self.as_connection().map(|connection| connection.decision).or_else(|| self.as_call()?.decision)
    }

    /// Whether this is the result of a call that the broker allowed and the sandbox refused.
    pub fn is_sandbox_refusal(&self) -> bool {
        matches!(self, Self::Result(result) if result.outcome.is_sandbox_refusal())
    }
}

/// Holds everything that `policy replay` needs to resolve the session's policy again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionOpened {
    pub workspace: String,
    pub goal: String,
    /// The policy's hash.
    pub policy: String,
    pub protections: Vec<String>,
    pub groups: Vec<String>,
    pub home: String,
    /// The target of `home`, if that is a symlink.
    pub real_home: Option<String>,
    /// The documents of each layer that narrows the base policy.
    pub layers: Vec<Vec<LayerDocument>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added_directories: Vec<paddock_policy::AddedDirectory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LayerDocument {
    pub name: String,
    /// Names a `Text`.
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRefused {
    pub workspace: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionClosed {
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStarted {
    pub job: u64,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEnded {
    pub job: u64,
    pub reason: JobEndReason,
    pub exit_code: Option<i32>,
    pub resources: Option<Resources>,
    pub elapsed_micros: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobEndReason {
    Exited,
    TimedOut,
    Stopped,
    /// The session or the sandbox failed, with this message.
    #[serde(untagged)]
    Failed(String),
}

/// Written before an MCP server starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerStarted {
    pub provider: String,
    pub command: String,
    /// The names of the environment variables that the server receives.
    #[serde(default)]
    pub variables: Vec<String>,
    pub access: Access,
}

/// Written before `doctor` tests a protection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub attempt: String,
    pub target: String,
    pub access: Access,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyLoaded {
    /// The signal that caused the reload, unless an account requested it.
    pub reason: Option<String>,
    pub policy: String,
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRejected {
    /// As in `PolicyLoaded`.
    pub reason: Option<String>,
    /// The error message.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DaemonStarted {
    pub release: String,
    pub policy: String,
}

/// The first record of each file, which makes the file verifiable after the earlier ones have expired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogStarted {
    /// The hash of the previous record.
    pub previous: String,
}

/// An incomplete last line was removed at start-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogRecovered {
    pub bytes: usize,
    pub text: String,
}

/// Written before expired files are deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogExpired {
    pub files: Vec<String>,
    /// The `seq` of the first record that remains.
    pub kept_from: u64,
}

/// A script, policy layer or long goal that other records name by hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Text {
    pub blake3: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    /// Replaces `text` if the content is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_of_text: Option<Vec<u8>>,
}

impl Text {
    pub(crate) fn new(content: &[u8], hash: &blake3::Hash) -> Self {
        let text = str::from_utf8(content).ok().map(String::from);
        Self { blake3: hash.to_string(), bytes_of_text: text.is_none().then(|| content.into()), text }
    }

    pub fn into_content(self) -> Vec<u8> {
        self.text.map(String::into_bytes).or(self.bytes_of_text).unwrap_or_default()
    }
}

//! Approval events.

use paddock_proto::v1;
use serde::{Deserialize, Serialize};

/// The answer to an approval request, written before it takes effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub approved: bool,
    pub answerer: Answerer,
    /// The account that answered.
    pub approver: Option<String>,
    pub subject: String,
    pub about: Subject,
    pub rule: Option<String>,
    /// Why the request was not approved.
    pub reason: Option<String>,
    /// What a lasting approval of this request covers.
    #[serde(default)]
    pub covers: Vec<Grant>,
    pub scope: Option<Scope>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRevoked {
    pub workspace: String,
    pub subject: String,
    pub approver: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answerer {
    Person,
    /// `--yes`
    YesFlag,
    /// `--approve`
    PrefixFlag,
    /// `--allow-host`
    HostFlag,
    EarlierInSession,
    Standing,
    Nobody,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Command,
    Host,
    Tool,
    /// The definition of a plugin or an MCP server.
    Content,
    FileChange,
    IrreversibleChange,
    #[serde(other)]
    Unknown,
}

/// How long an approval lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Once,
    Session,
    Workspace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub kind: GrantKind,
    pub words: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    /// A program and its subcommand, with any further arguments.
    Subcommand,
    /// Exactly these words.
    Command,
    Host,
    Tool,
    /// A name and a content hash.
    Content,
    /// The name of a group of commands.
    Group,
}

impl From<v1::Answerer> for Answerer {
    fn from(answerer: v1::Answerer) -> Self {
        match answerer {
            v1::Answerer::Person => Self::Person,
            v1::Answerer::YesFlag => Self::YesFlag,
            v1::Answerer::PrefixFlag => Self::PrefixFlag,
            v1::Answerer::HostFlag => Self::HostFlag,
            v1::Answerer::Nobody | v1::Answerer::Unspecified => Self::Nobody,
        }
    }
}

impl From<v1::Subject> for Subject {
    fn from(subject: v1::Subject) -> Self {
        match subject {
            v1::Subject::Command => Self::Command,
            v1::Subject::Host => Self::Host,
            v1::Subject::Tool => Self::Tool,
            v1::Subject::Content => Self::Content,
            v1::Subject::FileChange => Self::FileChange,
            v1::Subject::IrreversibleChange => Self::IrreversibleChange,
            v1::Subject::Unspecified => Self::Unknown,
        }
    }
}

impl From<v1::Scope> for Scope {
    fn from(scope: v1::Scope) -> Self {
        match scope {
            v1::Scope::Unspecified => Self::Once,
            v1::Scope::Session => Self::Session,
            v1::Scope::Workspace => Self::Workspace,
        }
    }
}

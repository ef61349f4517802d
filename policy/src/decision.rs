//! The result types of every policy decision.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Ordered by strictness: `Allow < Ask < Deny`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

/// A command's access to the workspace. `Read < Write`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// The denial of an account, a workspace or a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: String,
    /// `FILE:LINE`, or `BUILT_IN`.
    pub rule: String,
}

/// A decision with the rule that made it.
#[must_use]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub decision: Decision,
    pub access: Access,
    pub rule: String,
    pub reason: String,
}

/// The rule label of a decision that no policy file can change.
pub const BUILT_IN: &str = "built-in";

impl Decision {
    /// Converts the index of a `Scalar::Choice` value.
    pub(crate) fn from_rank(rank: u64) -> Self {
        match rank {
            0 => Self::Allow,
            1 => Self::Ask,
            _ => Self::Deny,
        }
    }
}

impl Verdict {
    /// A denial with the rule `BUILT_IN`.
    pub(crate) fn deny(reason: String) -> Self {
        Refusal { reason, rule: BUILT_IN.into() }.into()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

impl fmt::Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.reason, self.rule)
    }
}

impl std::error::Error for Refusal {}

impl From<Refusal> for Verdict {
    fn from(Refusal { reason, rule }: Refusal) -> Self {
        Self { decision: Decision::Deny, access: Access::Read, rule, reason }
    }
}

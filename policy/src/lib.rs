//! Paddock's policy engine. It decides about commands, paths, hosts and tools, and enforces nothing.
//!
//! `format` parses a file into a `Document`. `resolve` merges documents into the `Policy` for one `Account`. `evaluate`
//! makes the decisions, using the policy-independent analyses in `shell` and `scripts`.

#![forbid(unsafe_code)]

mod account;
mod authorize;
mod decision;
mod error;
mod evaluate;
mod format;
mod inspect;
mod network;
mod paths;
mod resolve;
mod scripts;
pub mod secrets;
mod shell;
mod wildcard;

pub use account::Account;
pub use authorize::{Action, Authorization, SubAgentProfile};
pub use decision::{Access, BUILT_IN, Decision, Refusal, Verdict};
pub use error::PolicyError;
pub use evaluate::{
    AddedDirectory, CommandEvaluation, CommandGroup, Context, EmptyWorkspace, Finding, FindingApproval, MAX_LINE_BYTES,
    MAX_SCRIPT_BYTES, Part, PathExtension, SANDBOX_HOME, SCRATCH_DIRECTORIES, Script, ScriptText, expand_tool_path,
    find_command_group,
};
pub use format::keys::ToolSource;
pub use format::{Document, MAX_POLICY_BYTES, PRESETS, SUB_AGENT_TOOL, SourceFile};
pub use inspect::{
    Reference, STARTER, TestOutcome, build_schema, check_files, check_patterns, collect_warnings, convert_toml_to_json,
    run_tests,
};
pub use network::{CredentialDefinition, CredentialHost, HostPattern, HttpRequest, Proxy, canonicalize_host};
pub use paths::*;
pub use resolve::{
    Approvals, AuditSettings, Environment, Grants, Limits, Policy, Profile, UndoSettings, arrange_private_layers,
};
pub use wildcard::matches_wildcard;

//! The input and the result of evaluating a shell line.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::decision::{Access, Decision, Verdict};

/// The line is one argument of `execve`, whose limit is 128 KiB.
pub const MAX_LINE_BYTES: usize = 127 << 10;

/// A larger script is not audited, and is reported as a finding.
pub const MAX_SCRIPT_BYTES: usize = 1 << 20;

/// The environment in which a line is evaluated.
pub trait Context {
    fn get_workspace(&self) -> &Path;

    /// Whether the client supplies the line's standard input.
    fn has_input(&self) -> bool;

    /// Reads the file at `path`, which is absolute or relative to the workspace. Evaluation is deterministic, so an
    /// asynchronous caller can return `Unavailable`, fetch the file and evaluate again.
    fn read_script(&mut self, path: &Path) -> ScriptText;
}

/// An empty workspace at the given path, for evaluation without a sandbox.
pub struct EmptyWorkspace<'a>(pub &'a Path);

impl Context for EmptyWorkspace<'_> {
    fn get_workspace(&self) -> &Path {
        self.0
    }

    fn has_input(&self) -> bool {
        false
    }

    fn read_script(&mut self, _: &Path) -> ScriptText {
        ScriptText::Missing
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScriptText {
    Found(Vec<u8>),
    Missing,
    Directory,
    /// The file could not be read. Holds the cause, for display.
    Unavailable(String),
    /// The sandbox hides the path or denies access to it. Holds the cause, for display.
    Hidden(String),
}

/// The decision for a whole line: the strictest of those for its parts and its scripts.
#[must_use]
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CommandEvaluation {
    pub decision: Decision,
    pub access: Access,
    /// `FILE:LINE`
    pub rule: String,
    pub reason: String,
    pub parts: Vec<Part>,
    pub findings: Vec<Finding>,
    /// At least one finding requires approval.
    pub findings_ask: bool,
    pub scripts: Vec<Script>,
    /// The required approver: `group:NAME` or `user:NAME`.
    pub approver: Option<String>,
    /// An argument vector for `execvp` that is equivalent to `bash -c LINE`, if there is one.
    pub direct: Option<Vec<String>>,
    #[serde(skip)]
    pub path_extension: PathExtension,
}

impl From<CommandEvaluation> for Verdict {
    fn from(CommandEvaluation { decision, access, rule, reason, .. }: CommandEvaluation) -> Self {
        Self { decision, access, rule, reason }
    }
}

/// Absolute directories that are added to the sandbox's `PATH` for one line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathExtension {
    pub(super) leading: Vec<String>,
    pub(super) trailing: Vec<String>,
}

impl PathExtension {
    pub fn extend_path(&self, search_path: &str) -> String {
        [&self.leading[..], &[search_path.to_owned()], &self.trailing].concat().join(":")
    }

    pub(crate) fn list_directories(&self) -> impl Iterator<Item = &String> {
        self.leading.iter().chain(&self.trailing)
    }
}

/// One command of a line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Part {
    /// The words that a prefix approval is matched against. Empty if no prefix approval may cover the command.
    pub words: Vec<String>,
    /// The words that identify exactly this command, including its redirect targets. Empty if they are not all known.
    #[serde(skip)]
    pub exact: Vec<String>,
    /// The names of the `CommandGroup`s that together cover the command. Empty if none may.
    #[serde(skip)]
    pub groups: Vec<&'static str>,
    #[serde(skip)]
    pub findings: FindingApproval,
    /// The words of the deciding rule. Empty unless it is a command rule.
    pub rule_words: Vec<String>,
    pub text: String,
    pub decision: Decision,
    pub access: Access,
    pub rule: String,
    pub reason: String,
    /// The reason without the command's text and the decision.
    #[serde(skip)]
    pub cause: String,
    /// Whether any layer has a rule or a setting for the command.
    #[serde(skip)]
    pub(crate) has_rule: bool,
    pub approver: Option<String>,
}

/// How the findings in a command's scripts can be approved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FindingApproval {
    NotNeeded,
    EachTime,
    /// The command runs a script that a package manager or a build tool generates, so `Part::groups` cover them.
    Launcher {
        name: String,
        /// Of all its scripts. `None` if one is unknown until the line runs.
        hash: Option<String>,
    },
}

/// A finding of the script audit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub script: String,
    /// 1-based. 0 if the finding applies to the whole script.
    pub line: u32,
    pub what: String,
    pub excerpt: String,
}

/// A script that the line runs, with the content that was audited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Script {
    pub name: String,
    /// `None` for inline code.
    pub path: Option<PathBuf>,
    /// BLAKE3, in hex.
    pub hash: String,
    #[serde(skip)]
    pub text: Vec<u8>,
}

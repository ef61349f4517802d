//! Evaluation of commands, paths, hosts and tools under a resolved policy.

mod added;
mod groups;
mod http;
mod layer;
mod matching;
mod network;
mod path;
mod query;
mod script_audit;
mod search_path;
mod step;
mod tool;
mod types;

use std::path::Path;

pub use added::AddedDirectory;
pub use groups::{CommandGroup, find_command_group};
pub use path::{SANDBOX_HOME, SCRATCH_DIRECTORIES, expand_tool_path};
pub use types::{
    CommandEvaluation, Context, EmptyWorkspace, Finding, FindingApproval, MAX_LINE_BYTES, MAX_SCRIPT_BYTES, Part,
    PathExtension, Script, ScriptText,
};

use crate::Policy;
use crate::decision::{Access, BUILT_IN, Decision};
use crate::error::to_excerpt;
use crate::shell::{self, AnalysisUncertainty, InitialState, MAX_DEPTH, Step};

impl Policy {
    /// Evaluates `bash -c LINE`, with the workspace as its working directory.
    pub fn evaluate_command(&self, line: &str, context: &mut dyn Context) -> CommandEvaluation {
        if line.len() > MAX_LINE_BYTES {
            return deny_line(
                "the line is longer than 127 KiB; put long text in a file with the write_file tool".into(),
            );
        }
        if line.contains('\0') {
            return deny_line(
                "the line contains a NUL character, which cannot be passed to a command; remove it".into(),
            );
        }
        let mut analysis = shell::analyze_line(line, &InitialState::for_line(context.has_input()));
        if analysis.is_too_deep {
            return deny_line(format!("the line nests more than {MAX_DEPTH} levels deep; split it into simpler ones"));
        }
        // Bash sources `BASH_ENV` first, so a direct `execvp` would not be equivalent.
        let has_bash_env = self.environment().set.contains_key("BASH_ENV") || self.environment().is_passed("BASH_ENV");
        let direct = analysis.direct.take().filter(|_| !has_bash_env);
        let workspace = context.get_workspace().to_owned();
        self.clear_write_uncertainty_if_read_only(&mut analysis.steps, &workspace);
        let mut parts: Vec<_> = analysis.steps.iter().map(|step| self.evaluate_step(step, &workspace)).collect();
        let path_extension = self.resolve_workspace_programs(&mut analysis, &mut parts, context);
        self.clear_groups_if_publishing(&analysis.steps, &mut parts, &workspace);
        let mut evaluation = CommandEvaluation {
            direct,
            path_extension,
            ..CommandEvaluation::new(Decision::Allow, "the line runs no program".into())
        };
        let mut finding_part_index = None;
        if !analysis.code.is_empty() && parts.iter().all(|part| part.decision != Decision::Deny) {
            finding_part_index = script_audit::audit_scripts(self, context, analysis, &mut parts, &mut evaluation);
        }
        let get_priority = |(index, part): &(usize, &Part)| {
            (part.decision, finding_part_index == Some(*index), part.approver.is_some(), part.access)
        };
        if let Some((_, part)) = parts.iter().enumerate().rev().max_by_key(get_priority) {
            (evaluation.decision, evaluation.rule) = (part.decision, part.rule.clone());
            evaluation.reason = part.reason.clone();
        }
        // A module or a package that no rule matches is not reported as a command.
        parts.retain(|part| part.decision != Decision::Allow || part.has_rule);
        evaluation.parts = parts;
        evaluation.aggregate_parts()
    }

    /// If no step gets write access, the kernel mounts the workspace read-only. An unknown argument that could only
    /// cause a write then needs no approval.
    fn clear_write_uncertainty_if_read_only(&self, steps: &mut [Step], workspace: &Path) {
        let take = |(index, step): (usize, &mut Step)| {
            Some((index, step.uncertainty.take_if(|uncertainty| matches!(uncertainty, AnalysisUncertainty::Write(_)))?))
        };
        let uncertainties: Vec<_> = steps.iter_mut().enumerate().filter_map(take).collect();
        if !uncertainties.is_empty() && steps.iter().any(|step| self.base_allows_write(step, workspace)) {
            uncertainties.into_iter().for_each(|(index, uncertainty)| steps[index].uncertainty = Some(uncertainty));
        }
    }
}

fn deny_line(reason: String) -> CommandEvaluation {
    CommandEvaluation::new(Decision::Deny, reason)
}

impl CommandEvaluation {
    fn new(decision: Decision, reason: String) -> Self {
        Self {
            decision,
            access: Access::Read,
            rule: BUILT_IN.into(),
            reason,
            parts: Vec::new(),
            findings: Vec::new(),
            findings_ask: false,
            scripts: Vec::new(),
            approver: None,
            direct: None,
            path_extension: PathExtension::default(),
        }
    }

    /// Derives the line's access and approver from its parts. Conflicting approvers deny the line.
    fn aggregate_parts(mut self) -> Self {
        let mut with_approver =
            self.parts.iter().filter(|part| part.approver.is_some() && self.decision == Decision::Ask);
        let first = with_approver.next();
        if let Some((one, other)) =
            first.zip(with_approver.find(|part| first.is_some_and(|one| one.approver != part.approver)))
        {
            self.reason = format!(
                "`{}` and `{}` need different approvers; run them separately",
                to_excerpt(&one.text),
                to_excerpt(&other.text)
            );
            (self.decision, self.rule) = (Decision::Deny, other.rule.clone());
        }
        if self.decision == Decision::Deny {
            return Self { direct: None, findings_ask: false, ..self };
        }
        let access = self.parts.iter().map(|part| part.access).max().unwrap_or(Access::Read);
        Self { access, approver: first.and_then(|part| part.approver.clone()), ..self }
    }
}

/// Normalizes `path`, and makes it relative if it is inside `workspace`.
fn relativize_path(path: &Path, workspace: &Path) -> std::path::PathBuf {
    let absolute = crate::paths::normalize(&workspace.join(path));
    absolute.trim_prefix(workspace).to_owned()
}

/// Whether `path`, a result of `relativize_path`, is in the workspace, an added directory or a scratch directory.
fn is_session_writable(policy: &Policy, path: &Path) -> bool {
    path.is_relative()
        || policy.find_added_directory(path).is_some()
        || SCRATCH_DIRECTORIES.iter().chain(&["/sandbox"]).any(|scratch| path.starts_with(scratch))
}

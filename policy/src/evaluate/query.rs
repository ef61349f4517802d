//! The calls that the `default` preset runs with a read-only workspace, although its rules ask about or omit them.

use std::path::Path;

use super::layer::LayerDecision;
use super::matching::NamedCall;
use crate::Policy;
use crate::decision::{Access, Decision};
use crate::paths::normalize;
use crate::resolve::Layer;
use crate::shell::{Arg, Step, is_version_query, list_query_outputs};

const SCRATCH_DIRECTORIES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Limits the work for a step that is nested in many redirects.
const MAX_OUTPUT_FILES: usize = 8;

impl Policy {
    /// Returns `layer`'s decision for `step`, with the exemption for a query.
    pub(super) fn evaluate_in_layer<'a>(
        &self,
        layer: &'a Layer,
        step: &Step,
        named: Option<&NamedCall>,
        workspace: &Path,
    ) -> Option<LayerDecision<'a>> {
        let decision = layer.evaluate_step(step, named)?;
        if decision.decision == Decision::Allow
            || layer.preset != Some("default")
            || !named.is_some_and(|named| self.is_query(layer, step, named, &decision, workspace))
        {
            return Some(decision);
        }
        let cause = "it only reads, or writes the session's own /tmp".into();
        Some(LayerDecision { access: Access::Read, ..LayerDecision::new((Decision::Allow, decision.rule), cause) })
    }

    fn is_query(
        &self,
        layer: &Layer,
        step: &Step,
        named: &NamedCall,
        decision: &LayerDecision,
        workspace: &Path,
    ) -> bool {
        let is_denied_by_rule = decision.decision == Decision::Deny && !decision.rule_words.is_empty();
        let is_restricted = is_denied_by_rule || decision.has_explicit_restriction || step.uncertainty.is_some();
        let Some(name) = named.name.as_deref().filter(|_| !is_restricted && named.file_name.is_none()) else {
            return false;
        };
        let is_listed = decision.decision == Decision::Ask && !decision.rule_words.is_empty();
        let outputs = list_query_outputs(name, &named.call.args).or_else(|| {
            let is_reading = || layer.evaluate_call(named, None).is_some_and(|it| it.decision == Decision::Allow);
            let is_version = is_listed && is_version_query(name, &named.call.args);
            (is_version || !step.writes_by_arguments() && is_reading()).then(Vec::new)
        });
        outputs.is_some_and(|outputs| {
            let mut files = outputs.iter().chain(step.redirects.iter().flat_map(|files| &**files)).enumerate();
            files.all(|(index, file)| index < MAX_OUTPUT_FILES && self.is_scratch_file(file, workspace))
        })
    }

    fn is_scratch_file(&self, file: &Arg, workspace: &Path) -> bool {
        file.as_literal().map(|path| normalize(Path::new(path))).is_some_and(|path| {
            SCRATCH_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
                && !path.starts_with(workspace)
                && self.find_added_directory(&path).is_none()
                && self.grants().find_base(&path).is_none()
        })
    }
}

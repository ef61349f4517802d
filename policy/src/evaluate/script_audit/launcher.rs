//! Scripts that package managers and build tools generate. They always have findings, and rarely change.

use std::collections::HashMap;
use std::path::Path;

use super::ScriptAudit;
use crate::decision::Decision;
use crate::evaluate::groups::SCRIPTS_GROUP;
use crate::evaluate::{FindingApproval, Part};
use crate::shell::{Analysis, CodeSource};

/// Maps the index of each step that runs a launcher, and no other code, to the launcher's path.
pub(super) fn find_launchers(analysis: &Analysis) -> HashMap<usize, String> {
    let mut launchers = HashMap::new();
    for code in &analysis.code {
        let name = match &code.origin {
            CodeSource::File(name) if is_launcher(Path::new(name)) => Some(name.clone()),
            _ => None,
        };
        launchers.entry(code.step).and_modify(|known| *known = None).or_insert(name);
    }
    launchers.into_iter().filter_map(|(step, name)| Some((step, name?))).collect()
}

fn is_launcher(path: &Path) -> bool {
    let is_installed = |directory: &Path| {
        ["node_modules/.bin", ".venv/bin", "venv/bin"].iter().any(|suffix| directory.ends_with(suffix))
    };
    ["bin/activate", "gradlew", "mvnw"].iter().any(|suffix| path.ends_with(suffix))
        || path.parent().is_some_and(is_installed)
}

impl ScriptAudit<'_> {
    /// `part` is that of `step`, and has a finding that requires approval.
    pub(super) fn set_finding_approval(&self, part: &mut Part, step: usize, launcher: Option<&String>) {
        let Some(name) = launcher.filter(|_| part.approver.is_none()) else {
            return part.findings = FindingApproval::EachTime;
        };
        let scripts: Vec<_> = self.scripts.iter().filter(|(it, _)| *it == step).map(|(_, script)| script).collect();
        // A finding for the script as a whole means that its content is unknown.
        let mut findings = self.findings.iter().filter(|(it, ..)| *it == step);
        let is_known = !scripts.is_empty()
            && findings
                .all(|(.., finding)| finding.line > 0 || !Path::new(&finding.script).ends_with(get_file_name(name)));
        let hashes: String = scripts.iter().map(|script| &*script.hash).collect();
        let hash = is_known.then(|| blake3::hash(hashes.as_bytes()).to_hex().to_string());
        part.findings = FindingApproval::Launcher { name: name.clone(), hash };
        if part.decision == Decision::Allow {
            // A rule allows the command, so its arguments need no approval.
            part.exact = vec![name.clone()];
        } else if !part.groups.is_empty() {
            part.groups.push(SCRIPTS_GROUP);
        }
    }
}

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

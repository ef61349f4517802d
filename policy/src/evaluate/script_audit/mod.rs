//! The script audit: reads all code that a line runs, and applies the findings to the line's decision.

mod launcher;
mod locate;
mod read;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;

use super::{CommandEvaluation, Context, Finding, FindingApproval, Part, Script};
use crate::Policy;
use crate::decision::Decision;
use crate::error::{to_excerpt, truncate_escaped};
use crate::format::keys::Key;
use crate::scripts::{Language, Watchlist};
use crate::shell::{Analysis, Directories};

/// Limits for one line. Exceeding the lookup or the byte limit is a finding.
const MAX_LOOKUPS: usize = 2000;
const MAX_TOTAL_BYTES: usize = 4 << 20;
const MAX_FINDINGS: usize = 100;

/// A script or module that is queued for the audit.
struct AuditJob {
    language: Option<Language>,
    /// The candidate paths.
    paths: Vec<PathBuf>,
    /// The name in the command line. `None` for an import, which may refer to an installed library.
    name: Option<String>,
    /// The search path for its imports. `None` means the script's directory.
    import_roots: Option<Rc<[PathBuf]>>,
    directories: Directories,
    step: usize,
}

/// The path and the content of a file that the line writes. Each is `None` if unknown.
type FileWrite = (Option<PathBuf>, Option<Rc<str>>);

struct ScriptAudit<'a> {
    policy: &'a Policy,
    context: &'a mut dyn Context,
    workspace: PathBuf,
    watchlists: HashMap<Language, Watchlist>,
    queue: VecDeque<AuditJob>,
    /// For each path looked up: whether the file exists.
    file_lookups: HashMap<(PathBuf, Option<Language>), bool>,
    /// For each path looked up as a package: whether it is a directory.
    directories: HashMap<PathBuf, bool>,
    /// Keyed by file name.
    written_files: HashMap<std::ffi::OsString, Vec<FileWrite>>,
    /// An earlier command of the line can write, so a missing script may exist when it is run.
    may_create: bool,
    total_bytes: usize,
    /// Each script with its step index.
    scripts: Vec<(usize, Script)>,
    /// Each finding with its step index and the key whose value decides it.
    findings: Vec<(usize, Key, Finding)>,
}

/// Stores the scripts and findings in `evaluation`, and tightens the decisions of `parts`. Returns the index of the part
/// that a finding restricted last.
pub(super) fn audit_scripts(
    policy: &Policy,
    context: &mut dyn Context,
    analysis: Analysis,
    parts: &mut [Part],
    evaluation: &mut CommandEvaluation,
) -> Option<usize> {
    let last = analysis.code.iter().map(|code| code.step).max().unwrap_or_default();
    // A wrapper and the command that it runs have the same source offset.
    let mut earlier =
        analysis.steps[..last].iter().filter(|step| step.source.offset != analysis.steps[last].source.offset);
    let may_create = earlier.any(|step| policy.base_allows_write(step, context.get_workspace()));
    let launchers = launcher::find_launchers(&analysis);
    let mut audit = ScriptAudit {
        policy,
        workspace: context.get_workspace().to_owned(),
        context,
        watchlists: HashMap::new(),
        queue: VecDeque::new(),
        file_lookups: HashMap::new(),
        directories: HashMap::new(),
        written_files: HashMap::new(),
        may_create,
        total_bytes: 0,
        scripts: Vec::new(),
        findings: Vec::new(),
    };
    audit.enqueue_code(analysis, None);
    while let Some(job) = audit.queue.pop_front() {
        audit.process_job(&job);
    }
    let mut finding_part_index: Option<usize> = None;
    for (step, key, finding) in &audit.findings {
        let Some(setting) = policy.scalars.get(key) else { continue };
        let (decision, part) = (Decision::from_rank(setting.value), &mut parts[*step]);
        evaluation.findings_ask |= decision == Decision::Ask;
        if decision == Decision::Ask && part.findings == FindingApproval::NotNeeded {
            // Findings past the limit are dropped, and could belong to any step.
            audit.set_finding_approval(
                part,
                *step,
                launchers.get(step).filter(|_| audit.findings.len() < MAX_FINDINGS),
            );
        }
        if decision > part.decision
            || decision == Decision::Ask && part.decision == decision && finding_part_index.is_none()
        {
            (part.decision, part.rule) = (decision, setting.origin.to_string());
            part.set_reason(&describe_finding(finding, *key, decision));
            finding_part_index = Some(*step);
        }
    }
    evaluation.findings = audit.findings.into_iter().map(|(_, _, finding)| finding).collect();
    evaluation.scripts = audit.scripts.into_iter().map(|(_, script)| script).collect();
    finding_part_index
}

fn describe_finding(finding: &Finding, key: Key, decision: Decision) -> String {
    let Finding { script, line, what, .. } = finding;
    let location = if *line == 0 { to_excerpt(script) } else { format!("{}, line {line}", to_excerpt(script)) };
    let remedy = match (decision, key) {
        (Decision::Deny, Key::Inline) => "; use the file tools, or write the code to a file that can be reviewed",
        (Decision::Deny, _) => "; remove that from the script, or use the file tools",
        _ => "",
    };
    format!("the script audit found {} in {location}, and {key} is {decision}{remedy}", truncate_escaped(what, 200))
}

impl ScriptAudit<'_> {
    fn add_script_finding(&mut self, job: &AuditJob, key: Key, script: &str, what: &str) {
        self.add_finding(
            job.step,
            key,
            Finding { script: script.to_owned(), line: 0, what: what.to_owned(), excerpt: String::new() },
        );
    }

    /// Past `MAX_FINDINGS`, keeps only the first finding for each `key`, so that the stricter key is never lost.
    fn add_finding(&mut self, step: usize, key: Key, finding: Finding) {
        let has_capacity =
            self.findings.len() < MAX_FINDINGS || self.findings.iter().all(|(_, recorded, _)| *recorded != key);
        if has_capacity && !self.findings.iter().any(|(_, _, recorded)| *recorded == finding) {
            self.findings.push((step, key, finding));
        }
    }
}

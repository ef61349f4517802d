//! The audit of one script's source text.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{AuditJob, MAX_TOTAL_BYTES, ScriptAudit};
use crate::Policy;
use crate::decision::Decision;
use crate::error::to_excerpt;
use crate::evaluate::{Finding, MAX_SCRIPT_BYTES, Script};
use crate::format::keys::Key;
use crate::scripts::{self, Language, Watchlist};
use crate::shell::{self, InitialState};

impl ScriptAudit<'_> {
    pub(super) fn audit_file(&mut self, job: &AuditJob, path: &Path, on_disk: bool, text: Vec<u8>) {
        let Some(language) = job.language.or_else(|| Language::from_shebang(&text)) else { return };
        let script_directory = || Rc::from([path.parent().unwrap_or(path).to_owned()]);
        let roots = Some(job.import_roots.clone().unwrap_or_else(script_directory));
        let job = AuditJob {
            language: Some(language),
            paths: vec![path.to_owned()],
            name: None,
            import_roots: roots,
            directories: job.directories.clone(),
            ..*job
        };
        self.audit_code(&job, &path.to_string_lossy(), on_disk.then(|| path.to_owned()), text, Key::Files);
    }

    pub(super) fn audit_code(&mut self, job: &AuditJob, name: &str, path: Option<PathBuf>, text: Vec<u8>, key: Key) {
        let Some(language) = job.language else { return };
        self.total_bytes += text.len();
        if text.len() > MAX_SCRIPT_BYTES || self.total_bytes > MAX_TOTAL_BYTES + MAX_SCRIPT_BYTES {
            return self.add_script_finding(job, key, name, "a script that is too large to audit");
        }
        let (source, hash) = (String::from_utf8_lossy(&text), blake3::hash(&text));
        let found = if language == Language::Shell {
            self.audit_shell_script(job, &source)
        } else {
            let report = self.policy.script_reports.get_or_insert_with((language, name.to_owned(), hash), || {
                let watchlist =
                    self.watchlists.entry(language).or_insert_with(|| list_watched_names(self.policy, language));
                scripts::audit_source(language, name, &source, watchlist)
            });
            let script_directories: Option<Vec<_>> =
                job.paths.first().map(|path| vec![path.parent().unwrap_or(path).to_owned()]);
            for import in &report.imports {
                let directories = if import.starts_with('.') { script_directories.as_deref() } else { None };
                self.import_module(job, directories.or(job.import_roots.as_deref()), import, false);
            }
            report.findings.clone()
        };
        let lines: Vec<_> = source.lines().collect();
        for (line, what) in found {
            let excerpt = line.checked_sub(1).and_then(|index| lines.get(index)).map_or("", |line| line.trim());
            let (script, excerpt) = (name.to_owned(), excerpt.chars().take(200).collect());
            self.add_finding(job.step, key, Finding { script, line: line as u32, what, excerpt });
        }
        self.scripts.push((job.step, Script { name: name.to_owned(), path, hash: hash.to_hex().to_string(), text }));
    }

    /// Returns the line number and program of each command that the policy denies or that needs a named approver.
    fn audit_shell_script(&mut self, job: &AuditJob, source: &str) -> Vec<(usize, String)> {
        // Bash drops NUL characters from a script.
        let source = source.replace('\0', "");
        let analysis = shell::analyze_line(&source, &InitialState::for_script(job.directories.clone()));
        if analysis.is_too_deep {
            return vec![(0, "a script that nests too deeply to audit".into())];
        }
        let newlines: Vec<_> = source.match_indices('\n').map(|(offset, _)| offset).collect();
        let mut found = Vec::new();
        for step in &analysis.steps {
            let program = step.call.as_ref().map(|call| &call.program);
            let part = self.policy.evaluate_step(step, &self.workspace);
            let is_restricted = part.decision == Decision::Deny || part.approver.is_some();
            if is_restricted
                && !program.is_some_and(|name| analysis.functions.contains(name) && !self.policy.has_rule_for(name))
            {
                let what =
                    program.map_or_else(|| "a command that is not known until it runs".into(), |name| to_excerpt(name));
                found.push((newlines.partition_point(|offset| *offset < step.source.offset) + 1, what));
            }
        }
        self.enqueue_code(analysis, Some(job.step));
        found
    }
}

fn list_watched_names(policy: &Policy, language: Language) -> Watchlist {
    let key = if language == Language::Python { Key::Python } else { Key::JavaScript };
    let lists = policy.layers.iter().map(|layer| layer.list_items(key).iter().map(|item| item.value.clone()).collect());
    Watchlist(lists.collect())
}

//! Writes a worker's changes from its private copies of git metadata back to the real repository.

use super::config_copies::ConfigCopies;
use super::redacted_copies::LogCopy;
use super::ref_stacks::PrivateStack;
use crate::path_protection::rules::ProtectionRules;

const MAX_CONFIG_NOTES: usize = 10;

pub struct WriteBackReport {
    pub note: Option<String>,
    /// A ref update was refused or failed, so the command's result is wrong.
    pub has_failed: bool,
    /// The copies may differ from the repository, so the worker must not be reused.
    pub is_outdated: bool,
}

pub struct WriteBack<'a> {
    logs: Vec<LogCopy>,
    stacks: Vec<PrivateStack>,
    configs: Vec<ConfigCopies<'a>>,
    config_notes: Vec<String>,
    /// The updates that were refused since the last `finish`.
    refusals: Vec<String>,
    /// The errors of the last `flush`. The next one tries again.
    errors: Vec<String>,
}

impl<'a> WriteBack<'a> {
    pub(super) fn new(logs: Vec<LogCopy>, stacks: Vec<PrivateStack>, configs: Vec<ConfigCopies<'a>>) -> Self {
        Self { logs, stacks, configs, config_notes: Vec::new(), refusals: Vec::new(), errors: Vec::new() }
    }

    /// May be called while a process runs.
    pub fn flush(&mut self, rules: &ProtectionRules<'_>) {
        for note in self.configs.iter_mut().flat_map(|copies| copies.save_changes(rules)) {
            if self.config_notes.len() < MAX_CONFIG_NOTES && !self.config_notes.contains(&note) {
                self.config_notes.push(note);
            }
        }
        let log_errors = self.logs.iter_mut().filter_map(|log| log.flush().err());
        self.errors = log_errors.map(|error| format!("cannot append to a reflog: {error}")).collect();
        for stack in &mut self.stacks {
            match stack.publish() {
                Ok(refusals) => self.refusals.extend(refusals),
                Err(error) => self.errors.push(format!("cannot update the refs in {}: {error}", stack.path.display())),
            }
        }
    }

    /// Flushes after a process has exited.
    pub fn finish(&mut self, rules: &ProtectionRules<'_>) -> WriteBackReport {
        self.flush(rules);
        let failures = [std::mem::take(&mut self.refusals), std::mem::take(&mut self.errors)].concat();
        let has_failed = !failures.is_empty();
        let mut notes = std::mem::take(&mut self.config_notes);
        notes.extend(has_failed.then(|| format!("The command ran, but {}.", failures.join("; "))));
        let is_outdated = has_failed || self.configs.iter().any(|copies| copies.has_changed);
        WriteBackReport { note: (!notes.is_empty()).then(|| notes.join(" ")), has_failed, is_outdated }
    }
}

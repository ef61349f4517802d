//! Resolution of script names and imports to files.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{AuditJob, MAX_LOOKUPS, MAX_TOTAL_BYTES, ScriptAudit};
use crate::evaluate::{ScriptText, is_session_writable, relativize_path};
use crate::format::keys::Key;
use crate::scripts::{self, Language};
use crate::shell::{Analysis, Code, CodeSource, Directories};

impl ScriptAudit<'_> {
    /// Audits the inline code in `analysis` and queues its files. If `analysis` is that of a shell script, `step` is
    /// the index of the step that runs the script.
    pub(super) fn enqueue_code(&mut self, analysis: Analysis, step: Option<usize>) {
        for written in analysis.written_files {
            let Some(name) = Path::new(&written.name).file_name() else { continue };
            let written_paths =
                self.resolve_paths(&written.directories, &written.name).filter(|_| written.text.is_some());
            let entries = self.written_files.entry(name.to_owned()).or_default();
            match written_paths.filter(|_| entries.len() < 64) {
                Some(written_paths) => entries
                    .extend(written_paths.into_iter().map(|written_path| (Some(written_path), written.text.clone()))),
                None if entries.iter().any(|(written_path, _)| written_path.is_none()) => {}
                None => entries.push((None, None)),
            }
        }
        for Code { language, origin, directories, step: code_step } in analysis.code {
            // Inline code inside a script file can be reviewed, so `scripts.files` applies to it.
            let key = if step.is_some() { Key::Files } else { Key::Inline };
            let roots = self.resolve_paths(&directories, ".").map(Rc::from);
            let mut job = AuditJob {
                language,
                paths: Vec::new(),
                name: None,
                import_roots: roots,
                directories,
                step: step.unwrap_or(code_step),
            };
            match origin {
                CodeSource::Inline { label, text } => self.audit_code(&job, &label, None, text.into_bytes(), key),
                CodeSource::UnknownInline { label } => {
                    self.add_script_finding(&job, key, &label, "code that is not known until it runs")
                }
                CodeSource::UnknownFile => {
                    self.add_script_finding(&job, Key::Files, "the line", "a script that is not known until it runs")
                }
                CodeSource::Module(name) => self.import_module(&job, job.import_roots.as_deref(), &name, true),
                CodeSource::File(name) => match self.resolve_paths(&job.directories, &name) {
                    Some(paths) => {
                        job.paths = paths
                            .into_iter()
                            .filter(|path| language.is_some() || is_session_writable(self.policy, path))
                            .collect();
                        self.queue.push_back(AuditJob { name: Some(name), import_roots: None, ..job });
                    }
                    None if language.or(Language::from_file_name(&name)).is_none() => {}
                    None => self.add_script_finding(
                        &job,
                        Key::Files,
                        &name,
                        "a script whose directory is not known until it runs",
                    ),
                },
            }
        }
    }

    fn resolve_paths(&self, directories: &Directories, name: &str) -> Option<Vec<PathBuf>> {
        Some(directories.resolve(name)?.iter().map(|path| relativize_path(path, &self.workspace)).collect())
    }

    pub(super) fn import_module(
        &mut self,
        from: &AuditJob,
        directories: Option<&[PathBuf]>,
        module: &str,
        is_main: bool,
    ) {
        let files = scripts::list_module_files(from.language, module, is_main);
        for directory in directories.unwrap_or_default() {
            // Most imports are of installed libraries. One lookup of the package directory avoids one for each file.
            let package =
                module.split('.').next().filter(|name| !name.is_empty() && from.language == Some(Language::Python));
            let is_absent = package.is_some_and(|package| !self.is_directory(&directory.join(package)));
            let expected = files.iter().filter(|file| !is_absent || !file.contains('/'));
            self.enqueue_import(from, expected.map(|file| directory.join(file)));
        }
    }

    fn is_directory(&mut self, path: &Path) -> bool {
        if let Some(known) = self.directories.get(path) {
            return *known;
        }
        // Past `MAX_LOOKUPS`, assume a directory, so that the file lookups report the limit as a finding.
        let is_directory = self.directories.len() >= MAX_LOOKUPS
            || is_session_writable(self.policy, path) && self.context.read_script(path) == ScriptText::Directory;
        self.directories.insert(path.to_owned(), is_directory);
        is_directory
    }

    fn enqueue_import(&mut self, from: &AuditJob, paths: impl Iterator<Item = PathBuf>) {
        let paths = paths
            .map(|path| relativize_path(&path, &self.workspace))
            .filter(|path| is_session_writable(self.policy, path))
            .collect();
        let (roots, directories) = (from.import_roots.clone(), from.directories.clone());
        self.queue.push_back(AuditJob { paths, name: None, import_roots: roots, directories, ..*from });
    }

    pub(super) fn process_job(&mut self, job: &AuditJob) {
        let mut found = false;
        for path in &job.paths {
            found |= self.audit_path(job, path);
        }
        let Some(first) = job.paths.first().filter(|_| job.name.is_some() && !found) else { return };
        let name = first.to_string_lossy();
        // An interpreter runs a directory's main module, and Node appends a missing extension.
        self.enqueue_import(job, scripts::list_main_files(job.language, &name).into_iter().map(PathBuf::from));
        if job.language == Some(Language::Shell) && job.name.as_ref().is_some_and(|name| !name.contains('/')) {
            self.add_script_finding(
                job,
                Key::Files,
                &name,
                "a script that is not in the working directory, so that bash would search PATH",
            );
        } else if self.may_create && job.language.or(Language::from_file_name(&name)).is_some() {
            self.add_script_finding(job, Key::Files, &name, "a script that does not exist until the line runs");
        }
    }

    /// Audits the file at `path`, both as it is on disk and as the line writes it. Returns whether it exists.
    fn audit_path(&mut self, job: &AuditJob, path: &Path) -> bool {
        if let Some(found) = self.file_lookups.get(&(path.to_owned(), job.language)) {
            return *found;
        }
        let name = path.to_string_lossy();
        let is_script = job.language.or(Language::from_file_name(&name)).is_some();
        if self.file_lookups.len() >= MAX_LOOKUPS || self.total_bytes >= MAX_TOTAL_BYTES {
            self.queue.clear();
            self.add_script_finding(job, Key::Files, &name, "more code than the audit's limit");
            return true;
        }
        let mut found = false;
        for (written_path, text) in
            path.file_name().and_then(|name| self.written_files.get(name)).cloned().unwrap_or_default()
        {
            match text {
                Some(text) if written_path.as_deref() == Some(path) => {
                    self.audit_file(job, path, false, text.as_bytes().to_vec())
                }
                None if is_script && job.name.is_some() => {
                    self.add_script_finding(job, Key::Files, &name, "a script that the line itself changes")
                }
                _ => continue,
            }
            found = true;
        }
        match self.context.read_script(path) {
            ScriptText::Found(text) => {
                self.audit_file(job, path, true, text);
                found = true;
            }
            ScriptText::Unavailable(cause) | ScriptText::Hidden(cause) if is_script => {
                self.add_script_finding(job, Key::Files, &name, &format!("a script that cannot be read ({cause})"));
                found = true;
            }
            _ => {}
        }
        self.file_lookups.insert((path.to_owned(), job.language), found);
        found
    }
}

//! The workspace's own directories on the caller's `PATH`, such as that of an active virtualenv.
//!
//! A session can write them, so a program that is found there is evaluated like one that is given by its path. They are
//! omitted from the `PATH` of a line that runs without approval as read-only.

use std::collections::HashMap;
use std::path::Path;

use super::{Context, Part, PathExtension, ScriptText, relativize_path};
use crate::Policy;
use crate::decision::{Access, Decision};
use crate::shell::{Analysis, Call, Code, CodeSource, is_builtin, is_version_query};

const MAX_PATH_ENTRIES: usize = 128;
const MAX_DIRECTORIES: usize = 4;
/// A line with more distinct programs runs without these directories.
const MAX_PROGRAMS: usize = 64;

impl Policy {
    /// Records the caller's `PATH`.
    pub fn with_search_path(mut self, search_path: &str) -> Self {
        self.search_path = search_path.into();
        self
    }

    pub(crate) fn find_path_extension(&self, workspace: &Path) -> PathExtension {
        let (mut extension, mut is_after_system) = (PathExtension::default(), false);
        for entry in self.search_path.split(':').take(MAX_PATH_ENTRIES).filter(|entry| entry.starts_with('/')) {
            is_after_system |= matches!(entry, "/usr/bin" | "/bin");
            let is_inside = |root: &Path| Path::new(entry).starts_with(root) && !entry.contains("/..");
            if (is_inside(workspace)
                || self.added_directories().iter().any(|it| !it.is_read_only && is_inside(&it.path)))
                && extension.list_directories().count() < MAX_DIRECTORIES
            {
                if is_after_system { &mut extension.trailing } else { &mut extension.leading }.push(entry.into());
            }
        }
        extension
    }

    /// Returns the directories that the line may have on its `PATH`. Replaces each program that they contain by its
    /// path in `analysis`, and evaluates its entry of `parts` again.
    pub(super) fn resolve_workspace_programs(
        &self,
        analysis: &mut Analysis,
        parts: &mut [Part],
        context: &mut dyn Context,
    ) -> PathExtension {
        let workspace = context.get_workspace().to_owned();
        let extension = self.find_path_extension(&workspace);
        if extension == PathExtension::default() {
            return extension;
        }
        let is_read_only =
            |parts: &[Part]| parts.iter().all(|part| part.decision == Decision::Allow && part.access == Access::Read);
        let calls = || analysis.steps.iter().filter_map(|step| step.call.as_ref()).filter(|call| is_searched(call));
        // `which` starts no helper that could be shadowed.
        let mut all_calls = analysis.steps.iter().filter_map(|step| step.call.as_ref());
        let only_locates = all_calls.all(|call| call.program == "which" || is_builtin(&call.program));
        if is_read_only(parts) && !only_locates && !calls().any(|call| is_version_query(&call.program, &call.args)) {
            return PathExtension::default();
        }
        let mut paths: HashMap<_, _> = calls().map(|call| (call.program.clone(), None)).collect();
        if paths.len() > MAX_PROGRAMS {
            return PathExtension::default();
        }
        for (program, path) in &mut paths {
            *path = extension.list_directories().map(|directory| format!("{directory}/{program}")).find(|path| {
                let script = context.read_script(&relativize_path(Path::new(path), &workspace));
                !matches!(script, ScriptText::Missing | ScriptText::Directory)
            });
        }
        for (index, step) in analysis.steps.iter_mut().enumerate() {
            let Some(call) = step.call.as_mut().filter(|call| is_searched(call)) else { continue };
            let Some(path) = paths.get(&call.program).cloned().flatten() else { continue };
            call.program.clone_from(&path);
            let directories = call.directories.clone();
            analysis.code.push(Code { language: None, origin: CodeSource::File(path), directories, step: index });
            parts[index] = self.evaluate_step(step, &workspace);
        }
        if is_read_only(parts) && !only_locates { PathExtension::default() } else { extension }
    }
}

fn is_searched(call: &Call) -> bool {
    !call.is_package && !call.program.is_empty() && !call.program.contains('/') && !is_builtin(&call.program)
}

//! Explains git's failures that the sandbox has caused, and names the flag that helps.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::rules::ProtectionRules;
use crate::plan::Plan;
use paddock_sys::paths;
use paddock_workspace::git::{self, config, host};

/// The hint for a line of output with the signature of a missing repository, object directory or hook program.
pub fn get_git_hint(line: &str, rules: &ProtectionRules<'_>) -> Option<String> {
    let plan = rules.plan;
    if line.contains("pre-commit") {
        let flag = format_flag(&find_hook_environment(plan)?, false);
        return Some(format!(
            "the pre-commit hook runs a Python that the sandbox does not show. Ask the user to restart with {flag}, or to \
             add that directory to the policy's filesystem.read."
        ));
    }
    let flags = plan.host_git.missing_directories.iter().map(|it| format_flag(&it.path, it.is_writable));
    let flags = flags.collect::<Vec<_>>().join(" ");
    (!flags.is_empty()).then(|| {
        format!("part of the workspace's repository is outside the sandbox. To use git, ask the user to restart with {flags}")
    })
}

fn format_flag(path: &Path, is_writable: bool) -> String {
    let argument = format!("{}{}", path.display(), if is_writable { "" } else { ":ro" });
    format!("--add-dir {}", shlex::try_quote(&argument).unwrap_or_default())
}

/// The installation that holds the interpreter of the hook that `pre-commit install` has written, if it is not shown.
fn find_hook_environment(plan: &Plan) -> Option<PathBuf> {
    let git_dirs = plan.workspace.ancestors().map(|directory| directory.join(".git"));
    let mut git_dirs = plan.linked_git.iter().map(|linked| linked.common.clone()).chain(git_dirs);
    let hook = git_dirs.find_map(|git_dir| {
        // Follows no symlink, which could lead to a hidden file.
        let entry = paths::open_entry(&git_dir.join("hooks/pre-commit")).ok()?;
        paths::read_small_file(&paths::get_fd_path(&entry), git::MAX_FILE_BYTES).ok()
    })?;
    let value = hook.lines().find_map(|line| line.strip_prefix(b"INSTALL_PYTHON="))?;
    let python = shlex::bytes::split(value)?.pop()?;
    let python = Some(config::to_path(&python)).filter(|path| path.is_absolute() && !path.exists())?;
    // A virtualenv's interpreter is a symlink to another installation.
    let target = host::resolve_path(python, |path| path.read_link().ok()).target;
    target.parent().filter(|directory| directory.ends_with("bin"))?.parent().map(Path::to_owned)
}

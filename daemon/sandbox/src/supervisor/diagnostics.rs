//! Searches a command's output for errors that the sandbox caused, and produces hints.
//!
//! The kernel gives a denied command only an errno, so each hint states that it is inferred.

use std::path::{Component, Path, PathBuf};

use paddock_policy::Access;

use crate::path_protection::{PathRestrictions, ProtectionRules, get_git_hint};
use crate::plan::HOME;
use crate::rootfs::{SCRATCH_DIRECTORIES, scratch};
use paddock_messages::diagnostics::{ErrorSignature, find_error_signature};
use paddock_messages::{DiagnoseOutput, Limit};

const MAX_HINTS: usize = 3;
const MAX_LINES: usize = 50;
const MAX_WORDS: usize = 40;
/// Where a project's own programs usually are, relative to the workspace.
const PROJECT_PROGRAM_DIRECTORIES: [&str; 3] = [".venv/bin", "venv/bin", "node_modules/.bin"];

/// Returns the limit that appears to have been exceeded, and the hints.
pub fn diagnose_output(
    request: &DiagnoseOutput,
    rules: &ProtectionRules<'_>,
    restrictions: &PathRestrictions,
) -> (Option<Limit>, Vec<String>) {
    let (mut limit, mut hints) = (None, Vec::new());
    let signatures = request.output.lines().rev().filter_map(|line| Some((line, find_error_signature(line)?)));
    for (line, signature) in signatures.take(MAX_LINES) {
        let may_name_program =
            signature == ErrorSignature::NoProgram || signature == ErrorSignature::Missing && request.failed;
        let program_hint = may_name_program.then(|| extract_names(line).find_map(|it| get_program_hint(it, rules)));
        let path_hint = program_hint.flatten().or_else(|| {
            extract_paths(line, &rules.plan.workspace)
                .find_map(|path| get_path_hint(&path, signature, request.access, rules, restrictions))
        });
        // A command that succeeded may just have printed a log or some source code.
        let hint = path_hint
            .or_else(|| request.failed.then(|| get_general_hint(signature, line, request.access, rules)).flatten());
        match signature {
            ErrorSignature::Struck(exceeded) if request.failed => limit = limit.or(Some(exceeded)),
            ErrorSignature::NoSpace
                if scratch::get_usage().is_full
                    || request.failed && SCRATCH_DIRECTORIES.iter().any(|it| line.contains(it)) =>
            {
                limit = Some(Limit::Scratch);
            }
            _ => {}
        }
        let hint = hint.map(|hint| format!("Inferred from the output: {hint}"));
        hints.extend(hint.filter(|hint| hints.len() < MAX_HINTS && !hints.contains(hint)));
    }
    (limit, hints)
}

/// The fragments of `line` that could be a program's name, as in `sh: 1: NAME: not found` and `spawn NAME ENOENT`.
fn extract_names(line: &str) -> impl Iterator<Item = &str> {
    let fragments = line.split(": ").skip(1).take(MAX_WORDS).map(|fragment| {
        let name = fragment.trim_prefix("spawnSync ").trim_prefix("spawn ").trim_suffix(" ENOENT");
        name.trim_matches(['\'', '"', '‘', '’'])
    });
    fragments.filter(|name| !name.is_empty() && !name.contains(['/', ' ']) && !name.starts_with('.'))
}

/// Explains why the sandbox's `PATH` does not lead to the program `name`, if the caller has such a program.
fn get_program_hint(name: &str, rules: &ProtectionRules<'_>) -> Option<String> {
    let (plan, tools) = (rules.plan, &rules.plan.host_tools);
    let candidates: Vec<_> = std::env::split_paths(plan.variables.get("PATH")?).map(|it| it.join(name)).collect();
    if candidates.iter().any(|path| path.exists()) {
        return None;
    }
    let project_directories = PROJECT_PROGRAM_DIRECTORIES.map(|directory| plan.workspace.join(directory));
    let mut writable = tools.writable_search_path.iter().chain(&project_directories).map(|it| it.join(name));
    if let Some(path) = writable.find(|path| path.is_file()) {
        return Some(format!("{name} is not on the sandbox's PATH. Run it as {}.", rules.format_path(&path)));
    }
    let find_link_target = || {
        let target = candidates.iter().find_map(|link| Some(link.parent()?.join(link.read_link().ok()?)))?;
        Some(normalize_path(&target)).filter(|target| plan.find_bind(target).is_none() && !target.starts_with(HOME))
    };
    let path = tools.unmounted_programs.get(name).cloned().or_else(find_link_target)?;
    Some(format!(
        "{name} is installed as {}, which the sandbox does not show. If it is needed, have that path, and any \
         directory that it loads files from, added to the policy's filesystem.read.",
        rules.format_path(&path)
    ))
}

fn normalize_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |path, component| match component {
        Component::ParentDir => path.parent().map_or_else(|| path.clone(), Path::to_owned),
        component => path.join(component),
    })
}

/// The fragments of `line` that could be paths: quoted text, text between colons, and words.
fn extract_paths<'a>(line: &'a str, workspace: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let quoted = line.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2);
    let words = line.split([' ', ':', ',', '(', ')']).filter(|word| word.contains(['/', '.']));
    let fragments =
        quoted.chain(line.split(": ").skip(1).filter(|fragment| find_error_signature(fragment).is_none())).chain(words);
    fragments
        .filter(|fragment| !fragment.is_empty() && !fragment.contains(['\'', '"', '‘']))
        .take(MAX_WORDS)
        .map(|fragment| normalize_path(&workspace.join(fragment)))
}

fn get_path_hint(
    path: &Path,
    signature: ErrorSignature,
    access: Access,
    rules: &ProtectionRules<'_>,
    restrictions: &PathRestrictions,
) -> Option<String> {
    let name = rules.format_path(path);
    let plan = rules.plan;
    let refuses_write = matches!(signature, ErrorSignature::ReadOnly | ErrorSignature::Busy);
    if let Some(reason) =
        restrictions.get_hidden_reason(path).filter(|_| refuses_write || signature == ErrorSignature::Denied)
    {
        return Some(format!("{name} is hidden: {reason}. Ask the user for what you need from it."));
    }
    if let Some(reason) = restrictions.get_protected_reason(path).filter(|_| refuses_write) {
        return Some(format!("{name} is protected: {reason}. Describe the change for the user to make."));
    }
    if let Some(inner) = restrictions.find_pinning_path(path).filter(|_| signature == ErrorSignature::Busy) {
        return Some(format!(
            "{name} cannot be moved or deleted: {} is hidden or protected.",
            rules.format_path(inner)
        ));
    }
    let (bind, exists) = (plan.find_bind(path), path.symlink_metadata().is_ok());
    // The ancestors of a bind mount or a symlink are generated directories, which lack the host's other entries.
    let is_sibling_of_bind = || {
        path.ancestors().find(|ancestor| ancestor.exists()).is_some_and(|ancestor| {
            plan.binds.keys().chain(plan.symlinks.keys()).any(|planned| planned.starts_with(ancestor))
                && !SCRATCH_DIRECTORIES.iter().any(|scratch| ancestor == Path::new(scratch))
        })
    };
    match signature {
        ErrorSignature::ReadOnly
            if bind.is_some_and(|(_, purpose)| purpose.is_writable()) || path.starts_with(HOME) =>
        {
            (access == Access::Read).then(|| READ_ONLY_HINT.into())
        }
        // An existing file in a `bin` directory is more likely the program that printed the message.
        ErrorSignature::ReadOnly if !exists || !path.parent().is_some_and(|it| it.ends_with("bin")) => Some(format!(
            "{name} is outside the workspace, so it is read-only. Write in the workspace or in /tmp, or have it added \
             to the policy's filesystem.write."
        )),
        ErrorSignature::Missing if path.starts_with(HOME) && !exists && name.contains("/.") => Some(format!(
            "~ is a home directory of the sandbox's own ({HOME}). The user's is not readable. Install what is \
             missing here, or have the user's copy added to the policy's filesystem.read and use it by its full path."
        )),
        ErrorSignature::Missing if bind.is_none() && !exists && is_sibling_of_bind() => Some(format!(
            "{name} is outside the workspace, so the sandbox does not show it. If it is needed, have it added to the \
             policy's filesystem.read."
        )),
        _ => None,
    }
}

const READ_ONLY_HINT: &str = "the policy runs this command read-only, and the kernel holds it to that. Change files \
    with the file tools, or with a command that may write.";

fn get_general_hint(
    signature: ErrorSignature,
    line: &str,
    access: Access,
    rules: &ProtectionRules<'_>,
) -> Option<String> {
    let mentions = |words: &[&str]| words.iter().any(|word| line.contains(word));
    let text = match signature {
        ErrorSignature::ReadOnly if access == Access::Read => READ_ONLY_HINT,
        ErrorSignature::Offline if access == Access::Read => {
            "the policy runs this command read-only, so it has no network."
        }
        ErrorSignature::Offline => {
            "the sandbox has no network but the HTTP proxy in $https_proxy, which reaches the hosts that network.allow \
             or the user opens. This program did not use it."
        }
        ErrorSignature::NoRepository => return get_git_hint(line, rules),
        ErrorSignature::ShadowMemory => {
            "a sanitizer reserves more address space than the soft limit RLIMIT_DATA allows. Start the line with \
             `ulimit -d hard;`. limits.memory still bounds the memory that is used."
        }
        ErrorSignature::PnpmStore => {
            "node_modules was installed from another pnpm store. Pass pnpm `--store-dir \"$pnpm_config_store_dir\"`, \
             which is the sandbox's store under the host's path. Reinstalling would make pnpm fail on the host."
        }
        ErrorSignature::Forbidden if mentions(&["chmod", "permissions"]) => {
            "the sandbox lets no command make a set-uid file."
        }
        ErrorSignature::Forbidden if mentions(&["sudo", "mount", "unshare", "namespace", "chroot"]) => {
            "no command gains privileges, mounts or makes namespaces in the sandbox. Ask the user to run it."
        }
        _ => return None,
    };
    Some(text.into())
}

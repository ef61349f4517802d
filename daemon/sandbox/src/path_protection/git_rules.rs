//! Generates the rules that keep git from failing on a mask or committing it. An untracked hidden file is ignored. A
//! tracked one is replaced by a readable placeholder of the size in the index, with a clean filter that yields the
//! index's blob. A mask that reads as a comment gets a filter that refuses it, and a protected file one that
//! detects a failed checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use paddock_policy::Access;
use rustix::fs::{FileType, Mode};

use super::restrictions::{IndexEntry, PathRestrictions, RepositoryPath};
use crate::rootfs::mounts;
use paddock_sys::paths;
use paddock_workspace::git::MAX_FILE_BYTES;
use paddock_workspace::git::sandbox_config::{NOTICE, PROTECTED_FILTER, RULES, TRACKED_FILTER, UNTRACKED_FILTER};

/// The lines that are generated for one repository's hidden files, or that apply to every repository.
#[derive(Default)]
struct RepositoryRules {
    ignore: Vec<u8>,
    attributes: Vec<u8>,
}

impl PathRestrictions {
    pub(super) fn write_git_rules(&self, access: Access) -> io::Result<()> {
        if self.protected_in_worktrees.is_empty()
            && self.hidden.values().all(|hidden| hidden.in_repository.is_none() && !hidden.reads_as_comment)
        {
            return Ok(());
        }
        let rules = Path::new(RULES);
        let mut shared = RepositoryRules {
            ignore: fs::read(rules.join("ignore"))?,
            attributes: fs::read(rules.join("attributes"))?,
        };
        // A command may create a repository in any ancestor directory, so these patterns are not anchored.
        let comment_masks = self.hidden.iter().filter(|(_, hidden)| hidden.reads_as_comment);
        for name in comment_masks.filter_map(|(path, _)| path.file_name()).collect::<BTreeSet<_>>() {
            let pattern = escape_pattern(name.as_ref());
            shared.attributes.extend([b"\n**/", &*pattern, b" filter=", UNTRACKED_FILTER.as_bytes()].concat());
        }
        let mut repositories = BTreeMap::<&Path, RepositoryRules>::new();
        let directory = mounts::create_internal_tmpfs()?;
        mounts::attach_at(&directory, rules)?;
        for RepositoryPath { git_dir, relative } in &self.protected_in_worktrees {
            let attributes = &mut repositories.entry(git_dir).or_default().attributes;
            for suffix in ["", "/**"] {
                attributes.extend(format_rule(relative, &format!("{suffix} filter={PROTECTED_FILTER}")));
            }
        }
        for (index, hidden) in self.hidden.values().enumerate() {
            let Some(RepositoryPath { git_dir, relative }) = &hidden.in_repository else { continue };
            let repository = repositories.entry(git_dir).or_default();
            let Some(IndexEntry { size, is_executable }) = hidden.tracked else {
                repository.ignore.extend(format_rule(relative, ""));
                // Overrides the filter of a protected path.
                if hidden.reads_as_comment {
                    repository.attributes.extend(format_filter_rule(relative, UNTRACKED_FILTER));
                }
                continue;
            };
            repository.attributes.extend(format_filter_rule(relative, TRACKED_FILTER));
            let mut file = File::create_new(get_placeholder_path(index))?;
            // A parser of settings would reject the NUL bytes that `set_len` pads with.
            let mut content = NOTICE.to_vec();
            content
                .resize(if hidden.reads_as_comment { MAX_FILE_BYTES.min(size as usize) } else { NOTICE.len() }, b'\n');
            file.write_all(&content)?;
            file.set_len(size.into())?;
            file.set_permissions(Permissions::from_mode(if is_executable { 0o555 } else { 0o444 }))?;
        }
        write_repository_rules(rules, &shared, &repositories)?;
        let get_copy_path = |index| rules.join(format!("attributes-{index}"));
        self.attributes
            .values()
            .enumerate()
            .try_for_each(|(index, content)| fs::write(get_copy_path(index), content))?;
        mounts::make_read_only(directory, false)?;

        for (index, path) in self.attributes.keys().enumerate() {
            // If this is denied or fails, git cannot commit either.
            if access == Access::Write && self.get_hidden_reason(path).or(self.get_protected_reason(path)).is_none() {
                let _ = create_mount_point(path);
            }
            paths::ignore_not_found(mounts::attach_at(mounts::clone_path(get_copy_path(index))?, path))?;
        }
        Ok(())
    }
}

/// Writes `directory/config`, whose `includeIf` sections apply each repository's rules to that repository only.
fn write_repository_rules(
    directory: &Path,
    shared: &RepositoryRules,
    repositories: &BTreeMap<&Path, RepositoryRules>,
) -> io::Result<()> {
    let mut config = Vec::new();
    for (index, (git_dir, RepositoryRules { ignore, attributes })) in repositories.iter().enumerate() {
        let prefix = format!("{}/repository-{index}", directory.display());
        fs::write(format!("{prefix}.ignore"), [&shared.ignore[..], ignore].concat())?;
        fs::write(format!("{prefix}.attributes"), [&shared.attributes[..], attributes].concat())?;
        let settings = format!("[core]\nexcludesFile = {prefix}.ignore\nattributesFile = {prefix}.attributes\n");
        fs::write(format!("{prefix}.config"), settings)?;
        // The pattern is escaped once more, as a quoted subsection name.
        let pattern = escape_pattern(git_dir).replace("\\", "\\\\").replace("\"", "\\\"");
        config.extend([b"[includeIf \"gitdir:", &*pattern, b"\"]\npath = ", prefix.as_bytes(), b".config\n"].concat());
    }
    fs::write(directory.join("ignore"), &shared.ignore)?;
    fs::write(directory.join("attributes"), &shared.attributes)?;
    fs::write(directory.join("config"), config)
}

/// Creates `file` and its parent directory, as a mount point. Follows no symlink.
fn create_mount_point(file: &Path) -> io::Result<()> {
    let (git_dir, info) = paths::open_parent(file.parent().unwrap_or(file))?;
    let _ = rustix::fs::mkdirat(git_dir, info, Mode::from_raw_mode(0o777));
    let (info, name) = paths::open_parent(file)?;
    Ok(rustix::fs::mknodat(info, name, FileType::RegularFile, Mode::from_raw_mode(0o666), 0)?)
}

/// The placeholder for the file at `index` in `PathRestrictions::hidden`.
pub(super) fn get_placeholder_path(index: usize) -> PathBuf {
    Path::new(RULES).join(index.to_string())
}

pub(super) fn format_filter_rule(path: &Path, filter: &str) -> Vec<u8> {
    format_rule(path, &format!(" filter={filter}"))
}

/// A line for an ignore or attributes file: a pattern for exactly `path`, followed by `suffix`.
fn format_rule(path: &Path, suffix: &str) -> Vec<u8> {
    [b"\n/", &*escape_pattern(path), suffix.as_bytes()].concat()
}

/// A wildmatch pattern for `path`. Literal white space would end the pattern.
fn escape_pattern(path: &Path) -> Vec<u8> {
    let mut pattern = Vec::new();
    for byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b' ' | b'\t' | b'\n' | b'\r' => pattern.extend(b"[[:space:]]"),
            b'*' | b'?' | b'[' | b'\\' => pattern.extend([b'\\', *byte]),
            _ => pattern.push(*byte),
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn generated_rules_apply_only_to_their_repository() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let run_git = |worktree: &Path, arguments: &[&str]| {
            let mut git = Command::new("git");
            git.env("GIT_CONFIG_SYSTEM", root.join("config")).env("GIT_CONFIG_GLOBAL", "/dev/null");
            String::from_utf8(git.arg("-C").arg(worktree).args(arguments).output().unwrap().stdout).unwrap()
        };
        let (grant, workspace) = (root.join("a \"*[\\\n"), root.join("a \"b[\\\n"));
        for worktree in [&grant, &workspace] {
            fs::create_dir(worktree).unwrap();
            run_git(worktree, &["init"]);
        }
        let rules = RepositoryRules {
            ignore: format_rule(Path::new(".npmrc"), ""),
            attributes: format_filter_rule(Path::new(".env"), TRACKED_FILTER),
        };
        let shared = RepositoryRules { ignore: b"*.swp".into(), ..Default::default() };
        write_repository_rules(&root, &shared, &[(&*grant.join(".git"), rules)].into()).unwrap();

        let (check_ignore, check_filter) = (["check-ignore", ".npmrc", "a.swp"], ["check-attr", "filter", ".env"]);
        assert_eq!(run_git(&grant, &check_ignore), ".npmrc\na.swp\n");
        assert_eq!(run_git(&grant, &check_filter), format!(".env: filter: {TRACKED_FILTER}\n"));
        assert_eq!(run_git(&workspace, &check_ignore), "");
        assert_eq!(run_git(&workspace, &check_filter), ".env: filter: unspecified\n");
    }
}

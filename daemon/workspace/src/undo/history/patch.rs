//! Writes changes as a patch in git's format.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use paddock_proto::v1::{ChangeKind, ChangeReport, FileChange};

use super::file_diffs::{FileDiff, list_file_diffs};
use super::notes::build_file_change;
use super::{History, binary};
use crate::files::diff::compute_hunks;
use crate::files::text::{format_path, is_binary};
use crate::undo::chains::IdentifiedChange;
use crate::undo::format_path_list;
use crate::undo::state::State;

const LINK_MODE: u32 = 0o120_000;
/// Both versions of a file are held in memory.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The git mode and content of a file or symlink.
struct Blob {
    mode: u32,
    content: Vec<u8>,
}

impl History<'_> {
    pub(super) fn write_patch(
        &self,
        changes: &[IdentifiedChange],
        output: &mut dyn Write,
        report: &mut ChangeReport,
    ) -> io::Result<()> {
        let (diffs, mut unsaved) = list_file_diffs(changes, &self.store.objects);
        let (mut ignored, mut large, mut inexpressible) = (Vec::new(), Vec::new(), Vec::new());
        let lost_paths: HashSet<_> = report.lost.iter().map(|lost| lost.path.clone()).collect();
        for (_, change) in changes {
            let Some(rename) = &change.rename else { continue };
            let old_path = format_path(&rename.from);
            report.files.push(FileChange { old_path, ..build_file_change(&change.path, ChangeKind::Renamed) });
        }
        for (index, FileDiff { old_path, path, states, is_ignored }) in diffs.iter().enumerate() {
            let Some((before, after)) = *states else {
                if old_path != path && !is_in_git_directory(old_path) && !is_in_git_directory(path) {
                    write_rename(output, self.path_prefix, old_path, path)?;
                }
                continue;
            };
            let has_changed_descendant = diffs.get(index + 1).is_some_and(|next| next.path.starts_with(path));
            let is_implied_directory = has_changed_descendant && before.is_dir() != after.is_dir();
            if before == after && (old_path == path || *before == State::Absent || before.is_dir()) {
                continue;
            } else if before.as_excluded().or(after.as_excluded()).is_some() {
                unsaved.extend((!lost_paths.contains(&format_path(path))).then_some(path.clone()));
            } else if *is_ignored {
                ignored.extend((!is_implied_directory).then_some(path));
            } else if before == after && !is_in_git_directory(old_path) && !is_in_git_directory(path) {
                write_rename(output, self.path_prefix, old_path, path)?;
                report.files.push(FileChange {
                    old_path: format_path(old_path),
                    ..build_file_change(path, ChangeKind::Renamed)
                });
            } else if before.get_size().max(after.get_size()) > MAX_FILE_BYTES {
                large.push(path);
            } else if let (Ok(old), Ok(new)) = (self.load_blob(before), self.load_blob(after)) {
                let previous_file_count = report.files.len();
                if !is_in_git_directory(old_path) && !is_in_git_directory(path) {
                    write_file(output, self.path_prefix, old_path, path, old, new, &mut report.files)?;
                }
                inexpressible
                    .extend((report.files.len() == previous_file_count && !is_implied_directory).then_some(path));
            } else {
                unsaved.push(path.clone());
            }
        }
        for (paths, text) in [
            (ignored, "changed, but ignored by git and so not in the patch"),
            (large, "changed, but too large for the patch"),
            (unsaved.iter().collect(), "changed, but not in the patch, because the undo store lacks the content"),
            (inexpressible, "changed in a way that a patch cannot show, such as a directory or a mode"),
        ] {
            report.notes.extend((!paths.is_empty()).then(|| format!("{text}: {}", format_path_list(paths))));
        }
        Ok(())
    }

    fn load_blob(&self, state: &State) -> io::Result<Option<Blob>> {
        Ok(match state {
            State::File { hash, mode, .. } => {
                let mut content = Vec::new();
                self.store.objects.copy_to(hash, &mut content)?;
                Some(Blob { mode: if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }, content })
            }
            State::Link { target } => Some(Blob { mode: LINK_MODE, content: target.as_bytes().to_vec() }),
            _ => None,
        })
    }
}

/// `git apply` refuses a whole patch that touches such a path.
fn is_in_git_directory(path: &Path) -> bool {
    path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
}

fn write_rename(output: &mut dyn Write, prefix: &Path, old_path: &Path, path: &Path) -> io::Result<()> {
    let (old_path, path) = (&prefix.join(old_path), &prefix.join(path));
    let (a, b) = (quote_path("a/", old_path), quote_path("b/", path));
    write!(output, "diff --git {a} {b}\nsimilarity index 100%\n{}", format_rename(old_path, path))
}

fn format_rename(old_path: &Path, path: &Path) -> String {
    format!("rename from {}\nrename to {}\n", quote_path("", old_path), quote_path("", path))
}

/// `old_path` differs from `path` only if both sides are files, or both are symlinks.
fn write_file(
    output: &mut dyn Write,
    prefix: &Path,
    old_path: &Path,
    own_path: &Path,
    old: Option<Blob>,
    new: Option<Blob>,
    files: &mut Vec<FileChange>,
) -> io::Result<()> {
    let (old_path, path) = (&prefix.join(old_path), &prefix.join(own_path));
    let (a, b) = (quote_path("a/", old_path), quote_path("b/", path));
    let (kind, header) = match (&old, &new) {
        (None, None) => return Ok(()),
        (None, Some(new)) => (ChangeKind::Created, format!("new file mode {:o}\n", new.mode)),
        (Some(old), None) => (ChangeKind::Deleted, format!("deleted file mode {:o}\n", old.mode)),
        (Some(old), Some(new)) if old.mode != new.mode => {
            (ChangeKind::Modified, format!("old mode {:o}\nnew mode {:o}\n", old.mode, new.mode))
        }
        (Some(old), Some(new)) if old.content == new.content && old_path == path => return Ok(()),
        _ => (ChangeKind::Modified, String::new()),
    };
    write!(output, "diff --git {a} {b}\n{header}")?;
    if old_path != path {
        output.write_all(format_rename(old_path, path).as_bytes())?;
    }
    let mut file = build_file_change(own_path, kind);
    let [old, new] = [&old, &new].map(|side| side.as_ref().map(|blob| blob.content.as_slice()));
    let (old_content, new_content) = (old.unwrap_or_default(), new.unwrap_or_default());
    if old_content != new_content {
        file.binary = is_binary(old_content) || is_binary(new_content);
        if file.binary {
            binary::write_binary_patch(output, old, new)?;
        } else {
            // The tab tells other patch tools where a name with spaces ends.
            let terminate_label = |label: String| if label.contains(' ') { label + "\t" } else { label };
            let [a, b] =
                [(old, a), (new, b)].map(|(side, label)| side.map_or("/dev/null".into(), |_| terminate_label(label)));
            let hunks = compute_hunks(old_content, new_content, usize::MAX);
            writeln!(output, "--- {a}\n+++ {b}")?;
            output.write_all(&hunks.text)?;
            (file.added, file.removed) = (hunks.added, hunks.removed);
        }
    }
    files.push(file);
    Ok(())
}

/// Returns `prefix` and `path`, as a C string literal if `path` needs quoting.
fn quote_path(prefix: &str, path: &Path) -> String {
    let plain = format_path(path);
    if !plain.contains(['"', '\\']) && !plain.ends_with(' ') {
        return format!("{prefix}{plain}");
    }
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", path.as_os_str().as_bytes().iter().map(escape).collect::<String>())
}

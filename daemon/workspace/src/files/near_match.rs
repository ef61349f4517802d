//! Finds the existing paths that a missing path was probably meant to be.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use paddock_proto::MEMORY_FILES;
use rustix::fs::{FileType, OFlags};
use unicode_normalization::UnicodeNormalization;

use super::search::is_skipped_by_default;
use super::text::format_path;
use super::{FileToolError, Location, Workspace};

const MAX_SUGGESTIONS: usize = 3;
/// Bounds the search for a file name in other directories.
const MAX_SEARCHED_DIRECTORIES: usize = 256;
/// Bounds the work for a path with an implausible number of components.
const MAX_DROPPED_COMPONENTS: usize = 16;

impl Workspace<'_> {
    /// Returns the only entry next to the missing `path` whose name differs from it just in Unicode normalization. A
    /// model cannot tell the forms apart, so it could not correct the name itself.
    pub(super) fn find_equivalent_name(&self, path: &Path) -> Option<OsString> {
        let name = path.file_name()?.to_str().filter(|name| !name.is_ascii())?;
        let names = self.read_directory(path.parent()?).ok()?.1.into_iter().map(|entry| entry.name);
        let mut equivalent = names.filter(|other| other.to_str().is_some_and(|other| other.nfc().eq(name.nfc())));
        equivalent.next().filter(|other| other != name && equivalent.next().is_none())
    }

    pub(super) fn add_near_matches(&self, mut error: FileToolError) -> FileToolError {
        // Agents probe for the memory files at the start of each goal.
        let is_probe = |path: &PathBuf| MEMORY_FILES.iter().any(|name| path == Path::new(name));
        let Some(path) = error.missing_path.take().filter(|path| !is_probe(path)) else { return error };
        let suffixes =
            (1..path.iter().count()).take(MAX_DROPPED_COMPONENTS).map(|count| path.iter().skip(count).collect());
        let mut names = self.format_visible_paths(suffixes);
        if names.is_empty() {
            names = self.format_visible_paths(self.list_respellings(&path));
        }
        if let Some(name) = path.file_name().filter(|_| names.is_empty() && path.is_relative()) {
            names = self.format_visible_paths(self.find_paths_named(name));
        }
        if self.get_location(&path) == Location::Private && error.code == paddock_proto::v1::ErrorCode::NotFound {
            error.text += " The sandbox has its own /tmp and ~, without the host's files.";
        }
        if !names.is_empty() {
            error.text += &format!(" Did you mean {}?", names.join(" or "));
        }
        error
    }

    fn format_visible_paths(&self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<String> {
        let is_visible = |path: &PathBuf| self.resolve_readable(path).is_ok_and(|target| target.kind.is_ok());
        paths.into_iter().filter(is_visible).take(MAX_SUGGESTIONS).map(|path| format_path(&path)).collect()
    }

    /// Replaces the first missing component of `path` with each similar name in its directory, the closest first.
    fn list_respellings(&self, path: &Path) -> Vec<PathBuf> {
        let missing = path.ancestors().take_while(|ancestor| self.open_path(ancestor, OFlags::PATH).is_err()).last();
        let Some((missing, parent)) = missing.and_then(|missing| Some((missing, missing.parent()?))) else {
            return Vec::new();
        };
        let fold_case = |name: &OsStr| name.to_string_lossy().to_lowercase();
        let name = fold_case(missing.file_name().unwrap_or_default());
        let max_distance = if name.len() < 6 { 1 } else { 2 };
        let entries = self.read_directory(parent).map_or_default(|(_, entries)| entries);
        let rank_entry = |other: OsString| {
            let folded = fold_case(&other);
            let has_similar_length = folded.len().abs_diff(name.len()) <= 4 * max_distance;
            let distance = has_similar_length.then(|| strsim::osa_distance(&name, &folded));
            let has_same_stem = Path::new(&name).file_stem() == Path::new(&folded).file_stem();
            let distance = distance
                .filter(|it| *it <= max_distance && *it < name.len())
                .or(has_same_stem.then_some(max_distance))?;
            Some((distance, parent.join(other).iter().chain(path.trim_prefix(missing)).collect::<PathBuf>()))
        };
        let mut ranked: Vec<_> = entries.into_iter().filter_map(|entry| rank_entry(entry.name)).collect();
        ranked.sort();
        ranked.into_iter().map(|(_, path)| path).collect()
    }

    /// Searches the workspace breadth first for entries called `name`.
    fn find_paths_named(&self, name: &OsStr) -> Vec<PathBuf> {
        let (mut queue, mut found) = (VecDeque::from([PathBuf::new()]), Vec::new());
        for _ in 0..MAX_SEARCHED_DIRECTORIES {
            let Some(directory) = queue.pop_front() else { break };
            for entry in self.read_directory(&directory).map_or_default(|(_, entries)| entries) {
                if entry.name == name {
                    found.push(directory.join(name));
                } else if entry.kind == FileType::Directory && !is_skipped_by_default(&entry.name, true) {
                    queue.push_back(directory.join(entry.name));
                }
            }
        }
        found
    }
}

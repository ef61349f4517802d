//! Lists the files that a checkout tracks.

use std::collections::BTreeSet;
use std::path::Path;

use super::{config, index, read_pointer};

/// Returns the paths in the index of the checkout with `dot_git` that satisfy `is_selected`. An unreadable index has
/// none.
pub fn read_tracked_paths(dot_git: &Path, is_selected: impl Fn(&[u8]) -> bool) -> BTreeSet<Vec<u8>> {
    let git_dir = read_pointer(dot_git).unwrap_or_else(|| dot_git.to_owned());
    let common_dir = read_pointer(&git_dir.join("commondir")).unwrap_or_else(|| git_dir.clone());
    let settings = config::read(&common_dir.join("config"));
    let uses_sha256 = settings.iter().any(|it| it.has_name("extensions", "objectformat") && it.value == "sha256");
    index::find_entries(&git_dir, uses_sha256, is_selected).unwrap_or_default().into_keys().collect()
}

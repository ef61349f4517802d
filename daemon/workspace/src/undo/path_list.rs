//! Lists paths in a note.

use std::path::Path;

use crate::files::text;

/// Formats `paths` as "a, b, c, d, e and 4 more".
pub fn format_path_list<T: AsRef<Path>>(paths: impl IntoIterator<Item = T>) -> String {
    const MAX_LISTED_PATHS: usize = 5;
    let mut paths = paths.into_iter();
    let listed: Vec<_> = paths.by_ref().take(MAX_LISTED_PATHS).map(|path| text::format_path(path.as_ref())).collect();
    match paths.count() {
        0 => listed.join(", "),
        remaining_count => format!("{} and {remaining_count} more", listed.join(", ")),
    }
}

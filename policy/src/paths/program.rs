//! Canonical program names, shared by command rules and the shell analysis.

use std::path::Path;

use super::normalize;

/// Normalizes a program path to the form `/usr/bin/x` or `./bin/x`.
pub(crate) fn normalize_program_path(path: &Path) -> String {
    Path::new(".").join(normalize(path)).to_string_lossy().into_owned()
}

/// Returns `ls` for `/usr/bin/ls`. A session cannot write these directories, so both names are equally trusted.
pub(crate) fn strip_system_directory(program: &str) -> &str {
    let directories = ["/bin/", "/usr/bin/", "/usr/local/bin/", "/sbin/", "/usr/sbin/", "/usr/local/sbin/"];
    let name = directories.iter().find_map(|directory| program.strip_prefix(directory));
    name.filter(|name| !name.is_empty() && !name.contains('/')).unwrap_or(program)
}

/// Returns `python3` for `python3.12`.
pub(crate) fn strip_minor_version(program: &str) -> Option<&str> {
    let (name, minor) = program.rsplit_once('.')?;
    (name.ends_with(|c: char| c.is_ascii_digit()) && minor.parse::<u8>().is_ok()).then_some(name)
}

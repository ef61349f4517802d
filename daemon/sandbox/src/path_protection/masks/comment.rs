//! The mask for a hidden settings file. Tools load such a file if it exists and fail on `EACCES`, so commands read a
//! comment instead.

use std::path::Path;

use paddock_policy::matches_wildcard;

/// Files in which `#` starts a comment. State such as `*.tfstate` is not listed: tools would act on an empty one.
const NAME_PATTERNS: &[&[&str]] = &[
    &[".env.*", ".envrc*", ".dev.vars", ".secrets", "secrets.toml", ".netrc"],
    &[".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "pip.conf", "uv.toml", ".pypirc", ".condarc", ".gemrc"],
    &["gradle.properties", "local.properties", "keystore.properties", ".bunfig.toml"],
];
const PATH_SUFFIXES: &[&str] = &[".cargo/config", ".cargo/config.toml", ".bundle/config"];

/// Whether a hidden file at `path` reads as a comment.
pub fn is_settings_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".env")
        || NAME_PATTERNS.iter().copied().flatten().any(|pattern| matches_wildcard(pattern, &name))
        || PATH_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
}

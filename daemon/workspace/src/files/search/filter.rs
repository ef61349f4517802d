//! Selects the files that a search includes, and those that it skips unless the call names them.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use paddock_proto::v1::ErrorCode;
use unicode_normalization::UnicodeNormalization;

use crate::files::resolve::expand_tilde;
use crate::files::{FileToolError, Result};

/// The pattern also matches with each of these sets of characters taken literally, because they occur in the names of
/// routes and templates: `app/[id]/*.tsx`, `{{name}}/*.py`.
const LITERAL_CHARACTER_SETS: [&str; 3] = ["[]", "[]{},", "[]{},*?\\"];

pub struct Filter {
    start: PathBuf,
    glob: Option<Glob>,
    /// The components of the glob. One without wildcards names an entry explicitly.
    components: Vec<String>,
    includes_logs: bool,
    /// Why the pattern is not a valid glob. It can still match as a literal name.
    pub syntax_error: Option<FileToolError>,
}

struct Glob {
    set: GlobSet,
    has_slash: bool,
    is_negated: bool,
}

impl Filter {
    /// `pattern` is the value of the tool's `argument`; an empty one matches every file.
    pub fn new(root: &Path, start: &Path, argument: &str, pattern: &str) -> Result<Self> {
        let (is_negated, pattern) = pattern.strip_prefix('!').map_or((false, pattern), |rest| (true, rest));
        let has_slash = pattern.contains('/');
        let expanded = if pattern.ends_with('/') { format!("{pattern}**") } else { pattern.to_owned() };
        let expanded: String = expand_tilde(Path::new(&expanded)).to_string_lossy().nfc().collect();
        let root = normalize_unicode(root);
        let relative = Path::new(&expanded).strip_prefix(root).ok().and_then(Path::to_str).unwrap_or(&expanded);
        let relative = relative.trim_start_matches("./");
        let is_in_start = start.is_absolute() && Path::new(relative).starts_with(normalize_unicode(start));
        if !is_in_start && relative.starts_with('/') || Path::new(relative).starts_with("..") {
            let code = if start.is_empty() { ErrorCode::OutsideWorkspace } else { ErrorCode::InvalidArguments };
            let text = format!("`{argument}` cannot reach outside `path`; set `path` to the directory to search.");
            return Err(FileToolError::new(code, text));
        }
        let map_error = |error: globset::Error| {
            FileToolError::invalid_arguments(format!("`{argument}` is not a valid glob: {}.", error.kind()))
        };
        let compile = |text: &str| GlobBuilder::new(text).literal_separator(true).build();
        let mut variants = vec![relative.to_owned()];
        variants.extend(LITERAL_CHARACTER_SETS.map(|characters| escape_characters(relative, characters)));
        variants.dedup();
        let set = GlobSet::new(variants.iter().flat_map(|variant| compile(variant))).map_err(map_error)?;
        let glob = (!pattern.is_empty()).then_some(Glob { set, has_slash, is_negated });
        let syntax_error = compile(relative).err().map(map_error);

        let components: Vec<String> = relative.split('/').filter(|_| !is_negated).map(str::to_owned).collect();
        let mentions_logs = |text: &str| text.split(|c: char| !c.is_alphabetic()).any(|w| w == "log" || w == "logs");
        let includes_logs =
            mentions_logs(&start.to_string_lossy()) || components.iter().any(|part| mentions_logs(part));
        Ok(Self { start: normalize_unicode(start).into(), glob, components, includes_logs, syntax_error })
    }

    /// A glob without a slash matches the file name. One with a slash matches the path relative to `start` or to the
    /// workspace.
    pub fn matches(&self, path: &Path) -> bool {
        let Some(Glob { set, has_slash, is_negated }) = &self.glob else { return true };
        let path = &*normalize_unicode(path);
        let matched = if *has_slash {
            let below_start = || path.strip_prefix(&self.start).is_ok_and(|below| set.is_match(below));
            set.is_match(path) || (!self.start.is_empty() && below_start())
        } else {
            path.file_name().is_some_and(|name| set.is_match(name))
        };
        matched != *is_negated
    }

    /// Whether the call names this entry explicitly, which overrides the ignore rules and the default exclusions.
    pub fn names_explicitly(&self, name: &OsStr, is_dir: bool) -> bool {
        let normalized = normalize_unicode(Path::new(name));
        self.components.iter().any(|part| normalized.as_os_str() == part.as_str())
            || (!is_dir && self.includes_logs && is_log(name))
    }
}

fn escape_characters(pattern: &str, characters: &str) -> String {
    pattern.chars().flat_map(|c| characters.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Converts `path` to NFC, so that a name matches in either normalization form.
fn normalize_unicode(path: &Path) -> Cow<'_, Path> {
    let text = (!path.as_os_str().is_ascii()).then(|| path.to_str()).flatten();
    text.map_or(path.into(), |text| PathBuf::from(text.nfc().collect::<String>()).into())
}

pub fn is_skipped_by_default(name: &OsStr, is_dir: bool) -> bool {
    if is_dir {
        name.as_bytes().starts_with(b".") || name == "node_modules" || name == "__pycache__"
    } else {
        is_log(name)
    }
}

fn is_log(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b".log")
}

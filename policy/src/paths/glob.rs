//! One gitignore-style pattern: validation, translation to `globset`, and a literal prefilter.
//!
//! Compiling a regex costs more than opening a session, so it is deferred until a path passes the prefilter, and
//! skipped if the prefilter alone decides.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};

const MAX_PATTERN_BYTES: usize = 1024;
const CLASS_HINT: &str = "a class lists ASCII characters or ranges and ends with ], such as [a-z]";
pub(super) const METACHARACTERS: [char; 5] = ['*', '?', '[', ']', '\\'];

#[derive(Debug)]
pub(crate) struct Glob {
    /// In `globset`'s syntax.
    source: String,
    directory_only: bool,
    /// The pattern does not start with `**/`.
    is_anchored: bool,
    /// Literal text at the start and the end of every matching file name.
    pub(super) prefix: String,
    pub(super) suffix: String,
    is_literal_name: bool,
    /// The last literal directory name of the pattern.
    directory: Option<Directory>,
    is_prefilter_exact: bool,
    matcher: OnceLock<Option<GlobMatcher>>,
}

#[derive(Debug)]
enum Directory {
    Parent(String),
    Ancestor(String),
}

/// A path to match, split once for all patterns.
pub(super) struct Candidate<'a> {
    /// The subject of anchored patterns.
    pub relative: &'a Path,
    /// The subject of the other patterns. Ends with `relative`.
    pub full: &'a Path,
    pub name: &'a [u8],
    parent_name: &'a [u8],
    is_dir: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(full: &'a Path, relative: &'a Path, is_dir: bool) -> Option<Self> {
        let bytes = full.as_os_str().as_encoded_bytes();
        let mut names = bytes.rsplit(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        let name = names.next().filter(|_| !relative.as_os_str().is_empty())?;
        Some(Self { relative, full, name, parent_name: names.next().unwrap_or_default(), is_dir })
    }
}

impl Glob {
    /// The error is a hint.
    pub fn new(pattern: &str) -> Result<Self, &'static str> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err("a pattern has at most 1024 bytes");
        }
        if pattern.starts_with("~/") || pattern.split('/').any(|part| part == "..") {
            return Err("a pattern is relative to the workspace and stays inside it");
        }
        if pattern.contains('{') && pattern.contains(',') {
            return Err("braces are not expanded; write one pattern for each name");
        }
        let (segments, directory_only) = split_segments(pattern);
        let Some((name, directories)) = segments.split_last() else {
            return Err("name a file or a directory in the workspace, such as \"secrets/**\"");
        };
        let mut source = String::with_capacity(pattern.len() + 4);
        for segment in &segments {
            translate_segment(segment, &mut source)?;
            source.push('/');
        }
        source.pop();
        if source.contains('[') {
            parse_glob(&source).ok_or(CLASS_HINT)?;
        }

        let prefix = name.split(METACHARACTERS).next().unwrap_or_default();
        let suffix = name.rsplit(METACHARACTERS).next().unwrap_or_default();
        let is_literal_name = prefix.len() == name.len();
        let is_simple_name = is_literal_name || &name[prefix.len()..name.len() - suffix.len()] == "*";
        let is_simple_directory = match directories {
            ["**"] => true,
            ["**", directory] | ["**", directory, "**"] => is_literal(directory),
            _ => false,
        };
        let directory = match directories {
            [.., parent] if is_literal(parent) => Some(Directory::Parent((*parent).into())),
            _ => directories.iter().rfind(|it| is_literal(it)).map(|it| Directory::Ancestor((*it).into())),
        };
        Ok(Self {
            source,
            directory_only,
            is_anchored: directories.first() != Some(&"**"),
            prefix: prefix.into(),
            suffix: if is_literal_name { String::new() } else { suffix.into() },
            is_literal_name,
            directory,
            is_prefilter_exact: is_simple_name && is_simple_directory,
            matcher: OnceLock::new(),
        })
    }

    /// The literal directory names in the pattern, except those that `**` follows.
    pub(super) fn list_directory_names(&self) -> impl Iterator<Item = &str> {
        let pairs = self.source.split('/').zip(self.source.split('/').skip(1));
        pairs.filter(|(name, next)| *next != "**" && is_literal(name)).map(|(name, _)| name)
    }

    #[inline]
    pub(super) fn matches(&self, candidate: &Candidate<'_>) -> bool {
        self.passes_prefilter(candidate) && (self.is_prefilter_exact || self.matches_regex(candidate))
    }

    #[inline]
    fn passes_prefilter(&self, candidate: &Candidate<'_>) -> bool {
        let (name, length) = (candidate.name, self.prefix.len() + self.suffix.len());
        (name.len() == length || name.len() > length && !self.is_literal_name)
            && (candidate.is_dir || !self.directory_only)
            && !matches!(&self.directory, Some(Directory::Parent(parent)) if parent.as_bytes() != candidate.parent_name)
            && name.starts_with(self.prefix.as_bytes())
            && name.ends_with(self.suffix.as_bytes())
            && match &self.directory {
                Some(Directory::Ancestor(ancestor)) => candidate.full.iter().rev().skip(1).any(|it| it == &**ancestor),
                _ => true,
            }
    }

    fn matches_regex(&self, candidate: &Candidate<'_>) -> bool {
        let path = if self.is_anchored { candidate.relative } else { candidate.full };
        let names = path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir));
        let matcher = self.matcher.get_or_init(|| parse_glob(&self.source).map(|glob| glob.compile_matcher()));
        // `new` has validated `source`. If it still fails to parse, the prefilter's match is used.
        matcher.as_ref().is_none_or(|matcher| matcher.is_match(names.collect::<PathBuf>()))
    }

    pub(super) fn get_literal_name(&self) -> Option<&str> {
        self.is_literal_name.then_some(&self.prefix)
    }

    /// For a pattern of one segment.
    pub(super) fn matches_name(&self, name: &OsStr) -> bool {
        Candidate::new(name.as_ref(), name.as_ref(), true).is_some_and(|candidate| self.matches(&candidate))
    }
}

pub(super) fn is_literal(segment: &str) -> bool {
    !segment.contains(METACHARACTERS)
}

/// Returns the segments, of which the last is never `**`, and whether only directories match.
pub(super) fn split_segments(pattern: &str) -> (Vec<&str>, bool) {
    let mut segments: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if !segments.is_empty() && !pattern.trim_end_matches('/').contains('/') {
        segments.insert(0, "**");
    }
    segments.dedup_by(|next, previous| *next == "**" && *previous == "**");
    match segments[..] {
        ["**"] => (vec!["**", "*"], pattern.ends_with('/')),
        [.., "**"] => (segments[..segments.len() - 1].to_vec(), true),
        _ => (segments, pattern.ends_with('/')),
    }
}

/// Whether `pattern` may match a descendant of a directory that `directory` matches.
pub(super) fn may_match_inside(pattern: &str, directory: &str) -> bool {
    let (inner, outer) = (split_segments(pattern).0, split_segments(directory).0);
    for (one, other) in inner.iter().zip(&outer) {
        if *one == "**" || *other == "**" {
            return true;
        }
        if is_literal(one) && is_literal(other) && one != other {
            return false;
        }
    }
    inner.len() > outer.len()
}

fn parse_glob(source: &str) -> Option<globset::Glob> {
    GlobBuilder::new(source).literal_separator(true).backslash_escape(true).build().ok()
}

/// Appends `segment` to `output` in `globset`'s syntax.
fn translate_segment(segment: &str, output: &mut String) -> Result<(), &'static str> {
    if !segment.contains(['\\', '[', '{', '}']) {
        output.push_str(segment);
        return Ok(());
    }
    let mut characters = segment.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some(escaped) if "*?[]\\!# ".contains(escaped) => output.extend(['\\', escaped]),
                _ => return Err("separate directories with /; a backslash only escapes a wildcard"),
            },
            '{' | '}' => output.extend(['\\', character]),
            '[' => {
                let (class, rest) = characters.as_str().split_once(']').ok_or(CLASS_HINT)?;
                let members = class.strip_prefix(['!', '^']).unwrap_or(class);
                if members.is_empty() || !members.is_ascii() || members.contains('[') {
                    return Err(CLASS_HINT);
                }
                // A negated class of `globset` would match the separator.
                let separator = if members.len() < class.len() { "/" } else { "" };
                let (head, tail) = class.split_at(class.strip_suffix('-').unwrap_or(class).len());
                output.extend(["[", head, separator, tail, "]"]);
                characters = rest.chars();
            }
            _ => output.push(character),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefilter_never_changes_the_result_of_globset() {
        let mut random = fastrand::Rng::with_seed(13);
        let mut generate = |segments: &[&str]| {
            let count = random.usize(1..5);
            (0..count).map(|_| segments[random.usize(..segments.len())]).collect::<Vec<_>>().join("/")
        };
        let mut match_count = 0;
        for _ in 0..300 {
            let pattern = generate(&["**", "**", "a", "b", "*", "a*", "*b", "a*a", "a**b", "?b", "[!a]", "\\*", "{"]);
            let glob = Glob::new(&pattern).unwrap();
            for _ in 0..40 {
                let path = PathBuf::from(generate(&["a", "a", "b", "aa", "ab", "*", "{"]));
                let candidate = Candidate::new(&path, &path, true).unwrap();
                assert_eq!(glob.matches(&candidate), glob.matches_regex(&candidate), "{pattern} on {path:?}");
                match_count += usize::from(glob.matches(&candidate));
            }
        }
        assert!(match_count > 500, "{match_count}");
    }
}

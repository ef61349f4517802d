//! Which paths in a workspace or a grant are hidden or protected.

mod absolute;
mod glob;
pub(crate) mod program;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

pub use absolute::{AbsolutePattern, SegmentPattern};
use glob::Candidate;
pub(crate) use glob::Glob;
use serde::{Deserialize, Serialize};

use crate::error::PolicyError;

/// What every sandbox shows: programs, their libraries and settings, and the data that packages generate for them.
pub const SYSTEM_DIRECTORIES: &[&str] = &[
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/texmf",
];

/// The stricter kind is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PathKind {
    /// Protected, except for a file tool's change that a person has approved.
    Reviewed,
    /// Readable, never writable.
    Protected,
    /// A file that is a `Secret` if it holds a private key or another credential.
    PossibleKey,
    /// A file that is hidden unless it equals git's copy.
    Secret,
    /// Always hidden.
    Hidden,
}

impl PathKind {
    /// Whether the path stays readable and only writes are refused.
    pub fn is_readable(self) -> bool {
        matches!(self, Self::Reviewed | Self::Protected)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathMatch<'a> {
    pub kind: PathKind,
    pub pattern: &'a str,
    /// `FILE:LINE`
    pub rule: &'a str,
}

/// A policy's patterns, in the form that is sent to a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathPatterns(pub(crate) Vec<PatternList>);

impl PathPatterns {
    pub fn without_kind(&self, kind: PathKind) -> Self {
        Self(self.0.iter().filter(|list| list.kind != kind).cloned().collect())
    }
}

/// One layer's patterns of one kind, each with its rule. The last match decides, so a `!` reaches no other layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PatternList {
    pub kind: PathKind,
    pub patterns: Vec<(String, String)>,
}

/// Patterns ready for matching.
#[derive(Debug)]
pub struct PathRules {
    /// The strictest kind first.
    lists: Vec<CompiledList>,
    /// Every pattern that does not start with `!` is in one bucket, so that a path is compared with few of them.
    by_first_byte: Vec<Vec<PatternId>>,
    by_last_byte: Vec<Vec<PatternId>>,
    unindexed: Vec<PatternId>,
    directory_names: BTreeSet<String>,
    /// `filesystem.hidden`
    absolute: Vec<AbsolutePattern>,
    workspace: PathBuf,
}

/// The index of a list, and of a pattern in it.
type PatternId = (usize, usize);

#[derive(Debug)]
struct CompiledList {
    source: PatternList,
    globs: Vec<Glob>,
    /// The indexes of the patterns that start with `!`.
    negations: Vec<usize>,
}

/// The entry that workspace patterns are matched against.
#[derive(Clone, Copy, Debug)]
pub enum PathSubject<'a> {
    /// Relative to the workspace.
    Workspace(&'a Path),
    /// Anchored patterns match `relative`, which starts at the granted directory. The others match `absolute`, so that
    /// `**/.aws/credentials` also holds in a grant of `~/.aws`.
    Grant { absolute: &'a Path, relative: &'a Path },
}

impl PathRules {
    pub fn new(patterns: &PathPatterns) -> Result<Self, PolicyError> {
        let mut rules = Self {
            lists: Vec::new(),
            by_first_byte: vec![Vec::new(); 256],
            by_last_byte: vec![Vec::new(); 256],
            unindexed: Vec::new(),
            directory_names: BTreeSet::new(),
            absolute: Vec::new(),
            workspace: PathBuf::new(),
        };
        let mut sources = patterns.0.clone();
        sources.sort_by_key(|list| Reverse(list.kind));
        for source in sources {
            let (mut globs, mut negations) = (Vec::with_capacity(source.patterns.len()), Vec::new());
            for (index, (pattern, rule)) in source.patterns.iter().enumerate() {
                let glob = compile_pattern(pattern, rule)?;
                if pattern.starts_with('!') {
                    negations.push(index);
                } else {
                    rules.index_glob(&glob, (rules.lists.len(), index));
                }
                globs.push(glob);
            }
            rules.lists.push(CompiledList { source, globs, negations });
        }
        Ok(rules)
    }

    fn index_glob(&mut self, glob: &Glob, id: PatternId) {
        let bucket = match (glob.prefix.as_bytes(), glob.suffix.as_bytes()) {
            ([first, ..], _) => &mut self.by_first_byte[usize::from(*first)],
            (_, [.., last]) => &mut self.by_last_byte[usize::from(*last)],
            _ => &mut self.unindexed,
        };
        bucket.push(id);
        self.directory_names.extend(glob.list_directory_names().map(String::from));
    }

    /// Adds the patterns of `filesystem.hidden`, each with its rule. They also apply in `workspace`.
    pub fn with_absolute(mut self, patterns: &[(String, String)], workspace: &Path) -> Result<Self, PolicyError> {
        let compiled = patterns.iter().map(|(pattern, rule)| AbsolutePattern::new(pattern, rule));
        self.absolute = compiled.collect::<Result<_, _>>()?;
        self.workspace = workspace.into();
        Ok(self)
    }

    pub fn get_absolute_patterns(&self) -> &[AbsolutePattern] {
        &self.absolute
    }

    /// The pattern of `filesystem.hidden` that matches this entry alone.
    pub fn match_absolute(&self, path: &Path, is_dir: bool) -> Option<PathMatch<'_>> {
        self.absolute.iter().find(|pattern| pattern.matches(path, is_dir)).map(AbsolutePattern::as_match)
    }

    /// Whether a pattern matches entries by way of a directory called `name`, as `**/.aws/credentials` does for `.aws`.
    pub fn has_directory_name(&self, name: &OsStr) -> bool {
        name.to_str().is_some_and(|name| self.directory_names.contains(name))
    }

    /// The strictest match for this entry of the workspace alone. The caller applies a directory's match to all that
    /// is below it.
    pub fn classify(&self, relative: &Path, is_dir: bool) -> Option<PathMatch<'_>> {
        self.classify_subject(PathSubject::Workspace(relative), is_dir)
    }

    pub fn classify_subject(&self, subject: PathSubject<'_>, is_dir: bool) -> Option<PathMatch<'_>> {
        let hidden = match subject {
            _ if self.absolute.is_empty() => None,
            PathSubject::Workspace(relative) => self.match_absolute(&self.workspace.join(relative), is_dir),
            PathSubject::Grant { absolute, .. } => self.match_absolute(absolute, is_dir),
        };
        // Secrets are files: a virtualenv may be called .env.
        hidden.or_else(|| self.find_match(subject, is_dir, |it| !is_dir || it == PathKind::Hidden || it.is_readable()))
    }

    /// Like `classify`, among the protected and reviewed patterns only.
    pub fn protects(&self, relative: &Path, is_dir: bool) -> Option<PathMatch<'_>> {
        self.protects_subject(PathSubject::Workspace(relative), is_dir)
    }

    pub fn protects_subject(&self, subject: PathSubject<'_>, is_dir: bool) -> Option<PathMatch<'_>> {
        self.find_match(subject, is_dir, PathKind::is_readable)
    }

    fn find_match(
        &self,
        subject: PathSubject<'_>,
        is_dir: bool,
        accepts_kind: impl Fn(PathKind) -> bool,
    ) -> Option<PathMatch<'_>> {
        let candidate = match subject {
            PathSubject::Workspace(relative) => Candidate::new(relative, relative, is_dir),
            PathSubject::Grant { absolute, relative } => Candidate::new(absolute, relative, is_dir),
        }?;
        let (first, last) = (usize::from(*candidate.name.first()?), usize::from(*candidate.name.last()?));
        let mut best: Option<PatternId> = None;
        for bucket in [&self.by_first_byte[first], &self.by_last_byte[last], &self.unindexed] {
            for &(list_index, index) in bucket {
                let CompiledList { source, globs, negations } = &self.lists[list_index];
                if globs[index].matches(&candidate)
                    && accepts_kind(source.kind)
                    && best.is_none_or(|best| (list_index, Reverse(index)) < (best.0, Reverse(best.1)))
                    && !negations.iter().any(|later| *later > index && globs[*later].matches(&candidate))
                {
                    best = Some((list_index, index));
                }
            }
        }
        let (list_index, index) = best?;
        let PatternList { kind, patterns } = &self.lists[list_index].source;
        let (pattern, rule) = &patterns[index];
        Some(PathMatch { kind: *kind, pattern, rule })
    }
}

fn compile_pattern(pattern: &str, rule: &str) -> Result<Glob, PolicyError> {
    Glob::new(pattern.trim_prefix('!'))
        .map_err(|hint| PolicyError::new(rule, format!("invalid pattern `{pattern}`")).with_hint(hint))
}

/// Removes `.` and `..` without looking at the disk.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut out = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if out.file_name().is_some() || out.has_root() => drop(out.pop()),
            other => out.push(other),
        }
    }
    out
}

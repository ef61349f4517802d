//! The patterns of `filesystem.hidden`, which match absolute paths.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::glob::{Candidate, Glob, METACHARACTERS, is_literal, split_segments};
use super::{PathKind, PathMatch, compile_pattern};
use crate::error::PolicyError;

/// One pattern, split at its first wildcard.
#[derive(Debug)]
pub struct AbsolutePattern {
    pattern: String,
    rule: String,
    glob: Glob,
    /// The literal segments at the start.
    pub base: PathBuf,
    /// The segments after `base`. `None` if one of them is `**`.
    pub segments: Option<Vec<SegmentPattern>>,
    pub directory_only: bool,
}

/// Matches one file name.
#[derive(Debug)]
pub struct SegmentPattern(Glob);

impl SegmentPattern {
    pub fn get_literal(&self) -> Option<&str> {
        self.0.get_literal_name()
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        self.0.matches_name(name)
    }
}

impl AbsolutePattern {
    /// `rule` is the pattern's `FILE:LINE`.
    pub fn new(pattern: &str, rule: &str) -> Result<Self, PolicyError> {
        let glob = compile_pattern(pattern, rule)?;
        let (segments, directory_only) = split_segments(pattern);
        let (base, rest) = segments.split_at(segments.iter().take_while(|it| is_literal(it)).count());
        let compile = |segment: &&str| compile_pattern(&format!("**/{segment}"), rule).map(SegmentPattern);
        Ok(Self {
            pattern: pattern.into(),
            rule: rule.into(),
            glob,
            base: ["/"].iter().chain(base).collect(),
            segments: (!rest.contains(&"**")).then(|| rest.iter().map(compile).collect()).transpose()?,
            directory_only,
        })
    }

    /// Returns the text of this pattern with `base` in place of its own.
    pub fn replace_base(&self, base: &Path) -> String {
        let mut pattern = String::new();
        for character in base.to_string_lossy().chars() {
            match character {
                // Neither can be escaped in a pattern.
                '{' => pattern.push('?'),
                char::REPLACEMENT_CHARACTER => pattern.push('*'),
                _ if METACHARACTERS.contains(&character) => pattern.extend(['\\', character]),
                _ => pattern.push(character),
            }
        }
        for segment in split_segments(&self.pattern).0.into_iter().skip_while(|it| is_literal(it)) {
            pattern.extend(["/", segment]);
        }
        pattern + if self.directory_only { "/" } else { "" }
    }

    pub fn as_match(&self) -> PathMatch<'_> {
        PathMatch { kind: PathKind::Hidden, pattern: &self.pattern, rule: &self.rule }
    }

    /// Matches this entry alone, not its ancestors.
    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        Candidate::new(path, path, is_dir).is_some_and(|candidate| self.glob.matches(&candidate))
    }
}

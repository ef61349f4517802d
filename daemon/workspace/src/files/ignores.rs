//! The ignore files that apply in a directory.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::directory::Entry;
use super::resolve::RegularFile;
use paddock_messages::text::decode_text;

/// A later source overrides an earlier one.
pub const GIT_IGNORE_FILES: [&str; 2] = [".git/info/exclude", ".gitignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

/// The ignore rules of one directory. They are compiled on first use, because many are never used.
pub struct IgnoreRules {
    directory: PathBuf,
    text: Vec<u8>,
    matcher: OnceLock<Gitignore>,
}

impl IgnoreRules {
    /// Reads the ignore files `sources` in `directory`. The sorted `entries`, if passed, avoid opening missing files.
    pub fn read<'s>(
        directory: &OwnedFd,
        path: &Path,
        entries: Option<&[Entry]>,
        sources: impl IntoIterator<Item = &'s str>,
    ) -> Option<Arc<Self>> {
        let may_exist = |source: &&str| {
            let name = OsStr::new(source.split_once('/').map_or(*source, |(first, _)| first));
            entries.is_none_or(|entries| entries.binary_search_by(|entry| (*entry.name).cmp(name)).is_ok())
        };
        let mut text = Vec::new();
        for source in sources.into_iter().filter(may_exist) {
            if let Ok(opened) = RegularFile::open(directory, OsStr::new(source))
                && opened.metadata.len() <= MAX_IGNORE_FILE_BYTES
                && decode_text(opened.file.take(MAX_IGNORE_FILE_BYTES)).read_to_end(&mut text).is_ok()
            {
                text.push(b'\n');
            }
        }
        (!text.is_empty()).then(|| Arc::new(Self { directory: path.to_owned(), text, matcher: OnceLock::new() }))
    }

    fn get_matcher(&self) -> &Gitignore {
        self.matcher.get_or_init(|| {
            let mut builder = GitignoreBuilder::new(&self.directory);
            for line in String::from_utf8_lossy(&self.text).lines() {
                // Like git, skip an invalid line. At worst, fewer paths are ignored.
                let _ = builder.add_line(None, line);
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }
}

impl PartialEq for IgnoreRules {
    fn eq(&self, other: &Self) -> bool {
        (&self.directory, &self.text) == (&other.directory, &other.text)
    }
}

/// The rules of a directory and of its ancestors.
#[derive(Clone, Default)]
pub struct IgnoreStack(Option<Arc<(Arc<IgnoreRules>, IgnoreStack)>>);

impl IgnoreStack {
    /// Returns the stack for a subdirectory whose own rules are `rules`.
    pub fn with_rules(&self, rules: Option<Arc<IgnoreRules>>) -> Self {
        rules.map_or_else(|| self.clone(), |rules| Self(Some(Arc::new((rules, self.clone())))))
    }

    /// The innermost directory with a matching rule decides.
    pub fn is_ignored(&self, path: &Path, is_dir: bool) -> bool {
        let levels = std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref());
        let mut matches = levels.map(|(rules, _)| rules.get_matcher().matched(path, is_dir));
        matches.find(|matched| !matched.is_none()).is_some_and(|matched| matched.is_ignore())
    }

    /// Whether a rule such as `build/*` or `*` ignores every entry of `directory`.
    pub fn ignores_all_entries(&self, directory: &Path) -> bool {
        self.is_ignored(&directory.join("\u{1}"), false)
    }
}

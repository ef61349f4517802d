//! `grep` and `find_files`.
//!
//! Matching, globs and ignore rules use ripgrep's crates. The traversal does not: ripgrep's opens files by path, so a
//! concurrently created symlink could lead it past the guard, and its parallel mode has no fixed order.

mod filter;
mod grep;
mod ignores;
mod results;
mod walk;

use super::request::{FindFiles, Grep};
use super::text::format_path;
use super::{FileToolOutput, Result, Workspace};
use filter::Filter;
pub(super) use filter::is_skipped_by_default;
use results::SearchResults;
use walk::CandidateFile;

use paddock_messages::files::DEFAULT_MAX_RESULTS;

impl Workspace<'_> {
    pub(super) fn grep(&self, arguments: &Grep) -> Result<FileToolOutput> {
        let start = self.resolve_readable(&arguments.path)?;
        let filter = Filter::new(&self.root_path, &start.path, "glob", &arguments.glob)?;
        let matcher = grep::build_matcher(arguments)?;
        let max_results = arguments.max_results.unwrap_or(DEFAULT_MAX_RESULTS);
        let results = SearchResults::new(max_results, self.output_limit);
        let scanner = || grep::Scanner::new(matcher.clone(), &results);
        if start.is_dir() {
            self.walk_directory(&start.path, &filter, &results, &|| {
                let mut scanner = scanner();
                move |candidate: &CandidateFile| scanner.search_candidate(candidate, self.guard)
            })?;
        } else {
            scanner().search_named_file(&start.path, &self.open_file(&start)?.file);
        }
        let looks_like_regex =
            !arguments.regex && ["|", ".*", "\\", "^", "$"].iter().any(|s| arguments.pattern.contains(s));
        let empty_message =
            if looks_like_regex { "No matches for this literal text; regex is false." } else { "No matches." };
        let (text, match_count) = results.format_report(empty_message);
        if let Some(error) = filter.syntax_error.filter(|_| match_count == 0) {
            return Err(error);
        }
        Ok(FileToolOutput { match_count: Some(match_count as u64), ..FileToolOutput::from_text(text) })
    }

    pub(super) fn find_files(&self, arguments: &FindFiles) -> Result<FileToolOutput> {
        let start = self.resolve_readable(&arguments.path)?;
        let filter = Filter::new(&self.root_path, &start.path, "pattern", &arguments.pattern)?;
        let results = SearchResults::new(usize::MAX, self.output_limit);
        start.require_existing("search")?;
        if start.is_dir() {
            self.walk_directory(&start.path, &filter, &results, &|| {
                |candidate: &CandidateFile| {
                    if self.guard.get_hidden_reason(candidate.path, false).is_none() {
                        results.add_lines(candidate.path, vec![format_path(candidate.path)]);
                    }
                }
            })?;
        } else if filter.matches(&start.path) {
            results.add_lines(&start.path, vec![format_path(&start.path)]);
        }
        let (text, match_count) = results.format_report("No files match.");
        filter.syntax_error.filter(|_| match_count == 0).map_or(Ok(FileToolOutput::from_text(text)), Err)
    }
}

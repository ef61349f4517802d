//! Searches file contents for `grep`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, sinks};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::results::SearchResults;
use super::walk::CandidateFile;
use crate::files::error::describe_io_error;
use crate::files::request::Grep;
use crate::files::resolve::open_beneath;
use crate::files::text::{SNIFF_BYTES, format_excerpt, format_path, is_binary};
use crate::files::{FileToolError, Guard, Result};
use paddock_messages::text::decode_text;

/// A line has to fit in memory to be searched.
const MAX_LINE_BYTES: usize = 32 << 20;
const MAX_REGEX_BYTES: usize = 16 << 20;

pub fn build_matcher(arguments: &Grep) -> Result<RegexMatcher> {
    if arguments.pattern.contains('\n') {
        return Err(FileToolError::invalid_arguments(
            "`pattern` holds a line break, but grep matches within one line.".to_owned(),
        ));
    }
    RegexMatcherBuilder::new()
        .fixed_strings(!arguments.regex)
        .case_insensitive(arguments.ignore_case)
        .multi_line(true)
        // In this order, `$` matches before CRLF while lines still end at LF.
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_REGEX_BYTES)
        .dfa_size_limit(MAX_REGEX_BYTES)
        .build(&arguments.pattern)
        .map_err(|error| {
            FileToolError::invalid_arguments(format!("`pattern` is not a valid regular expression: {error}"))
        })
}

/// One thread's matcher and buffers.
pub struct Scanner<'s> {
    matcher: RegexMatcher,
    searcher: Searcher,
    prefix: Vec<u8>,
    results: &'s SearchResults,
}

impl<'s> Scanner<'s> {
    pub fn new(matcher: RegexMatcher, results: &'s SearchResults) -> Self {
        let searcher = SearcherBuilder::new().heap_limit(Some(MAX_LINE_BYTES)).build();
        Self { matcher, searcher, prefix: Vec::with_capacity(SNIFF_BYTES), results }
    }

    /// Searches a file from the traversal, unless it is special, hidden or binary.
    pub fn search_candidate(&mut self, candidate: &CandidateFile, guard: &dyn Guard) {
        if candidate.kind != FileType::RegularFile {
            return;
        }
        let mut lines = Vec::new();
        let result = match open_beneath(candidate.directory, candidate.name, OFlags::RDONLY) {
            Ok(file) => self.search_file(candidate.path, &file.into(), false, &mut lines),
            Err(Errno::NOENT | Errno::LOOP) => return,
            Err(errno) => Err(errno.into()),
        };
        // The guard's check costs as much as the search, so it runs only for a file with a match or an error.
        if (result.is_err() || !lines.is_empty()) && guard.get_hidden_reason(candidate.path, false).is_none() {
            self.record_result(candidate.path, result, lines);
        }
    }

    /// Searches a file that the call named, even a binary one.
    pub fn search_named_file(&mut self, path: &Path, file: &File) {
        let mut lines = Vec::new();
        let result = self.search_file(path, file, true, &mut lines);
        self.record_result(path, result, lines);
    }

    fn record_result(&self, path: &Path, result: io::Result<()>, lines: Vec<String>) {
        if let Err(error) = result {
            // The only error without an errno is the searcher's memory limit.
            let describe_long_line = || format!("it has a line of more than {} MiB", MAX_LINE_BYTES >> 20);
            self.results.record_error(
                path,
                error.raw_os_error().map_or_else(describe_long_line, |_| describe_io_error(&error)),
            );
        }
        if !lines.is_empty() {
            self.results.add_lines(path, lines);
        }
    }

    fn search_file(
        &mut self,
        path: &Path,
        file: &File,
        includes_binary: bool,
        lines: &mut Vec<String>,
    ) -> io::Result<()> {
        let Self { matcher, searcher, prefix, results } = self;
        prefix.clear();
        file.take(SNIFF_BYTES as u64).read_to_end(prefix)?;
        if !includes_binary && is_binary(prefix) {
            // UTF-16 text contains NUL bytes until it is decoded.
            let mut decoded = Vec::new();
            decode_text(prefix.as_slice()).read_to_end(&mut decoded)?;
            if is_binary(&decoded) {
                return Ok(());
            }
        }
        let mut characters = 0;
        let sink = sinks::Bytes(|number, line| {
            let focus = || matcher.find(line).ok().flatten().map_or(0, |found| found.start());
            let formatted = format!("{}:{number}:{}", format_path(path), format_excerpt(line, focus));
            characters += formatted.chars().count();
            lines.push(formatted);
            Ok(!results.exceeds_limits(lines.len(), characters))
        });
        if prefix.len() < SNIFF_BYTES {
            searcher.search_slice(&*matcher, prefix, sink)
        } else {
            searcher.search_reader(&*matcher, prefix.as_slice().chain(file), sink)
        }
    }
}

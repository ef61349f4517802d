//! Collects a search's results from several threads.
//!
//! It retains the first results in path order, so the output does not depend on thread scheduling.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::files::text::{format_count, format_listing, format_path};

const MAX_LISTED_ERRORS: usize = 3;
const SKIPPED_NOTICE: &str =
    "[not searched unless named: dot-directories, ignored files, node_modules, __pycache__, logs]";

pub struct SearchResults {
    max_results: usize,
    output_limit: usize,
    /// The results exceed `max_results` or `output_limit`.
    is_full: AtomicBool,
    has_skipped: AtomicBool,
    retained: Mutex<Retained>,
}

#[derive(Default)]
struct Retained {
    by_path: BTreeMap<PathBuf, Vec<String>>,
    lines: usize,
    characters: usize,
    errors: BTreeMap<PathBuf, String>,
}

impl SearchResults {
    pub fn new(max_results: usize, output_limit: usize) -> Self {
        Self { max_results, output_limit, is_full: false.into(), has_skipped: false.into(), retained: Mutex::default() }
    }

    fn lock_retained(&self) -> MutexGuard<'_, Retained> {
        self.retained.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn exceeds_limits(&self, lines: usize, characters: usize) -> bool {
        lines > self.max_results || characters > self.output_limit
    }

    /// Whether nothing at or below `path` can be among the results any more.
    pub fn is_after_last_result(&self, path: &Path) -> bool {
        self.is_full.load(Relaxed)
            && self.lock_retained().by_path.last_key_value().is_some_and(|(last, _)| path > last.as_path())
    }

    /// Adds all the results of one file.
    pub fn add_lines(&self, path: &Path, lines: Vec<String>) {
        let count_characters = |lines: &[String]| lines.iter().map(|line| line.chars().count()).sum::<usize>();
        let mut retained = self.lock_retained();
        retained.lines += lines.len();
        retained.characters += count_characters(&lines);
        retained.by_path.insert(path.to_owned(), lines);
        self.is_full.store(self.exceeds_limits(retained.lines, retained.characters), Relaxed);
        while let Some((_, last)) = retained.by_path.last_key_value() {
            let (lines, characters) = (retained.lines - last.len(), retained.characters - count_characters(last));
            if !self.exceeds_limits(lines, characters) {
                break;
            }
            retained.by_path.pop_last();
            (retained.lines, retained.characters) = (lines, characters);
        }
    }

    /// Records that `path` could not be searched completely.
    pub fn record_error(&self, path: &Path, cause: String) {
        let mut retained = self.lock_retained();
        retained.errors.insert(path.to_owned(), cause);
        if retained.errors.len() > MAX_LISTED_ERRORS + 1 {
            retained.errors.pop_last();
        }
    }

    /// Records that an entry was skipped by default.
    pub fn record_skip(&self) {
        self.has_skipped.store(true, Relaxed);
    }

    /// Returns the output text, and the number of results listed in it. `empty_message` is used if there are none.
    pub fn format_report(self, empty_message: &str) -> (String, usize) {
        let errors = std::mem::take(&mut self.lock_retained().errors);
        // Errors after the last result are dropped, because they depend on thread scheduling.
        let errors = errors.iter().filter(|(path, _)| !self.is_after_last_result(path)).enumerate();
        let errors: Vec<String> = errors
            .map(|(index, (path, cause))| match index {
                MAX_LISTED_ERRORS => "[more could not be searched]".to_owned(),
                _ => format!("[could not search {}: {cause}]", format_path(path)),
            })
            .collect();
        let Retained { by_path, lines: found_count, .. } = std::mem::take(&mut *self.lock_retained());
        let lines = by_path.into_values().flatten().take(self.max_results);
        let listed_count = Cell::new(0);
        let text = format_listing(lines, self.output_limit, |line_count| {
            // `format_listing` calls this closure last with the number of lines that it returns.
            listed_count.set(line_count);
            let mut notes = Vec::new();
            if found_count == 0 {
                notes.push(empty_message.to_owned());
                notes.extend(self.has_skipped.load(Relaxed).then(|| SKIPPED_NOTICE.to_owned()));
            } else if line_count < found_count {
                let advice = if line_count == self.max_results { " or raise max_results" } else { "" };
                let results = format_count(line_count as u64, "result");
                notes.push(format!("[stopped early after {results}; narrow the search{advice} to see more]"));
            }
            notes.extend_from_slice(&errors);
            notes
        });
        (text, listed_count.get())
    }
}

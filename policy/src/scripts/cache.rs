//! A cache of audit reports. A line is evaluated again for each level of imports that is fetched, and an agent runs the
//! same script many times.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Report;

/// The total of findings and imports at which the cache is cleared.
const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct ReportCache(Arc<Mutex<Reports>>);

#[derive(Debug, Default)]
struct Reports {
    by_key: HashMap<Key, Arc<Report>>,
    entry_count: usize,
}

/// A script's language, name and content hash.
type Key = (super::Language, String, blake3::Hash);

impl ReportCache {
    pub fn get_or_insert_with(&self, key: Key, audit: impl FnOnce() -> Report) -> Arc<Report> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = lock().by_key.get(&key) {
            return Arc::clone(cached);
        }
        let report = Arc::new(audit());
        let bytes = key.1.len() + report.imports.iter().map(String::len).sum::<usize>();
        let size = 1 + report.findings.len() + report.imports.len() + bytes / 100;
        let mut reports = lock();
        if reports.entry_count + size > MAX_ENTRIES {
            *reports = Reports::default();
        }
        if size <= MAX_ENTRIES {
            reports.entry_count += size;
            reports.by_key.insert(key, Arc::clone(&report));
        }
        report
    }
}

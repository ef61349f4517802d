//! A log in a temporary directory.

use std::fs::{self, File};
use std::path::PathBuf;

use paddock_audit::event::SessionClosed;
use paddock_audit::{Directory, Entry, Event, Filter, Identity, Log, Owner, Reader, Record, split_lines, verify_chain};
use paddock_proto::v1::AuditQuery;
use serde_json::Value;

pub struct TestLog(tempfile::TempDir);

impl TestLog {
    /// Appends `record_count` records, in files of about five records each.
    pub fn create(record_count: u64) -> (Self, Log) {
        let test_log = Self(tempfile::tempdir().unwrap());
        let log = test_log.open_log();
        (0..record_count).for_each(|call| append_text(&log, Identity::default().with_call(call), ""));
        (test_log, log)
    }

    pub fn open_directory(&self) -> Directory {
        File::open(self.0.path()).unwrap().into()
    }

    pub fn open_log(&self) -> Log {
        let log = Log::open(self.open_directory()).unwrap();
        log.configure(900, None);
        log
    }

    pub fn list_files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    pub fn get_problems(&self) -> String {
        verify_chain(&self.open_directory(), &[]).unwrap().problems.join("\n")
    }

    /// With `uid`, reads as the account of that uid and the name `u`.
    pub fn read_records(&self, query: AuditQuery, uid: Option<u32>) -> Vec<Record> {
        let filter = Filter::new(query, uid.map(|uid| Owner { uid, user: "u".into() }));
        let mut reader = Reader::new(self.open_directory(), filter.since());
        let batches = std::iter::from_fn(|| reader.read_batch().unwrap());
        let bytes: Vec<_> = batches.flat_map(|batch| filter.select_lines(&batch.lines)).collect();
        split_lines(&bytes).map(|line| Record::parse(line).unwrap()).collect()
    }
}

pub fn append_event(log: &Log, identity: Identity, event: Event) {
    log.append(&Entry::encode(&identity, event)).unwrap();
}

/// Appends a record whose only field holds `text`.
pub fn append_text(log: &Log, identity: Identity, text: &str) {
    append_event(log, identity, Event::SessionClosed(SessionClosed { reason: text.into() }));
}

/// Appends a `call` record with these `fields`.
pub fn append_call(log: &Log, identity: Identity, fields: Value) {
    append_event(log, identity, Event::Call(serde_json::from_value(fields).unwrap()));
}

//! The account names behind state that version 1 stored under a uid alone.
//!
//! They are read from the audit log once, at the first start after the upgrade, and saved as `approvals/owners.json`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use paddock_audit::{Log, Reader, Record, split_lines};
use paddock_sys::paths;

use crate::state_file;

const FILE_NAME: &str = "owners.json";

pub struct LegacyOwners(BTreeMap<u32, String>);

impl LegacyOwners {
    pub fn load(directory: &File, log: &Log) -> io::Result<Self> {
        if let Some(names) = state_file::read(directory, FILE_NAME)? {
            return Ok(Self(names));
        }
        let (mut names, mut reader) = (BTreeMap::new(), Reader::new(log.directory().clone(), None));
        let finder = memchr::memmem::Finder::new(br#""type":"session_opened""#);
        while let Some(batch) = reader.read_batch()? {
            let candidates = split_lines(&batch.lines).filter(|line| finder.find(line).is_some());
            let records = candidates.filter_map(Record::parse);
            names.extend(records.filter_map(|record| Some((record.identity.uid?, record.identity.user))));
        }
        match state_file::write(directory, FILE_NAME, &names) {
            Err(error) if !paths::is_disk_full(&error) => Err(error),
            _ => Ok(Self(names)),
        }
    }

    /// The name under which `uid` last opened a session before the upgrade.
    pub fn get_name(&self, uid: u32) -> Option<&str> {
        self.0.get(&uid).map(String::as_str)
    }
}
